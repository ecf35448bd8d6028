"""Recall and speed of the proposal methods beside OpenCV's fast selective search, on one core each.

python benchmarks/proposals.py recall VOC_ROOT [--contrib PYTHON] [--subset 100] [--plot FILE]
python benchmarks/proposals.py speed  VOC_ROOT  --contrib PYTHON  [--subset 100]

PYTHON belongs to an environment with opencv-contrib-python-headless. Selective search is slow, so it sees
a seeded random subset, on which every other method is scored too. Difficult objects are left out.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from measuring import laps, print_header, print_row

from retrieval.data.dataset import Dataset
from retrieval.data.images import read_image
from retrieval.data.loading import load_dataset
from retrieval.models.proposals.api import propose
from retrieval.models.proposals.proposer import METHODS
from retrieval.models.proposals.recall import best_overlaps

FEW = (1, 2, 4, 8, 16, 32, 64, 100)
MANY = (200, 500, 1000)
COUNTS = FEW + MANY
SELECTIVE = {"selective search, 224 px": 224, "selective search, full size": None}


def selective_search(
    python: str, dataset: Dataset, max_side: int | None
) -> tuple[list[torch.Tensor], np.ndarray]:
    """Boxes as fractions, and the seconds that each image took once decoded and reduced."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "images.npz"), Path(folder, "results.npz")
        np.savez(source, *(read_image(path, max_side) for path in dataset.paths))
        command = python, Path(__file__).with_name("selective_search.py"), source, target
        subprocess.run(command, input=b"\n", stdout=subprocess.DEVNULL, check=True)
        with np.load(target) as results:
            return [torch.tensor(results[f"arr_{at}"]) for at in range(len(dataset))], results["seconds"]


def score_methods(dataset: Dataset) -> tuple[list[torch.Tensor], dict[str, list[torch.Tensor]]]:
    """Each image's objects as fractions, and for each method their best ious at COUNTS."""
    objects, ious = [], {method: [] for method in METHODS}
    for index, path in enumerate(dataset.paths):
        pixels, labelled = read_image(path), dataset.boxes.of(index)
        truth = torch.tensor(labelled.corners[~labelled.difficult])
        objects.append(truth / torch.tensor(pixels.shape[1::-1] * 2))
        for method in METHODS:
            found = [(torch.tensor(propose(pixels, counts[-1], method)), counts) for counts in (FEW, MANY)]
            ious[method].append(torch.cat([best_overlaps([boxes], [truth], at) for boxes, at in found], 1))
    return objects, ious


def print_recall(title: str, ious: dict[str, torch.Tensor]) -> None:
    shown = (8, 32, 64, 100, 1000)
    print(f"\n{title}, {len(ious['learned'])} objects: recall at IoU 0.5 / at 0.7 / average best overlap")
    print("| Boxes |", " | ".join(map(str, shown)), "|\n" + "|---" * (len(shown) + 1) + "|")
    for name, values in ious.items():
        columns = [values[:, COUNTS.index(count)].numpy() for count in shown]
        cells = [
            f"{(best >= 0.5).mean():.3f} / {(best >= 0.7).mean():.3f} / {best.mean():.3f}" for best in columns
        ]
        print(f"| {name} |", " | ".join(cells).replace("0.", "."), "|")


def plot(title: str, ious: dict[str, torch.Tensor], path: Path) -> None:
    figure = Figure((11, 3.8), layout="constrained")
    panels = {"Recall at IoU 0.5": 0.5, "Recall at IoU 0.7": 0.7, "Average best overlap": None}
    for axes, (name, threshold) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        for method, values in ious.items():
            measure = values if threshold is None else (values >= threshold).float()
            axes.semilogx(COUNTS, measure.mean(0), "--" if method in SELECTIVE else "-", label=method)
        axes.set(title=name, xlabel="Boxes", ylim=(0, 1))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=90)


def recall(dataset: Dataset, subset: np.ndarray, options: argparse.Namespace) -> None:
    objects, by_image = score_methods(dataset)
    title, ious = f"All {len(dataset)} images", {name: torch.cat(rows) for name, rows in by_image.items()}
    print_recall(title, ious)
    if options.contrib:
        title = f"{len(subset)} random images"
        ious = {name: torch.cat([rows[at] for at in subset]) for name, rows in by_image.items()}
        for name, max_side in SELECTIVE.items():
            boxes, _ = selective_search(options.contrib, dataset.subset(subset), max_side)
            ious[name] = best_overlaps(boxes, [objects[at] for at in subset], COUNTS).float()
        print_recall(title, ious)
    if options.plot:
        plot(f"{title} of {options.split}", ious, options.plot)


def speed(dataset: Dataset, subset: np.ndarray, options: argparse.Namespace) -> None:
    """Our times start from the full-size decoded image, so they include the reduction."""
    images, times = [read_image(dataset.paths[at]) for at in subset], {}
    for method, n in [("learned", 100), ("learned", 1000), ("heuristic", 100), ("grid", 100)]:
        for pixels in images[:5]:
            propose(pixels, n, method)
        times[f"{method}, {n} boxes"] = laps(partial(propose, n=n, method=method), images * 3).mean()
    for name, max_side in SELECTIVE.items() if options.contrib else ():
        times[name] = selective_search(options.contrib, dataset.subset(subset), max_side)[1].mean()
    print_header("Method", f"Mean ms, {len(images)} images", "Against learned, 100 boxes")
    for name, seconds in times.items():
        print_row(name, f"{1000 * seconds:.2f}", f"{seconds / times['learned, 100 boxes']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["recall", "speed"])
    parser.add_argument("root")
    parser.add_argument("--split", default="val")
    parser.add_argument("--contrib")
    parser.add_argument("--subset", type=int, default=100)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    dataset = load_dataset(options.root, options.split)
    subset = np.random.default_rng(0).permutation(len(dataset))[: options.subset]
    {"recall": recall, "speed": speed}[options.measure](dataset, subset, options)


if __name__ == "__main__":
    main()
