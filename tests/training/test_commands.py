import json
import sys
import tomllib
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from retrieval.cli import hydra_apps
from retrieval.cli.app import app

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")

    def command(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        getattr(hydra_apps, name)()

    return command


def test_awkward_relative_paths_work_as_a_shell_gives_them(run, quick_options):
    scenes, model = "data.root=été 2007, [iso=200]", "runs/a=b, c (é)"
    run("train", *quick_options(), scenes, f"output={model}")
    run("evaluate", "data.train=48", "data.query=16", scenes, f"trained={model}", "output=007")
    assert 0 < json.loads(Path("007/metrics.json").read_text())["hamming_map"] <= 1
    assert sorted(path.name for path in Path().iterdir()) == ["007", "runs", "été 2007, [iso=200]"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("a é,=[](){}:'\"\\*+-.#1e_", min_size=1).map(lambda text: f"x{text}"))
def test_any_path_survives_quoting_even_twice(path):
    once = hydra_apps.quote_paths([f"output={path}"])
    assert hydra_apps.quote_paths(once) == once
    assert OverridesParser.create().parse_overrides(once)[0].value() == path


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("train", "model.bitz=32", "no option model.bitz"),
        ("train", "ouptut=here", "no option ouptut"),
        ("train", "model=papr", "no config model/papr. Choose from classifier"),
        ("train", "bits", "key=value"),
        ("train", "data=voc", "data.root is needed"),
        ("train", "data=voc data.root=nowhere", "nowhere"),
        ("train", "model.bits=4", "model.bits must be a whole number from 8"),
        ("train", "model.fit.epochs=ten", "epochs"),
        ("train", "model.fit.epochs=0", "model.fit.epochs must be at least 1"),
        ("train", "model.head.cell_width=wide", "setting of `model`"),
        ("train", "model.head.dropout=2", "dropout"),
        ("train", "model.backbone.architecture=resnot", "no model named 'resnot'"),
        ("train", "+trainer.epochs=3", "setting of `trainer`"),
        ("train", "workers=-1", "workers"),
        ("train", "model.head.semantic_steps=1e3", "setting of `model`"),
        ("train", "device=tpu9", "not a device"),
        ("evaluate", "trained=nowhere data.train=48 data.query=16", "nowhere is not a trained model"),
    ],
)
def test_mistakes_get_a_short_message(run, name, arguments, message):
    small = ["model/backbone=tiny", "data.train=48", "data.query=16"] if name == "train" else []
    with pytest.raises(SystemExit, match=message) as stop:
        run(name, *small, *arguments.split())
    assert len(stop.value.code) < 300
    assert not list(Path().rglob("model.*"))


@pytest.mark.parametrize("key", ["task.captions", "model.codebook", "warm_start"])
def test_every_option_that_is_a_path_is_quoted(key):
    assert hydra_apps.quote_paths([f"{key}=été (2).json"]) == [f"{key}='été (2).json'"]


def test_no_means_no():
    assert hydra_apps.quote_paths(["overwrite=no", "output=no"]) == ["overwrite=false", "output='no'"]


def test_the_demo_searches_and_says_where_the_report_is(tmp_path):
    result = CliRunner().invoke(
        app, ["demo", "--backbone", "tiny", "--scenes", "24", "--output", str(tmp_path)]
    )
    assert "Searching for" in result.output
    assert str(tmp_path / "report.html") in result.output
    assert (tmp_path / "report.html").is_file()


def test_the_build_lists_every_package():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *module.parent.relative_to(ROOT / folder).parts])
        for package, folder in build["package-dir"].items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert found == set(build["packages"])
