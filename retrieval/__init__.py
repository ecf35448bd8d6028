"""Find photographs by the objects in them."""

from importlib import import_module
from pathlib import Path
from typing import Any

# In a checkout, `models`, `data` and `configs` sit beside this package instead of inside it.
if not (Path(__file__).parent / "models").exists():
    __path__.append(str(Path(__file__).parent.parent))

# Lazy, so that programs which neither encode nor learn never import torch.
_EXPORTS = {
    "Collection": "retrieval.collection.collection",
    "Collections": "retrieval.collection.several",
    "FeedbackSearch": "retrieval.feedback.search",
    "HammingIndex": "retrieval.index.hamming",
    "InputError": "retrieval.errors",
    "Model": "retrieval.models.trained",
    "Query": "retrieval.collection.query.query",
    "ShardedHammingIndex": "retrieval.index.sharded",
    "load_dataset": "retrieval.data.loading",
    "propose": "retrieval.models.proposals.api",
    "read_image": "retrieval.data.images",
    "segment": "retrieval.models.proposals.api",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'retrieval' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
