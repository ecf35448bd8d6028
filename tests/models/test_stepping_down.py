"""Each way in which a GPU fails, injected with the CPU in its place. The job ends with the CPU's results."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from retrieval import Collection, FeedbackSearch, HammingIndex, InputError, Model
from retrieval.common import devices
from retrieval.data.scenes import scene_splits
from retrieval.models import trained
from retrieval.models.module import HashingModule
from retrieval.models.network import backbone
from retrieval.models.network.backbone import Backbone
from retrieval.models.network.regions import RegionHead
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline import runner
from retrieval.models.pipeline.pooled_features import pooled_features
from retrieval.models.proposals.proposer import Proposer
from retrieval.training import train

CARD = torch.device("cpu", 0)  # Tensors on it say only "cpu", so `card` keeps track of who has left it.
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(devices, "_batch_limits", {})
    caches = devices._fault, devices._say_once
    [cache.cache_clear() for cache in caches]
    yield
    [cache.cache_clear() for cache in caches]


@pytest.fixture
def card(monkeypatch):
    """The CPU takes a GPU's path until some work leaves for the CPU."""
    state, leave = SimpleNamespace(is_used=True), devices.leave_for_cpu

    def left(*arguments, **options):
        leave(*arguments, **options)
        state.is_used = False

    monkeypatch.setattr(devices, "is_accelerator", lambda _: state.is_used)
    for module in (devices, trained):
        monkeypatch.setattr(module, "leave_for_cpu", left)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    # Small batches take the same steps, and padding them costs less.
    monkeypatch.setattr(runner, "BATCH_SIZES", (1, 2, 4))
    monkeypatch.setattr("retrieval.models.pipeline.stream.BATCH_SIZES", (1, 2, 4))
    monkeypatch.setattr(devices, "LARGEST_BATCH", 4)
    return state


@pytest.fixture(scope="module")
def paths():
    return list(scene_splits(48, 16).train.paths)[:22]


@pytest.fixture(scope="module")
def expected(tiny_model, paths):
    return Model.load(tiny_model.folder, "cpu").encode(paths)


@pytest.fixture
def ends_well(tiny_model, paths, expected, caplog):
    def check(*lines, **options):
        found = Model.load(tiny_model.folder).encode(paths, **options)
        np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=1e-4)
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-4)
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.1)
        for line in lines:
            assert caplog.text.count(line) == 1, caplog.text

    return check


def test_a_card_that_torch_has_no_kernels_for_is_an_error_only_if_named(monkeypatch, ends_well):
    tries = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(
        devices, "_try_torch", lambda _: tries.append(1) or failing(RuntimeError(NO_KERNEL))()
    )
    assert FeedbackSearch(np.eye(4, dtype=np.float32)).space.vectors.device.type == "cpu"
    ends_well(NO_KERNEL)
    for named in (lambda: Model.load(device="cuda"), lambda: HammingIndex(64, device="cuda")):
        with pytest.raises(InputError, match=r"no kernel image.*Use the device cpu"):
            named()
    assert len(tries) == 1


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("fault", ["no Triton", "no compiler"])
def test_without_triton_the_host_makes_the_proposals_and_none_for_padding(
    card, monkeypatch, ends_well, paths, tmp_path, fault, cache
):
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path))
    if fault == "no Triton":
        monkeypatch.setitem(sys.modules, "retrieval.common.trial_kernel", None)
    else:
        monkeypatch.setattr(devices, "_try_triton", failing(RuntimeError("Failed to find C compiler.")))
    counts, forward = [], Proposer.forward
    monkeypatch.setattr(Proposer, "forward", lambda *x: counts.append(len(x[1])) or forward(*x))
    monkeypatch.setattr(runner, "BATCH_SIZES", (1, 4))
    ends_well("stand in for Triton's", cache=cache)
    assert sum(counts) == len(paths)


class Graph:
    """`stale` replays the batch that it was captured on."""

    def __init__(self, stage, inputs, stale=False):
        self.stage, self.outputs = stage, [x.clone() for x in stage(*inputs)]
        self.inputs = [x.clone() for x in inputs] if stale else inputs

    def replay(self):
        for fixed, value in zip(self.outputs, self.stage(*self.inputs), strict=True):
            fixed.copy_(value)

    def pool(self):
        return None


