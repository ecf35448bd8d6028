"""What each filter adds to a search of a generated collection.

    python benchmarks/filters.py [--images 1000000]

The images lie in folders of 500, and are given dates spread evenly over ten years. Each search has a folder
or dates that differ from the last one's, so no mask is reused.
"""

import argparse
from dataclasses import replace

import numpy as np
from generated import collection
from measuring import laps, print_header, print_row

from retrieval import Collection
from retrieval.common.files import cache_folder

REPEATS = 41


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=10**6)
    photos = Collection.open(collection(cache_folder("benchmarks"), parser.parse_args().images))
    snapshot = photos.snapshot()
    seconds = np.random.default_rng(0).integers(10 * 365 * 86400, size=len(snapshot.facts.taken))
    snapshot.facts = replace(snapshot.facts, taken=np.datetime64("2015", "s") + seconds)
    root, day = next(iter(snapshot.folders.values())), lambda n: f"2020-01-{1 + n % 28:02}"
    cases = {
        "None": lambda n: {},
        "One folder of 500": lambda n: {"folder": f"album {n % 10:04}"},
        "Half of the dates": lambda n: {"after": day(n)},
        "One year": lambda n: {"after": day(n), "before": "2021"},
        "The commonest class": lambda n: {"classes": "class0"},
        "Without it": lambda n: {"without": "class0"},
        "The top folder, half of the dates, and that class": lambda n: (
            {"folder": root, "after": day(n), "classes": "class0"}
        ),
    }
    print_header("Filter", "Default search, ms", "Added, ms")
    medians = []
    for name, filters in cases.items():
        times = laps(lambda n, filters=filters: photos.search(id=1 + 97 * n, **filters(n)), range(REPEATS))
        medians.append(1000 * np.median(times))
        print_row(name, f"{medians[-1]:.1f}", f"{medians[-1] - medians[0]:.1f}")


if __name__ == "__main__":
    main()
