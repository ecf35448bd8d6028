"""Index, search, teach and train as a user would, going on past each failure, so that one run shows them all.

    python benchmarks/smoke.py [--device cuda] [--backbone siglip2] [--count 600]

The default model runs with its word codes, on seeded random weights and generated scenes. The text tower,
which never runs on a GPU, gives seeded random vectors. Nothing is downloaded. A command that says that it
has stepped down from what the device should do counts as failed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generated import photographs
from indexing import copy, saved_random_model

from retrieval.common.threads import default_threads

RETRIEVAL = """import zlib, numpy as np
from retrieval.models.words import text
def tower(texts):
    vectors = [np.random.default_rng(zlib.crc32(x.encode())).standard_normal(768, "f4") for x in texts]
    return np.array(vectors) / 768**0.5, np.array([len(x.split()) for x in texts])
text.text_tower = lambda: tower
from retrieval.cli.app import main; main()"""
TRAIN = "from retrieval.cli.hydra_apps import train; train()"
SHORT_RUN = (
    *("model.backbone.pretrained=false", "model.fit.epochs=2", "model.fit.final_epochs=1"),
    *("model.head.semantic_steps=20", "model.head.triplet_steps=10", "data.train=64", "data.query=8"),
)
STEPPED_DOWN = re.compile(r"on the CPU|stand in for Triton|without a CUDA graph|short of memory|uncompiled")
SECONDS = 300


def passes(script, *arguments):
    began, arguments = time.monotonic(), list(map(str, arguments))
    try:
        ended = subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=SECONDS
        )
        said, has_passed = ended.stderr, not (ended.returncode or STEPPED_DOWN.search(ended.stderr))
    except subprocess.TimeoutExpired:
        said, has_passed = f"It was stopped after {SECONDS} s.\n", False
    name = "retrieval-train" if script == TRAIN else "retrieval"
    verdict, details = ("ok", "") if has_passed else ("FAILED", said[-3000:])
    line = f"{verdict:6} {time.monotonic() - began:3.0f} s  {name} {' '.join(arguments)}"
    print(f"{line}\n{details}", end="", flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--backbone", default="siglip2")
    parser.add_argument("--count", type=int, default=600, help="enough for workers and a graph")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(max(2, default_threads() // 2)) as pool:
        work = Path(folder)

        def train(name, *settings):
            own = f"model/backbone={options.backbone}", f"device={options.device}", f"output={work / name}"
            return pool.submit(passes, TRAIN, *own, *settings, *SHORT_RUN)

        def retrieval(*arguments):
            return passes(RETRIEVAL, *arguments, "-c", work / "collection", "--device", options.device)

        def teach(name, *start):
            rounds = start, ("--yes", "2,3", "--no", "4,5")
            return all([retrieval("teach", name, *answers) for answers in rounds])  # noqa: C419  (all must run)

        runs = [train("frozen"), train("fine-tuned", "model.finetune=true", "workers=2")]
        pictures, model = photographs(work, 16), pool.submit(saved_random_model, work, options.backbone)
        (work / "photos").mkdir()
        copy(pictures[1:], options.count, work / "photos")
        indexed = retrieval("index", work / "photos", "--model", model.result())
        runs += [
            pool.submit(teach, "by-example", "--yes", "1"),
            pool.submit(teach, "by-words", "--text", "a red kite"),
            pool.submit(retrieval, "search", pictures[0]),
            pool.submit(retrieval, "search", "--id", "1"),
            pool.submit(retrieval, "search", "--text", "a red kite"),
        ]
        results = [indexed, *(run.result() for run in runs)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
