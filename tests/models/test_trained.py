import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image

from retrieval import InputError, Model, read_image
from retrieval.data.images import ImageError, read_square
from retrieval.data.scenes import scene_splits
from retrieval.models.network.backbone import Backbone
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline.cache import FeatureCache
from retrieval.models.pipeline.pooled_features import pooled_features
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.proposals.stored import FIRST_RELEASE
from retrieval.models.ranking import Ranking, load_ranking
from retrieval.models.stored import SHIPPED_NAMES, locate_model, read_arrays, read_description


@pytest.fixture(scope="module")
def paths():
    return list(scene_splits(48, 16).query.paths[:6])


def assert_same(first, second, boxes=True):
    np.testing.assert_allclose(first.probabilities, second.probabilities, atol=1e-4)
    if boxes:
        np.testing.assert_allclose(first.boxes, second.boxes, atol=0.1)
    np.testing.assert_allclose(first.embeddings, second.embeddings, atol=1e-4)
    for codes in ("semantic_codes", "category_codes"):
        assert np.unpackbits(getattr(first, codes) ^ getattr(second, codes)).mean() < 0.005


def test_encoding_has_the_documented_shapes(tiny_model, paths):
    found = tiny_model.encode(paths)
    assert (found.probabilities.shape, found.boxes.shape, found.category_codes.shape) == (
        (6, 8),
        (6, 8, 4),
        (6, 8, 4),
    )
    assert {bits: codes.shape[1] for bits, codes in found.codes_by_bits.items()} == {
        16: 2,
        32: 4,
        48: 6,
        64: 8,
    }
    assert tiny_model.similarity(found, found.ranking_codes).shape == (6, 6)
    np.testing.assert_allclose(np.linalg.norm(found.embeddings, axis=1), 1, atol=1e-5)
    assert (found.boxes[..., :2] >= 0).all()
    assert (found.boxes[..., :2] <= found.boxes[..., 2:]).all()
    assert (found.boxes[..., 2:] <= [320, 240]).all()


def test_no_images_give_empty_arrays_of_the_same_widths(tiny_model, paths):
    none, one = tiny_model.encode([]), tiny_model.encode(paths[0])
    for name in ("probabilities", "boxes", "embeddings", "category_codes", "semantic_codes", "ranking_codes"):
        assert getattr(none, name).shape == (0, *getattr(one, name).shape[1:])


def test_paths_arrays_the_cache_single_images_and_a_reloaded_model_agree(tiny_model, paths):
    found, loaded = tiny_model.encode(paths), Model.load(tiny_model.folder)
    assert_same(found, tiny_model.encode([read_square(path, 96)[0] for path in paths]), boxes=False)
    assert_same(found, tiny_model.encode(paths, cache=True))
    assert_same(found[2:3], tiny_model.encode(paths[2]))
    assert_same(found, loaded.encode(paths))
    assert (loaded.fingerprint, loaded.trained_on) == (tiny_model.fingerprint, tiny_model.trained_on)


def test_a_box_is_encoded_as_its_crop(tiny_model, paths):
    pixels = read_image(paths[0])
    boxed, cropped = (
        tiny_model.encode([pixels], boxes=[[40, 30, 200, 999]]),
        tiny_model.encode([pixels[30:, 40:200]]),
    )
    np.testing.assert_array_equal(boxed.semantic_codes, cropped.semantic_codes)
    np.testing.assert_allclose(boxed.boxes, np.add(cropped.boxes, [40, 30, 40, 30]), atol=1e-3)
    from_file = tiny_model.encode(paths[:1], boxes=[[40, 30, 200, 999]])
    assert (from_file.embeddings @ boxed.embeddings.T).item() > 0.95
    with pytest.raises(InputError, match="holds nothing of a 320 x 240 image"):
        tiny_model.encode(paths[:1], boxes=[[400, 0, 500, 50]])
    with pytest.raises(InputError, match="one for each image"):
        tiny_model.encode(paths, boxes=[0, 0, 9, 9])


@pytest.mark.parametrize("cache", [False, True])
def test_unreadable_files_raise_or_are_listed(tiny_model, paths, tmp_path, cache):
    (tmp_path / "empty.jpg").touch()
    mixed, skipped = [paths[0], tmp_path / "empty.jpg", tmp_path / "absent.jpg", paths[1]], []
    with pytest.raises(ImageError, match=r"empty\.jpg"):
        tiny_model.encode(mixed, cache=cache)
    assert_same(tiny_model.encode(mixed, cache=cache, skipped=skipped), tiny_model.encode(paths[:2]))
    assert [error.cause for error in skipped] == ["empty", "missing_image"]


