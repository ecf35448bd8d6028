"""What is fetched from the hub, and what a failure leaves."""

import hashlib

import pytest
from PIL import Image
from typer.testing import CliRunner

from retrieval import Collection, InputError
from retrieval.cli.app import app
from retrieval.models.network import hub

WEIGHTS, TOKENIZER = hub.FILES[hub.SIGLIP2], hub.TOKENIZER[0]


@pytest.fixture
def offered(tmp_path, monkeypatch):
    """The names of the files that the hub gives. Each holds its own name."""
    names, commit = set(), hub.PINNED[hub.SIGLIP2].commit

    def download(repository, name, revision, cache_dir):
        if name not in names:
            raise ConnectionError("no network")
        path = cache_dir / f"models--{repository.replace('/', '--')}" / "snapshots" / revision / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
        return path

    def revision(name):
        return hub.Revision(commit, hashlib.sha256(name.encode()).hexdigest()[:16])

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setitem(hub.PINNED, hub.SIGLIP2, revision(WEIGHTS))
    monkeypatch.setattr(hub, "TOKENIZER", (TOKENIZER, revision(TOKENIZER)))
    return names


def test_whoever_has_the_weights_can_read_words_offline(offered):
    offered.add(WEIGHTS)
    with pytest.raises(ConnectionError):
        hub.fetch(hub.SIGLIP2)
    offered.add(TOKENIZER)
    hub.fetch(hub.SIGLIP2)
    offered.clear()
    assert hub.fetch(hub.SIGLIP2, *hub.TOKENIZER[::-1]).path.read_text() == TOKENIZER


def test_weights_that_came_alone_work_offline_and_gain_their_tokenizer_later(offered):
    offered.update([WEIGHTS, TOKENIZER])
    (tokenizer := hub.fetch(hub.SIGLIP2).path.with_name(TOKENIZER)).unlink()
    offered.clear()
    assert hub.fetch(hub.SIGLIP2).path.read_text() == WEIGHTS
    offered.add(TOKENIZER)
    hub.fetch(hub.SIGLIP2)
    assert tokenizer.exists()


def test_a_failed_download_binds_a_collection_to_no_model(offered, tiny_model, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (40, 30), "teal").save(tmp_path / "photos" / "one.png")

    def index(*options):
        arguments = "index", tmp_path / "photos", "-c", tmp_path / "collection", *options
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    with pytest.raises(InputError, match="could not be downloaded"):
        index()
    assert "1 added" in index("--model", tiny_model.folder).output
    assert Collection.open(tmp_path / "collection").classes == tiny_model.classes
    with pytest.raises(InputError, match="was built with"):
        index("--model", "voc20")
