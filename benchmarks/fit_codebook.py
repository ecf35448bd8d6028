"""Fit the codebook of search by words, for `train.py model/backbone=siglip2 model.codebook=FILE`.

    python benchmarks/fit_codebook.py FILE --boxes COCO VOC2007:train --captions captions.json [--first 200]

The first dataset with boxes calibrates the chances, so it should have many classes.
"""

import argparse

from safetensors.numpy import save_file

from retrieval import load_dataset
from retrieval.data.captions import read_captions
from retrieval.models.network.backbone import Backbone
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.words.fitting import fit_codebook, sampled
from retrieval.settings import configure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--boxes", nargs="+", required=True, metavar="DATASET[:SPLIT]")
    parser.add_argument("--captions", required=True)
    parser.add_argument("--first", type=int, help="how many of the captioned images to use")
    options = parser.parse_args()
    settings = configure("train", "model/backbone=siglip2").model
    stages = Backbone(**settings.backbone), Proposer(**settings.proposals)
    named = (name.partition(":") for name in options.boxes)
    datasets = [load_dataset(root, split=split or None) for root, _, split in named]
    paths, captions = zip(*list(read_captions(options.captions).items())[: options.first], strict=True)
    boxed = [(dataset, sampled(*stages, dataset.paths)) for dataset in datasets]
    save_file(fit_codebook(boxed, captions, sampled(*stages, paths)), options.file)


if __name__ == "__main__":
    main()
