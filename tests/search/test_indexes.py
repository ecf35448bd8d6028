"""Every index against one plain reference, under random masks and removals."""

import numpy as np
import pytest
import torch

from retrieval import HammingIndex, InputError
from retrieval.index import sketch, topk
from retrieval.index.flat import CosineIndex, FlatHammingIndex, PqIndex
from retrieval.index.sketch import Factors, SketchIndex


def differing_bits(items, queries):
    return np.unpackbits(items ^ queries[:, None], axis=2).sum(2)


def drawn(kind, rng, count):
    """Items that repeat, queries, and the distances between them. Sums of these numbers are exact."""
    repeats = rng.integers(count // 2 + 1, size=count)
    if kind is CosineIndex:
        vectors = rng.choice(np.float32([-0.125, 0.125]), (count + 2, 64))
        return vectors[repeats], vectors[-2:], -vectors[-2:] @ vectors[repeats].T
    codes = rng.integers(
        256, size=(count + 2, 32 if kind is SketchIndex else rng.integers(1, 13)), dtype="u1"
    )
    if kind is PqIndex:
        tables = rng.integers(-99, 99, size=(2, codes.shape[1], 256)).astype(np.float32)
        return codes[repeats], tables, tables[:, np.arange(codes.shape[1]), codes[repeats]].sum(2)
    return codes[repeats], codes[-2:], differing_bits(codes[repeats], codes[-2:])


def check(kind, make, seed, count):
    rng = np.random.default_rng(seed)
    items, queries, distances = drawn(kind, rng, count)
    index, kept = make(items[: count // 3]), np.ones(count, bool)
    index.search(queries, 1)  # An upload must not outlive an add.
    index.add(items[count // 3 :])
    for share in (None, 0.9, 0.03, 0.0):
        mask, k = None if share is None else rng.random(count) < share, int(rng.choice([1, 9, 2 * count]))
        allowed = np.flatnonzero(kept if mask is None else kept & mask)
        expected = allowed[np.argsort(distances[:, allowed], kind="stable")[:, :k]]
        found, ids = index.search(queries, k, mask)
        np.testing.assert_array_equal(ids, expected)
        np.testing.assert_array_equal(found, np.take_along_axis(distances, expected, 1))
        index.remove(gone := [*expected[0, :1], *rng.integers(count, size=count // 10)])
        kept[gone] = False
        assert (len(index), index.size) == (kept.sum(), count)


def hamming_index(items, **options):
    index = HammingIndex(8 * items.shape[1], **options)
    index.add(items)
    return index


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 40), (2, 700), (3, 30_000)])
@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("kind", [CosineIndex, PqIndex, FlatHammingIndex, SketchIndex])
def test_a_flat_index_equals_the_reference(kind, device, seed, count):
    check(kind, lambda items: kind(items, device and torch.device(device)), seed, count)


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 40), (2, 700), (3, 30_000)])
@pytest.mark.parametrize("backend", ["numba", "faiss"])
def test_the_hamming_index_equals_the_reference(backend, seed, count):
    pytest.importorskip(backend)
    check(HammingIndex, lambda items: hamming_index(items, backend=backend), seed, count)


@pytest.mark.triton
@pytest.mark.parametrize(("seed", "count"), [(1, 40), (2, 700)])
def test_the_hamming_index_equals_the_reference_in_triton(monkeypatch, triton_device, seed, count):
    monkeypatch.setattr("retrieval.common.devices.choose_device", lambda _: torch.device(triton_device))
    check(HammingIndex, lambda items: hamming_index(items, device="cuda"), seed, count)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("compiled", [False, True])
def test_a_shortlist_holds_the_least_estimates(seed, compiled):
    rng, count, k = np.random.default_rng(seed), 20_000, 50
    items, queries, distances = drawn(SketchIndex, rng, count)
    if seed % 4 == 3:  # The sample then holds the very best, and its limit lets too few through.
        items[:: sketch.SAMPLED][:20], distances[:, :: sketch.SAMPLED][:, :20] = queries[0], 0
    codes = rng.integers(256, size=(count, 1 + seed % 3), dtype=np.uint8)
    tables = rng.integers(64, size=(codes.shape[1], 256)).astype(np.float32) / 64
    base, slope = (0.1, 0.9) if seed % 2 else (1.0, -0.9)
    factors = base + slope * np.exp(-tables[np.arange(codes.shape[1]), codes].sum(1))
    estimates = sketch.GAPS[distances[0]] * factors
    for mask in (None, rng.random(count) < 0.5):
        rows = np.arange(count) if mask is None else np.flatnonzero(mask)
        found, weights = SketchIndex(items, codes=codes).shortlist(
            queries[0], k, mask, Factors(tables, base, slope), compiled
        )
        np.testing.assert_allclose(weights, factors[found], 1e-5)
        np.testing.assert_array_equal(found, rows[estimates[rows] <= np.sort(estimates[rows])[k - 1]])


def test_a_mapped_array_is_searched_where_it_lies(tmp_path):
    items, queries, distances = drawn(CosineIndex, np.random.default_rng(0), 300)
    np.save(tmp_path / "vectors.npy", items)
    index = CosineIndex(mapped := np.load(tmp_path / "vectors.npy", mmap_mode="r"))
    np.testing.assert_array_equal(index.search(queries, 5)[0], np.sort(distances)[:, :5])
    assert index.items is mapped


@pytest.mark.parametrize("seed", range(4))
def test_the_top_k_of_a_tensor_is_that_of_an_array(seed):
    values = np.random.default_rng(seed).integers(500, size=40_000).astype(np.float32)
    values = np.sort(values)[::-1].copy() if seed == 0 else values
    places, found = topk.least(torch.from_numpy(values), 30)
    np.testing.assert_array_equal(places, np.flatnonzero(values <= np.sort(values)[29]))
    np.testing.assert_array_equal(found, values[places])


def test_wrong_ids_and_masks_are_refused():
    index = FlatHammingIndex(codes := np.zeros((3, 8), np.uint8))
    for ids in ([3], [-1], [0.5], [True]):
        with pytest.raises(InputError, match="from 0 to 2"):
            index.remove(ids)
    with pytest.raises(InputError, match="3 bools"):
        index.search(codes, 1, np.ones(2, bool))
    assert len(index) == 3
