"""A stored model finds the weights that it was trained with, whatever has become of the hub's main branch."""

import json
import shutil

import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from omegaconf import OmegaConf
from safetensors.torch import load_file, save_file

from retrieval import InputError, Model
from retrieval.models.network import hub
from retrieval.models.network.whole_network import Network
from retrieval.models.proposals.stored import SHIPPED
from retrieval.models.ranking import Ranking


class Hub:
    """Commits of random weights, which it downloads into a cache as the real one would."""

    def __init__(self, root):
        self.root, self.cache, self.commits, self.is_online = root, root / "cache", [], True

    def push(self, architecture):
        torch.manual_seed(len(self.commits))
        self.commits.append(commit := f"{len(self.commits):040}")
        save_file(timm.create_model(architecture).state_dict(), self.root / commit)

    def download(self, repository, name, revision, cache_dir):
        if not self.is_online:
            raise LocalEntryNotFoundError("no connection")
        commit = revision or self.commits[-1]
        path = cache_dir / f"models--{repository.replace('/', '--')}" / "snapshots" / commit / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path if path.exists() else shutil.copyfile(self.root / commit, path)


@pytest.fixture
def online(tmp_path, monkeypatch):
    fake = Hub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(fake.cache))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fake.download)
    return fake


@pytest.fixture
def save(quick_config, tmp_path):
    def make(*options, model="itq"):
        settings = OmegaConf.to_container(quick_config(tmp_path, *options, model=model).model)
        (saved := Model(Network(settings, classes=2), ["a", "b"], Ranking(), ())).save(tmp_path / "model")
        return saved

    return make


def as_version_1(model, digest):
    described = json.loads((path := model.folder / "model.json").read_text())
    del described["checksum"], described["backbone_revision"]
    path.write_text(json.dumps(described | {"format_version": 1, "backbone_digest": digest}))


def test_the_recorded_revision_is_fetched_and_checked(online, save):
    online.push("test_convnext")
    model = save("model.backbone.pretrained=true")
    online.push("test_convnext")
    shutil.rmtree(online.cache)
    assert hub.fetch("timm/test_convnext.r160_in1k").revision.commit == online.commits[1]
    for online.is_online in (True, False):
        assert (
            Model.load(model.folder).network.backbone.tensors_digest()
            == model.network.backbone.tensors_digest()
        )
    online.is_online = True
    next(online.cache.rglob(f"{online.commits[0]}/*")).write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"model\.safetensors is damaged\. Delete it"):
        Model.load(model.folder)


def test_version_1_finds_its_weights_among_the_cached_revisions(online, save):
    online.push("test_convnext")
    model = save("model.backbone.pretrained=true")
    as_version_1(model, digest := model.network.backbone.tensors_digest())
    online.push("test_convnext")
    hub._download("timm/test_convnext.r160_in1k", None, "model.safetensors")
    assert Model.load(model.folder).network.backbone.tensors_digest() == digest
    shutil.rmtree(online.cache)
    with pytest.raises(InputError, match="other weights"):
        Model.load(model.folder)


def test_version_1_of_a_pinned_transformer_loads_on_any_processor(online, save, monkeypatch):
    online.push("test_vit")
    monkeypatch.setitem(hub.PINNED, "timm/test_vit.r160_in1k", hub.fetch("timm/test_vit.r160_in1k").revision)
    model = save("model.backbone.pretrained=true", "model.backbone.architecture=test_vit")
    as_version_1(model, "as resampled elsewhere")
    online.push("test_vit")
    shutil.rmtree(online.cache)
    assert (
        Model.load(model.folder).network.backbone.tensors_digest() == model.network.backbone.tensors_digest()
    )


def test_a_model_carries_proposal_weights_of_its_own(save, tmp_path):
    own = {name: x if name == "format" else 0.9 * x for name, x in load_file(SHIPPED).items()}
    save_file(own, path := tmp_path / "own.safetensors")
    model = save(f"+model.proposals.weights={path}", model="default")
    path.unlink()
    assert Model.load(model.folder).network.proposer.weights == model.network.proposer.weights


def test_only_classes_and_thresholds_may_be_edited(save):
    described = json.loads((path := save().folder / "model.json").read_text())
    path.write_text(json.dumps(described | {"classes": ["x", "y"], "thresholds": [0.25, 0.5]}))
    assert Model.load(path.parent).thresholds.tolist() == [0.25, 0.5]
    described["settings"]["backbone"]["side"] += 32
    path.write_text(json.dumps(described))
    with pytest.raises(InputError, match=r"model\.json is damaged"):
        Model.load(path.parent)
