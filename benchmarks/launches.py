"""What training asks of a GPU, counted without one: operations launched, and waits for the device.

    python benchmarks/launches.py

A wait is a value read back, or an index made on the host, whose upload waits too. The counts are of torch's
operations, of which a few launch more than one kernel.
"""

import tempfile
from collections import Counter
from contextlib import contextmanager

import torch
from measuring import print_header, print_row
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from retrieval.common import devices
from retrieval.models.module import HashingModule
from retrieval.models.network.coders import CategoryCoder, SemanticCoder
from retrieval.settings import configure
from retrieval.training import train

READS = {"cpu", "item", "tolist", "__bool__", "__float__"}
COUNTS, STEPS = Counter(), 50


class Launches(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        COUNTS["launches"] += not (
            operator.is_view or "empty" in operator.__name__ or "profiler" in str(operator)
        )
        return operator(*arguments, **options or {})


class Waits(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        COUNTS["waits"] += name in READS or (name == "randint" and "device" not in options)
        return function(*arguments, **options)


@contextmanager
def counting(name, found):
    COUNTS.clear()
    with Launches(), Waits():
        yield
    found[name] = COUNTS.copy()


def main():
    devices.is_accelerator, found = (lambda _: True), {}
    start, steps = HashingModule.on_train_batch_start, counting("steps", found)

    def watching(module, batch, index):
        """From one step's start to a later one's, so that batches, logs and checks are counted."""
        if index == 1:
            steps.__enter__()
        elif index == 1 + STEPS:
            steps.__exit__(None, None, None)
        start(module, batch, index)

    def counted(fit, name):
        return lambda *arguments: counting(name, found)(fit)(*arguments)

    HashingModule.on_train_batch_start = watching
    SemanticCoder.fit = counted(SemanticCoder.fit, "Fitting the semantic codes")
    CategoryCoder.fit = counted(CategoryCoder.fit, "Fitting the category codes")
    options = "model/backbone=tiny", "data.train=480", "model.fit.batch_size=8", "model.fit.least_steps=0"
    options += "model.fit.epochs=1", "model.fit.final_epochs=0", "trainer.enable_progress_bar=false"
    with tempfile.TemporaryDirectory() as folder:
        train(configure("train", *options, "device=cpu", output=folder))
    print_header("Of the default model", "Launches", "Waits")
    step = found.pop("steps")
    print_row("A training step", f"{step['launches'] / STEPS:.0f}", f"{step['waits'] / STEPS:.2f}")
    for name, counts in found.items():
        print_row(name, f"{counts['launches']:,}", f"{counts['waits']:,}")


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
