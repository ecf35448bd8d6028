import pytest
import torch
from omegaconf import OmegaConf

from retrieval.data.batching.targets import Targets
from retrieval.models.losses.triplets import category_triplet_loss
from retrieval.models.module import HashingModule
from retrieval.models.network.head import Features
from retrieval.models.network.whole_network import Network
from retrieval.training import train


def test_the_paper_never_leaves_its_device(quick_config, tmp_path, monkeypatch):
    """A meta tensor has no values, so any copy to the host, or shape that depends on a value, raises."""
    head = Network(OmegaConf.to_container(quick_config(tmp_path, model="paper").model), 5).head.to("meta")
    # Meta has no autocast of its own.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())

    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    maps = empty(4, 0), empty(4, 3, 3, head.shape.coarse_width), empty(4, head.shape.pooled_width)
    features, numbers = (
        Features(*maps, empty(4, 6, 4), empty(4, 6, dtype=torch.bool)),
        empty(4, 2, dtype=torch.long),
    )
    losses = head.losses(
        head.predict(features, targets := Targets(empty(4, 5), numbers, empty(4, 2, 4), numbers, True)),
        targets,
    )
    sum(losses.values()).backward()
    assert all(part.is_meta for part in (*head(features), *losses.values(), head.reduce.weight.grad))


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_on_the_labels_changes_no_triplet(seed):
    torch.manual_seed(seed)
    labels, codes = (torch.rand(9, 5) < 0.4).float(), torch.randn(9, 5, 3, requires_grad=True)
    counted, bounded = (
        category_triplet_loss(codes, labels, most) for most in (None, int(labels.sum(1).max()))
    )
    torch.testing.assert_close(bounded, counted)
    torch.testing.assert_close(*(torch.autograd.grad(loss, codes) for loss in (bounded, counted)))


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["default", "paper", "hyp2"])
def test_a_step_between_logs_never_waits_for_the_gpu(name, quick_config, tmp_path, monkeypatch):
    watched, start = [], HashingModule.on_train_batch_start

    def watching(module, batch, index):
        """From the second step's start to the third's, which takes in a batch's copy to the GPU."""
        watched.append(index == 1)
        torch.cuda.set_sync_debug_mode("error" if watched[-1] else "default")
        start(module, batch, index)

    monkeypatch.setattr(HashingModule, "on_train_batch_start", watching)
    options = (
        "device=cuda",
        "model.fit.batch_size=8",
        "trainer.log_every_n_steps=1000",
        "trainer.precision=auto",
    )
    try:
        train(quick_config(tmp_path, *options, "trainer.enable_progress_bar=true", model=name))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert any(watched)
