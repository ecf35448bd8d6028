"""Write the vectors of the English names that stand in for other languages and for taught searches.

python benchmarks/fit_names.py
"""

from importlib.resources import files

import numpy as np
from safetensors.numpy import save_file

from retrieval.models.detection.names import SHIPPED_NAMES
from retrieval.models.network.whole_network import shipped_codebook
from retrieval.models.vectors import unit
from retrieval.models.words.text import text_tower


def lines(package, name):
    return files(f"retrieval.models.{package}").joinpath(f"{name}.txt").read_text().splitlines()


def main():
    things, scenes = lines("detection", "things") + lines("words", "nouns"), lines("words", "scenes")
    mean = shipped_codebook().text_mean
    vectors = unit(text_tower()(things + scenes)[0] - mean)
    whole = np.rint(127 * vectors / abs(vectors).max(1, keepdims=True)).astype(np.int8)
    names = {"version": "1", "things": "\n".join(things), "scenes": "\n".join(scenes)}
    save_file({"vectors": whole, "text_mean": mean}, SHIPPED_NAMES, names)


if __name__ == "__main__":
    main()
