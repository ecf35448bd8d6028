"""Bringing any picture's pixels to opaque 8-bit sRGB."""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from retrieval.data.images import hdr

_SAME = 0.5  # The many profiles of sRGB itself move a colour by fewer levels than this, on average.


def opaque(image: Image.Image) -> Image.Image:
    """Bring any mode to 8-bit grey or RGB, over white. Inks wait for their profile, if they have one."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode in ("L", "RGB") or (image.mode == "CMYK" and image.info.get("icc_profile")):
        return image
    return image.convert("RGB")


def in_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """RGB from what `opaque` gave, by its file's `info`. A damaged or unfitting ICC profile is ignored."""
    profile, stated = info.get("icc_profile"), info.get("nclx_profile") or {}
    primaries, transfer = stated.get("color_primaries"), stated.get("transfer_characteristics")
    if transfer in hdr.TRANSFERS or (primaries in hdr.PRIMARIES and not profile):
        return hdr.in_srgb(image.convert("RGB"), primaries, transfer)
    if profile and isinstance(profile, bytes):
        # Grey that had transparency, or that its format cannot store as such, comes as RGB.
        if profile[16:20] == b"GRAY" and len({band.tobytes() for band in image.split()}) == 1:
            image = image.getchannel(0)
        if transform := _transform(profile, image.mode):
            return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def is_srgb(image: Image.Image) -> bool:
    """Whether a reader that ignores profiles and transparency gets the same colours from it as we do."""
    if image.mode not in ("L", "RGB") or image.has_transparency_data or image.info.get("nclx_profile"):
        return False
    profile = image.info.get("icc_profile")
    return not (isinstance(profile, bytes) and _transform(profile, image.mode))


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB too, so that most pictures cost nothing and keep their very values."""
    try:
        transform = ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    sample = Image.frombytes(mode, (1024, 1), np.random.default_rng(0).bytes(1024 * len(mode)))
    change = np.subtract(np.array(transform.apply(sample)), np.array(sample.convert("RGB")), dtype=int)
    return transform if np.abs(change).mean() > _SAME else None


def _deep_grey(image: Image.Image) -> Image.Image:
    """Scale by the smallest usual range that holds the values: sensors often fill only 12 bits of 16."""
    values = np.array(image, dtype=np.float32)
    hidden = values == image.info.get("transparency", np.nan)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    usual = (1.0, 255.0, 4095.0, 65535.0) if image.mode == "F" else (255.0, 4095.0, 65535.0)
    white = next((top for top in usual if high <= top), high)
    if low < 0 or (image.mode == "F" and 1 < high < 16):  # Signed data, or floats that overshoot 1.
        values -= min(low, 0)
        white = high - min(low, 0) or 1.0
    values *= 255 / white
    values[hidden] = 255
    return Image.fromarray(np.rint(values, out=values).astype(np.uint8))
