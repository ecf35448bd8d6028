"""The endings of pictures' names, and which of two files of one photograph stands for it."""

from collections.abc import Sequence


def _dotted(names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names.split())


_FROM_CAMERAS = _dotted("jpg jpeg jpe heic heif hif")
RAW_SUFFIXES = _dotted(
    "3fr arw cr2 cr3 crw dcr dng erf fff iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
)
# These are found only so that they can be reported.
UNSUPPORTED_SUFFIXES = _dotted("jxl jxr wdp psd psb xcf exr tga pcx qoi")
PICTURE_SUFFIXES = (
    _FROM_CAMERAS
    + _dotted("jfif mpo png apng gif bmp webp tif tiff avif jp2 j2k jpf jpx ppm pgm pbm pnm pfm")
    + RAW_SUFFIXES
    + UNSUPPORTED_SUFFIXES
)


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(PICTURE_SUFFIXES)


def raw_pairs(paths: Sequence[str]) -> dict[str, str]:
    """The RAW files that have a JPEG or HEIC of the same name beside them, each with that file."""
    raws = [path for path in paths if path.lower().endswith(RAW_SUFFIXES)]
    if not raws:
        return {}
    developed = {_stem(path): path for path in paths if path.lower().endswith(_FROM_CAMERAS)}
    return {raw: developed[_stem(raw)] for raw in raws if _stem(raw) in developed}


def _stem(path: str) -> str:
    return path.rpartition(".")[0]
