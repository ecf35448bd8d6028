"""What this machine can do at best, measured now: the floor under some of bench.py's rows, in seconds."""

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from cases import run_command
from measuring import median_seconds

LARGE = 10**9  # bytes, which no cache holds


def measured(limits: list[Callable[[], float] | None], device: str) -> tuple[str, list[float | None]]:
    """A sentence about the machine, and each limit's value."""
    import torch

    from retrieval.common.devices import choose_device
    from retrieval.common.threads import default_threads

    choose_device(device)
    name = f"{default_threads()} cores" if device == "cpu" else torch.cuda.get_device_name(device)
    rates = ", ".join(f"{rate / 1e9:,.0f} in {kind}" for kind, rate in product_rates(device).items())
    bandwidth = LARGE / reading(LARGE, device)
    sentence = (
        f"{name}, torch {torch.__version__}. Memory is read at {bandwidth / 1e9:,.0f} GB/s."
        f" Matrix products, in billions of operations a second: {rates}."
    )
    return sentence, [limit and limit() for limit in limits]


def reading(size: int, device: str) -> float:
    """To read so many bytes once, from whichever cache they fit."""
    from hamming import reading_seconds

    return reading_seconds(size, device)


@cache
def product_rates(device: str) -> dict[str, float]:
    import torch

    from retrieval.common.devices import has_fast_bfloat16, has_fast_int8
    from retrieval.models.network.int8.blocks import Int8Product

    where, side = torch.device(device), 1536 if device == "cpu" else 8192
    products = {"float32": torch.mm}
    products |= {"bfloat16": torch.mm} if has_fast_bfloat16(where) else {}
    rates = {}
    for kind, product in products.items():
        matrix = (10 * torch.randn(side, side, device=where)).to(getattr(torch, kind))
        rates[kind] = 2 * side**3 / median_seconds(partial(product, matrix, matrix.T), repeats=7)
    if has_fast_int8(where):
        product = Int8Product(torch.randn(side, side))
        tokens = torch.randint(256, (side, side), dtype=torch.uint8).numpy()
        rates["int8"] = 2 * side**3 / median_seconds(partial(product, tokens), repeats=7)
    return rates


def backbone(images: int, model: Path, device: str) -> float:
    """The backbone's multiplications alone, at the best of the rates."""
    return images * _operations(model) / max(product_rates(device).values())


@cache
def _operations(model: Path) -> int:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from retrieval.models.network.backbone import Backbone
    from retrieval.models.stored import read_description

    settings = read_description(model).settings["backbone"] | {"pretrained": False, "precision": "float32"}
    with FlopCounterMode(display=False) as counter:
        Backbone(**settings)(torch.zeros(1, 3, settings["side"], settings["side"], dtype=torch.uint8))
    return counter.get_total_flops()


@cache
def importing(module: str) -> float:
    """For a new Python to import a library that the job cannot do without."""
    return median_seconds(partial(run_command, sys.executable, "-c", f"import {module}"), repeats=2)
