"""The limits of a container: its share of the processor, and its shared memory."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from retrieval.common import threads
from retrieval.data.batching.batches import Batcher
from retrieval.data.batching.data_module import SHARED_MEMORY, TrainingData
from retrieval.data.scenes import scene_splits
from retrieval.models.pipeline.stream import map_batches


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"jobs/cpu.max": "300000 100000\n", "jobs/one/cpu.max": "800000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_threads_keep_to_the_quota(tmp_path, monkeypatch, request, files, cores):
    for name, text in (files | {"own": "0::/jobs/one\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "CGROUPS", tmp_path)
    monkeypatch.setattr(threads, "OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    threads._quotas.cache_clear()
    request.addfinalizer(threads._quotas.cache_clear)
    assert threads.default_threads() == cores
    assert max(map_batches(lambda _: torch.get_num_threads(), 64, torch.device("cpu"))) <= cores


@pytest.mark.skipif(not SHARED_MEMORY.is_dir(), reason="this system has no /dev/shm")
@pytest.mark.parametrize("free", [2**20, 2**30])
def test_workers_use_shared_memory_only_while_it_has_room(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    dataset, rows = scene_splits(48, 16).train, np.arange(8)
    source = Batcher(dataset, np.tile([320, 240], (len(dataset), 1)), 64, None)
    found, expected = (
        list(TrainingData(source, lambda _: rows, rows, 4, False, workers, 0).batches(rows))
        for workers in (2, 0)
    )
    assert [batch.inputs.is_shared() for batch in found] == [free > 2**20] * 2
    torch.testing.assert_close([x[:2] for x in found], [x[:2] for x in expected], rtol=0, atol=0)
