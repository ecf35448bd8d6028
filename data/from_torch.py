"""A torch Dataset of (picture or feature vector, label) pairs, as one of ours."""

import hashlib
import io
from typing import Any

import numpy as np
from PIL import Image

from retrieval.common.files import cache_folder, write_whole
from retrieval.data.dataset import Dataset
from retrieval.data.features import FeatureSet, label_matrices
from retrieval.errors import InputError


def from_torch(items: Any) -> Dataset:
    """Each item is read once, so leave random transforms out. Pictures go into the cache folder."""
    inputs, labels = [], []
    for row in range(len(items)):
        given, label, *_ = items[row]
        inputs.append(np.asarray(given) if np.ndim(given) == 1 else _kept(given, row))
        labels.append(np.asarray(label))
    if len({np.shape(x) for x in inputs}) != 1 or len({x.shape for x in labels}) != 1:
        raise InputError(
            "The items must all be pictures, or all vectors of one length, with labels of one shape."
        )
    (matrix,), classes = label_matrices([labels], list(getattr(items, "classes", ())))
    if not isinstance(inputs[0], str):
        return FeatureSet.of("train", inputs, matrix, classes)
    return Dataset(inputs, list(map(str, range(len(inputs)))), classes, matrix, format="torch")  # type: ignore[arg-type]


def _kept(picture: Any, row: int) -> str:
    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        if pixels.ndim == 3 and hasattr(picture, "permute"):  # Tensors have their channels first.
            pixels = pixels.transpose(1, 2, 0)
        if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
            pixels = np.rint(255 * pixels).astype(np.uint8)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
            raise InputError(
                f"Item {row} is {pixels.dtype} of shape {pixels.shape}, and no picture in uint8 or "
                "from 0 to 1. Take Normalize out of its transforms, as the backbone applies its own."
            )
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    plain = picture if picture.mode in ("L", "LA", "P", "RGB", "RGBA", "I;16") else picture.convert("RGB")
    plain.save(content := io.BytesIO(), "PNG", compress_level=1)
    path = cache_folder("pictures") / f"{hashlib.sha256(content.getbuffer()).hexdigest()[:32]}.png"
    if not path.exists():
        write_whole(path, content.getvalue())
    return str(path)
