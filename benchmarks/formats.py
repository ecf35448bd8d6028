"""What the backbone's number format does to mAP, with the queries and the database in each pair of formats.

    python benchmarks/formats.py RUN... data=voc data.root=VOCdevkit/VOC2007

The reference has both sides in float32.
"""

import sys
from functools import reduce
from itertools import product

import numpy as np
from measuring import print_header, print_row

from retrieval import Model
from retrieval.cli.hydra_apps import quote_paths
from retrieval.common.devices import choose_device, has_fast_bfloat16
from retrieval.data.presets import configured_splits
from retrieval.evaluation.scoring import score_encodings
from retrieval.settings import configure

# Where the hardware lacks bfloat16, it would take hours.
PRECISIONS = "float32", *["bfloat16"] * has_fast_bfloat16(choose_device()), "auto"


def measure(model, splits):
    """For each pair of formats: the change in every mAP, and the share of semantic bits that changed."""
    sides, encoded = (splits.query, splits.database), {}
    for model.network.backbone.precision in PRECISIONS:
        encoded[model.network.backbone.number_format] = [model.encode(s.paths, cache=True) for s in sides]
    rankings = "default_ranking", *(f"hamming.{bits}" for bits in encoded["float32"][0].codes_by_bits)
    paths = [f"{ranking}.{protocol}.map" for ranking in rankings for protocol in ("seen", "unseen")]
    scores = {
        (one, other): score_encodings(queries, database, *sides, model.thresholds, model.similarity)
        for (one, (queries, _)), (other, (_, database)) in product(encoded.items(), repeat=2)
    }
    maps = np.array(
        [[reduce(dict.get, path.split("."), figures) for path in paths] for figures in scores.values()]
    )
    flips = [np.unpackbits(encoded[a][0].semantic_codes ^ encoded[b][0].semantic_codes) for a, b in scores]
    return dict(zip(scores, zip(maps - maps[0], np.mean(flips, 1), strict=True), strict=True))


def main():
    folders = [argument for argument in sys.argv[1:] if "=" not in argument]
    splits = configured_splits(configure("evaluate", *quote_paths([x for x in sys.argv[1:] if "=" in x])))
    runs = [measure(Model.load(folder), splits) for folder in folders]
    print_header("Queries", "Database", "Mean change of mAP", "Largest", "Bits that differ between the two")
    for pair in runs[0]:
        changes, flips = (np.array(part) for part in zip(*(run[pair] for run in runs), strict=True))
        print_row(*pair, f"{changes.mean():+.4f}", f"{abs(changes).max():.4f}", f"{flips.mean():.2%}")


if __name__ == "__main__":
    main()
