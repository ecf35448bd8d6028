import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hydra.utils import instantiate

from retrieval import InputError, Model
from retrieval.data.augment import augment
from retrieval.evaluation.run import evaluate
from retrieval.models.module import HashingModule
from retrieval.settings import configure
from retrieval.training import train

MODELS = ["default", "paper", "classifier", "hyp2", "csq", "orthohash", "itq"]


def logged(folder, name):
    with (folder / "logs" / "version_0" / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_on_awkward_labels_and_reloads(name, quick_config, tmp_path):
    cfg = quick_config(tmp_path, "model.bits=20", model=name)
    splits = instantiate(cfg.data)
    labels = splits.train.labels.copy()
    labels[0], labels[:, 3] = False, False  # an image with no labels, and a class with no positives
    found = train(cfg, replace(splits.train, labels=labels)).encode(splits.query.paths)
    again = Model.load(tmp_path).encode(splits.query.paths)
    assert np.isfinite(found.probabilities).all()
    assert found.semantic_codes.shape == (16, 3)
    assert len(np.unique(found.semantic_codes, axis=0)) > 1
    np.testing.assert_array_equal(found.semantic_codes, again.semantic_codes)
    np.testing.assert_array_equal(found.ranking_codes, again.ranking_codes)
    assert list(tmp_path.glob("logs/version_0/events.out.tfevents.*"))
    assert not list(tmp_path.glob("*.ckpt"))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_the_cache_changes_no_loss(name, quick_config, tmp_path):
    for cache in ("true", "false"):
        train(quick_config(tmp_path / cache, f"cache={cache}", "trainer.log_every_n_steps=1", model=name))
    cached, direct = (logged(tmp_path / cache, "loss") for cache in ("true", "false"))
    assert len(cached) > 4
    np.testing.assert_allclose(cached, direct, rtol=1e-3)


@pytest.mark.parametrize(("step", "stop_epoch"), [("training_step", 1), ("training_step", 2), ("finish", 3)])
def test_an_interrupted_run_resumes_to_the_same_model(
    quick_config, tiny_model, tmp_path, monkeypatch, step, stop_epoch
):
    original, epochs = getattr(HashingModule, step), []

    def dying(module, *arguments):
        epochs.append(module.current_epoch)
        if epochs.count(stop_epoch) == 1 == len(epochs) - epochs.index(epochs[-1]):
            raise MemoryError
        return original(module, *arguments)

    monkeypatch.setattr(HashingModule, step, dying)
    with pytest.raises(MemoryError):
        train(quick_config(tmp_path))
    assert not list(tmp_path.glob("model.*"))
    with pytest.raises(InputError, match="an unfinished run with other settings"):
        train(quick_config(tmp_path, "seed=1"))
    before = len(epochs)
    assert train(quick_config(tmp_path)).fingerprint == tiny_model.fingerprint
    assert min(epochs[before:]) == stop_epoch


def test_another_model_is_replaced_only_on_request(quick_config, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model.folder, tmp_path / "run")
    with pytest.raises(InputError, match="overwrite=true"):
        train(quick_config(folder, model="itq"))
    assert Model.load(folder).name == "default"
    train(quick_config(folder, "overwrite=true", model="itq"))
    assert Model.load(folder).name == "itq"


@pytest.mark.parametrize("name", ["default", "paper"])
def test_a_loss_gone_to_nan_writes_no_model(name, quick_config, tmp_path):
    with pytest.raises(InputError, match=r"NaN.*learning_rate"):
        train(quick_config(tmp_path, "model.fit.learning_rate=1e30", model=name))
    assert not list(tmp_path.glob("*.ckpt"))
    assert not list(tmp_path.glob("model.*"))


def test_two_images_are_enough_and_an_unreadable_one_is_skipped(quick_config, tmp_path, caplog):
    cfg = quick_config(tmp_path)
    three = instantiate(cfg.data).train.subset([0, 1, 2])
    model = train(cfg, replace(three, paths=[*three.paths[:2], str(tmp_path / "gone.jpg")]))
    assert len(model.trained_on) == 2
    assert "gone.jpg" in caplog.text
    assert np.isfinite(model.encode(three.paths).probabilities).all()
    with pytest.raises(InputError, match="two images or more"):
        train(cfg, three.subset([0]))


def test_fine_tuning_changes_and_stores_the_backbone(quick_config, tiny_model, tmp_path):
    tuned = train(
        quick_config(
            tmp_path, "model.finetune=true", "trainer.precision=bf16-mixed", "+trainer.gradient_clip_val=1"
        )
    )
    assert Model.load(tmp_path).network.backbone.digest == tuned.network.backbone.digest
    assert tuned.network.backbone.digest != tiny_model.network.backbone.digest


def test_labels_alone_leave_the_proposals_unrefined(quick_config, tiny_model, tmp_path):
    assert not train(quick_config(tmp_path, "model.use_boxes=false")).network.head.refine.weight.any()
    assert tiny_model.network.head.refine.weight.any()


@pytest.mark.parametrize("seed", range(6))
def test_augmented_boxes_stay_on_their_objects(seed):
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[10:50, 60:95] = 255
    square, boxes = augment(pixels, np.array([[0.6, 0.1, 0.95, 0.5]]), 64, np.random.default_rng(seed))
    rows, columns = np.nonzero(square[..., 0] > 110)
    np.testing.assert_allclose(
        64 * boxes[0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1
    )


@pytest.mark.parametrize(
    ("name", "train_split", "query_split"), [("voc2007", "trainval", "test"), ("voc2012", "train", "val")]
)
def test_experiments_name_the_published_splits(name, train_split, query_split):
    cfg = configure("train", f"experiment={name}")
    assert (cfg.data.train, cfg.data.query, cfg.model.finetune) == (train_split, query_split, True)


@pytest.mark.cuda
def test_a_model_trained_on_cuda_agrees_with_itself_on_the_cpu(quick_config, tmp_path):
    cfg = quick_config(tmp_path, "device=cuda", "trainer.precision=auto")
    paths = instantiate(cfg.data).query.paths
    on_gpu, on_cpu = train(cfg).encode(paths), Model.load(tmp_path, "cpu").encode(paths)
    np.testing.assert_allclose(on_gpu.probabilities, on_cpu.probabilities, atol=0.05)


def test_features_on_the_device_give_the_batches_of_the_loader(quick_config, tiny_model, tmp_path):
    assert train(quick_config(tmp_path, "memory_gb=0")).fingerprint == tiny_model.fingerprint


def test_a_step_for_a_gpu_has_no_loader_and_reads_nothing_back(quick_config, tmp_path, monkeypatch):
    reads, read = [], HashingModule._read_losses
    monkeypatch.setattr(HashingModule, "_read_losses", lambda module: reads.append(1) or read(module))
    monkeypatch.setattr("retrieval.data.batching.data_module.DataLoader", None)
    options = "trainer.log_every_n_steps=1", "model.fit.batch_size=8"
    train(quick_config(tmp_path / "cpu", *options, model="hyp2"))
    reads.clear()
    monkeypatch.setattr("retrieval.common.devices.is_accelerator", lambda _: True)
    train(quick_config(tmp_path / "gpu", *options, model="hyp2"))
    assert len(reads) == 3  # once an epoch
    assert logged(tmp_path / "gpu", "loss") == logged(tmp_path / "cpu", "loss")
    assert len(logged(tmp_path / "gpu", "loss")) > 15


def test_ctrl_c_is_reported_and_a_damaged_checkpoint_is_named(
    quick_config, tiny_model, tmp_path, monkeypatch, caplog
):
    def start_epoch(module):
        if module.current_epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(HashingModule, "on_train_epoch_start", start_epoch)
        with pytest.raises(KeyboardInterrupt):
            train(quick_config(tmp_path))
    assert "Stopped in epoch 2" in caplog.text
    (checkpoint,) = tmp_path.glob("*.ckpt")
    content = checkpoint.read_bytes()
    middle = len(content) // 2
    for damaged in (
        content[:middle],
        content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :],
    ):
        checkpoint.write_bytes(damaged)
        with pytest.raises(InputError, match=r"\.ckpt is damaged\. Delete it"):
            train(quick_config(tmp_path))
    checkpoint.unlink()
    assert train(quick_config(tmp_path)).fingerprint == tiny_model.fingerprint


@pytest.mark.parametrize("content", [b"identity: [\0", b"", b"\xff\xfe\xfd"])
def test_a_damaged_record_is_named_and_can_be_overwritten(quick_config, tmp_path, content):
    (tmp_path / "run.yaml").write_bytes(content)
    with pytest.raises(InputError, match=r"run\.yaml is damaged.*overwrite=true"):
        train(quick_config(tmp_path, model="itq"))
    assert train(quick_config(tmp_path, "overwrite=true", model="itq")).name == "itq"


def test_the_whole_model_learns_to_find_scenes(quick_config, tmp_path):
    """From pixels to codes, on the untrained backbone. A random order scores about 0.46."""

    def hamming_map(name, *effort):
        data = "data.train=200", "data.query=60"
        train(quick_config(tmp_path / name, *data, *effort))
        options = {"trained": str(tmp_path / name), "output": str(tmp_path / f"{name}-scores")}
        return evaluate(configure("evaluate", *data, "task.examples=0", **options))["hamming_map"]

    trained = hamming_map("trained", "model.fit.least_steps=250", "model.head.semantic_steps=150")
    idle = "model.fit.epochs=1", "model.fit.final_epochs=0", "model.head.semantic_steps=0"
    untrained = hamming_map("untrained", *idle, "model.fit.learning_rate=0")
    assert trained > 0.58 > 0.52 > untrained
