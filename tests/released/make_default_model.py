"""What the default model made of three photographs and some texts. Run with the code of commit 8f0adc8.

    python make_default_model.py 8f0adc8/default-model.safetensors

The photographs come with scikit-learn and matplotlib.
"""

import sys
from pathlib import Path

import matplotlib.cbook
import numpy as np
import sklearn.datasets.images
from safetensors.numpy import save_file

from retrieval import Model
from retrieval.models.words.text import text_tower

SAMPLES = Path(sklearn.datasets.images.__path__[0])
PHOTOGRAPHS = [
    SAMPLES / "china.jpg",
    SAMPLES / "flower.jpg",
    Path(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)),
]
# Each with the photograph that shows it.
TEXTS = {
    "a pagoda above a lake": 0,
    "宝塔": 0,
    "dahlia": 1,
    "eine orange Blume": 1,
    "glasses": 2,
    "une femme en uniforme": 2,
}


def arrays(model):
    encoding = model.encode(PHOTOGRAPHS, regions=True)
    return {
        "codes": encoding.semantic_codes,
        "probabilities": encoding.probabilities,
        "boxes": encoding.boxes.astype(np.float32),
        "embeddings": encoding.embeddings,
        "whole": encoding.words.whole,
        "cells": encoding.words.cells,
        "residuals": encoding.words.residuals,
        "layouts": encoding.words.layouts,
        "texts": text_tower()(list(TEXTS))[0].astype(np.float16),
    }


if __name__ == "__main__":
    (model := Model.load("voc20-siglip2", "cpu")).network.backbone.precision = "float32"
    save_file({name: np.ascontiguousarray(x) for name, x in arrays(model).items()}, sys.argv[1])
