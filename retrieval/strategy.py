"""Lightning on several ranks: starting them, and training on the ranks that have already joined."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.strategies.launchers import _SubprocessScriptLauncher
from torch import Tensor, distributed, nn

from retrieval.distributed import Place, from_first, gather, together, wait
from retrieval.errors import InputError
from retrieval.models.devices import choose_device


@contextmanager
def launched(devices: int, nodes: int, device: str | None) -> Iterator[Place]:
    """`together()`, after Lightning has run this command again for each further device, if need be."""
    children = []
    if "RANK" not in os.environ and devices * nodes > 1:
        _check_gpus(devices, device)
        if nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
            raise InputError(
                "trainer.num_nodes needs MASTER_ADDR, MASTER_PORT and NODE_RANK. Or use torchrun."
            )
        cluster = LightningEnvironment()
        launcher = _SubprocessScriptLauncher(cluster, devices, nodes)
        launcher.launch(lambda: None)
        children = launcher.procs
        given = cluster.node_rank() * devices + cluster.local_rank(), devices * nodes, devices
        os.environ.update(zip(("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"), map(str, given), strict=True))
    try:
        with together() as here:
            if devices not in (1, here.local_ranks) or nodes not in (1, here.ranks // here.local_ranks):
                raise InputError(
                    f"torchrun started {here.ranks} processes, {here.local_ranks} of them here. "
                    "Leave out trainer.devices and trainer.num_nodes."
                )
            _check_gpus(here.local_ranks, device)
            yield here
    except BaseException:
        # Taken off its list first, or Lightning would answer a child's death by killing this process.
        while children:
            children.pop().kill()
        raise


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


class _Joined(TorchElasticEnvironment):
    """To Lightning each process has one device, so machines may differ in how many they have."""

    def local_rank(self) -> int:
        return 0

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """The ranks were counted when they joined."""


class JoinedStrategy(DDPStrategy):
    """Averages gradients over `group`. Some layers go unused in a step, as without labelled boxes.

    If only a `head` learns, its few gradients go in one message after the backward pass. Otherwise
    DistributedDataParallel overlaps the two, at the price of waiting for the GPU when a layer was unused.
    """

    def __init__(self, group: Any, head: nn.Module | None) -> None:
        super().__init__(cluster_environment=_Joined(), process_group=group, find_unused_parameters=True)
        self.group, self.head = group, head

    def setup_distributed(self) -> None:
        """Lightning would also seed again, and the order of images would not be that of one process."""
        self.set_world_ranks()

    def configure_ddp(self) -> None:
        if self.head is not None:
            copy_from_first(self.head)
            return
        super().configure_ddp()
        # Buffers were copied from the first rank just now, and every rank updates them alike.
        self.model.broadcast_buffers = False  # type: ignore[union-attr]

    def post_backward(self, closure_loss: Tensor) -> None:
        if self.head is not None:
            # The losses take the same branches on every rank, so the same layers have gradients.
            gradients = [weight.grad for weight in self.head.parameters() if weight.grad is not None]
            flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.world_size
            distributed.all_reduce(flat, group=self.group)
            for gradient, mean in zip(gradients, flat.split([x.numel() for x in gradients]), strict=True):
                gradient.copy_(mean.view_as(gradient))

    def on_train_start(self) -> None:
        # Lightning passes SIGTERM on by a broadcast, which makes every step wait for the GPU, and which can
        # meet another collective. The last checkpoint is always whole, so a rank may simply end.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # Meeting on the host instead shows at once that a rank has gone, which NCCL does not.
        self.lightning_module.trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = wait  # type: ignore[union-attr,method-assign]
