"""The loop on CUDA: on a GPU where there is one, and else on tensors that only claim to be on it."""

import gc
from collections import Counter
from importlib import import_module
from unittest.mock import MagicMock, Mock
from weakref import WeakKeyDictionary

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from retrieval import FeedbackSearch
from retrieval.feedback.concept import Concept
from retrieval.feedback.learning.learner import Learner
from retrieval.feedback.learning.word_guide import WordGuide
from retrieval.feedback.settings import Settings
from retrieval.feedback.sign_hash import SignHash
from retrieval.feedback.space import Space
from retrieval.feedback.svm.machine import KernelSVM
from retrieval.feedback.svm.tables import ROOM, Exact

VARIANTS = {
    "default": {},
    "pool": {"pool": True, "pool_size": 256},
    "paper": {"strategy": "paper", "neighbours": 30, "probes": 2},
    "exhaustive": {"strategy": "exhaustive", "normalize": False},
    "chi2": {"kernel": "chi2"},
}
every_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
CUDA = torch.device("cuda", 0)
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount", "repeat_interleave"}


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda = CUDA, True

    def get_device(self):
        return -1  # so that nothing tries to select it


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += not (function.is_view or "empty" in function.__name__)
        return function(*arguments, **options or {})


class PretendGpu(TorchFunctionMode):
    """Computes on the CPU by CUDA's rules on mixing devices, and counts the launches and the waits."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        leaves = tree_leaves((arguments, options))
        there = any(isinstance(x, OnGpu) for x in leaves)
        named = [x.type for x in leaves if isinstance(x, torch.device)]
        if name == "cpu":
            named = ["cpu"]
        elif name == "to" and isinstance(arguments[-1], torch.Tensor):
            named = [arguments[-1].device.type]
        if function is torch.device or not (there or "cuda" in named):
            return function(*arguments, **options)
        assert name not in ("numpy", "__array__"), "a tensor on the GPU was read as an array"
        if name in ("__getitem__", "__setitem__"):
            assert isinstance(arguments[0], OnGpu), "a tensor on the host was indexed from the GPU"
            indexes = [x for x in tree_leaves(arguments[1]) if getattr(x, "ndim", 0)]
            self.counts["waits"] += any(not isinstance(x, OnGpu) or x.dtype == torch.bool for x in indexes)
            leaves = arguments[2:]
        if name != "to":
            on_host = [x for x in leaves if type(x) is torch.Tensor and x.ndim]
            assert not on_host, f"{name} mixes the GPU with the host"
        to_gpu = named != ["cpu"]
        uploads = name in ("tensor", "new_tensor", "as_tensor") or (
            name == "to" and not isinstance(arguments[0], OnGpu) and not options.get("non_blocking")
        )
        self.counts["waits"] += name in READS | SIZED_BY_VALUES or uploads or not to_gpu

        def plain(x):
            if isinstance(x, OnGpu):
                return x.as_subclass(torch.Tensor)
            return torch.device("cpu") if isinstance(x, torch.device) else x

        arguments, options = tree_map(plain, (arguments, options))
        with Operations() as operations:
            result = function(*arguments, **options)
        self.counts["launches"] += operations.count + (name == "to" and not there)
        return tree_map_only(torch.Tensor, lambda x: x.as_subclass(OnGpu), result) if to_gpu else result

    def kernel(self, interpreted):
        def launch(grid, *arguments):
            assert torch.Tensor not in map(type, arguments), "a kernel was given a tensor on the host"
            self.counts["launches"] += 1
            with torch._C.DisableTorchFunction():
                interpreted[grid](*tree_map_only(OnGpu, lambda x: x.as_subclass(torch.Tensor), arguments))

        return type("Kernel", (), {"__getitem__": lambda _, grid: lambda *x: launch(grid, *x)})()


@pytest.fixture
def gpu(monkeypatch, triton_device):
    """Makes device="cuda" work. Gives the counts if it is only pretended."""
    if triton_device == "cuda":
        yield None
        return
    scan, mode = import_module("retrieval.index.kernels.sketch_scan_gpu"), PretendGpu()
    for name in ("_mark", "_weigh"):
        monkeypatch.setattr(scan, name, mode.kernel(getattr(scan, name)))
    for name in ("MARKED", "WEIGHED"):  # the interpreter's time goes by programs
        monkeypatch.setattr(scan, name, 2048)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (8e9, 8e9))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=8e9))
    with mode:
        yield mode.counts


@pytest.mark.triton
def test_mixing_devices_is_caught(gpu):
    there = torch.ones(3, device=CUDA)
    for wrong in (lambda: there + torch.ones(3), there.numpy, lambda: torch.ones(3)[there.long()]):
        with pytest.raises((AssertionError, RuntimeError, TypeError)):
            wrong()


@pytest.fixture
def items(clusters):
    """The second region is a noisy copy. A mirror image would tie, and rounding would pick the witness."""
    vectors, truth = clusters(700, noise=0.6)
    vectors = np.exp(vectors / 3)
    return (
        vectors,
        np.stack([vectors, vectors * np.random.default_rng(0).lognormal(0, 0.2, vectors.shape)], 1),
        truth,
    )


@every_variant
def test_rounding_in_the_regions_cannot_part_the_devices(items, teach, options):
    vectors, regions, truth = items
    exact = teach(FeedbackSearch(vectors, regions=regions, device="cpu", **options), truth, rounds=2)
    assert "strategy" in options or exact.concept().regions
    for seed in range(3):
        nudged = regions * np.random.default_rng(seed).normal(1, 1e-6, regions.shape)
        search = FeedbackSearch(vectors, regions=nudged, device="cpu", **options)
        search.label(exact.labels)
        assert abs(search.scores() - exact.scores()).mean() < 0.001


@pytest.mark.parametrize(
    ("count", "device", "gigabytes", "words", "pooled"),
    [
        (10**6, "cpu", 0, False, True),
        (10**6, "cuda", 80, False, False),
        (10**6, "cuda", 4, False, True),
        (10**7, "cuda", 80, False, True),
        (150_000, "cuda", 80, True, True),
        (40_000, "cuda", 80, True, True),
        (40_000, "cpu", 0, True, True),
        (40_000, "cpu", 0, False, False),
        (15_000, "cuda", 80, True, False),
    ],
)
def test_the_pool_is_chosen_by_its_cost_on_the_device(count, device, gigabytes, words, pooled, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=gigabytes * 1e9))
    vectors = MagicMock(dimensions=256, device=torch.device(device), __len__=lambda _: count)
    space = Mock(vectors=vectors, guide=WordGuide(Mock(), np.arange(count)) if words else None)
    assert Learner._uses_pool(Mock(default=True, settings=Settings(), regions=None, space=space)) == pooled


@pytest.mark.triton
def test_a_small_collection_goes_to_a_gpu_only_when_told_to(gpu, monkeypatch):
    monkeypatch.setattr(
        "retrieval.feedback.space.choose_device", lambda name=None: torch.device(name or "cuda")
    )
    small, large = np.zeros((3000, 256), np.int8), np.zeros((10_000, 256), np.int8)
    spaces = Space(small), Space(small, device="cuda"), Space(large)
    assert [space.vectors.device.type for space in spaces] == ["cpu", "cuda", "cuda"]


@pytest.mark.triton
@pytest.mark.parametrize("tables", [2.5, 0.2])
def test_open_searches_share_a_budget_of_the_gpus_memory(gpu, clusters, teach, monkeypatch, tables):
    vectors, truth = clusters()
    expected = teach(FeedbackSearch(vectors, device="cpu"), truth, rounds=1)
    allowed = tables * 4 * ROOM * len(vectors)
    monkeypatch.setattr("retrieval.feedback.svm.tables.budget", lambda _: allowed)
    monkeypatch.setattr(Exact, "_tables", WeakKeyDictionary())
    spaces = [Space(vectors, device="cuda") for _ in range(2)]
    searches = [FeedbackSearch(space) for space in spaces * 2]
    for answers in list(expected.labels.items())[:9], list(expected.labels.items())[9:]:
        for search in searches:
            search.label(dict(answers))
            search.suggest()
            assert 0 < sum(x.values.nbytes for x in Exact._tables.values()) <= allowed
    assert len(Exact._tables) == max(1, int(tables))
    for search in searches:
        np.testing.assert_allclose(search.scores(), expected.scores(), atol=0.01)
    del searches, search, expected
    gc.collect()
    assert not Exact._tables


@pytest.mark.triton
@every_variant
def test_cuda_agrees_with_the_cpu(gpu, items, teach, options, tmp_path):
    vectors, regions, truth = items
    on_cpu = teach(FeedbackSearch(vectors, regions=regions, device="cpu", **options), truth, rounds=2)
    on_gpu = FeedbackSearch(torch.tensor(vectors[:500], device=CUDA), regions=regions[:500], **options)
    on_gpu.add(vectors[500:], regions=regions[500:])
    assert len(on_gpu.suggest(5)) == 5
    on_gpu.label(on_cpu.labels)
    assert on_gpu.concept().points.is_cuda
    assert abs(on_gpu.scores() - on_cpu.scores()).mean() < 0.01
    assert np.isin(on_gpu.rank(50), on_cpu.rank(60)).mean() > 0.9
    assert len(set(on_gpu.suggest(5)) - set(on_cpu.labels)) == 5
    assert sorted(on_gpu.rank()) == list(range(700))
    on_gpu.concept().save(tmp_path / "concept")
    for device in ("cpu", "cuda"):
        scores = Concept.load(tmp_path / "concept", device).score(vectors[:9], regions[:9])
        np.testing.assert_allclose(scores, on_gpu.scores(range(9)), atol=5e-3)
    on_gpu.label({item: truth[item] for item in on_gpu.audit(5)})
    assert on_gpu.estimate().audited == 5


@pytest.mark.triton
def test_the_parts_work_alone_on_cuda(gpu, clusters, monkeypatch):
    vectors, truth = clusters(300)
    there = torch.tensor(vectors, device=CUDA)
    index = SignHash(there)
    index.add(np.tile(vectors[1:], (14, 1)))
    assert index.search(vectors[:1], 3)[0].ids.tolist()[0] == 0
    for kernel, most in [("gaussian", 1000), ("gaussian", 0), ("linear", 0)]:  # on the host, then not
        monkeypatch.setattr("retrieval.feedback.svm.machine.HOST_SAMPLES", most)
        on_cpu, on_gpu = (
            KernelSVM(kernel, gamma=0.02).fit(x, truth).decision_function(vectors) for x in (vectors, there)
        )
        assert on_gpu.is_cuda
        np.testing.assert_allclose(on_gpu.cpu(), on_cpu, atol=1e-3)


@pytest.mark.triton
def test_without_triton_the_codes_are_scanned_on_the_cpu(gpu, clusters, monkeypatch):
    monkeypatch.setattr("retrieval.feedback.sign_hash.has_triton", lambda _: False)
    monkeypatch.setattr("retrieval.index.kernels.sketch_scan_gpu.shortlists", None)
    vectors, _ = clusters(300)
    (found,) = SignHash(torch.tensor(vectors, device=CUDA)).search(vectors[7:8], 1)
    assert (found.ids.tolist(), found.ids.is_cuda) == ([7], True)


@pytest.mark.triton
@pytest.mark.parametrize(("pool", "launches", "waits"), [(True, 160, 8), (False, 100, 4)])
def test_a_round_has_few_launches_and_waits(gpu, clusters, teach, pool, launches, waits):
    if gpu is None:
        pytest.skip("they are counted on a pretended GPU")
    vectors, truth = clusters(2000)
    search = FeedbackSearch(torch.tensor(vectors, device=CUDA), pool=pool, pool_size=256)
    asked = teach(search, truth, rounds=0).suggest(5)
    gpu.clear()
    search.label({item: truth[item] for item in asked})
    assert (len(search.suggest(5)), len(search.rank(50))) == (5, 50)
    assert 0 < gpu["launches"] <= launches
    assert 0 < gpu["waits"] <= waits


@pytest.mark.cuda
def test_a_large_pool_on_a_gpu_agrees_with_the_cpu(clusters, teach):
    vectors, truth = clusters(300_000, 64, noise=1.6)
    on_gpu = teach(FeedbackSearch(torch.tensor(vectors, device=CUDA), pool=True), truth)
    on_cpu = FeedbackSearch(vectors, device="cpu")
    on_cpu.label(on_gpu.labels)
    assert len(on_gpu.rank(len(vectors), within_pool=True)) < 4000
    assert np.isin(on_gpu.rank(300), on_cpu.rank(300)).mean() > 0.9
    np.testing.assert_allclose(on_gpu.scores(), on_cpu.scores(), atol=0.01)
