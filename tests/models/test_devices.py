import pytest
import torch
from omegaconf import OmegaConf

from retrieval.data.batching.targets import Targets
from retrieval.models.network.head import Features
from retrieval.models.network.whole_network import Network

LOSSES = "hyp2", "csq", "orthohash", "greedyhash", "dpsh", "hashnet", "dsh", "dtsh", "dch"


@pytest.mark.parametrize("all_boxed", [True, False])
@pytest.mark.parametrize("name", ["default", "classifier", "itq", *LOSSES])
def test_backbone_head_and_losses_never_leave_their_device(
    name, all_boxed, quick_config, tmp_path, monkeypatch
):
    """A meta tensor has no values, so any copy to the host, or branch on a value, raises."""
    settings = OmegaConf.to_container(quick_config(tmp_path, model=name).model)
    (network := Network(settings, classes=5)).attach_losses(4)
    network.to("meta")
    # Meta has no autocast of its own.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())

    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    maps = network.backbone(empty(4, 3, 96, 96, dtype=torch.uint8))
    features = Features(*maps, empty(4, 6, 4), empty(4, 6, dtype=torch.bool))
    numbers = empty(4, 2, dtype=torch.long)
    losses = network.head.losses(
        network.head.predict(
            features,
            targets := Targets(empty(4, 5), numbers, empty(4, 2, 4), numbers, all_boxed, numbers[:, 0]),
        ),
        targets,
    )
    assert all(part.is_meta for part in (*network.head(features), *losses.values()))
