import csv
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from retrieval import InputError, Model
from retrieval.common import ranks
from retrieval.data.batching.batches import Batcher
from retrieval.data.scenes import scene_dataset
from retrieval.models.module import HashingModule
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline.cache import FeatureCache
from retrieval.models.schedule import FitSettings, Schedule
from retrieval.training import train
from retrieval.training.launching import device_group
from retrieval.training.reading import read_once

NO_DROPOUT = "model.head.dropout=0", "model.head.scene_dropout=0"


def logged(folder, name):
    with (folder / "logs" / "version_0" / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


@pytest.fixture(autouse=True)
def brief_reports(monkeypatch):
    monkeypatch.setattr(ranks, "TIME_TO_REPORT", 0.2)


@pytest.mark.parametrize("count", [2, 3])
def test_shares_give_the_loss_and_gradients_of_one_process(on_ranks, quick_config, tmp_path, count):
    """Eight images, which three ranks share unequally. The first's have boxes, and the backbone learns."""
    dataset = scene_dataset(8)
    boxes = dataset.boxes
    dataset = replace(dataset, boxes=type(boxes)(*(part[boxes.image < 2] for part in vars(boxes).values())))
    batcher, modules = Batcher(dataset, np.tile([320, 240], (8, 1)), 64, None), {}
    for name in (
        "default",
        "paper",
        "hyp2",
        "orthohash",
        "csq",
        "greedyhash",
        "dpsh",
        "hashnet",
        "dsh",
        "dtsh",
        "dch",
    ):
        options = NO_DROPOUT if name == "default" else NO_DROPOUT[:1]
        margin = ["model.loss.margin=-1"] if name == "hyp2" else []  # so that every pair counts
        cfg = quick_config(
            tmp_path, *options, *margin, "model.finetune=true", "model.backbone.precision=float32", model=name
        )
        torch.manual_seed(0)
        network = Network(OmegaConf.to_container(cfg.model), len(dataset.classes))
        network.attach_losses(len(dataset))
        modules[name] = HashingModule(
            network, Schedule(FitSettings(**cfg.model.fit), dataset.labels, 0), dataset.labels, 0
        )
    several = dataset.labels[dataset.labels.sum(1) > 1]
    assert not (several @ several.T).all(), "HyP2's pair term needs images with no label in common"

    def step(_):
        with ranks.process_group() as here:
            batch, found = batcher(range(8), world=here), {}
            for name, module in modules.items():
                terms = {key: term * batch.share.fraction for key, term in module.losses(batch).items()}
                sum(terms.values()).backward()
                terms |= {key: p.grad for key, p in module.named_parameters() if p.grad is not None}
                terms |= {
                    key: b * batch.share.fraction for key, b in module.named_buffers() if "running" in key
                }
                found |= {(name, key): value.detach().numpy() for key, value in terms.items()}
        return found

    shares, whole = on_ranks(step, ranks=count), step(0)
    assert whole["paper", "category"] > 0 and whole["default", "refinement"] > 0  # noqa: PT018
    assert all(share.keys() == whole.keys() for share in shares)
    for key, expected in whole.items():
        slack = 1e-3 * np.abs(expected).max() + 1e-5
        np.testing.assert_allclose(
            sum(share[key] for share in shares), expected, atol=slack, err_msg=str(key)
        )


def test_two_machines_train_as_one_process_and_share_no_folder(on_ranks, quick_config, tmp_path, monkeypatch):
    # Five images are held out, so the last batch of them holds fewer than there are ranks.
    options = *NO_DROPOUT, "model.fit.batch_size=4", "model.use_boxes=false", "trainer.log_every_n_steps=1"
    options += (
        "model.fit.epochs=1",
        "+trainer.limit_train_batches=5",
        "model.fit.held_repeats=1",
        "model.backbone.precision=float32",
    )
    alone = train(quick_config(tmp_path / "alone", *options))
    dataset = instantiate(quick_config(tmp_path).data).train
    assert len(Schedule(FitSettings(**quick_config(tmp_path).model.fit), dataset.labels, 0).held) % 4 == 1

    def run(rank):
        os.environ["RETRIEVAL_CACHE"] = str(tmp_path / f"cache{rank}")
        model = train(quick_config(tmp_path / f"run{rank}", *options), dataset)
        return model.fingerprint, model.encode(dataset.paths[:4]).probabilities

    (fingerprint, first), (same, second) = on_ranks(run, machines=2)
    assert fingerprint == same == Model.load(tmp_path / "run0").fingerprint
    assert not (tmp_path / "run1").exists()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, alone.encode(dataset.paths[:4]).probabilities, atol=0.01)
    for name in ("loss", "loss/attention", "held_out/loss"):
        np.testing.assert_allclose(
            logged(tmp_path / "run0", name), logged(tmp_path / "alone", name), rtol=2e-3
        )


