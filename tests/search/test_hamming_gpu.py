"""HammingIndex(device="cuda"): the Triton kernels, and faiss's GPU index."""

import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from retrieval import HammingIndex, InputError

gpu_scan = pytest.importorskip("retrieval.index.kernels.gpu_scan")
gpu_codes = pytest.importorskip("retrieval.index.gpu_codes")


@pytest.fixture
def filled(monkeypatch, triton_device):
    monkeypatch.setattr("retrieval.common.devices.choose_device", lambda _: torch.device(triton_device))

    def make(bits, *parts):
        index = HammingIndex(bits, device="cuda")
        for part in parts:
            index.add(part)
        return index

    return make


@pytest.mark.triton
@pytest.mark.parametrize(
    ("bits", "distinct"), [(1, None), (12, None), (64, None), (64, 1), (100, 70), (264, None)]
)
def test_matches_a_stable_sort(filled, random_codes, assert_exact, bits, distinct):
    rng = np.random.default_rng(bits)
    codes = random_codes(rng, 1500, bits, distinct)
    ones = np.packbits(np.ones((1, bits), bool), axis=1, bitorder="little")
    queries = np.concatenate([codes[:1] ^ ones, 0 * ones])  # as far as can be; equal to the padding
    index = filled(bits, codes)
    for k in (1, 37, 2000):
        assert_exact(index, codes, queries, k)


@pytest.mark.triton
@pytest.mark.parametrize("block", gpu_scan.BLOCKS)
def test_any_block_adds_and_batches_give_the_same(filled, random_codes, assert_exact, monkeypatch, block):
    monkeypatch.setattr(gpu_scan, "BLOCKS", [block])
    monkeypatch.setattr(gpu_scan, "MOST_QUERIES", 2)
    monkeypatch.setattr(gpu_codes, "UPLOAD_BYTES", 3000)
    rng = np.random.default_rng(block)
    codes = random_codes(rng, 4097, 24, distinct=900)
    index = filled(24, *np.split(codes, [0, 1, 1024, 1025, 1100]))
    assert len(index) == len(codes)
    assert_exact(index, codes, np.concatenate([codes[-1:], random_codes(rng, 2, 24)]), 3)


@pytest.mark.triton
def test_more_queries_than_one_program_takes(filled, random_codes, assert_exact):
    codes = random_codes(np.random.default_rng(0), 200, 16)
    assert_exact(filled(16, codes), codes, codes[: gpu_scan.QUERIES_PER_PROGRAM.value + 1], 5)


@pytest.mark.parametrize("sizes", [[2, 1024, 1], [33, 16, 64]])
@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("_block_keys", "*i32 i64 i64 *i32 i32 *i32 i64"),
        ("_block_keys", "*i32 i64 i64 *i32 i32 *i64 i64"),
        ("_block_hits", "*i32 i64 i64 *i32 *i64 i64 *i64"),
    ],
)
def test_the_kernels_compile_for_sm_90(compile_for_sm_90, name, types, sizes):
    assert "popc.b32" in compile_for_sm_90(getattr(gpu_scan, name), types, sizes)


class Launches(TorchDispatchMode):
    """Counts torch's operations, and stands in for the kernels."""

    def __init__(self):
        super().__init__()
        self.counts, self.largest, self.grids = Counter(), 0, []

    def __getitem__(self, grid):
        return lambda *arguments: self.grids.append(grid)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if not function.is_view:
            self.counts[function.overloadpacket.__name__] += 1
            self.largest = max(self.largest, getattr(result, "nbytes", 0))
        return result


@pytest.mark.parametrize(("count", "queries"), [(10**8, 1), (5 * 10**9, 1), (10**9, 300), (20, 10**6)])
def test_a_search_never_waits_and_its_scratch_is_bounded(monkeypatch, count, queries):
    """Meta tensors have no values, so any read by the host would raise."""
    planes, words = (torch.empty(x, dtype=torch.int32, device="meta") for x in [(2, count), (queries, 2)])
    with Launches() as launches:
        monkeypatch.setattr(gpu_scan, "_block_keys", launches)
        monkeypatch.setattr(gpu_scan, "_block_hits", launches)
        hits = gpu_scan.nearest_rows(planes, count, words, min(count, 100))
    assert (hits.shape, hits.is_meta) == ((queries, min(count, 100)), True)
    assert launches.largest <= 8 * gpu_scan.SCRATCH_KEYS
    assert (np.max(launches.grids, 0) < [2**31, 2**16]).all()
    if queries == 1:
        assert (len(launches.grids), launches.counts) == (2, {"new_empty": 2, "topk": 2})


