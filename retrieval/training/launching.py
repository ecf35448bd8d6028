"""Starting the ranks of a training run. To Lightning, each is then a run of its own on one device."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed, nn

from retrieval.common.devices import choose_device
from retrieval.common.ranks import World, from_first, gather, process_group
from retrieval.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def launched(devices: int, nodes: int, device: str | None) -> Iterator[World]:
    """`process_group()`, after running this command again for each further device, if need be."""
    children = []
    if "RANK" not in os.environ and devices * nodes > 1:
        _check_gpus(devices, device)
        children = _start_others(devices, nodes)
    try:
        with process_group() as here:
            if devices not in (1, here.local_world_size) or nodes not in (
                1,
                here.world_size // here.local_world_size,
            ):
                raise InputError(
                    f"torchrun started {here.world_size} processes, {here.local_world_size} of them here. "
                    "Leave out trainer.devices and trainer.num_nodes."
                )
            _check_gpus(here.local_world_size, device)
            yield here
    except BaseException:
        while children:
            children.pop().kill()
        raise


def _start_others(devices: int, nodes: int) -> list[subprocess.Popen]:
    """With the variables that torchrun would set, for them and for this process."""
    if nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
        raise InputError("trainer.num_nodes needs MASTER_ADDR, MASTER_PORT and NODE_RANK. Or use torchrun.")
    if not hasattr(sys.modules["__main__"], "__file__"):
        raise InputError(
            "Several devices need a script that can be run again, and not a notebook or a prompt."
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        defaults = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    defaults["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // devices))
    os.environ.update(
        defaults | dict(os.environ), WORLD_SIZE=str(devices * nodes), LOCAL_WORLD_SIZE=str(devices)
    )
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    first, children = int(os.environ.get("NODE_RANK", 0)) * devices, list[subprocess.Popen]()
    os.environ.update(RANK=str(first), LOCAL_RANK="0")

    def watch(child: subprocess.Popen) -> None:
        if child.wait() and child in children and not distributed.is_initialized():
            log.error("Error: a process ended with status %d before it joined the others.", child.returncode)
            os._exit(1)  # Nothing else ends the wait for it.

    for local in range(1, devices):
        own = {"RANK": str(first + local), "LOCAL_RANK": str(local)}
        children.append(subprocess.Popen([sys.executable, *sys.orig_argv[1:]], env=os.environ | own))
        threading.Thread(target=watch, args=[children[-1]], daemon=True).start()
    return children


def _check_gpus(count: int, device: str | None) -> None:
    chosen = choose_device(device)
    if count > 1 and chosen.type == "cuda":
        if chosen.index is not None:
            raise InputError(
                "Each process takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES, not device=."
            )
        if count > torch.cuda.device_count():
            raise InputError(
                f"{count} processes need a GPU each, and torch sees {torch.cuda.device_count()}. "
                "Start fewer, or pass device=cpu."
            )


def device_group(device: torch.device) -> Any:
    """The process group for tensors on this device: NCCL on CUDA, and else the ranks' own, which is gloo."""
    if len(set(kinds := gather(device.type))) > 1:
        raise InputError(
            f"Rank {kinds.index('cpu')} has no GPU and rank {kinds.index('cuda')} has one. "
            "Leave out the machines without one, or pass device=cpu."
        )
    return distributed.new_group(backend="nccl") if device.type == "cuda" else None


def copy_from_first(module: nn.Module) -> None:
    """Give the module the first rank's weights and buffers."""
    module.load_state_dict(from_first(lambda: {name: x.cpu() for name, x in module.state_dict().items()}))
