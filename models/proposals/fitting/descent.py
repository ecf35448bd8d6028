"""The optimiser loop that all the small models share."""

from collections.abc import Callable

import torch
from rich.progress import track
from torch import Tensor, nn


def minimise(loss: Callable[[], Tensor], model: nn.Module, steps: int, rate: float, title: str) -> None:
    """Take `steps` steps on `loss`, which draws its own batch: Muon for hidden matrices, AdamW otherwise."""
    hidden = [
        layer.weight
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and len(layer.weight) >= 32
    ]
    others = [value for value in model.parameters() if all(value is not weight for weight in hidden)]
    # Muon takes matrices only, so it is given views that share the convolutions' memory.
    matrices = [_channels_last(weight.detach()).view(len(weight), -1) for weight in hidden]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, rate, weight_decay=0.01)]
    if matrices:
        optimisers.append(torch.optim.Muon(matrices, rate, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"))
    model.train()
    for step in track(range(steps), title):
        model.zero_grad()
        loss().backward()
        for matrix, weight in zip(matrices, hidden, strict=True):
            assert weight.grad is not None
            matrix.grad = _channels_last(weight.grad).reshape(matrix.shape)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, 1.5 * (1 - step / steps))
            optimiser.step()
    model.eval()


def _channels_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1)