def test_plain_cuda_shares_the_thread_of_the_card_that_it_means(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    plain, numbered = (runner.Runner(list, torch.device(name)) for name in ("cuda", "cuda:1"))
    assert (plain.device, plain._thread) == (numbered.device, numbered._thread)


def test_a_failed_capture_leaves_the_network_eager(card, monkeypatch, ends_well):
    monkeypatch.setattr(runner, "capture", failing(RuntimeError("operation not permitted when capturing")))
    ends_well("without a CUDA graph: operation not permitted")


@pytest.mark.parametrize("stale", [False, True])
def test_a_graph_is_trusted_only_if_its_first_replay_is_right(card, monkeypatch, ends_well, caplog, stale):
    monkeypatch.setattr(
        runner, "capture", lambda stage, x, _: ((made := Graph(stage, x, stale)), made.outputs)
    )
    ends_well()
    assert ("without a CUDA graph: its result is not the eager one" in caplog.text) == stale


@pytest.mark.parametrize("fault", ["no compiler", "wrong", "not a number"])
def test_a_compiled_backbone_is_trusted_only_if_it_is_right(card, monkeypatch, ends_well, fault):
    def spoilt(function, **_):
        if fault == "no compiler":
            return failing(RuntimeError("Failed to find C compiler."))
        return lambda *x: [part * (1.5 if fault == "wrong" else torch.nan) for part in function(*x)]

    monkeypatch.setattr(torch, "compile", spoilt)
    monkeypatch.setattr(runner, "COMPILE_SECONDS", -1)
    ends_well("The backbone stays uncompiled")


def starve(monkeypatch, card, owner, name, fitting, after=0):
    """From its call number `after` on, the method has room on the card for only `fitting` images."""
    method, calls = getattr(owner, name), []

    def starved(self, given, *rest):
        calls.append(count := len(given if isinstance(given, torch.Tensor) else given[0]))
        if card.is_used and count > fitting and len(calls) > after:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 74.00 MiB.")
        return method(self, given, *rest)

    monkeypatch.setattr(owner, name, starved)


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize(("fitting", "after"), [(2, 0), (1, 3), (0, 3)])
@pytest.mark.parametrize("stage", [Backbone, Proposer, RegionHead])
def test_a_stage_without_memory_halves_the_batch_and_then_leaves_for_the_cpu(
    card, monkeypatch, ends_well, caplog, tmp_path, stage, fitting, after, cache
):
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path))
    starve(monkeypatch, card, stage, "forward", fitting, after)
    ends_well(f"takes batches of {max(1, fitting)}", cache=cache)
    assert (devices.largest_batch(devices.CPU), card.is_used) == (max(1, fitting), fitting > 0)
    assert ("goes on on the CPU" in caplog.text) == (not fitting)


