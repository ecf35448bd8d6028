"""The self-join of generated vectors, beside faiss's indexes. Times include training and building.

    python benchmarks/join.py WORK
    python benchmarks/join.py WORK --faiss IVF2000,Flat --probes 8 16 --share 0.01

The recall is that of each vector's 10 true nearest, and that of planted copies among the 10 found.
With `--share`, faiss answers only that share of the queries, and the time of its search is scaled up.
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import duration, once, peak_bytes, print_header, print_row

from retrieval.index.join import PROBES, join
from retrieval.models.vectors import unit

WIDTH, K, CHECKED, BLOCK = 256, 10, 1000, 10_000


def generated(path: Path, count: int) -> np.ndarray:
    """Topics and their subjects, under a falling spectrum. The first CHECKED are copies of the last."""
    if not path.exists():
        rng, spectrum = np.random.default_rng(0), (1 + np.arange(WIDTH, dtype=np.float32)) ** -0.35

        def noise(size: int) -> np.ndarray:
            return unit(spectrum * rng.standard_normal((size, WIDTH), np.float32))

        subjects = 0.6 * noise(200)[rng.integers(200, size=count // 50)] + 0.8 * noise(count // 50)
        vectors = np.lib.format.open_memmap(path, "w+", np.float32, (count, WIDTH))
        for start in range(0, count, BLOCK):
            size = min(BLOCK, count - start)
            vectors[start : start + size] = unit(
                subjects[rng.integers(len(subjects), size=size)] + 1.2 * noise(size)
            )
        vectors[:CHECKED] = unit(
            vectors[-CHECKED:] + 0.48 * noise(CHECKED)
        )  # a cosine of 0.9, as real copies have
        vectors.flush()
    return np.asarray(np.load(path, mmap_mode="r"))


def true_neighbours(path: Path, vectors: np.ndarray) -> np.ndarray:
    if not path.exists():
        nearest = []
        for start in range(0, CHECKED, 100):
            cosines = vectors[start : start + 100] @ vectors.T
            np.fill_diagonal(cosines[:, start:], -1)
            nearest += [np.argpartition(-row, K)[:K].copy() for row in cosines]
        np.save(path, nearest)
    return np.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("--count", type=int, default=10**6)
    parser.add_argument("--probes", type=int, nargs="*", default=[PROBES], help="or HNSW's efSearch")
    parser.add_argument("--faiss", metavar="FACTORY")
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument(
        "--refined", type=int, nargs="+", default=[4], help="times k, for an index with RFlat"
    )
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    vectors = generated(options.work / f"vectors-{options.count}.npy", options.count)
    truth = true_neighbours(options.work / f"truth-{options.count}.npy", vectors)

    def report(name: str, seconds: float, found: np.ndarray) -> None:
        recall = (found[:CHECKED, :, None] == truth[:, None]).any(1).mean()
        copies = (found[:CHECKED] == np.arange(len(vectors))[-CHECKED:, None]).any(1).mean()
        print_row(name, duration(seconds), f"{recall:.3f}", f"{copies:.3f}", f"{peak_bytes() / 1e9:.2f} GB")

    print_header("", "Time", "Recall", "Copies", "Peak memory")
    if not options.faiss:
        join(vectors[:100], K)
        for probes in options.probes:
            seconds, found = once(join, vectors, K, None, None, None, probes)
            report(f"Ours, {probes} probes", seconds, found.rows)
        return
    import faiss

    index, asked = (
        faiss.index_factory(WIDTH, options.faiss, faiss.METRIC_INNER_PRODUCT),
        int(options.share * len(vectors)),
    )
    if cells := faiss.try_extract_index_ivf(index):  # It trains as briefly as we do.
        cells.cp.niter, cells.cp.max_points_per_centroid, cells.cp.min_points_per_centroid = 5, 32, 1
    building = once(index.train, vectors[-64_000:])[0] + once(index.add, vectors)[0]
    print_row(f"{options.faiss}, building", duration(building), "", "", "")
    for probes in options.probes:
        for refined in options.refined:
            settings = f"nprobe={probes}" if cells else f"efSearch={probes}"
            settings += f",k_factor_rf={refined}" * ("RFlat" in options.faiss)
            faiss.ParameterSpace().set_index_parameters(index, settings)
            seconds, (_, found) = once(index.search, vectors[:asked], K + 1)
            report(f"{options.faiss}, {settings}", building + seconds / options.share, found)


if __name__ == "__main__":
    main()
