"""From a researcher's own code, or a preset, to scores and tables."""

import csv
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from retrieval import InputError, Model
from retrieval.cli import hydra_apps
from retrieval.cli.app import app
from retrieval.common.targets import OwnCodeError
from retrieval.data.scenes import scene_dataset
from retrieval.evaluation.compare.comparison import Comparison
from retrieval.evaluation.run import evaluate
from retrieval.settings import configure
from tests.training.researching import FEATURES, GUIDE, scored, trained

pytestmark = pytest.mark.usefixtures("her_folder")


@pytest.fixture
def command(monkeypatch):
    def run(line):
        name, *arguments = shlex.split(line)
        if name == "retrieval":
            return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return getattr(hydra_apps, name.removeprefix("retrieval-"))()

    return run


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
    own = "model=hashing", "model.loss._target_=mine.Loss"
    assert trained(*own).fingerprint == trained(*own).fingerprint
    Path("mine.py").write_text(Path("mine.py").read_text().replace("0.01", "0.5"))
    with pytest.raises(InputError, match="other settings, labels or code"):
        trained(*own)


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
