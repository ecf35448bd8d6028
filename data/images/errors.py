"""Why a file gives no picture."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from retrieval.data.files.suffixes import UNSUPPORTED_SUFFIXES
from retrieval.errors import InputError

OUT_OF_REACH = "unreadable", "missing_image", "no_decoder"  # causes that say nothing of a file's content


class ImageError(InputError):
    """A file that gives no picture.

    `cause` is missing_image, unreadable, no_decoder, empty, sidecar, not_an_image, unsupported_format,
    truncated or too_large; `detail` says it in words.
    """

    def __init__(self, path: str | Path, cause: str, detail: str) -> None:
        super().__init__(str(path), cause, detail)  # All three, so that it survives a worker process.
        self.path, self.cause, self.detail = str(path), cause, detail

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}."


@contextmanager
def explained(path: str | Path, start: bytes) -> Iterator[None]:
    """Turn whatever decoding raises into an ImageError. `start` is the file's first bytes."""
    try:
        yield
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(path, "too_large", f"it is too large; {str(error).rstrip('.')}") from None
    except UnidentifiedImageError:
        raise ImageError(path, *_unidentified(path, start)) from None
    except ImportError as error:
        detail = f"the decoder for its format cannot be loaded ({error}); install the package again"
        raise ImageError(path, "no_decoder", detail) from None
    except MemoryError:
        raise ImageError(path, "unreadable", "it cannot be read (there is too little free memory)") from None
    except Exception as error:  # Pillow's decoders raise nearly every type on damaged input.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # The disk failed.
            raise
        raise ImageError(path, "truncated", f"it is truncated or damaged ({error})") from None


def _unidentified(path: str | Path, start: bytes) -> tuple[str, str]:
    if not start:
        return "empty", "the file is empty"
    if start.startswith(b"\0\5\x16\7"):
        return "sidecar", "it is a macOS sidecar file, not a picture"
    is_unsupported = start.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL", b"8BPS"))
    if is_unsupported or str(path).lower().endswith(UNSUPPORTED_SUFFIXES):
        return "unsupported_format", "its format is unsupported; convert it to JPEG or PNG"
    return "not_an_image", "it is not an image"