def test_odd_arrays_are_encoded_or_refused(tiny_model):
    found = tiny_model.encode([np.zeros((1, 1, 3), np.uint8), np.full((5, 4000, 3), 255, np.uint8)])
    assert np.isfinite(found.probabilities).all()
    with pytest.raises(InputError, match="uint8"):
        tiny_model.encode([np.zeros((8, 8, 3))])


def test_threads_change_neither_the_result_nor_the_callers_setting(tiny_model, paths):
    before, expected = torch.get_num_threads(), tiny_model.encode(paths * 3)
    torch.set_num_threads(3)
    try:
        assert_same(tiny_model.encode(paths * 3), expected)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_the_network_takes_any_input_size(tiny_model):
    outputs = tiny_model.network(torch.randint(256, (2, 3, 70, 150), dtype=torch.uint8))
    assert outputs.category.shape == (2, 8, 32)


def test_the_cache_follows_content_and_settings_and_mends_itself(paths, tmp_path, monkeypatch):
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path / "cache"))
    picture = tmp_path / "picture.png"

    def features(side=64, n=5):
        cache = FeatureCache(
            Backbone("test_convnext", side, False), Proposer(n, "heuristic"), ("coarse", "boxes")
        )
        return cache.read([known.digest for known in cache.fill([picture])])

    Image.open(paths[0]).save(picture)
    first = features()
    assert features(side=96).coarse.shape != first.coarse.shape
    assert features(n=7).boxes.shape[1] == 7
    for entry in (tmp_path / "cache").rglob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:-5])
    assert torch.equal(features().coarse, first.coarse)
    Image.open(paths[1]).save(picture)
    assert not torch.equal(features().coarse, first.coarse)


def test_pooled_features_are_timms_own(paths):
    backbone = Backbone("test_convnext", 96, False)
    pixels = np.array(Image.open(paths[0]).resize((96, 96), Image.Resampling.BICUBIC))
    image = (torch.from_numpy(pixels).permute(2, 0, 1) - backbone.mean) / backbone.deviation
    np.testing.assert_allclose(pooled_features(paths[:1], "tiny"), backbone.body(image[None]), atol=0.03)


def test_a_backbone_that_cannot_be_downloaded_is_named(monkeypatch, tmp_path):
    def unreachable(*_, **__):
        raise ConnectionError("no route\nand much more")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(InputError, match=r"resnet50.a1_in1k could not be downloaded or built \(no route\)"):
        Backbone("resnet50.a1_in1k")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("model.json", lambda old: old[:40], "damaged"),
        ("model.json", lambda old: json.dumps({**json.loads(old), "format_version": 9}).encode(), "Upgrade"),
        ("model.safetensors", lambda old: old[:-1], "damaged or from another model"),
    ],
)
def test_a_spoilt_model_is_refused(tiny_model, tmp_path, name, spoil, message):
    folder = shutil.copytree(tiny_model.folder, tmp_path / "copy")
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        Model.load(folder)


@pytest.mark.parametrize("name", SHIPPED_NAMES)
def test_a_shipped_model_is_whole_and_small(name):
    folder = locate_model(name)
    shipped = read_description(folder)
    assert shipped.settings["name"] == name
    assert (
        len(shipped.classes)
        == load_ranking(*read_arrays(folder, read_description(folder), "ranking")).centroids.shape[1]
        == 20
    )
    assert (
        shipped.proposals_digest == Proposer(**shipped.settings["proposals"], weights=FIRST_RELEASE).digest()
    )
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10_000_000


def test_a_users_own_model_comes_before_a_shipped_one_of_its_name(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model.folder, "voc20")
    assert Model.load("voc20").fingerprint == tiny_model.fingerprint
    assert read_description(locate_model(None)).fingerprint != tiny_model.fingerprint


def test_a_fine_tuned_model_loads_without_pretrained_weights(quick_config, tmp_path, monkeypatch):
    settings = OmegaConf.to_container(quick_config(tmp_path, "model.finetune=true", model="hyp2").model)
    saved = Model(Network(settings, classes=2), ["a", "b"], Ranking(), ())
    settings["backbone"]["pretrained"] = True
    saved.save(tmp_path)
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    assert Model.load(tmp_path).network.backbone.digest == saved.network.backbone.digest


@pytest.mark.parametrize(("module", "heavy"), [("stored", "torch"), ("trained", "pytorch_lightning")])
def test_ranking_needs_no_torch_and_encoding_no_lightning(module, heavy):
    script = f"import sys, retrieval.models.{module}; sys.exit('{heavy}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
