import fcntl
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from retrieval.data import images
from retrieval.data.images import budget, reading
from retrieval.models.pipeline.inputs import Crop, Reader
from retrieval.models.pipeline.workers import Workers


def test_every_way_of_decoding_shares_one_budget(tmp_path, monkeypatch):
    Image.new("RGB", (1000, 1000), "teal").save(path := tmp_path / "large.png")
    monkeypatch.setattr(budget, "MOST_BYTES", 2.1 * reading.BYTES_A_PIXEL * 10**6)
    monkeypatch.setattr(reading, "DECODING", budget.Budget())
    inside, most, load = set(), [], ImageFile.ImageFile.load

    def counted(image):
        inside.add(threading.get_ident())
        time.sleep(0.01)
        most.append(len(inside))
        inside.discard(threading.get_ident())
        return load(image)

    def read(picture):
        return Reader(8)([picture], np.empty((1, 8, 8, 3), np.uint8))

    monkeypatch.setattr(ImageFile.ImageFile, "load", counted)
    ways = images.read_header, images.read_image, read, lambda path: read(Crop(path, np.array([0, 0, 9, 9])))
    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(lambda way: way(path), ways * 3))) == 12
    assert 0 < max(most) <= 2


HOLDING = """import os, sys, time
from retrieval.data.images.budget import DECODING
DECODING.share(os.open(sys.argv[1], os.O_RDWR))
for size in map(int, sys.argv[3:]):
    with DECODING.holding(size), open(sys.argv[2], "ab", 0) as log:
        log.write(b"%d " % size)
        time.sleep(0.02)
        log.write(b"%d " % -size)"""


def test_workers_keep_to_one_budget_and_a_dead_one_gives_its_part_back(tmp_path):
    (shared := tmp_path / "shared").touch()

    def worker(script, log, *sizes):
        command = sys.executable, "-c", script, shared, tmp_path / log, *map(str, sizes)
        return subprocess.Popen(command)

    assert worker(HOLDING.replace("time.sleep(0.02)", "os._exit(9)"), "dead", budget.MOST_BYTES).wait(60) == 9
    sizes = np.random.default_rng(0).choice([2, 3, 4, 10], (5, 12)) * budget.MOST_BYTES // 10
    assert [x.wait(120) for x in [worker(HOLDING, "log", *some) for some in sizes]] == [0] * 5
    changes = np.array((tmp_path / "log").read_text().split(), int)
    assert changes.cumsum().max() == budget.MOST_BYTES
    assert np.sign(changes).cumsum().max() > 1


def test_the_pipelines_workers_wait_for_the_budget(tmp_path):
    Image.new("RGB", (2000, 2000), "teal").save(path := tmp_path / "large.png")
    with closing(Workers(Reader(8), 1, rows=1)) as workers, ThreadPoolExecutor(1) as pool:
        (process,) = workers.processes
        with open(
            f"/proc/{process.pid}/fd/{process.args[-1]}", "wb", opener=lambda x, _: os.open(x, os.O_RDWR)
        ) as shared:
            fcntl.lockf(shared, fcntl.LOCK_EX, budget.MOST_BYTES)
            read = pool.submit(workers, [path], 0)
            while not (read.done() or re.search(rf"-> .* {process.pid} ", Path("/proc/locks").read_text())):
                time.sleep(0.01)
            assert not read.done()
        assert read.result()[0].size == (2000, 2000)
