"""What a researcher does: her own code, sweeps, tables, and settings that have an effect or are refused."""

import csv
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from typer.testing import CliRunner

from retrieval import InputError, Model, read_image
from retrieval.cli import hydra_apps
from retrieval.cli.app import app
from retrieval.common.targets import OwnCodeError
from retrieval.data.batches import Batcher
from retrieval.data.scenes import scene_dataset
from retrieval.evaluation.comparison import Comparison
from retrieval.evaluation.run import evaluate
from retrieval.models.module import HashingModule
from retrieval.models.network.pipeline import Network
from retrieval.settings import configure
from retrieval.training import train

GUIDE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
OWN = """
from retrieval import FeedbackSearch
from retrieval.models.network.whole_image import HashingHead

class Head(HashingHead):
    def __init__(self, shape, twist, **options):
        super().__init__(shape, **options)
        self.twist = 1 / twist

class Greedy(FeedbackSearch):
    def suggest(self, k=5):
        return self.rank()[len(self.labels):][:k]

class Broken(Loss):
    def __init__(self, bits, classes, images):
        raise ValueError("her own mistake")

def half(progress):
    return 0.5
"""
FEATURES = "data=features", "data.root=features.npz"


@pytest.fixture(autouse=True)
def her_folder(tmp_path, monkeypatch):
    """With the guide's mine.py, and features of six classes that a model can learn."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[0] + OWN)
    rng, arrays = np.random.default_rng(0), {"classes": list("abcdef")}
    centres = rng.normal(size=(6, 24))
    for side, count in (("train", 300), ("query", 60)):
        arrays[f"{side}_labels"] = labels = rng.integers(6, size=count)
        arrays[f"{side}_features"] = centres[labels] + 0.7 * rng.normal(size=(count, 24))
    np.savez("features.npz", **arrays)
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def command(monkeypatch):
    def run(line):
        name, *arguments = shlex.split(line)
        if name == "retrieval":
            return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return getattr(hydra_apps, name.removeprefix("retrieval-"))()

    return run


def trained(*options, dataset=None, output="run"):
    quick = "model=csq", "model.fit.epochs=4", "model.fit.final_epochs=1", "trainer.enable_progress_bar=false"
    return train(configure("train", *FEATURES, *quick, *options, output=output, device="cpu"), dataset)


def scored(*options, model="run"):
    return evaluate(configure("evaluate", *FEATURES, *options, trained=model, output="scores"))


def logged(name, folder="run"):
    with Path(folder, "logs", "version_0", "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row.get(name)]


def test_the_guide_goes_from_a_file_to_a_table(command, capsys):
    training, scoring, comparing = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[0].splitlines()
    command(f"{training} {' '.join(FEATURES)} model.fit.epochs=6")
    assert sorted(x.name for x in Path("sweep").iterdir()) == [
        f"bits-{n}_seed-{seed}" for n in (16, 32) for seed in (0, 1)
    ]
    Path("mine.py").unlink()
    del sys.modules["mine"]
    capsys.readouterr()
    command(f"{scoring} {' '.join(FEATURES)}")
    assert re.match(r"mAP@ALL (0\.9|1\.0)", capsys.readouterr().out)
    assert "mine.Loss" in command(f"{comparing} --out t.tex --out t.md --out t.html")
    with Path("table.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["method"], row["bits"], row["runs"]) for row in rows] == [
        ("mine.Loss", n, "2") for n in ("16", "32")
    ]
    own = [json.loads(Path(f"scores/bits-16_seed-{seed}/metrics.json").read_text()) for seed in (0, 1)]
    maps = [run["hamming_map"] for run in own]
    assert [float(rows[0][key]) for key in ("mean", "standard_deviation")] == pytest.approx(
        [np.mean(maps), np.std(maps, ddof=1)]
    )
    assert [(run["seed"], run["run"]) for run in own] == [(n, f"sweep/bits-16_seed-{n}") for n in (0, 1)]
    assert r"\textbf{" in Path("t.tex").read_text()
    assert "<svg" in Path("t.html").read_text()
    assert Path("table-figures.pdf").read_bytes().startswith(b"%PDF")

    command(
        f"retrieval-evaluate -m {' '.join(FEATURES)} output=two "
        "trained=sweep/bits-16_seed-0,sweep/bits-32_seed-0"
    )
    assert len(list(Path("two").rglob("metrics.json"))) == 2
    assert "radius.2.precision" in command(f"{comparing} two --metric radius.2.precision")
    Path("notes.md").write_text("mine")
    for options, message in (
        ("--out notes.md", "exists"),
        ("--metric nothing", "No run has"),
        ("sweep", "no metrics.json"),
    ):
        with pytest.raises(InputError, match=message):
            command(f"retrieval compare scores {options}")


def test_a_table_tells_settings_apart_escapes_them_and_refuses_other_data(command):
    for number, weight in enumerate((0.1, 0.2)):
        trained(f"model.loss.quantisation_weight={weight}", "model.name='=<b>&'", output=f"run{number}")
        evaluate(configure("evaluate", *FEATURES, trained=f"run{number}", output=f"all/{number}"))
    command("retrieval compare all --out t.csv --out t.tex --out t.html")
    assert "'=<b>& loss.quantisation_weight=0.2" in Path("t.csv").read_text()
    assert r"=$<$b$>$\& loss.quantisation\_weight=0.1" in Path("t.tex").read_text()
    assert "<b>&" not in Path("t.html").read_text()
    assert scored("task.top=20", model="run0")["hamming"]["64"]["seen"]["at"]["20"]
    with pytest.raises(InputError, match="different data or cut-offs"):
        command("retrieval compare all scores")


def test_a_table_never_takes_other_runs_for_seeds(command):
    for steps in (2, 9):
        for seed in (0, 1):
            folder = f"steps-{steps}_seed-{seed}"
            trained(f"+trainer.max_steps={steps}", f"seed={seed}", output=f"runs/{folder}")
            evaluate(configure("evaluate", *FEATURES, trained=f"runs/{folder}", output=f"all/{folder}"))
            evaluate(configure("evaluate", codes=f"all/{folder}/codes.npz", output=f"files/{folder}"))
    evaluate(configure("evaluate", codes="all/steps-2_seed-0/codes.npz", output="files/other"))
    for folder, rows in {
        "all": {"csq in all/steps-2": 2, "csq in all/steps-9": 2},
        "files": {f"codes.npz in files/{x}": n for x, n in (("other", 1), ("steps-2", 2), ("steps-9", 2))},
    }.items():
        assert {name: row[64].runs for name, row in Comparison.read([Path(folder)]).table().items()} == rows


def test_an_edit_to_her_code_makes_another_run():
    own = "model=hashing", "model.loss._target_=mine.Loss", "model.fit.held_repeats=1"
    assert trained(*own).fingerprint == trained(*own).fingerprint
    Path("mine.py").write_text(Path("mine.py").read_text().replace("0.01", "0.5"))
    with pytest.raises(InputError, match="other settings, labels or code"):
        trained(*own)


def test_held_out_figures_are_printed_only_while_they_are_measured(capsys):
    trained("trainer.enable_progress_bar=true")
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Epoch")]
    assert ["held_out/map" in line for line in lines] == [True] * 4 + [False]
    assert ": loss " in lines[-1]


@pytest.mark.parametrize("model", ["dpsh", "hashnet", "dsh", "dtsh", "dch", "greedyhash"])
def test_each_published_loss_learns(model):
    trained(f"model={model}", "model.fit.epochs=12", "model.shorter_bits=[]")
    assert scored()["hamming_map"] > 0.9  # Chance gives a sixth.


def test_a_head_of_her_own_loads_only_when_trusted(monkeypatch):
    model = trained("+model.head._target_=mine.Head", "+model.head.twist=2")
    del sys.modules["mine"]
    for load in (lambda: Model.load("run"), scored):
        with pytest.raises(InputError, match=r"import and run 'mine\.Head'"):
            load()
    assert "mine" not in sys.modules
    assert scored("trust_code=true")["fingerprint"] == model.fingerprint
    monkeypatch.setenv("RETRIEVAL_TRUSTED_CODE", "mine.Head")
    assert Model.load("run").network.head.twist == 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("model=hashing model.loss._target_=mine.Broken", ValueError),
        ("+model.head._target_=mine.Head +model.head.twist=0", ZeroDivisionError),
    ],
)
def test_an_error_in_her_code_keeps_its_traceback(command, options, cause):
    with pytest.raises(OwnCodeError) as raised:
        command(
            f"retrieval-train {' '.join(FEATURES)} {'' if 'model=' in options else 'model=csq'} {options}"
        )
    assert isinstance(raised.value.__cause__, cause)


def test_a_feedback_strategy_of_her_own():
    options = (
        "data.train=60 data.query=10 task=feedback task.backbone=tiny task.least_relevant=3 task.seeds=1"
    )
    own = "+task.options.mine._target_=mine.Greedy task.methods=[default,mine] "
    own += "task.protocols=one_positive task.rounds=2"
    results = evaluate(configure("evaluate", *options.split(), *own.split(), output="out"))["results"]
    curves = results["backbone"]["one_positive"]
    assert curves["mine"]["ap"]["mean"][0] == curves["default"]["ap"]["mean"][0]
    assert curves["mine"]["ap"]["mean"][2] != curves["default"]["ap"]["mean"][2]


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


def test_a_preset_trains_on_lists_leaves_out_copies_and_prints_its_own_figure_first(command, capsys):
    scenes = scene_dataset(40)
    for name, rows in {"train": range(12), "test": range(29, 40), "database": range(30)}.items():
        flags = np.pad(scenes.labels, ((0, 0), (0, 21 - len(scenes.classes)))).astype(int)
        lines = [
            f"{Path(shutil.copy(scenes.paths[n], '.')).name} {' '.join(map(str, flags[n]))}" for n in rows
        ]
        Path(f"{name}.txt").write_text("\n".join(lines))
    command(
        "retrieval-train experiment=nuswide21 data.root=. model=dch "
        "model/backbone=tiny model.fit.epochs=1 workers=0"
    )
    capsys.readouterr()
    command("retrieval-evaluate data=nuswide21 data.root=. trained=runs/nuswide21-dch output=out")
    assert capsys.readouterr().out.startswith("mAP@5000 ")
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert (metrics["queries"], metrics["copied_queries"]) == (10, [Path(scenes.paths[29]).name])
    assert "copies of database images: 1" in Path("out/report.html").read_text()
    with pytest.raises(SystemExit, match="MS-COCO has 80 classes"):
        command("retrieval-train experiment=mscoco data.root=.")


@pytest.mark.parametrize("prefix", ["", "coco_64bits_0.7123-"])
def test_four_npy_files_are_scored_with_precision_within_a_radius(prefix):
    rng, sides = np.random.default_rng(0), {"tst": 30, "trn": 40}
    codes = {side: rng.choice([-1.0, 1.0], (count, 10)) for side, count in sides.items()}
    labels = {side: np.eye(3)[rng.integers(3, size=count)] for side, count in sides.items()}
    for side in sides:
        np.save(f"{prefix}{side}_binary.npy", codes[side])
        np.save(f"{prefix}{side}_label.npy", labels[side])
    near, relevant = codes["tst"] @ codes["trn"].T >= 10 - 2 * 2, labels["tst"] @ labels["trn"].T > 0
    assert not near.any(1).all()
    expected = [(near & relevant).sum(1) / whole.sum(1).clip(1) for whole in (near, relevant)]
    for given in (".", f"{prefix}trn_label.npy"):
        found = evaluate(configure("evaluate", codes=given, output="out"))["hamming"]["10"]["seen"]["radius"][
            "2"
        ]
        assert [found["precision"], found["recall"]] == pytest.approx(np.mean(expected, 1))


def test_a_class_may_be_called_yes():
    assert hydra_apps.quote_paths(["task.classes=yes"]) == ["task.classes=yes"]
