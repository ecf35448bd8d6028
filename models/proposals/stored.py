"""The file that holds the learned models."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from retrieval.common.files import write_whole
from retrieval.errors import InputError
from retrieval.models.proposals.learned import LearnedProposals

SHIPPED = Path(__file__).parents[1] / "weights" / "proposals" / "proposals.safetensors"
# Never to be changed: a stored model that holds no proposal weights was trained with these.
FIRST_RELEASE = SHIPPED.with_name("first-release.safetensors")
FORMAT = 1


@dataclass(frozen=True)
class Weights:
    content: bytes

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def on(self, device: torch.device) -> LearnedProposals:
        """The models on a device, built once and shared."""
        return _build(self.content, device)


def save_weights(model: LearnedProposals, path: Path) -> None:
    tensors = {name: value.half().contiguous() for name, value in model.state_dict().items()}
    write_whole(path, save(tensors | {"format": torch.tensor(FORMAT)}))


def read_weights(path: Path) -> Weights:
    try:
        return _read(path.absolute(), path.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"The proposal weights {path} cannot be read: {error.strerror}.") from None
    except (SafetensorError, RuntimeError):
        raise InputError(
            f"{path} does not hold proposal weights of format {FORMAT}. "
            "Make them with `retrieval train-proposals`."
        ) from None


@lru_cache(4)
def _read(path: Path, modified: int) -> Weights:
    content = path.read_bytes()
    _build(content, torch.device("cpu"))
    return Weights(content)


@cache  # A CUDA graph reads the weights at their address, so they are never let go.
def _build(content: bytes, device: torch.device) -> LearnedProposals:
    tensors = load(content)
    if tensors.pop("format", None) != FORMAT:
        raise RuntimeError("unknown format")
    # Building layers draws random numbers, which must not disturb a seeded caller.
    with torch.random.fork_rng(devices=[]):
        model = LearnedProposals()
    model.load_state_dict(tensors)
    torch.nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
    return model.to(device).eval().requires_grad_(False)
