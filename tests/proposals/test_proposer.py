import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import box_iou

from retrieval.data.images import read_image, squash
from retrieval.data.loading import load_dataset
from retrieval.data.scenes import draw_scene
from retrieval.errors import InputError
from retrieval.models.proposals.api import propose, segment
from retrieval.models.proposals.proposer import METHODS, Proposer
from retrieval.models.proposals.recall import best_overlaps

GEODESIC = ("learned", "heuristic")


@pytest.fixture(scope="module")
def scenes():
    return [draw_scene(np.random.default_rng(seed)) for seed in range(12)]


@pytest.fixture(scope="module")
def batch(scenes):
    return torch.tensor(np.stack([squash(pixels, 224) for pixels, _, _ in scenes[:5]])).permute(0, 3, 1, 2)


@pytest.mark.parametrize("method", METHODS)
def test_boxes_do_not_depend_on_batch_threads_layout_or_autocast(batch, method):
    proposer, threads = Proposer(40, method), torch.get_num_threads()
    alone = [torch.cat(parts) for parts in zip(*map(proposer, batch.split(1)), strict=True)]
    torch.set_num_threads(3)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            together = proposer(batch.flip(0).contiguous())
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    for first, second in zip(alone, together, strict=True):
        assert torch.equal(first, second.flip(0))


@pytest.mark.parametrize("method", METHODS)
def test_a_short_list_starts_a_longer_one_and_holds_no_duplicates(batch, method):
    boxes, valid = Proposer(100, method)(batch[:2])
    assert torch.equal(Proposer(32, method)(batch[:2])[0], boxes[:, :32])
    for found, kept in zip(boxes, valid, strict=True):
        assert box_iou(found[kept], found[kept]).triu(1).max() < 0.95


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (50, 20000), (20000, 50), (2, 3), (160, 160)])
@pytest.mark.parametrize("content", ["black", "white", "noise"])
def test_degenerate_images_give_valid_boxes(method, shape, content):
    low, high = {"black": (0, 1), "white": (255, 256), "noise": (0, 256)}[content]
    boxes = propose(np.random.default_rng(0).integers(low, high, (*shape, 3), np.uint8), 100, method)
    assert 1 <= len(boxes) <= 100
    assert boxes.dtype == np.float32
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes[:, 2:] <= shape[::-1]).all()


def test_padding_is_the_whole_image():
    boxes, valid = Proposer(2000)(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))
    assert 1 <= valid.sum() < 2000
    assert valid[0, : valid.sum()].all()
    assert (boxes[~valid] == torch.tensor([0.0, 0, 1, 1])).all()


@pytest.mark.parametrize("method", GEODESIC)
def test_a_plain_shape_is_among_the_first_boxes_and_its_mask_follows_it(method):
    y, x = np.indices((240, 360))
    ellipse = ((x - 230) / 80) ** 2 + ((y - 130) / 60) ** 2 < 1
    image = np.where(ellipse[..., None], (200, 40, 30), (70, 130, 90)).astype(np.uint8)
    found = segment(image, 5, method)
    np.testing.assert_array_equal(found.boxes, propose(image, 5, method))
    fit, best = box_iou(torch.tensor(found.boxes), torch.tensor([[150.0, 70, 310, 190]]))[:, 0].max(0)
    mask = found.mask(int(best))
    assert fit > 0.85
    assert (mask & ellipse).sum() / (mask | ellipse).sum() > 0.85
    assert found.superpixels().shape == ellipse.shape


@pytest.mark.parametrize("method", GEODESIC)
@pytest.mark.parametrize("shape", [(1, 1), (240, 320), (3, 900)])
def test_masks_are_never_empty_and_stay_in_their_boxes(scenes, method, shape):
    found = segment(np.array(Image.fromarray(scenes[0][0]).resize(shape[::-1])), 30, method)
    for index, box in enumerate(found.boxes):
        points = np.argwhere(found.mask(index))[:, ::-1]
        assert len(points)
        assert (points >= np.floor(box[:2])).all()
        assert (points < np.ceil(box[2:])).all()


