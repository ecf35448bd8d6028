"""The one image reader: upright 8-bit sRGB, first frame, transparency laid over white.

A file's content decides its format. Nothing here imports torch, or changes a setting of Pillow's.
"""

from retrieval.data.images.errors import ImageError
from retrieval.data.images.reading import content_digest, opened, read_header, read_image, read_square, squash

__all__ = ["ImageError", "content_digest", "opened", "read_header", "read_image", "read_square", "squash"]
