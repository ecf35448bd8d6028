"""The split of each image of a dataset. Copies stay together, or validation would see training pictures."""

from collections import Counter
from collections.abc import Sequence

from retrieval.collection.export.labels import LabelledImage
from retrieval.collection.query.duplicates import related_images

HELD_OUT = 5  # YOLO's trainers need a val split, which gets one image in so many.


def splits_of(images: Sequence[LabelledImage]) -> list[str]:
    """Each is train or val. A picture goes to val with all its copies, once val has fallen so far behind."""
    sources = [(image.source, image.id) for image in images if image.source]
    pictures = related_images(sources) if len(sources) == len(images) else list(range(len(images)))
    sizes, held, seen, in_val = Counter(pictures), set(), 0, 0
    for picture, size in sizes.items():
        seen += size
        if HELD_OUT * (in_val + size) <= seen + (HELD_OUT - 1) * (size - 1) // 2:
            held.add(picture)
            in_val += size
    if not held and len(sizes) > 1:
        held.add(min(reversed(sizes), key=sizes.__getitem__))
    return ["val" if picture in held else "train" for picture in pictures]
