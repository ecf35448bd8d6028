"""What each filter adds to a search of a generated collection.

    python benchmarks/filters.py [--images 1000000]

The images lie in folders of 500, and are given dates spread evenly over ten years. Each search has a folder
or dates that differ from the last one's, so no mask is reused. Times are processor time.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from generated import collection
from measuring import print_header, print_row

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
        "A tenth of the dates": lambda n: {"after": day(n), "before": "2021"},
        "A twenty-fifth of the dates": lambda n: {"after": day(n), "before": "2020-06-10"},
        "The commonest class": lambda n: {"classes": "class0"},
        "Without it": lambda n: {"without": "class0"},
        "The top folder, half of the dates, and that class": lambda n: (
            {"folder": root, "after": day(n), "classes": "class0"}
        ),
    }
    photos.search(id=1, by="appearance")  # It maps every page, for which the first case would otherwise pay.
    print_header("Filter", "Default search, ms", "Added, ms")
    times = np.zeros((REPEATS, len(cases)))
    for n in range(REPEATS):
        for place, filters in enumerate(cases.values()):
            start = time.process_time()
            photos.search(id=1 + 97 * n, **filters(n))
            times[n, place] = 1000 * (time.process_time() - start)
    medians = np.median(times, 0)
    for name, median in zip(cases, medians, strict=True):
        print_row(name, f"{median:.1f}", f"{median - medians[0]:.1f}")


if __name__ == "__main__":
    main()
