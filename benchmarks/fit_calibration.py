"""Fit the calibration of words that the default model ships with, through the codes that collections store.

    python benchmarks/fit_calibration.py FILE DATASET[:SPLIT[:COUNT]]... [--captions FILE --first 200]

COUNT takes so many of a dataset's images, evenly spaced. Labels with no boxes are taken for tags, which may
be missing. docs/words.md gives the command of models/weights/voc20-siglip2/calibration.safetensors.
"""

import argparse

import numpy as np
from safetensors.numpy import save_file

from retrieval import Model, load_dataset
from retrieval.data.captions import read_captions
from retrieval.models.stored import WORDS_MODEL
from retrieval.models.words.calibrating import fit_calibration
from retrieval.models.words.trials import caption_trials, labelled_trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("datasets", nargs="+", metavar="DATASET[:SPLIT[:COUNT]]")
    parser.add_argument("--captions")
    parser.add_argument("--first", type=int, help="how many of the captioned images to use")
    parser.add_argument("--model", default=WORDS_MODEL)
    options = parser.parse_args()
    model, trials = Model.load(options.model), []

    def coded(paths):
        return model.encode(paths, cache=True, progress=True, regions=True).words

    for name in options.datasets:
        root, split, count, *_ = *name.split(":"), None, None
        dataset = load_dataset(root, split or None)
        if count:
            dataset = dataset.subset(
                np.linspace(0, len(dataset) - 1, min(int(count), len(dataset)), dtype=int)
            )
        trials += labelled_trials(dataset, coded(dataset.paths))
    if options.captions:
        paths, captions = zip(*list(read_captions(options.captions).items())[: options.first], strict=True)
        trials += caption_trials(captions, coded(paths))
    save_file(fit_calibration(model.codebook.arrays, trials), options.file)


if __name__ == "__main__":
    main()
