"""Each setting of a training run has its effect, or is refused."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from retrieval import InputError, Model, read_image
from retrieval.cli import hydra_apps
from retrieval.data.batching.batches import Batcher
from retrieval.data.scenes import scene_dataset
from retrieval.models.module import HashingModule
from retrieval.models.network.whole_network import Network
from retrieval.training import train
from tests.training.researching import logged, scored, trained

pytestmark = pytest.mark.usefixtures("her_folder")


def test_held_out_figures_are_printed_only_while_they_are_measured(capsys):
    trained("trainer.enable_progress_bar=true")
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Epoch")]
    assert ["held_out/map" in line for line in lines] == [True] * 4 + [False]
    assert ": loss " in lines[-1]


@pytest.mark.parametrize("model", ["dpsh", "hashnet", "dsh", "dtsh", "dch", "greedyhash"])
def test_each_published_loss_learns(model):
    trained(f"model={model}", "model.fit.epochs=12", "model.shorter_bits=[]")
    assert scored()["hamming_map"] > 0.9  # Chance gives a sixth.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("+ckpt_path=a.ckpt", "warm_start"),
        ("+colour=red", "no option colour"),
        ("+model.colour=red", "no option model.colour"),
        ("+trainer.logger=false", "logger=csv"),
        ("+trainer.max_epochs=3", "model.fit.epochs"),
        ("+model.optimizer.lr=1", "learning_rate"),
        ("+model.optimizer.colour=1", "does not suit"),
        ("model.bits=32 model.shorter_bits=[16,64]", "cannot hold 64"),
        ("model.use_boxes=true", "no effect"),
        ("model.fit.backbone_rate=1", "only with model.finetune"),
        ("model/transforms=none", "only with model.finetune"),
        ("model.loss._target_=absent.Loss", "no module absent"),
        ("model.loss._target_=mine.Absent", "no class or function Absent"),
        ("+model.loss.colour=1", "does not suit"),
        ("model=default", "needs feature maps"),
        ("model/backbone=tiny", "need no backbone"),
        ("model.fit.keep_best=true model.fit.hold_out=0", "needs held-out"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        trained(*options.split())


def test_each_group_has_its_effect(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    choices = (
        "",
        "model/optimizer=sgd",
        "model/schedule=constant",
        "model.schedule._target_=mine.half ~model.schedule.warm_up",
    )
    models = [trained(*x.split(), "logger=csv", output=f"run{n}") for n, x in enumerate(choices)]
    assert len({model.fingerprint for model in models}) == len(choices)
    assert len(logged("held_out/map", "run0")) == 4  # The epochs that were asked for.
    assert not list(Path("run0").rglob("events.*"))
    trained("callbacks=early_stopping", "model.fit.epochs=60", "+callbacks.early_stopping.min_delta=0.01")
    assert len(logged("held_out/map")) < 30


def test_calibration_does_not_depend_on_how_often_lightning_validates():
    usual, seldom = (
        trained("model=classifier", "model.head.semantic_steps=5"),
        trained(
            "model=classifier",
            "model.head.semantic_steps=5",
            "+trainer.check_val_every_n_epoch=25",
            output="seldom",
        ),
    )
    assert seldom.fingerprint == usual.fingerprint
    with pytest.raises(InputError, match="other settings"):
        trained("model=classifier", "model.head.semantic_steps=5", "+trainer.max_steps=1")
    assert trained("+trainer.max_steps=6", output="short").network.head.calibration.slope != 1


def test_the_best_epoch_is_kept(monkeypatch):
    def spoil(module):
        if module.current_epoch == 3:
            for tower in module.network.head.towers:
                tower[-1].bias.data += 100

    monkeypatch.setattr(HashingModule, "on_train_epoch_start", spoil)
    for keep in (False, True):
        trained(f"model.fit.keep_best={keep}", "model.fit.final_epochs=0", output=str(keep))
    assert logged("held_out/map", "True")[3] < 0.4
    assert scored(model="False")["hamming_map"] < 0.4 < 0.8 < scored(model="True")["hamming_map"]


def test_a_warm_start_keeps_each_class_by_its_name():
    file, first = np.load("features.npz"), trained("model=classifier", "model.head.semantic_steps=5")
    more = {f"{side}_labels": 5 - file[f"{side}_labels"] for side in ("train", "query")}
    np.savez("more.npz", **dict(file) | more | {"classes": list("fedcbaz")})
    still = "model.fit.learning_rate=0", "model.fit.hold_out=0", "model.head.semantic_steps=0"
    second = trained("model=classifier", *still, "data.root=more.npz", "warm_start=run", output="second")
    before, after = (model.encode_features(file["query_features"]).probabilities for model in (first, second))
    np.testing.assert_allclose(after[:, 5::-1], before, atol=1e-5)
    with pytest.raises(InputError, match="same model and backbone"):
        trained("warm_start=run", output="third")


@pytest.mark.parametrize("model", ["csq", "dpsh", "greedyhash"])
def test_only_its_published_loss_trains_a_baseline_s_backbone(quick_config, model):
    dataset, cfg = scene_dataset(8), quick_config("run", "model.finetune=true", model=model)
    network = Network(OmegaConf.to_container(cfg.model), len(dataset.classes))
    network.attach_losses(8)
    batch = Batcher(dataset, np.tile([320, 240], (8, 1)), 64, None)(range(8))
    terms = network.head.losses(
        network.head.predict(network.extract(batch.inputs), batch.targets), batch.targets
    )
    weights = list(network.backbone.parameters())
    reached = {
        name: any(
            x is not None for x in torch.autograd.grad(term, weights, retain_graph=True, allow_unused=True)
        )
        for name, term in terms.items()
    }
    assert (reached, network.head.shape.lengths) == ({"label": False, "hashing": True}, (64,))


def test_fine_tuning_that_would_not_be_the_published_method_is_refused(quick_config):
    with pytest.raises(InputError, match="ITQ has no loss"):
        train(quick_config("run", "model.finetune=true", model="itq"))
    with pytest.raises(InputError, match="its own backbone"):
        train(quick_config("run", "model.finetune=true", "model.shorter_bits=[16]", model="csq"))


def test_a_torch_dataset_trains_as_its_files_or_features_do(quick_config):
    file, scenes = np.load("features.npz"), instantiate(quick_config("x").data).train
    pairs = torch.utils.data.TensorDataset(
        *(torch.tensor(file[f"train_{kind}"]) for kind in ("features", "labels"))
    )
    assert trained(dataset=pairs, output="pairs").fingerprint == trained().fingerprint
    pictures = [
        (torch.tensor(read_image(path)).permute(2, 0, 1) / 255, row)
        for path, row in zip(scenes.paths, scenes.labels, strict=True)
    ]
    models = [
        train(quick_config(f"run{n}", model="csq"), given) for n, given in enumerate((pictures, scenes))
    ]
    first, second = (model.real_codes(scenes.paths)[64] for model in models)
    assert ((first > 0) == (second > 0)).mean() > 0.9
    packed = np.packbits(second > 0, axis=1, bitorder="little")
    np.testing.assert_array_equal(packed, models[1].encode(scenes.paths).semantic_codes)
    with pytest.raises(InputError, match="Take Normalize out"):
        train(quick_config("x", model="csq"), [(image - 0.5, label) for image, label in pictures])
    with pytest.raises(InputError, match="cannot read pictures"):
        Model.load("run").encode(scenes.paths[0])


def test_any_timm_model_and_its_arguments(quick_config):
    options = "model.backbone.architecture=test_vit", "+model.backbone.arguments.depth=2"
    train(quick_config("vit", *options, model="csq"))
    assert len(Model.load("vit").network.backbone.body.blocks) == 2
    with pytest.raises(InputError, match="do not suit"):
        train(quick_config("x", options[0], "+model.backbone.arguments.colour=2", model="csq"))


def test_a_class_may_be_called_yes():
    assert hydra_apps.quote_paths(["task.classes=yes"]) == ["task.classes=yes"]
