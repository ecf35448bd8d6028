"""Time and memory of the label readers at two sizes, and the image reader against plain Pillow.

    python benchmarks/readers.py [--folder DIR] [--scale 1.0]

Every row names a picture that is on disk (a hard link), so finding the pictures is part of the time.
Each reading runs in a process of its own.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from retrieval.data.images import read_square
from retrieval.data.loading import load_dataset
from retrieval.data.scenes import draw_scene

CLASSES = [f"class {number}" for number in range(20)]


def picture_names(folder: Path, count: int) -> list[str]:
    names = [f"{index // 10_000}/{index}.jpg" for index in range(count)]
    for index in range(0, count, 10_000):
        first = folder / names[index]
        if not first.exists():
            first.parent.mkdir(parents=True)
            Image.new("RGB", (640, 480)).save(first)
            for other in range(index + 1, index + 10_000):
                os.link(first, first.with_name(f"{other}.jpg"))
    return names


def write_wide(path: Path, rows: int, separator: str = ",") -> None:
    flags = (np.random.default_rng(0).random((rows, len(CLASSES))) < 0.15).astype(np.uint8) + ord("0")
    with path.open("w") as file:
        if separator == ",":
            print("image", *CLASSES, sep=",", file=file)
        for name, row in zip(picture_names(path.parent, rows), flags, strict=True):
            print(name, separator.join(row.tobytes().decode()), sep=separator, file=file)


def write_list(path: Path, rows: int) -> None:
    write_wide(path, rows, " ")


def write_long(path: Path, rows: int) -> None:
    names, labels = picture_names(path.parent, rows // 4 + 1), np.random.default_rng(0).choice(CLASSES, rows)
    path.write_text("image,label\n" + "".join(f"{names[row // 4]},{labels[row]}\n" for row in range(rows)))


def write_coco(path: Path, images: int) -> None:
    """Seven objects an image, each with an outline of 24 points, about as in COCO 2017."""
    rng = np.random.default_rng(0)
    outline = json.dumps([rng.uniform(0, 480, 48).round(2).tolist()])
    names = picture_names(path.parent, images)
    entries = [{"id": id, "file_name": name, "width": 640, "height": 480} for id, name in enumerate(names)]
    categories = [{"id": id, "name": name} for id, name in enumerate(CLASSES)]
    with path.open("w") as file:
        file.write(
            f'{{"images": {json.dumps(entries)}, "categories": {json.dumps(categories)}, "annotations": ['
        )
        for id, box in enumerate(rng.uniform(1, 240, (7 * images, 4)).round(2).tolist()):
            file.write(
                f'{"," if id else ""}{{"id": {id}, "image_id": {id * 7919 % images},'
                f' "category_id": {id % 20}, "bbox": {box}, "iscrowd": 0, "segmentation": {outline}}}'
            )
        file.write("]}")


def measure(path: Path) -> tuple[int, float, float]:
    """Images read, seconds, and the megabytes by which the process's peak grew."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    dataset = load_dataset(path)
    seconds = time.perf_counter() - start
    if dataset.skipped:
        raise RuntimeError(f"Skipped {dataset.skipped[0]}")
    return len(dataset), seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def in_new_process(function: Callable, *arguments: object) -> tuple:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare_decoding(folder: Path) -> None:
    path, rng = folder / "photograph.jpg", np.random.default_rng(0)
    scene = np.array(Image.fromarray(draw_scene(rng)[0]).resize((4000, 3000)))
    Image.fromarray(scene // 8 * 7 + rng.integers(16, size=(3000, 4000, 1), dtype=np.uint8)).save(
        path, quality=90
    )

    def plain() -> None:
        with Image.open(path) as image:
            np.array(ImageOps.exif_transpose(image).convert("RGB").resize((224, 224)))

    for name, read in (("read_square", lambda: read_square(path, 224)), ("plain Pillow", plain)):
        times = []
        for _ in range(5):
            start = time.perf_counter()
            read()
            times.append(time.perf_counter() - start)
        print(f"12-megapixel JPEG to 224 px, {name}: {1000 * min(times):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the generated files here, for later runs")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    options = parser.parse_args()
    cases = [
        ("wide.csv", write_wide, 1_000_000),
        ("long.csv", write_long, 1_000_000),
        ("list.txt", write_list, 1_000_000),
        ("coco.json", write_coco, 100_000),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{'file':>18} {'file MB':>8} {'images':>10} {'seconds':>8} {'peak MB':>8}")
        for name, write, full in cases:
            for size in (int(options.scale * full) // 4, int(options.scale * full)):
                path = folder / f"{size}-{name}"
                if not path.exists():
                    in_new_process(write, path, size)
                megabytes = path.stat().st_size / 1e6
                images, seconds, peak = in_new_process(measure, path)
                print(f"{path.name:>18} {megabytes:8.0f} {images:10,} {seconds:8.2f} {peak:8.0f}")
        compare_decoding(folder)


if __name__ == "__main__":
    main()
