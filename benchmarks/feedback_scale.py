"""A feedback round on generated vectors: its time, final AP and memory beside the exhaustive search.

python benchmarks/feedback_scale.py --items 100000 1000000
python benchmarks/feedback_scale.py --items 10000000 --dtype int8 --methods default
python benchmarks/feedback_scale.py --items 10000000 --device cuda --methods default
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hamming import reading_seconds
from measuring import Contenders, clock, duration, once, peak_bytes
from torch.nn.functional import embedding_bag, normalize

from retrieval.evaluation.tasks.feedback_simulation import Protocol, simulate
from retrieval.feedback.search import FeedbackSearch
from retrieval.feedback.space import Space

METHODS = {
    "default": {},
    "exhaustive": {"strategy": "exhaustive"},
    "default-exact": {"pool": False},  # what the pool loses, apart from what the learner gains
}
DIMENSIONS, CATEGORIES, LOOKS, FAMILIES, SCENES = 256, 2000, 6, 60, 300
CLUSTERS, SPREAD = 700, 0.5


def photographs(count: int, dtype: str, seed: int, device: str = "cpu") -> tuple[Any, np.ndarray]:
    """Vectors like pooled features, and the three categories in each.

    Each is a scene, three objects of falling size, and noise with a decaying spectrum. Categories
    follow Zipf's law, resemble the others of their family, favour some scenes, and have six looks.
    On a GPU the vectors are a tensor, and come from its own random numbers.
    """
    torch.manual_seed(seed)
    spectrum = (torch.arange(DIMENSIONS, device=device) + 8.0) ** -0.4
    spectrum /= spectrum.norm()

    def parts(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, DIMENSIONS, device=device) * spectrum

    family = parts(FAMILIES)[torch.arange(CATEGORIES, device=device) % FAMILIES]
    looks = 0.5 * family[:, None] + 0.7 * parts(CATEGORIES, 1) + 0.5 * parts(CATEGORIES, LOOKS)
    table = torch.cat([looks.flatten(0, 1), parts(SCENES)])
    popularity = 1 / (torch.arange(CATEGORIES, device=device) + 3.0)
    vectors = torch.empty(count, DIMENSIONS, dtype=getattr(torch, dtype), device=device)
    contents, step = vectors.new_empty(count, 3, dtype=torch.int16), 10_000 if device == "cpu" else 250_000
    for start in range(0, count, step):
        size = min(step, count - start)
        objects = torch.multinomial(popularity, 3 * size, replacement=True).view(size, 3)
        scene = (objects[:, :1] + torch.randint(20, (size, 1), device=device)) % SCENES + CATEGORIES * LOOKS
        chosen = torch.cat(
            [objects * LOOKS + (torch.rand(size, 3, device=device) ** 2 * LOOKS).long(), scene], 1
        )
        sizes = table.new_tensor([1.0, 0.7, 0.5, 0.7]) * (0.3 * torch.randn(size, 4, device=device)).exp()
        block = normalize(
            embedding_bag(chosen, table, mode="sum", per_sample_weights=sizes) + 0.7 * parts(size)
        )
        block = (block * 200).round().clamp(-127, 127) if dtype == "int8" else block
        vectors[start : start + size], contents[start : start + size] = block, objects
    return vectors.numpy() if device == "cpu" else vectors, contents.cpu().numpy()


def clusters(count: int, dtype: str, seed: int, device: str = "cpu") -> tuple[Any, np.ndarray]:
    """Vectors in tight clusters, and the one category of each. A category is two unrelated clusters."""
    torch.manual_seed(seed)
    centres, owners = torch.randn(CLUSTERS, DIMENSIONS, device=device), torch.randint(CLUSTERS, (count,))
    vectors = torch.empty(count, DIMENSIONS, dtype=getattr(torch, dtype), device=device)
    for start in range(0, count, 50_000):
        block = centres[owners[start : start + 50_000]]
        block = normalize(block + SPREAD * torch.randn_like(block))
        vectors[start : start + len(block)] = (block * 200).round() if dtype == "int8" else block
    return vectors.numpy() if device == "cpu" else vectors, owners[:, None].numpy() // 2


def kept_or_made(
    folder: Path | None, make: Callable, count: int, dtype: str, seed: int, device: str
) -> list[Any]:
    if folder is None:
        return list(make(count, dtype, seed, device))
    paths = [
        folder / f"{make.__name__}-{name}-{count}-{dtype}-{seed}.npy" for name in ("vectors", "contents")
    ]
    if not paths[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, make(count, dtype, seed), strict=True):
            np.save(path, array)
    return [np.load(path, mmap_mode="r") for path in paths]


def rounds_of(search: FeedbackSearch, truth: np.ndarray) -> Callable[[], np.ndarray]:
    """Each call is a round. The search starts again after 25, so that its labels stay as few as in use."""
    first = np.append(np.flatnonzero(truth)[:15], np.flatnonzero(~truth)[:5])
    asked = first

    def play() -> np.ndarray:
        nonlocal asked
        if len(search.labels) > len(first) + 120:
            asked = first
            while search.undo():
                pass
        search.label(dict(zip(asked.tolist(), truth[asked].tolist(), strict=True)))
        asked = search.suggest(5)
        return search.rank(500)

    return play


def scikit_learn_rounds(vectors: np.ndarray, truth: np.ndarray) -> Callable[[], np.ndarray]:
    from sklearn.svm import SVC

    labelled = [*np.flatnonzero(truth)[:15], *np.flatnonzero(~truth)[:5]]

    def play() -> np.ndarray:
        scores = SVC(C=10).fit(vectors[labelled], truth[labelled]).decision_function(vectors)
        doubts = abs(scores)
        doubts[labelled] = np.inf
        labelled.extend(doubts.argpartition(5)[:5])
        top = (-scores).argpartition(500)[:500]
        return top[(-scores[top]).argsort()]

    return play


def contenders(items: int, device: str) -> Contenders:
    """One round: label five, suggest five and rank the top 500."""
    vectors, contents = photographs(items, "float32", 0, device)
    truth = (contents == 200).any(1)
    yield "FeedbackSearch", rounds_of(FeedbackSearch(vectors, device=device), truth)
    exhaustive = FeedbackSearch(vectors, strategy="exhaustive", device=device)
    yield "exhaustive, cached kernel rows", rounds_of(exhaustive, truth)
    del exhaustive
    if device == "cpu":
        installed = find_spec("sklearn")
        yield "scikit-learn SVC", scikit_learn_rounds(vectors, truth) if installed else "it is not installed"


def measure(vectors: Any, truths: list[np.ndarray], method: str, device: str, protocol: Protocol) -> float:
    """Print a line about one method, and return the seconds of its median round."""
    checking, space = once(lambda: Space(vectors, device=device))

    def run(seed: int, protocol: Protocol) -> dict[str, np.ndarray]:
        search = FeedbackSearch(space, **METHODS[method])
        return simulate(
            search, truths[seed], replace(protocol, judged=False), np.random.default_rng(seed), clock
        )

    setup = checking + once(run, 0, Protocol(rounds=0))[0]
    runs = [run(seed, protocol) for seed in range(len(truths))]
    rounds, final = np.array([x["seconds"][1:] for x in runs]), [100 * x["ap"][-1] for x in runs]
    peak = peak_bytes() if device == "cpu" else torch.cuda.max_memory_allocated(device)
    print(
        f"  {method:14} set-up {duration(setup)}; round median {duration(np.median(rounds))}, "
        f"mean {duration(rounds.mean())}, last five {duration(np.median(rounds[:, -5:]))}; "
        f"peak memory on {device} so far {peak / 1e9:.2f} GB; "
        f"AP at 25 clicks {np.mean([100 * x['ap'][5] for x in runs]):.1f}, "
        f"final AP {np.mean(final):.1f} {np.round(final, 1).tolist()}",
        flush=True,
    )
    return float(np.median(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default", "exhaustive"])
    parser.add_argument("--searches", type=int, default=8, help="categories, from common to rare")
    parser.add_argument(
        "--categories", type=int, nargs=2, default=[200, CATEGORIES - 1], help="the commonest and the rarest"
    )
    parser.add_argument("--clusters", action="store_true", help="tight clusters in place of scenes")
    parser.add_argument("--start", type=int, nargs=2, default=[15, 5], help="positives and negatives")
    parser.add_argument("--dtype", choices=["float32", "float16", "int8"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="keep the generated vectors here, and memory-map them")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(f"Python and its libraries hold {peak_bytes() / 1e9:.2f} GB")
    make = clusters if args.clusters else photographs
    for count in args.items:
        vectors, contents = kept_or_made(args.folder, make, count, args.dtype, args.seed, args.device)
        wanted = range(args.searches) if args.clusters else np.geomspace(*args.categories, args.searches)
        truths = [(contents == int(x)).any(1) for x in wanted]
        print(f"{count:,} vectors, {vectors.nbytes / 1e9:.2f} GB; relevant: {[int(x.sum()) for x in truths]}")
        medians = {
            method: measure(vectors, truths, method, args.device, Protocol(*args.start))
            for method in args.methods
        }
        if args.device != "cpu" and "default" in medians:
            limit = reading_seconds(32 * count, args.device)
            print(
                f"A feedback round at {count:,}: {duration(medians['default'])} (the aim at ten million on "
                f"an H100: under 10 ms). Reading their 256-bit codes once takes {duration(limit)}."
            )


if __name__ == "__main__":
    main()
