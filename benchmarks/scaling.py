"""What sharding costs: merging the ranks' shards, searching several collections, and a sharded index.

python benchmarks/scaling.py [--images 100000] [--parts 10] [--work runs/scaling]
torchrun --standalone --nproc-per-node=2 benchmarks/scaling.py [--codes 20000000]
"""

import argparse
import tempfile
from functools import cache, partial
from pathlib import Path

import generated
import numpy as np
from measuring import duration, in_new_process, laps, once, peak_bytes, print_header, print_row

from retrieval import Collection, Collections, HammingIndex, ShardedHammingIndex
from retrieval.collection.sync.contents import Arrival, Content
from retrieval.collection.sync.membership import enter_folders
from retrieval.collection.sync.scanning import scan
from retrieval.collection.sync.staging import UPDATE, Staging
from retrieval.common.ranks import launched_as, process_group, wait, world

RANKS, SHARD = 8, 96  # whose shards are merged; images in each, about five seconds of a core's encoding


def size_of(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.glob(pattern))


def write_shards(folder: Path, count: int) -> None:
    """As the ranks would leave them. A merge opens no picture, so the files are empty."""
    originals, rng = generated.encodings(20, folder / "model"), np.random.default_rng(0)
    for number in range(count):
        path = folder / "pictures" / generated.name_of(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with Collection.create(folder / "collection", folder / "model") as photos:
        (scope,) = enter_folders(photos.catalogue, [folder / "pictures"])
        files, shards = (
            scan(photos.catalogue, scope).new,
            Staging(photos.folder / UPDATE, photos.catalogue.state()),
        )
        for start in range(0, count, RANKS * SHARD):
            for rank in range(min(RANKS, count - start)):
                own = files[start + rank : start + RANKS * SHARD : RANKS]
                source = cache(partial(generated.perturbed, originals, len(own), rng))
                shards.keep(
                    [Arrival(x, Content(rng.bytes(8), 4000, 3000, source, n)) for n, x in enumerate(own)]
                )


def merge(folder: Path) -> tuple[float, int]:
    seconds, report = once(Collection.open(folder / "collection").add, folder / "pictures")
    assert not report.skipped
    return seconds, peak_bytes()


def report_merging(work: Path, images: int) -> None:
    print_header("Images", "Merge", "Peak memory", "Bytes an image: shards", "arrays", "catalogue")
    for count in (images // 10, images):
        with tempfile.TemporaryDirectory(dir=work) as name:
            folder = Path(name)
            write_shards(folder, count)
            sizes = [size_of(folder, "collection/shards/*/*")]
            seconds, peak = in_new_process(merge, folder)
            sizes += [size_of(folder, f"collection/{pattern}") for pattern in ("arrays-*/*", "*.sqlite")]
            print_row(
                f"{count:,}", duration(seconds), f"{peak / 1e6:.0f} MB", *(f"{x // count:,}" for x in sizes)
            )


def report_several(work: Path, images: int, parts: int) -> None:
    whole = Collection.open(generated.collection(work, images))
    several = Collections(generated.collection(work / str(part), images // parts) for part in range(parts))
    print_header(f"{images:,} images, k=20", "One collection", f"{parts} collections")
    for by in ("default", "semantic", "category"):
        times = (
            laps(partial(searched.search, by=by), [photo.path for photo in first.get_many(range(1, 41))])
            for searched, first in ((whole, whole), (several, several.parts[0]))
        )
        print_row(by, *(duration(np.median(seconds[10:])) for seconds in times))


def report_index(count: int) -> None:
    """Random 64-bit codes: one index with a thread for each rank, against ranks of one thread."""
    rank, ranks, *_ = world()
    codes = np.random.default_rng(0).integers(2**64, size=(count, 1), dtype=np.uint64).view(np.uint8)
    sharded, whole = ShardedHammingIndex(64, threads=1), HammingIndex(64, threads=ranks)
    sharded.add(np.array_split(codes, ranks)[rank])
    if not rank:
        whole.add(codes)
        print_header(f"Queries of {count:,} codes, k=100", f"One index, {ranks} threads", f"{ranks} ranks")
    for queries in (codes[:1], codes[:256]):
        wait()
        shared = np.median(laps(partial(sharded.search, queries), [100] * 11))
        answer = sharded.search(queries, 100)
        if not rank:
            alone = np.median(laps(partial(whole.search, queries), [100] * 11))
            np.testing.assert_equal(answer, whole.search(queries, 100))
            print_row(len(queries), duration(alone), duration(shared))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"images": 100_000, "parts": 10, "codes": 20_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--work", type=Path, default=Path("runs/scaling"))
    options = parser.parse_args()
    if launched_as().world_size > 1:
        with process_group():
            report_index(options.codes)
    else:
        options.work.mkdir(parents=True, exist_ok=True)
        report_merging(options.work, options.images)
        report_several(options.work, options.images, options.parts)


if __name__ == "__main__":
    main()
