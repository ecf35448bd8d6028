"""Train the default model, the baselines and the ablations alike, and write one table of their quality.

    python benchmarks/comparison.py data=voc data.root=VOCdevkit/VOC2007 --output runs/comparison

Arguments with `=` go to every training run. Finished runs are kept, so the command can be resumed;
after a change of code, give a fresh --output.
"""

import argparse
import json
import time
from functools import reduce
from pathlib import Path

import numpy as np
from hydra.utils import instantiate

from retrieval.cli.hydra_apps import quote_paths
from retrieval.data.splits import Splits, hold_out
from retrieval.evaluation.scoring import score_encodings
from retrieval.settings import configure
from retrieval.training import train

# The learned proposals were fitted to boxes, so a row from labels alone takes the heuristic ones.
LABELS_ALONE = "model.use_boxes=false model.proposals.method=heuristic"
WHOLE_IMAGE = "model.proposals.method=grid model.proposals.n=1"
CELLS_ALONE = "model.head.region_share=0 model.head.scene_share=0"
ROWS = {
    "default": "model=default",
    "labels alone": LABELS_ALONE,
    "max over cells": f"model.use_boxes=false {WHOLE_IMAGE} {CELLS_ALONE}",
    **{name: f"model={name}" for name in ("paper", "classifier", "hyp2", "csq", "orthohash", "itq")},
    "mobilenet": "model/backbone=mobilenet",
    "no proposals": WHOLE_IMAGE,
    "grid": "model.proposals.method=grid",
    "no fusion": "model.head.fusion=false",
    "no triplets": "+model.head.triplet_weight=0",
}
PROTOCOLS = ("seen", "unseen")
TABLES = {
    **{
        f"Hamming {title}": {
            f"{p} {n}": f"hamming.{n}.{p}.{key}" for p in PROTOCOLS for n in (16, 32, 48, 64)
        }
        for title, key in (("mAP", "map"), ("NDCG", "ndcg"))
    },
    "Default ranking and category table": {
        **{f"{p} mAP": f"default_ranking.{p}.map" for p in PROTOCOLS},
        "entry recall": "categories.entry_recall",
        "entry precision": "categories.entry_precision",
        "box": "categories.box_accuracy",
        "column mAP, unseen": "categories.unseen.map",
    },
}


def tuning_splits(splits):
    """Queries from the training images, so that choosing settings never touches the reported ones."""
    kept, held = (splits.train.subset(rows) for rows in hold_out(splits.train.labels, 0.25, seed=0))
    return Splits(kept, held, kept)


def measure(cfg, splits):
    start = time.perf_counter()
    model = train(cfg, splits.train)
    seconds = time.perf_counter() - start
    sides = splits.query, splits.database
    encodings = (model.encode(side.paths, cache=cfg.cache) for side in sides)
    return {"seconds": seconds, **score_encodings(*encodings, *sides, model.thresholds, model.similarity)}


def figures(runs, path):
    """One figure of every run, by its dotted path in the metrics; NaN where a model has none."""
    found = [reduce(lambda level, key: (level or {}).get(key), path.split("."), run) for run in runs]
    return np.array(found, float)


def table(results):
    lines = []
    for title, columns in TABLES.items():
        cells = {name: [figures(runs, path) for path in columns.values()] for name, runs in results.items()}
        lines += [
            f"| {title} | {' | '.join(columns)} | widest range | seeds |",
            "|---" * (len(columns) + 3) + "|",
        ]
        for name, row in cells.items():
            means = " | ".join("-" if np.isnan(cell).any() else f"{cell.mean():.4f}" for cell in row)
            spread = np.nanmax([0, *(np.ptp(cell) for cell in row)])
            lines.append(f"| {name} | {means} | {spread:.3f} | {len(results[name])} |")
        lines.append("")
    return "\n".join(lines)


def read_arguments(description, output, rows):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--output", type=Path, default=Path(output))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", nargs="+", default=rows, help="names of rows, or overrides in quotes")
    parser.add_argument("--tune", action="store_true", help="query with a quarter of the training images")
    arguments = parser.parse_args()
    arguments.overrides = [*quote_paths(arguments.overrides), "trainer.enable_progress_bar=false"]
    splits = instantiate(configure("train", *arguments.overrides).data)
    return arguments, tuning_splits(splits) if arguments.tune else splits


def row_config(name, seed, folder, arguments):
    overrides = *ROWS.get(name, name).split(), *arguments.overrides
    return configure("train", *overrides, seed=seed, output=str(folder), overwrite=True)


def main():
    arguments, splits = read_arguments(__doc__, "runs/comparison", list(ROWS))
    output = arguments.output / "tuning" if arguments.tune else arguments.output
    results = {name: [] for name in arguments.rows}
    for seed in range(arguments.seeds):
        for name, runs in results.items():
            folder = output / name / f"seed{seed}"
            cfg = row_config(name, seed, folder, arguments)
            # A kept result counts only if it came from the same settings.
            settings, kept = repr((cfg.model, cfg.data)), folder / "metrics.json"
            if not kept.exists() or json.loads(kept.read_text())["settings"] != settings:
                kept.write_text(json.dumps({"settings": settings, **measure(cfg, splits)}))
            runs.append(json.loads(kept.read_text()))
            print(f"{name}, seed {seed}: trained in {runs[-1]['seconds']:.0f} s", flush=True)
    (output / "comparison.md").write_text(table(results))
    print(table(results))


if __name__ == "__main__":
    main()
