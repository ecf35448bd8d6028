"""Whether the host could feed a GPU: `retrieval index` on a GPU's path, with a network that costs nothing.

    python benchmarks/feeding.py [PHOTOS] [--count 20000]

It needs no GPU. The stand-in gives real outputs of the model, so that all later work is as usual.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout
from pathlib import Path

import numpy as np
from cases import run_command
from indexing import copy, prepared
from measuring import once, print_header, print_row

from retrieval.cli.process import own_process
from retrieval.common.files import cache_folder
from retrieval.common.threads import default_threads
from retrieval.models.pipeline.inputs import Reader
from retrieval.models.pipeline.workers import Workers

SIDE = 224


def index_with_stand_in(folder, outputs_file):
    """The whole command. It prints the seconds and this process's CPU, from its start and for the job."""
    own_process()
    import torch

    from retrieval import Model
    from retrieval.cli.app import app
    from retrieval.common import devices
    from retrieval.models.network.whole_network import Network

    outputs, loading, load = torch.load(outputs_file), np.zeros(2), Model.load
    devices.is_accelerator = lambda _: True
    Network.forward = lambda _, pixels: [part[: len(pixels)] for part in outputs]

    def clocks():
        return np.array([time.perf_counter(), time.process_time()])

    def timed_load(*arguments):
        start, model = clocks(), load(*arguments)
        loading[:] = clocks() - start
        return model

    Model.load, start = timed_load, clocks()
    with tempfile.TemporaryDirectory() as place, redirect_stdout(io.StringIO()) as printed:
        app(
            ["index", folder, "-c", f"{place}/collection", "--model", "voc20", "--device", "cpu", "--json"],
            standalone_mode=False,
        )
        seconds, processor = clocks() - start - loading
    print(json.dumps([json.loads(printed.getvalue())["added"], seconds, processor, time.process_time()]))


def decode(paths):
    """The same workers, with nothing behind them."""
    from retrieval.models.pipeline.stream import FILES_A_TASK

    count = default_threads()
    with closing(Workers(Reader(SIDE), count, FILES_A_TASK)) as workers, ThreadPoolExecutor(count) as pool:
        tasks = [paths[start : start + FILES_A_TASK] for start in range(0, len(paths), FILES_A_TASK)]
        list(pool.map(lambda some: workers(some, 0), tasks))


def save_outputs(paths, file):
    import torch

    from retrieval import Model
    from retrieval.models.pipeline.stream import stream

    model = Model.load(device="cpu")
    batches = stream(lambda batch: model.network(batch.pixels), paths, SIDE, model.device)
    torch.save([torch.cat(parts) for parts in zip(*batches, strict=True)], file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--work", type=Path, default=cache_folder("benchmarks"))
    options = parser.parse_args()
    folder, count = prepared(options.work, options.photos, copy, options.count), options.count
    paths = sorted(folder.iterdir())
    save_outputs((paths * 128)[:128], outputs := options.work / "outputs.pt")
    alone = once(decode, paths)[0]
    whole, finished = once(run_command, sys.executable, __file__, "--stand-in", folder, outputs)
    added, seconds, processor, all_processor = json.loads(finished.output)
    assert added == count
    print_header(
        f"{count:,} JPEGs", "Images a second", "Share of the decoders' rate", "Main process, µs an image"
    )
    print_row("The decoders alone", f"{count / alone:.0f}", "", "")
    for name, time_taken, used in (
        ("without imports and loading", seconds, processor),
        ("start to end", whole, all_processor),
    ):
        print_row(
            f"`retrieval index`, {name}",
            f"{count / time_taken:.0f}",
            f"{alone / time_taken:.0%}",
            f"{1e6 * used / count:.0f}",
        )


if __name__ == "__main__":
    index_with_stand_in(*sys.argv[2:]) if sys.argv[1:2] == ["--stand-in"] else main()