def test_a_graphs_memory_is_given_up_before_the_batch_is_halved(card, monkeypatch, ends_well, caplog):
    monkeypatch.setattr(runner, "capture", lambda stage, x, _: ((made := Graph(stage, x)), made.outputs))
    faults, padded = [RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")], runner._padded
    monkeypatch.setattr(
        runner,
        "_padded",
        lambda x, size, to: failing(faults.pop())() if size == 2 and faults else padded(x, size, to),
    )
    monkeypatch.setattr("retrieval.models.pipeline.stream.GPU_THREADS", 1)
    ends_well("short of memory, so the network runs without a CUDA graph")
    assert "takes batches" not in caplog.text


def test_a_card_without_room_for_the_weights(card, monkeypatch, ends_well):
    to = Network.to
    monkeypatch.setattr(
        Network, "to", lambda *x: failing(torch.OutOfMemoryError())() if card.is_used else to(*x)
    )
    ends_well("goes on on the CPU")


@pytest.mark.parametrize(("free", "chosen"), [(10**8, "cpu"), (10**9, "cuda")])
def test_teaching_takes_only_a_card_that_has_the_room(monkeypatch, caplog, free, chosen):
    monkeypatch.setattr("retrieval.feedback.space.choose_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 8 * 10**9))
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda **_: {})
    space = FeedbackSearch(np.ones((10_000, 256), np.float32)).space
    assert (space.vectors.device.type, "goes on on the CPU" in caplog.text) == (chosen, chosen == "cpu")


def test_a_named_device_without_memory_is_an_error_and_keeps_what_was_indexed(
    card, monkeypatch, tiny_model, paths, tmp_path
):
    starve(monkeypatch, card, Backbone, "forward", 0, after=3)
    monkeypatch.setattr("retrieval.models.pipeline.stream.GPU_THREADS", 1)
    monkeypatch.setattr("retrieval.collection.sync.encoding.MOST_CHUNK", 4)
    (album := tmp_path / "album").mkdir()
    [(album / f"{number}.png").hardlink_to(path) for number, path in enumerate(paths)]
    with pytest.raises(InputError, match=r"too little free memory.*use the device cpu"):
        Collection.create(tmp_path / "photos", tiny_model.folder, str(CARD)).add(album)
    report = Collection.open(tmp_path / "photos").add(album)
    assert (report.unchanged, report.total) == (12, len(paths))


def test_other_errors_are_not_taken_for_a_lack_of_memory(card, monkeypatch, tiny_model, paths):
    monkeypatch.setattr(Backbone, "forward", failing(RuntimeError("shapes differ")))
    with pytest.raises(RuntimeError, match="shapes differ"):
        Model.load(tiny_model.folder).encode(paths)
    assert (card.is_used, devices.largest_batch(devices.CPU)) == (True, 4)


def test_bare_features_leave_for_the_cpu_too(card, monkeypatch, paths, tmp_path):
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path / "starved"))
    starve(monkeypatch, card, Backbone, "forward", 0)
    found = pooled_features(paths, "tiny")
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path / "plain"))
    np.testing.assert_array_equal(found, pooled_features(paths, "tiny", "cpu"))


@pytest.mark.parametrize(("method", "after"), [("prepare", 0), ("training_step", 3), ("finish", 0)])
def test_training_without_memory_resumes_on_the_cpu(
    card, monkeypatch, quick_config, tmp_path, caplog, paths, method, after
):
    real, calls = getattr(HashingModule, method), []

    def starved(self, batch, *index):
        calls.append(1)
        if card.is_used and len(calls) > after:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(self, batch, *index)

    monkeypatch.setattr(HashingModule, method, starved)
    with caplog.at_level("INFO", "retrieval"):
        found, plain = (train(quick_config(tmp_path / name, model="csq")) for name in ("starved", "plain"))
    assert caplog.text.count("goes on on the CPU") == 1
    assert ("Resuming" in caplog.text) == (method != "prepare")
    np.testing.assert_allclose(found.real_codes(paths)[64], plain.real_codes(paths)[64], atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "frozen", "chosen"), [(1, True, "float16"), (1e5, True, "float32"), (1, False, "float32")]
)
def test_a_card_without_bfloat16_takes_float16_unless_a_layer_could_overflow(
    monkeypatch, scale, frozen, chosen
):
    for name, has in {"int8": False, "bfloat16": False, "float16": True}.items():
        monkeypatch.setattr(backbone, f"has_fast_{name}", lambda _, has=has: has)
    automatic, exact = (Backbone("test_vit", 160, False, precision) for precision in ("auto", "float32"))
    for network in (automatic, exact):
        network.body.blocks[2].mlp.fc1.weight *= scale
    assert automatic.requires_grad_(not frozen).number_format == chosen
    pixels = torch.randint(256, (2, 3, 160, 160), dtype=torch.uint8)
    devices.require_agreement(automatic(pixels), exact(pixels), 0.01)


@pytest.mark.parametrize(
    ("hip", "card", "formats"),
    [
        (None, {"major": 6}, (False, False)),
        (None, {"major": 7}, (False, True)),
        (None, {"major": 8}, (True, True)),
        ("7.0", {"major": 10, "gcnArchName": "gfx1030"}, (False, True)),
        ("7.0", {"major": 9, "gcnArchName": "gfx90a:sramecc+:xnack-"}, (True, True)),
    ],
)
def test_formats_are_those_of_the_card_that_is_asked_about(monkeypatch, hip, card, formats):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(
        torch.cuda,
        "get_device_properties",
        {(second := torch.device("cuda", 1)): SimpleNamespace(**card)}.get,
    )
    assert (devices.has_fast_bfloat16(second), devices.has_fast_float16(second)) == formats
