"""A feedback round on generated vectors: its time, final AP and memory beside the exhaustive search.

python benchmarks/feedback_scale.py --items 100000 1000000
python benchmarks/feedback_scale.py --items 10000000 --dtype int8 --methods default
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import embedding_bag, normalize

from retrieval.evaluation.feedback_simulation import Protocol, simulate
from retrieval.feedback.search import FeedbackSearch
from retrieval.feedback.space import Space

METHODS = {
    "default": {},
    "exhaustive": {"strategy": "exhaustive"},
    "default-exact": {"pool": False},  # what the pool loses, apart from what the learner gains
}
DIMENSIONS, CATEGORIES, LOOKS, FAMILIES, SCENES = 256, 2000, 6, 60, 300


def photographs(count: int, dtype: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors like pooled features, and the three categories in each.

    Each is a scene, three objects of falling size, and noise with a decaying spectrum. Categories
    follow Zipf's law, resemble the others of their family, favour some scenes, and have six looks.
    """
    torch.manual_seed(seed)
    spectrum = (torch.arange(DIMENSIONS) + 8.0) ** -0.4
    spectrum /= spectrum.norm()

    def parts(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, DIMENSIONS) * spectrum

    family = parts(FAMILIES)[torch.arange(CATEGORIES) % FAMILIES]
    looks = 0.5 * family[:, None] + 0.7 * parts(CATEGORIES, 1) + 0.5 * parts(CATEGORIES, LOOKS)
    table = torch.cat([looks.flatten(0, 1), parts(SCENES)])
    popularity = 1 / (torch.arange(CATEGORIES) + 3.0)
    vectors, contents = np.empty((count, DIMENSIONS), dtype), np.empty((count, 3), np.int16)
    for start in range(0, count, 10_000):
        size = min(10_000, count - start)
        objects = torch.multinomial(popularity, 3 * size, replacement=True).view(size, 3)
        scene = (objects[:, :1] + torch.randint(20, (size, 1))) % SCENES + CATEGORIES * LOOKS
        chosen = torch.cat([objects * LOOKS + (torch.rand(size, 3) ** 2 * LOOKS).long(), scene], 1)
        sizes = torch.tensor([1.0, 0.7, 0.5, 0.7]) * (0.3 * torch.randn(size, 4)).exp()
        block = normalize(
            embedding_bag(chosen, table, mode="sum", per_sample_weights=sizes) + 0.7 * parts(size)
        )
        block = (block * 200).round().clamp(-127, 127) if dtype == "int8" else block
        vectors[start : start + size], contents[start : start + size] = block.numpy(), objects.numpy()
    return vectors, contents


def kept_or_made(folder: Path | None, count: int, dtype: str, seed: int) -> list[np.ndarray]:
    if folder is None:
        return list(photographs(count, dtype, seed))
    paths = [folder / f"{name}-{count}-{dtype}-{seed}.npy" for name in ("vectors", "contents")]
    if not paths[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, photographs(count, dtype, seed), strict=True):
            np.save(path, array)
    return [np.load(path, mmap_mode="r") for path in paths]


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default", "exhaustive"])
    parser.add_argument("--searches", type=int, default=8, help="categories, from common to rare")
    parser.add_argument("--dtype", choices=["float32", "float16", "int8"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="keep the generated vectors here, and memory-map them")
    args = parser.parse_args()
    print(f"Python and its libraries hold {peak_bytes() / 1e9:.2f} GB")
    for count in args.items:
        vectors, contents = kept_or_made(args.folder, count, args.dtype, args.seed)
        truths = [(contents == int(x)).any(1) for x in np.geomspace(200, CATEGORIES - 1, args.searches)]
        print(f"{count:,} vectors, {vectors.nbytes / 1e9:.2f} GB; relevant: {[int(x.sum()) for x in truths]}")
        for method in args.methods:
            start = time.perf_counter()
            space = Space(vectors)
            simulate(
                FeedbackSearch(space, **METHODS[method]),
                truths[0],
                Protocol(rounds=0),
                np.random.default_rng(0),
            )
            setup = time.perf_counter() - start
            runs = [
                simulate(
                    FeedbackSearch(space, **METHODS[method]), truth, Protocol(), np.random.default_rng(seed)
                )
                for seed, truth in enumerate(truths)
            ]
            rounds, final = (
                np.array([run["seconds"][1:] for run in runs]) * 1e3,
                [100 * run["ap"][-1] for run in runs],
            )
            print(
                f"  {method:14} set-up {setup:.1f} s; round median {np.median(rounds):.1f} ms, "
                f"mean {rounds.mean():.1f} ms; peak memory so far {peak_bytes() / 1e9:.2f} GB; "
                f"final AP {np.mean(final):.1f} {np.round(final, 1).tolist()}",
                flush=True,
            )


if __name__ == "__main__":
    main()
