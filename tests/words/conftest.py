import pytest

from retrieval import Collection


@pytest.fixture
def squares(towers, tmp_path):
    """A collection whose ids are the rows of `towers.dataset` plus one."""
    with Collection.create(tmp_path / "squares", towers.model, "cpu") as photos:
        photos.add(towers.folder / "squares" / "images")
        yield photos


@pytest.fixture(autouse=True)
def any_size_on_a_device(monkeypatch):
    monkeypatch.setattr("retrieval.index.pooled.LEAST_ON_DEVICE", 0)
