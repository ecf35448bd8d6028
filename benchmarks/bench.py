"""This product beside its peers in one run, each job at two sizes ten times apart.

    python benchmarks/bench.py [--device cuda] [--only ROW ...] [--photos FOLDER] [--random-weights]

It needs no data. Each job and size runs in a process of its own. docs/speed.md explains the table.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import generated
import limits
import stages
from cases import LeftOut, Timing, time_each
from indexing import saved_random_model
from measuring import Contenders, duration, in_new_process, print_header, print_row

from retrieval.cli.failures import reporting
from retrieval.common.files import absolute, cache_folder
from retrieval.data.files.finding import list_pictures
from retrieval.errors import InputError
from retrieval.models.stored import locate_model

SCENES, LARGE_SCENES = 160, 8  # A longer list of photographs repeats them.
QUERIES = 1000  # that an evaluation scores


class Row(NamedTuple):
    title: str
    unit: str
    sizes: tuple[int, int | None]  # the smaller one, on a CPU and on a GPU; None if the job has no CUDA path
    contenders: Callable[..., Contenders]
    inputs: Callable[[int], tuple]
    limit: Callable[[int], Callable[[], float] | None] = lambda _: None


def rows(options: argparse.Namespace) -> dict[str, Row]:
    work, device = options.work, options.device

    def photos(count: int) -> list[Path]:
        paths = list_pictures(options.photos) if options.photos else generated.photographs(work, SCENES)
        if not paths:
            raise InputError(f"{options.photos} holds no pictures.")
        return [Path(path) for path in islice(cycle(paths), count)]

    def large(kilopixels: int) -> list[Path]:
        height = round((750 * kilopixels) ** 0.5)
        return in_new_process(generated.photographs, work, LARGE_SCENES, (height * 4 // 3, height))

    def collection(count: int) -> tuple[Path]:
        return (in_new_process(generated.collection, work, count),)

    def model() -> Path:
        if options.random_weights:
            return saved_random_model(work)
        return locate_model(options.model)

    def reading(each: int, where: str = device) -> Callable[[int], Callable[[], float]]:
        return lambda n: partial(limits.reading, each * n, where)

    script = stages.of_script
    # fmt: off
    return {
        "decoding": Row("Decoding", "photographs", (40, None), stages.decoding, lambda n: (photos(n),)),
        "large": Row(
            f"Decoding {LARGE_SCENES} large JPEGs", "kilopixels", (1200, None), stages.decoding,
            lambda n: (large(n),),
        ),
        "proposals": Row(
            "100 proposals", "images", (8, 128), stages.proposals,
            lambda n: (photos(n), device, options.contrib),
        ),
        "encoding": Row(
            "Files to codes", "photographs", (16, 128), stages.encoding,
            lambda n: (photos(n), model(), device), lambda n: partial(limits.backbone, n, model(), device),
        ),
        "training": Row(
            "A training epoch", "images", (64, 64), script, lambda n: ("epoch", n, model(), device),
        ),
        "evaluation": Row(
            f"Evaluating {QUERIES:,} queries", "codes", (10_000, None), script,
            lambda n: ("evaluation", QUERIES, n),
        ),
        "hamming": Row(
            "Hamming top 100, one query", "codes", (10**6, 10**7), script,
            lambda n: ("hamming", n, 1, device), reading(8),
        ),
        "hamming-batch": Row(
            "Hamming top 100, 256 queries", "codes", (10**6, 10**6), script,
            lambda n: ("hamming", n, 256, device),
        ),
        "search": Row(
            "Default search", "images", (100_000, 100_000), stages.default_search,
            lambda n: (*collection(n), device), reading(40),
        ),
        "words": Row(
            "Search by a word", "images", (100_000, 100_000), stages.word_search, lambda n: (n, device),
            reading(160),
        ),
        "feedback": Row(
            "A feedback round", "vectors", (100_000, 100_000), script,
            lambda n: ("feedback_scale", n, device),
        ),
        "start-search": Row(
            "Start, and search", "images", (100_000, None), stages.first_search, collection,
            lambda _: partial(limits.importing, "numpy"),
        ),
        "start-model": Row(
            "Start, and encode", "photographs", (2, None), stages.first_encoding,
            lambda n: (photos(n), model(), device), lambda _: partial(limits.importing, "torch"),
        ),
    }
    # fmt: on


def print_job(row: Row, sizes: list[int], floors: list[float | None]) -> list[LeftOut]:
    runs = [in_new_process(time_each, row.contenders, *row.inputs(size)) for size in sizes]
    small = runs[0][0]
    for size, floor, (ours, *others) in zip(sizes, floors, runs, strict=True):
        peers = sorted((peer for peer in others if isinstance(peer, Timing)), key=lambda peer: peer.seconds)
        growth = f"{ours.seconds / small.seconds:.1f}, {ours.peak / small.peak:.1f}"
        print_row(
            row.title if ours is small else "",
            f"{size:,} {row.unit}",
            duration(ours.seconds),
            "; ".join(f"{peer.name} {duration(peer.seconds)}" for peer in peers),
            f"**{peers[0].seconds / ours.seconds:,.{1 if peers[0].seconds > 2 * ours.seconds else 2}f}**"
            if peers
            else "",
            duration(floor) if floor else "",
            f"{ours.peak / 1e6:,.0f}" + (f" + {ours.on_gpu / 1e6:,.0f} on the GPU" if ours.on_gpu else ""),
            "" if ours is small else growth,
        )
    return [peer for peer in runs[-1] if isinstance(peer, LeftOut)]


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    names = rows(argparse.Namespace(work=None, device=None))
    parser.add_argument("--only", nargs="+", choices=names, metavar="ROW", help="%(choices)s")
    parser.add_argument("--photos", type=absolute, help="real photographs, in place of generated scenes")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--model", help="a training run, or the name of a shipped model")
    weights.add_argument(
        "--random-weights", action="store_true", help="seeded, so that nothing is downloaded"
    )
    parser.add_argument("--contrib", metavar="PYTHON", help="one with opencv-contrib, for selective search")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--work", type=absolute, default=cache_folder("benchmarks"), help="keeps the inputs")
    return parser.parse_args(arguments)


def main() -> None:
    options = parse()
    os.environ["RETRIEVAL_CACHE"] = str(options.work / "cache")
    jobs, on_gpu = [], options.device == "cuda"
    for name, row in rows(options).items():
        if name in options.only if options.only else row.sizes[on_gpu]:
            small = max(2, round((row.sizes[on_gpu] or row.sizes[0]) * options.scale))
            jobs.append((row, [small, 10 * small]))
    wanted = [row.limit(size) for row, sizes in jobs for size in sizes]
    machine, floors = in_new_process(limits.measured, wanted, options.device)
    print(machine)
    print_header(
        "Job", "Size", "Ours", "Peers, best first", "Ratio", "Limit", "Peak MB", "Growth: time, memory"
    )
    left_out, failed = [], []
    for place, (row, sizes) in enumerate(jobs):
        try:
            left_out += print_job(row, sizes, floors[2 * place : 2 * place + 2])
        except InputError:
            raise
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            failed.append(row.title)
    for name, reason in dict.fromkeys(left_out):
        print(f"\nLeft out: {name}; {reason}.")
    if failed:
        sys.exit(f"\nFailed: {', '.join(failed)}.")


if __name__ == "__main__":
    with reporting():
        main()
