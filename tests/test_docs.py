"""Every Python snippet of the docs runs as it is printed, among files of the names that it uses."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hydra.utils import instantiate

from retrieval import Collection, settings

ROOT = Path(__file__).parents[1]
SNIPPETS = {
    page.name: found
    for page in sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    if (found := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.fixture
def given(tmp_path, monkeypatch, tiny_model, towers, quick_config, quick_options):
    """The names that the docs leave to the reader. Tiny models stand in for the shipped ones."""
    scenes, pictures = instantiate(quick_config(tmp_path).data).train, tmp_path / "Pictures"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(tiny_model.folder, tmp_path / "shipped" / "voc20")
    shutil.copytree(towers.model.folder, tmp_path / "shipped" / "voc20-siglip2")
    monkeypatch.setattr("retrieval.models.stored.SHIPPED", tmp_path / "shipped")
    quick, configure = [x for x in quick_options() if not x.startswith("data.")], settings.configure
    monkeypatch.setattr(settings, "configure", lambda job, *x, **named: configure(job, *quick, *x, **named))

    pictures.mkdir()
    paths = [shutil.copy(path, pictures) for path in scenes.paths[:24]]
    for name, path in zip(("beach.jpg", "park.jpg", "photo.jpg"), paths, strict=False):
        shutil.copy(path, name)
    rows = [f"{paths[row]},{scenes.classes[label]}" for row, label in np.argwhere(scenes.labels[:24])]
    Path("labels.csv").write_text("\n".join(["image,label", *rows]))
    for year in (2023, 2024):
        Collection.create(f"{year}.collection").add(pictures)

    found, vectors = tiny_model.encode(paths), np.random.default_rng(0).normal(size=(600, 8)).astype("f4")
    names = {"path": "labels.csv", "paths": paths, "model": tiny_model, "found": found, "vectors": vectors}
    for side, part in (("query", slice(6)), ("database", slice(6, 24))):
        names[f"{side}_codes"], names[f"{side}_vectors"] = found.semantic_codes[part], found.embeddings[part]
        names[f"{side}_labels"] = scenes.labels[part]
    return names | {"is_relevant": lambda item: bool(vectors[item] @ vectors[17] > 1)}


@pytest.mark.parametrize("page", SNIPPETS)
def test_the_snippets_of_a_page_run(given, page):
    before = {name: id(value) for name, value in given.items()}
    for snippet in SNIPPETS[page]:
        exec(compile(snippet, page, "exec"), given)
    assert given.keys() - before.keys() - {"__builtins__"}
