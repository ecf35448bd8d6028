"""Every feature at two sizes ten times apart, through Python, the command line and HTTP.

    python benchmarks/growth.py [--only GROUP ...] [--scale 0.1] [--work FOLDER]

Each group and size runs in a process of its own. Memory is what a call adds to that process at its peak,
mapped files included, or the whole peak of a command.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import features
import generated
import readers
from cases import Timing, time_each
from measuring import Contenders, duration, in_new_process, print_header, print_row

from retrieval.common.files import cache_folder

IMAGES = 50_000  # where something else grows


class Group(NamedTuple):
    features: Callable[..., Contenders]
    grows: str
    size: int  # the smaller
    inputs: Callable[[int], tuple]


def groups(work: Path, scale: float) -> dict[str, Group]:
    def collection(count: int = max(1000, int(IMAGES * scale)), classes: int = 20, folders: int = 0) -> Path:
        return in_new_process(generated.collection, work, count, classes, folders)

    return {
        "searches": Group(features.searches, "images", 100_000, lambda n: (collection(n),)),
        "classes": Group(features.searches, "classes", 100, lambda n: (collection(classes=n),)),
        "commands": Group(features.commands, "images", 100_000, lambda n: (collection(n),)),
        "exports": Group(features.exports, "images", 100_000, lambda n: (collection(n),)),
        "hits": Group(features.long_lists, "hits", 1000, lambda n: (collection(folders=1), n)),
        "teaching": Group(features.teaching, "images", 100_000, lambda n: (collection(n), 60, 1)),
        "labels": Group(features.teaching, "labels", 500, lambda n: (collection(), n, 1)),
        "lessons": Group(features.teaching, "lessons", 10, lambda n: (collection(), 60, n)),
        "files": Group(features.upkeep, "files", 10_000, lambda n: (collection(n, folders=1),)),
        "folders": Group(features.upkeep, "folders", 20, lambda n: (collection(50 * n, folders=n),)),
        "vectors": Group(features.own_vectors, "vectors", 30_000, lambda n: (n,)),
        "tables": Group(readers.tables, "rows", 50_000, lambda n: (readers.table_files(work, n),)),
        "vocabulary": Group(
            readers.tables, "classes", 100, lambda n: (readers.table_files(work, 10_000, n),)
        ),
        "boxes": Group(readers.boxes, "images", 2000, lambda n: (readers.box_files(work, n),)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=groups(Path(), 1), metavar="GROUP", help="%(choices)s")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--work", type=Path, default=cache_folder("benchmarks"), help="keeps the inputs")
    options = parser.parse_args()
    print_header("Feature", "Time", "At ten times the size", "Growth", "First call there", "Memory, MB")
    for name, group in groups(options.work.absolute(), options.scale).items():
        if options.only and name not in options.only:
            continue
        size = max(3, round(group.size * options.scale))
        print_row(f"**{name}**", f"**{size:,} {group.grows}**", f"**{10 * size:,}**", "", "", "")
        runs = [in_new_process(time_each, group.features, *group.inputs(n)) for n in (size, 10 * size)]
        for small, large in zip(*runs, strict=True):
            if isinstance(small, Timing) and isinstance(large, Timing):
                times = (
                    duration(small.seconds),
                    duration(large.seconds),
                    f"{large.seconds / small.seconds:.1f}",
                )
                memory = f"{small.added / 1e6:,.0f} → {large.added / 1e6:,.0f}"
                print_row(small.name, *times, duration(large.first), memory)
            else:
                print_row(small.name, f"Left out: {small[1]}", "", "", "", "")


if __name__ == "__main__":
    main()