def test_a_killed_rank_ends_the_others_and_the_run_resumes(on_ranks, quick_config, tmp_path, monkeypatch):
    options = "model.finetune=true", "data.train=20", "model.fit.batch_size=9", "model.fit.hold_out=0"

    def run(rank, folder="broken"):
        return train(quick_config(tmp_path / f"{folder}{rank}", *options, model="hyp2")).fingerprint

    def dying(rank):
        def start_epoch(module):
            if rank == module.current_epoch == 1:
                os.kill(os.getpid(), signal.SIGKILL)

        HashingModule.on_train_epoch_start = start_epoch
        return run(rank)

    told, killed = on_ranks(dying)
    assert (told, killed) == (
        "InputError: Another rank has stopped. Run the same command again to resume.",
        "killed",
    )
    assert list(tmp_path.glob("broken0/*.ckpt"))
    (resumed, unbroken), other = on_ranks(lambda rank: (run(rank), run(rank, "whole")))
    assert other == (resumed, unbroken) == (unbroken, resumed)
    assert (tmp_path / "broken0" / "logs" / "version_1").is_dir()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((["model.fit.learning_rate=1e30"],) * 2, "DivergedError: The loss became NaN"),
        (([], ["workers=-1"]), "InputError: workers"),
        (([], ["seed=1"]), "InputError: The ranks differ"),
    ],
)
def test_a_failure_ends_every_rank_with_one_message(on_ranks, quick_config, tmp_path, options, message):
    told, silent = sorted(on_ranks(lambda rank: train(quick_config(tmp_path, *options[rank], model="hyp2"))))
    assert told.startswith(message)
    assert silent == "SystemExit: 1"
    assert not [*tmp_path.glob("model.*"), *tmp_path.glob("*.ckpt")]


def test_ranks_on_unlike_devices_are_refused(on_ranks):
    def run(rank):
        with ranks.process_group():
            device_group(torch.device(["cuda", "cpu"][rank]))

    assert min(on_ranks(run)).startswith("InputError: Rank 1 has no GPU")


def test_the_cache_is_filled_in_shares(on_ranks, quick_config, tmp_path):
    dataset = scene_dataset(70)
    dataset = replace(dataset, paths=[*dataset.paths[:69], str(tmp_path / "gone.jpg")])
    network = Network(OmegaConf.to_container(quick_config(tmp_path, model="itq").model), 3)

    def read(_):
        cache, filled = FeatureCache(network.backbone, None, ("pooled",)), []
        cache.fill = lambda paths, label, fill=cache.fill: filled.extend(paths) or fill(paths)
        with ranks.process_group():
            known = read_once(dataset, cache, torch.device("cpu"))[1]
        return filled, len(cache.read([image.digest for image in known]).pooled)

    (first, count), (second, same) = on_ranks(read)
    assert first and second and sorted(first + second) == sorted(dataset.paths)  # noqa: PT018
    assert count == same == 69


def test_lightning_launches_the_command_again_with_its_paths(quick_options, tmp_path):
    script, output = Path(__file__).parents[2] / "train.py", "runs/a=b, c (é)"
    command = [
        sys.executable,
        script,
        *quick_options("itq"),
        "device=cpu",
        "trainer.devices=2",
        f"output={output}",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    ended = subprocess.run(
        command, cwd=tmp_path, env=os.environ | loopback, capture_output=True, text=True, timeout=300
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("in 2 processes") == 1
    assert Model.load(tmp_path / output).name == "itq"
    assert [path.name for path in (tmp_path / "runs").iterdir()] == [Path(output).name]


@pytest.mark.parametrize(
    ("option", "message"), [("trainer.devices=0", "trainer.devices"), ("trainer.num_nodes=2", "MASTER_ADDR")]
)
def test_a_wrong_count_starts_nothing(quick_config, tmp_path, option, message):
    with pytest.raises(InputError, match=message):
        train(quick_config(tmp_path, option))
