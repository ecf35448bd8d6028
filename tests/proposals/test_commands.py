import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from retrieval.cli.commands.propose import propose as propose_command
from retrieval.cli.commands.train_proposals import train_proposals
from retrieval.data.scenes import draw_scene
from retrieval.errors import InputError
from retrieval.models.proposals.api import propose
from retrieval.models.proposals.fitting.examples import STORED_SIDE, Example, altered, mosaic
from retrieval.models.proposals.fitting.ranking import ranking_loss
from retrieval.models.proposals.fitting.seeds import seed_loss
from retrieval.models.proposals.networks.seed_network import SeedMaps, anchors
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.proposals.stored import SHIPPED


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(draw_scene(np.random.default_rng(0))[0]).save("a scène.png")
    return Path("a scène.png")


def write_coco(folder, polygons=True):
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for number in range(10):
        pixels, labels, corners = draw_scene(np.random.default_rng(number))
        Image.fromarray(pixels).save(folder / f"images/{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 320, "height": 240})
        for x0, y0, x1, y1 in corners.tolist()[: len(labels) * (number != 3)]:
            outline = [[x0, y0, x1, y0, x1, y1, x0, y1]] if polygons else []
            box = [x0, y0, x1 - x0, y1 - y0]
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": number,
                    "category_id": 1,
                    "bbox": box,
                    "segmentation": outline,
                }
            )
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    (folder / "instances.json").write_text(json.dumps(content))
    return folder / "instances.json"


def test_propose_draws_prints_and_writes_masks(photo, capsys):
    propose_command(photo, n=4, masks=Path("masks"), as_json=True)
    printed = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(printed["boxes"], propose(photo, 4), atol=0.051)
    assert Image.open(printed["picture"]).size == (3 * 640, 480)
    assert [Image.open(path).size for path in Path("masks").iterdir()] == [(320, 240)] * 4


@pytest.mark.parametrize("size", [(1, 1), (20000, 50), (2, 3000)])
def test_propose_draws_degenerate_pictures(photo, size, capsys):
    Image.new("RGB", size).save(photo)
    propose_command(photo, output=Path("new/drawn.jpg"))
    assert max(Image.open("new/drawn.jpg").size) >= 640
    assert capsys.readouterr().out.split()[:6] == ["rank", "x0", "y0", "x1", "y1", "1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": Path("./a scène.png")}, "would overwrite"),
        ({"output": Path("drawn.txt")}, "must end in"),
        ({"output": Path("a scène.png/drawn.png")}, "Cannot write"),
        ({"masks": Path()}, "new or empty folder"),
        ({"method": "grid"}, "no superpixels"),
    ],
)
def test_propose_refuses_and_leaves_files_alone(photo, options, message):
    before = photo.read_bytes()
    with pytest.raises(InputError, match=message):
        propose_command(photo, **options)
    assert list(Path().iterdir()) == [photo]
    assert photo.read_bytes() == before


def test_training_writes_weights_that_propose_uses(photo, tmp_path, capsys):
    instances, output = write_coco(tmp_path / "coco"), tmp_path / "mine.safetensors"
    train_proposals(instances, instances, output, holdout=0.3, effort=0.001)
    assert "Held-out recall" in capsys.readouterr().out
    assert Proposer(weights=output).fingerprint != Proposer().fingerprint
    boxes = propose(photo, 10, weights=output)
    assert np.isfinite(boxes).all()
    assert not np.array_equal(boxes, propose(photo, 10))
    with pytest.raises(InputError, match="already exists"):
        train_proposals(instances, instances, output)


def test_training_needs_polygons(tmp_path):
    instances = write_coco(tmp_path / "coco", polygons=False)
    with pytest.raises(InputError, match="outlines no object"):
        train_proposals(instances, instances, tmp_path / "mine.safetensors")


def test_weights_of_another_format_are_refused(tmp_path):
    save_file(load_file(SHIPPED) | {"format": torch.tensor(2)}, tmp_path / "later.safetensors")
    with pytest.raises(InputError, match="of format 1"):
        Proposer(weights=tmp_path / "later.safetensors")


@pytest.mark.parametrize("seed", range(8))
def test_altered_views_keep_boxes_on_their_objects(seed):
    pixels = torch.zeros(3, STORED_SIDE, STORED_SIDE, dtype=torch.uint8)
    pixels[:, 70:130, 60:120] = 255
    example, random = (
        Example(pixels, torch.tensor([[60.0, 70, 120, 130]]) / STORED_SIDE),
        np.random.default_rng(seed),
    )
    for view in (altered(example, random), mosaic([example], random)):
        bright = view.pixels[0] > 127
        boxed = torch.zeros_like(bright)
        for x0, y0, x1, y1 in (view.boxes * len(bright)).round().int().tolist():
            boxed[y0:y1, x0:x1] = True
        assert (bright & boxed).sum() / (bright | boxed).sum() > 0.9


def test_both_losses_vanish_for_right_answers_and_pull_boxes_toward_objects():
    truth, places = torch.tensor([[[0.2, 0.3, 0.6, 0.8]]]), anchors()
    losses = {
        len(places): lambda boxes, logits: seed_loss(SeedMaps(None, None, logits, boxes), places, truth),
        5: lambda boxes, logits: ranking_loss(boxes, logits, boxes.detach(), truth),
    }
    for count, loss in losses.items():
        boxes, sure = truth.repeat(1, count, 1), torch.full((1, count), 20.0)
        assert loss(boxes, sure) < 1e-4 < 1 < loss(boxes, -sure)
        shifted = (boxes + 0.02).requires_grad_()
        loss(shifted, sure).backward()
        assert (shifted.grad.sum(1) > 0).all()
