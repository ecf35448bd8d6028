"""Every command replaces a file only if it is, byte for byte, what was written there."""

import os
import shutil

import pytest
from typer.testing import CliRunner

from retrieval import Collection, InputError
from retrieval.cli.app import app
from retrieval.data.scenes import scene_splits
from retrieval.evaluation.run import evaluate
from retrieval.settings import configure
from retrieval.training import train

DATA = "data.train=48", "data.query=16"
# The arguments, and the files that they write.
COMMANDS = {
    "export codes.npz -c {photos}": ["codes.npz"],
    "export set.csv --labels --min-score 0 -c {photos}": ["set.csv"],
    "search --id 1 -k 2 --export hits.json --html hits.html -c {photos}": [
        "hits.json",
        "hits/images/000001.jpg",
        "hits.html",
    ],
    "teach mine --yes 1 --export lists -c {photos}": ["lists/confirmed.csv"],
    "compare {scored} --out table.md": ["table.md", "table-figures.pdf"],
    "export-model {model} encoder.pt2": ["encoder.pt2", "encoder.pt2.json"],
    "propose {picture} --output drawn.png": ["drawn.png"],
    "inspect {folders} --sheet sheet.jpg": ["sheet.jpg"],
}


def edit(path):
    """One byte in the middle, and no sign of it in the file's length or time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return bytes(content)


@pytest.fixture(scope="module")
def given(tmp_path_factory, quick_config):
    root = tmp_path_factory.mktemp("given")
    model = train(quick_config(root / "model", model="itq"))
    for number, path in enumerate(scene_splits(48, 16).train.paths[:6]):
        (folder := root / "folders" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture = shutil.copy(path, folder)
    with Collection.create(root / "photos", model) as photos:
        photos.add(root / "folders")
    evaluate(
        configure(
            "evaluate", *DATA, "task.examples=0", trained=str(model.folder), output=str(root / "scored")
        )
    )
    return {name: root / name for name in ("model", "folders", "photos", "scored")} | {"picture": picture}


@pytest.mark.parametrize("command", COMMANDS)
def test_only_unchanged_output_is_replaced_unasked(given, tmp_path, monkeypatch, command):
    def run(*more):
        arguments = [word.format(**given) for word in command.split()]
        assert CliRunner().invoke(app, [*arguments, *more], catch_exceptions=False).exit_code == 0

    monkeypatch.chdir(tmp_path)
    run(), run()
    for path in map(tmp_path.joinpath, COMMANDS[command]):
        edited = edit(path)
        with pytest.raises(InputError, match=f"{path.name} exists.*--overwrite"):
            run()
        assert path.read_bytes() == edited
        run("--overwrite")
        assert path.read_bytes() != edited


def test_an_evaluation_puts_an_edited_report_aside(given, tmp_path):
    cfg = configure("evaluate", *DATA, "task.examples=0", trained=str(given["model"]), output=str(tmp_path))
    evaluate(cfg)
    edited = edit(tmp_path / "report.html")
    evaluate(cfg)
    assert (tmp_path / "earlier" / "1" / "report.html").read_bytes() == edited


def test_a_run_does_not_replace_a_model_whose_description_was_edited(quick_config, tmp_path):
    train(cfg := quick_config(tmp_path, model="itq"))
    (path := tmp_path / "model.json").write_text(edited := path.read_text().replace('"ball"', '"sphere"'))
    with pytest.raises(InputError, match=r"model\.json may have been edited.*overwrite=true"):
        train(cfg)
    assert path.read_text() == edited