@pytest.mark.parametrize("method", GEODESIC)
def test_geodesic_methods_beat_the_grid_on_generated_scenes(scenes, method):
    objects = [torch.tensor(corners).float() for _, _, corners in scenes]
    found, fixed = (
        best_overlaps([torch.tensor(propose(scene[0], 64, name)) for scene in scenes], objects, [64]).mean()
        for name in (method, "grid")
    )
    assert found > fixed + 0.1


def test_learned_recall_on_real_photographs(shared):
    dataset = load_dataset(shared / "datasets/VOCdevkit/VOC2007", "val").subset(slice(150))
    objects = [torch.tensor(each.corners[~each.difficult]) for each in map(dataset.boxes.of, range(150))]
    best = best_overlaps([torch.tensor(propose(path)) for path in dataset.paths], objects, [100])
    assert (best >= 0.5).float().mean() >= 0.75
    assert (best >= 0.7).float().mean() >= 0.5


def test_paths_and_awkward_arrays_give_the_same_boxes(scenes, tmp_path):
    pixels, path = scenes[0][0], tmp_path / "scène 1.png"
    Image.fromarray(pixels).save(path)
    expected = propose(read_image(path), np.int64(20))
    from_bgr = pixels[..., ::-1].copy()[..., ::-1]
    for image in (path, str(path), Image.open(path), from_bgr, np.asfortranarray(pixels)):
        np.testing.assert_array_equal(propose(image, 20), expected)


def test_the_module_has_no_state_and_ignores_casts(batch):
    proposer = Proposer(10)
    assert not proposer.state_dict()
    assert not list(proposer.parameters())
    boxes, _ = copy.deepcopy(proposer).bfloat16().train()(batch[:1])
    assert torch.equal(boxes, proposer(batch[:1])[0])
    assert not boxes.is_inference()  # or the network could not use them in training


@pytest.mark.parametrize("method", GEODESIC)
def test_no_stage_reads_a_value_back_or_copies_one_in(batch, method, monkeypatch):
    """On CUDA each of these operators would wait for the device. Only the CPU kernels may wrap arrays."""
    called = set()

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            name = operator.overloadpacket.__name__
            if name != "index" or any(each is not None and each.dtype == torch.bool for each in args[1]):
                called.add(name)
            return operator(*args, **(kwargs or {}))

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # The mode sees only its own thread.
    proposer = Proposer(20, method)
    with Record():
        proposer.segments(batch[:1])
    assert "sort" in called
    assert not called & {
        "item",
        "_local_scalar_dense",
        "is_nonzero",
        "nonzero",
        "masked_select",
        "index",
        "equal",
    }


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS)
def test_cuda_never_waits_and_does_not_depend_on_the_batch(batch, method):
    proposer, pixels = Proposer(40, method), batch.cuda()
    alone, _ = proposer(pixels[3:4])
    torch.cuda.set_sync_debug_mode("error")
    try:
        together, _ = proposer(pixels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(together[3:4], alone)


def test_fingerprints_tell_settings_apart():
    prints = {Proposer(n, method).fingerprint for n in (32, 64) for method in METHODS}
    assert len(prints) == 6
    assert Proposer(32).fingerprint in prints


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "from 1 to 2000, not 0"),
        ({"n": 10**9}, "from 1 to 2000"),
        ({"n": 2.5}, "whole number"),
        ({"method": "learnt"}, "learned, heuristic, grid, not 'learnt'"),
        ({"weights": "absent.safetensors"}, "absent.safetensors cannot be read"),
        ({"weights": __file__}, "does not hold proposal weights"),
        ({"weights": __file__, "method": "grid"}, "Only the learned"),
        ({"image": np.zeros((4, 4, 3))}, "uint8 RGB array, not .* float64"),
        ({"image": np.zeros((3, 9, 9), np.uint8)}, r"not \(3, 9, 9\)"),
        ({"image": np.zeros((0, 4, 3), np.uint8)}, "non-empty"),
        ({"image": "absent.jpg"}, "no such file"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        propose(**{"image": np.zeros((4, 4, 3), np.uint8)} | arguments)


def test_float_pixels_are_refused():
    with pytest.raises(InputError, match="uint8"):
        Proposer()(torch.zeros(1, 3, 8, 8))
