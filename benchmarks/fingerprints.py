"""How often the fingerprint of the pixels says "saved again": python benchmarks/fingerprints.py PHOTOS"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from retrieval.data.files.finding import list_pictures
from retrieval.data.images import opened, read_image
from retrieval.data.images.fingerprints import saved_again


def invoice(number: int, amounts: int) -> Image.Image:
    """A4 at 150 dots an inch."""
    page = Image.new("RGB", (1240, 1754), "white")
    pen = ImageDraw.Draw(page)
    pen.rectangle((0, 0, 1240, 220), "navy")
    pen.text((100, 280), f"No. {np.random.default_rng(number).integers(10**6)}", "black", font_size=24)
    for row, amount in enumerate(np.random.default_rng(amounts).uniform(5, 900, 8)):
        pen.line((100, y := 420 + 70 * row, 1140, y), "gray", 2)
        pen.text((110, y + 20), "Electricity", "black", font_size=24)
        pen.text((1000, y + 20), f"{amount:.2f}", "black", font_size=24)
    return page


def main(photos: Path, forms: int, scratch: Path) -> None:
    def fingerprint(picture: Image.Image | str, quality: int = 90) -> bytes:
        if isinstance(picture, Image.Image):
            picture.save(scratch, "JPEG", quality=quality)
        with opened(picture if isinstance(picture, str) else scratch) as file:
            return file.square_into(np.empty((224, 224, 3), np.uint8))

    pairs = defaultdict(list)
    for path in list_pictures(photos):
        first, picture = fingerprint(path), Image.fromarray(read_image(path))
        for quality in (75, 50):
            pairs[f"Photograph at quality {quality}"].append((first, fingerprint(picture, quality)))
        width, height = picture.size
        pairs["Photograph at half size"].append(
            (first, fingerprint(picture.resize((width // 2, height // 2))))
        )
        frames = (picture.crop((left, 0, width - 1 + left, height)) for left in (0, 1))
        pairs["Frame moved by a pixel"].append(tuple(map(fingerprint, frames)))
        x, y = width // 2, height // 2
        picture.paste(picture.crop((x, y, x + 24, y + 24)), (x + 4, y))
        pairs["A 24-pixel patch moved by 4"].append((first, fingerprint(picture)))
    for seed in range(1000, 1000 + forms):
        first = fingerprint(page := invoice(seed, seed))
        pairs["Invoice at quality 50"].append((first, fingerprint(page, 50)))
        pairs["Invoice with other amounts"].append((first, fingerprint(invoice(2 * seed, 2 * seed))))
        pairs["Invoice with only another number"].append((first, fingerprint(invoice(2 * seed, seed))))
    for name, some in pairs.items():
        print(f"{name}: {sum(saved_again(*pair) for pair in some)} of {len(some)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--forms", type=int, default=100)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.photos, given.forms, Path(folder) / "picture")
