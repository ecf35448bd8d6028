"""A collection's speed and size at a million images, and its commands from start to end.

    python benchmarks/collection.py DATASET --work FOLDER [--model DIR] [--only searches ...]

The images are not real: they are the dataset's real encodings, replicated and perturbed. What is built is
kept in the work folder, so a second run only measures.
"""

import argparse
import io
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from hamming import BATCH, compare, report_multi_hash
from PIL import Image

from retrieval import Collection, load_dataset
from retrieval.collection.writer import BLOCK, add_rows, writing
from retrieval.search import likeness
from retrieval.search.rows import Rows, sketch, unit
from retrieval.search.threads import default_threads

SMALL, FILES, QUERIES = 10_000, 100_000, 100
NOISE, FLIPS = 0.5, 0.01  # the length of what is added to an embedding; each bit's chance of flipping


def perturbed(real: Rows, count: int, rng: np.random.Generator) -> Rows:
    def flipped(codes: np.ndarray) -> np.ndarray:
        return codes ^ np.packbits(rng.random((len(codes), 8 * codes.shape[1])) < FLIPS, axis=1)

    rows = real.take(rng.integers(len(real), size=count))
    embeddings = unit(rows.embeddings + NOISE * unit(rng.random(rows.embeddings.shape, np.float32) - 0.5))
    return replace(
        rows,
        embeddings=embeddings,
        sketches=sketch(embeddings),
        semantic_codes=flipped(rows.semantic_codes),
        category_codes=flipped(rows.category_codes),
        probabilities=rows.probabilities * rng.uniform(0.98, 1, len(rows.labels)).astype(np.float32),
    )


def build(options: argparse.Namespace, count: int) -> Collection:
    folder = options.work / f"collection-{count}"
    photos = Collection.open(folder) if folder.exists() else Collection.create(folder, options.model)
    if len(photos) < count:
        real = Rows.encoded_by(
            photos.model, list(load_dataset(options.dataset, options.split).paths), cache=True
        )
        rng = np.random.default_rng(0)
        with writing(photos.folder) as catalogue, catalogue.committing() as (db, state):
            number = catalogue.record_folder(None, options.work / "absent")
            for start in range(1, count + 1, BLOCK):
                ids = range(start, min(start + BLOCK, count + 1))
                add_rows(photos.folder, state, ids, perturbed(real, len(ids), rng))
                now = time.time_ns()
                db.executemany(
                    "INSERT INTO images VALUES (?, 1, ?, ?, 4000000, ?, ?, 0, ?, 4000, 3000)",
                    (
                        (n, number, b"album %04d/IMG_%07d.jpg" % (n // 500, n), now, now, rng.bytes(8))
                        for n in ids
                    ),
                )
    return photos


def milliseconds(call: Callable[[int], object], arguments: Sequence[int]) -> str:
    times = []
    for argument in [*arguments[:3], *arguments]:
        start = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - start))
    return "{:.1f} | {:.1f}".format(*np.percentile(times[3:], [50, 95]))


def searches(photos: Collection) -> None:
    size, count = photos.info(check=False)["bytes"], len(photos)
    ids = np.random.default_rng(1).integers(1, count + 1, QUERIES).tolist()
    common, second, third = sorted(photos.counts(), key=photos.counts().__getitem__, reverse=True)[:3]
    print(f"\n{count:,} images, {size / count:,.0f} bytes each\n")
    print("| Search, k=20 | median, ms | 95%, ms |\n|---|---|---|")
    for by in ("default", "category", "semantic", "labels", "appearance"):
        some = ids[:20] if by == "appearance" else ids
        print(f"| {by} | {milliseconds(lambda n, by=by: photos.search(id=n, by=by), some)} |")
    filtered = milliseconds(lambda n: photos.search(id=n, classes=common, without=third), ids)
    print(f"| default, with and without a class | {filtered} |")
    print(f"| two classes alone | {milliseconds(lambda _: photos.search(classes=[common, second]), ids)} |")
    found = [{hit.id for hit in photos.search(id=n)} for n in ids[:20]]
    limit, likeness.EXACT_UP_TO = likeness.EXACT_UP_TO, count
    recall = np.mean(
        [hit.id in hits for n, hits in zip(ids, found, strict=False) for hit in photos.search(id=n)]
    )
    likeness.EXACT_UP_TO = limit
    print(f"\nThe default search finds {recall:.1%} of the exact top 20.")


def hamming(photos: Collection) -> None:
    codes = photos.snapshot().rows.semantic_codes
    drawn = np.concatenate([codes[np.random.default_rng(1).integers(len(codes), size=BATCH)], codes])
    print(
        "\n| Codes | Bits | Queries | k | HammingIndex, ms | IndexBinaryFlat, ms | Ratio |\n"
        + "|---" * 7
        + "|"
    )
    compare("learned", drawn, [(BATCH, 10), (BATCH, 100), (1, 100)], default_threads())
    report_multi_hash(drawn)


def seconds(*arguments: object) -> float:
    command = [sys.executable, "-c", "from retrieval.cli.app import main; main()", *map(str, arguments)]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def commands(collections: Sequence[Collection], work: Path) -> None:
    label = max(collections[0].counts(), key=collections[0].counts().__getitem__)
    print("\n| Command, seconds |", *(f"{len(photos):,} |" for photos in collections))
    print("|---" * (len(collections) + 1) + "|")
    cases = [["search", "--help"], ["info"], ["search", "--class", label], ["search", "--id", "7"]]
    cases += [["search", "--id", "7", "--by", "category"]]
    cases += [["export", work / f"codes.{kind}"] for kind in ("npz", "parquet", "faiss")]
    for case in cases:
        repeats = 1 if case[0] == "export" else 2
        times = [min(seconds(*case, "-c", photos.folder) for _ in range(repeats)) for photos in collections]
        print("|", *(getattr(part, "name", part) for part in case), "|", *(f"{t:.2f} |" for t in times))


def indexed_files(options: argparse.Namespace) -> Collection:
    """Copies of one small picture, which is encoded once. Their content is not read again."""
    folder, pictures, stream = options.work / "collection-files", options.work / "files", io.BytesIO()
    if folder.exists():
        return Collection.open(folder)
    Image.new("RGB", (16, 16), "teal").save(stream, "JPEG")
    for number in range(FILES):
        path = pictures / f"album {number // 500:04}" / f"IMG_{number:07}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(stream.getvalue())
    photos = Collection.create(folder, options.model)
    photos.add(pictures)
    return photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="*", default=["searches", "hamming", "commands", "again"])
    options = parser.parse_args()
    small, large, files = build(options, SMALL), build(options, options.images), indexed_files(options)
    if "searches" in options.only:
        searches(large)
    if "hamming" in options.only:
        hamming(large)
    if "commands" in options.only:
        commands([small, large], options.work)
    if "again" in options.only:
        print(
            f"\nIndexing {len(files):,} unchanged files again: {seconds('index', '-c', files.folder):.1f} s"
        )


if __name__ == "__main__":
    main()
