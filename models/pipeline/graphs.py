"""Capturing a stage of the network as a CUDA graph, so that one launch replaces its hundreds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

Stage = Callable[..., Iterable[Tensor]]


def capture(stage: Stage, inputs: list[Tensor], pool: Any) -> tuple[Any, list[Tensor]]:
    """A CUDA graph of the stage, and the tensors that each replay fills. Other devices have no graphs."""
    if not inputs[0].is_cuda:
        return None, []
    device, graph, pool = inputs[0].device, torch.cuda.CUDAGraph(), pool or torch.cuda.graph_pool_handle()
    torch.cuda.empty_cache()  # A graph cannot use the memory that eager runs have left with torch.
    main, side = torch.cuda.current_stream(), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side), _own_workspace():
            # Other threads go on pinning memory meanwhile, which the default mode would make an error.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = list(stage(*inputs))
            finally:
                _end_capture(graph, device, pool)
    finally:
        main.wait_stream(side)
    return graph, outputs


def _end_capture(graph: torch.cuda.CUDAGraph, device: torch.device, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # torch 2.11 leaves its generator and allocator capturing, and every later random draw then fails.
        generator = torch.cuda.default_generators[device.index]
        generator.graphsafe_set_state(generator.clone_state())
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(device.index, pool)
        raise


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Destroying a graph frees its stream's cuBLAS workspace, so each takes one from the graphs' own memory.

    torch has no public name for this, and does the same for the graphs of torch.compile. The workspaces of
    other threads go back to their own streams and not to the driver, so a product under way keeps its own.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
