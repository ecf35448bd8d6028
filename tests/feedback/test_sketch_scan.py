"""Both forms of the sketch scan against plain arithmetic."""

from importlib import import_module

import numpy as np
import pytest
import torch

from retrieval.index.kernels import sketch_scan, sliced

COUNT = 1100


@pytest.mark.parametrize("form", ["sketch_scan", pytest.param("sketch_scan_gpu", marks=pytest.mark.triton)])
def test_the_scan_matches_plain_arithmetic(monkeypatch, triton_device, form):
    scan, device = import_module(f"retrieval.index.kernels.{form}"), torch.device("cpu")
    if scan is sketch_scan:
        monkeypatch.setattr(scan, "SKETCHES_PER_THREAD", 200)
        monkeypatch.setattr(scan, "default_threads", lambda: 3)
    else:
        monkeypatch.setattr(scan, "MOST_MARKS", 2 * COUNT)
        device = torch.device(triton_device)
    random = np.random.default_rng(0)
    levels, weights = random.integers(16, size=(COUNT, 256), dtype=np.uint8), random.normal(size=(3, 256))
    weights[1] = -abs(weights[1])  # nearest to the zeros that pad the last tile
    weights, on_device = weights.astype(np.float32), torch.tensor(levels, device=device)
    signs, queries = (
        np.packbits(levels >= 8, axis=1, bitorder="little"),
        sketch_scan.pack_queries(weights, graded=2),
    )

    planes = np.unpackbits(queries.view(np.uint8), axis=2, bitorder="little").astype(int)
    sizes = planes[:, 1] + 2 * planes[:, 2] + 4 * planes[:, 3]
    assert np.corrcoef(sizes[0], abs(weights[0]))[0, 1] > 0.95
    assert (sizes[2] == 1).all()
    costs = (((levels >= 8) != (weights > 0)[:, None]) * sizes[:, None]).sum(2)
    limits = sketch_scan.limits_for(signs, queries, np.array([50, 50, 50]))
    assert limits.tolist() == np.sort(costs)[:, 49].tolist()

    limits[0] = 7 * 256  # Everything passes, and no sum of costs is higher.
    found = scan.shortlists(
        sliced.to_tiles(signs) if scan is sketch_scan else torch.tensor(signs, device=device),
        on_device[:, :128] | on_device[:, 128:] << 4,
        queries,
        limits,
        weights,
    )
    for (rows, sums), cost, limit, weight in zip(found, costs, limits, weights, strict=True):
        assert rows.tolist() == np.flatnonzero(cost <= limit).tolist()
        np.testing.assert_allclose(sums, levels[rows] @ weight.astype(float), atol=2e-3)


def test_the_kernels_compile_for_sm_90(compile_for_sm_90):
    scan = import_module("retrieval.index.kernels.sketch_scan_gpu")
    assert "popc.b32" in compile_for_sm_90(scan._mark, "*i64 i64 *i64 *i64 i32 *i1", [scan.MARKED])
    assert "fma" in compile_for_sm_90(scan._weigh, "*u8 i64 *fp32 *i64 i64 *fp32", [scan.WEIGHED])