@pytest.mark.cuda
@pytest.mark.parametrize(("bits", "distinct"), [(16, None), (64, None), (64, 5000), (256, None)])
def test_a_gpu_agrees_with_the_cpu(random_codes, bits, distinct):
    rng = np.random.default_rng(0)
    codes, queries = random_codes(rng, 300_001, bits, distinct), random_codes(rng, 3000, bits)
    on_cpu, on_gpu = HammingIndex(bits), HammingIndex(bits, device="cuda")
    for part in np.array_split(codes, 7):
        on_cpu.add(part)
        on_gpu.add(part)
    for count, k in [(1, 1), (1, 100), (3000, 100), (5, 5000), (2, len(codes))]:
        np.testing.assert_array_equal(on_gpu.search(queries[:count], k), on_cpu.search(queries[:count], k))


@pytest.mark.cuda
def test_rows_beyond_32_bits_without_a_wait():
    count = 2**31 + 2**20
    if torch.cuda.mem_get_info()[0] < 9 * count:
        pytest.skip("this needs 20 GB of GPU memory")
    planes = torch.zeros((2, count), dtype=torch.int32, device="cuda")
    planes[0, 5], planes[1, 2**31 + 1], planes[:, -1] = 1, 3, 3
    queries = torch.full((1, 2), 3, dtype=torch.int32, device="cuda")
    gpu_scan.nearest_rows(planes, count, queries, 4)  # compiling may wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        hits = gpu_scan.nearest_rows(planes, count, queries, 4)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [divmod(hit, 2**40) for hit in hits[0].tolist()] == [
        (0, count - 1),
        (2, 2**31 + 1),
        (3, 5),
        (4, 0),
    ]


class StandInIndex:
    """Like GpuIndexBinaryFlat, it gives ties in no useful order."""

    def __init__(self, resources, bits, config):
        self.codes, self.ntotal, self.device = np.zeros((0, bits // 8), np.uint8), 0, config.device

    def add(self, codes):
        self.codes, self.ntotal = np.concatenate([self.codes, codes]), self.ntotal + len(codes)

    def search(self, queries, k):
        every = np.bitwise_count(queries[:, None] ^ self.codes).sum(2, dtype=np.int32)
        ids = self.ntotal - 1 - every[:, ::-1].argsort(1, kind="stable")[:, :k]
        return np.take_along_axis(every, ids, 1), ids


@pytest.fixture
def faiss_gpu(monkeypatch):
    module = SimpleNamespace(
        GpuIndexBinaryFlat=StandInIndex,
        GpuIndexBinaryFlatConfig=SimpleNamespace,
        StandardGpuResources=lambda: SimpleNamespace(setTempMemory=int),
        get_num_gpus=lambda: 2,
    )
    monkeypatch.setitem(sys.modules, "faiss", module)
    return module


def test_faiss_on_a_gpu_gives_its_ties_by_id(faiss_gpu, random_codes, assert_exact):
    codes = random_codes(np.random.default_rng(0), 3000, 12)
    index = HammingIndex(12, backend="faiss", device=torch.device("cuda", 1))
    index.add(codes[:500])
    assert index._store.index.device == 1
    assert_exact(index, codes[:500], codes[:3], 9000)
    index.add(codes[500:])
    with pytest.raises(InputError, match="at most 2048 neighbours, not 2049"):
        index.search(codes[:1], 2049)


def test_what_faiss_lacks_is_named(faiss_gpu, monkeypatch):
    with pytest.raises(InputError, match="cuda:2: faiss sees 2 GPUs"):
        HammingIndex(8, backend="faiss", device="cuda:2")
    del faiss_gpu.GpuIndexBinaryFlat
    with pytest.raises(InputError, match="built without CUDA"):
        HammingIndex(8, backend="faiss", device="cuda")
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(InputError, match="pip install faiss-gpu"):
        HammingIndex(8, backend="faiss", device="cuda")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "not a device"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"device": "cuda", "backend": "numba"}, "triton, faiss"),
        ({"backend": "triton"}, "On cpu"),
    ],
)
def test_a_wrong_device_is_named(options, message):
    with pytest.raises(InputError, match=message):
        HammingIndex(8, **options)
