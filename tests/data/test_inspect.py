import json

import pytest
import typer
from typer.testing import CliRunner

from retrieval import InputError, read_image
from retrieval.cli.commands.inspect import inspect

XML = (
    "<annotation><object><name>kite</name><bndbox><xmin>9</xmin><ymin>20</ymin><xmax>40</xmax><ymax>40</ymax>"
    "</bndbox></object></annotation>"
)


@pytest.fixture
def run(tmp_path, put):
    for stem in ("a", "b", "bad\x1b[2J"):
        put(tmp_path / f"set/{stem}.jpg", b"" if "bad" in stem else None)
        put(tmp_path / f"set/{stem}.xml", XML)
    app = typer.Typer()
    app.command()(inspect)
    return lambda *options: (
        CliRunner().invoke(app, [str(tmp_path / "set"), *options], catch_exceptions=False).stdout
    )


def test_it_prints_format_counts_and_causes(run):
    output = run()
    assert "Format: voc\nImages: 2 " in output
    assert ["kite", "2", "2"] in [line.split() for line in output.splitlines()]
    assert r"bad\x1b[2J.jpg: the file is empty" in output


def test_json_and_contact_sheet(run):
    summary = json.loads(run("--json"))
    assert summary["classes"] == [{"name": "kite", "images": 2, "boxes": 2}]
    assert [problem["cause"] for problem in summary["skipped"]] == ["empty"]
    assert read_image(summary["sheet"]).shape == (308, 536, 3)


def test_the_sheet_never_overwrites_a_picture(run, tmp_path):
    before = (tmp_path / "set/a.jpg").read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        run("--sheet", str(tmp_path / "set/a.jpg"))
    assert (tmp_path / "set/a.jpg").read_bytes() == before
