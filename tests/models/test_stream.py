"""The path that a GPU takes, on the CPU: workers, the device's thread, its shapes, graphs and compiling."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from retrieval import Collection, InputError, Model
from retrieval.common import devices
from retrieval.data.images import content_digest
from retrieval.data.scenes import scene_splits
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline import runner, stream
from retrieval.models.pipeline.inputs import Reader
from retrieval.models.pipeline.runner import Runner
from retrieval.models.pipeline.workers import Workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
CPU = torch.device("cpu")
FILES = int(os.environ.get("FILES", 3000))
# Every Python that finds this on its path notes each picture that it opens.
NOTING = """import os, sys
log = os.open(os.environ["OPENED"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(event, given):
    if event == "open" and "album" in str(given[0]):
        os.write(log, f"{given[0]}\\n".encode())
sys.addaudithook(note)
"""


@pytest.fixture(scope="module")
def paths():
    return list(scene_splits(48, 16).train.paths)


@pytest.fixture
def accelerated(monkeypatch):
    monkeypatch.setattr(devices, "is_accelerator", lambda _: True)


@pytest.mark.usefixtures("accelerated")
def test_many_commits_enter_the_network_from_one_thread_and_open_each_file_once(
    tiny_model, tmp_path, monkeypatch
):
    (album := tmp_path / "album").mkdir()
    Image.new("RGB", (16, 12), "teal").save(tmp_path / "one.jpg")
    for number in range(FILES):
        (album / f"{number:05}.jpg").write_bytes((tmp_path / "one.jpg").read_bytes() + b"%d" % number)
    (album / "00100.jpg").write_text("words")
    (tmp_path / "sitecustomize.py").write_text(NOTING)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OPENED", str(tmp_path / "opened"))
    here, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *x, **y: here.append(path) or real_open(path, *x, **y))
    model, entries = Model.load(tiny_model.folder), Counter()
    outputs = model.network(torch.zeros(1, 3, 96, 96, dtype=torch.uint8))

    def stand_in(_, pixels):
        entries[threading.get_ident(), tuple(pixels.shape), pixels.stride()[1:]] += 1
        return [part.expand(len(pixels), *part.shape[1:]) for part in outputs]

    monkeypatch.setattr(Network, "forward", stand_in)
    monkeypatch.setattr("retrieval.collection.sync.encoding.MOST_CHUNK", FILES // 20)
    photos = Collection.create(tmp_path / "collection", model)
    assert photos.add(album).total == FILES - 1
    assert photos.catalogue.state().revision >= 20
    assert sorted((tmp_path / "opened").read_text().splitlines()) == sorted(map(str, album.iterdir()))
    assert not [path for path in here if path.parent == album]
    for count in (1, 2, 17, 129):
        model.encode([np.zeros((9, 9, 3), np.uint8)] * count)
    assert len({thread for thread, *_ in entries} - {threading.get_ident()}) == 1
    assert sorted(shape[0] for _, shape, _ in entries) == [1, 16, 128]
    assert photos.get(FILES - 1).digest == content_digest(album / f"{FILES - 1:05}.jpg")


@pytest.mark.parametrize("cache", [False, True])
def test_workers_and_padding_change_no_result(tiny_model, paths, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path))
    mixed, skipped = [*paths[:5], tmp_path / "absent.jpg", *paths[5:12]], []
    expected = tiny_model.encode(paths[:12])
    monkeypatch.setattr(devices, "is_accelerator", lambda _: True)
    monkeypatch.setattr(stream, "LEAST_FILES_FOR_WORKERS", 2)
    model = Model.load(tiny_model.folder)
    for _ in range(2):  # With the cache, the workers then decode nothing.
        found = model.encode(mixed, cache=cache, skipped=skipped)
        np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=1e-4)
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.1)
    assert [error.cause for error in skipped] == ["missing_image"] * 2
    assert pickle.loads(pickle.dumps(model)).classes == model.classes


def test_a_script_needs_no_main_guard(tiny_model, paths, tmp_path):
    (tmp_path / "script.py").write_text("""import sys, retrieval
from retrieval.common import devices
from retrieval.models.pipeline import stream
devices.is_accelerator, stream.LEAST_FILES_FOR_WORKERS = lambda _: True, 2
print(len(retrieval.Model.load(sys.argv[1]).encode(sys.argv[2:])))""")
    command = sys.executable, tmp_path / "script.py", tiny_model.folder, *paths[:3]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (ended.stdout, ended.stderr) == ("3\n", "")


@pytest.mark.usefixtures("accelerated")
def test_a_dead_worker_is_an_error_and_the_others_end(paths, monkeypatch):
    pools = []
    monkeypatch.setattr(stream, "Workers", lambda *given: pools.append(Workers(*given)) or pools[0])
    batches = stream.stream(lambda batch: len(batch.reads), paths * 400, 8, CPU)
    assert next(batches) == 128
    pools[0].processes[0].kill()
    with pytest.raises(InputError, match="decodes pictures ended with status -9"):
        list(batches)
    assert all(process.returncode is not None for process in pools[0].processes)


def test_a_worker_ends_with_its_parents_pipe(paths):
    workers = Workers(Reader(8), 1, rows=1)
    assert workers(paths[:1], 0)[0].size == (320, 240)
    workers.processes[0].stdin.close()
    assert workers.processes[0].wait(60) == 0
    workers.close()


class Replayed:
    """As a CUDA graph does, it reads and writes the same tensors each time."""

    def __init__(self, stage, inputs):
        self.stage, self.inputs, self.outputs = stage, inputs, stage(*inputs)

    def replay(self):
        for fixed, value in zip(self.outputs, self.stage(*self.inputs), strict=True):
            fixed.copy_(value)

    def pool(self):
        return "shared"


@pytest.mark.usefixtures("accelerated")
@pytest.mark.parametrize("fails", [False, True])
def test_each_size_is_captured_once_and_a_failure_leaves_it_eager(monkeypatch, fails):
    pools = []

    def capture(stage, inputs, pool):
        pools.append(pool)
        if fails:
            raise torch.OutOfMemoryError("no room")
        return (graph := Replayed(stage, inputs)), graph.outputs

    monkeypatch.setattr(runner, "capture", capture)
    run, given = Runner(lambda x: [2 * x], CPU), [torch.rand(count, 2) for count in [1, 9, 16, 100] * 3]
    torch.testing.assert_close([run(x)[0] for x in given], [2 * x for x in given])
    assert pools == ([None] if fails else [None, "shared", "shared"])


@pytest.mark.usefixtures("accelerated")
@pytest.mark.parametrize(
    ("remaining", "idle", "works", "sign"),
    [(10**6, 0, True, -1), (50_000, 0, True, 1), (10**6, 0.02, True, 1), (10**6, 0, False, 1)],
    ids=["long", "short", "starved", "no compiler"],
)
def test_only_a_long_job_on_a_busy_device_compiles(monkeypatch, remaining, idle, works, sign):
    now, tries = [0.0], []
    monkeypatch.setattr(runner, "time", type(time)("clock"))
    runner.time.perf_counter = lambda: now[0]

    def stage(values):
        now[0] += 0.027
        return [values]

    run = Runner(stage, CPU, lambda _: tries.append(1) or ((lambda values: [-values]) if works else 1 / 0))
    for _ in range(50):
        now[0] += idle
        (found,) = run(torch.ones(128), remaining=remaining)
    assert (found[0], len(tries)) == (sign, remaining > 50_000 and not idle)


def test_the_backbone_compiles_as_one_graph(tiny_model, monkeypatch):
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **x: compile_(f, backend="eager", fullgraph=True, **x))
    pixels = torch.randint(256, (2, 3, 96, 96), dtype=torch.uint8)
    torch.testing.assert_close(tiny_model.network.compiled(pixels)(pixels), tiny_model.network.encode(pixels))


def test_a_file_is_digested_and_decoded_from_the_same_bytes(paths, tmp_path):
    path, squares = shutil.copyfile(paths[0], tmp_path / "a.jpg"), np.empty((2, 8, 8, 3), np.uint8)

    class Overwriting:
        def __contains__(self, _):
            shutil.copyfile(paths[1], path)

    assert Reader(8, Overwriting())([path], squares[:1]) == Reader(8)(paths[:1], squares[1:])
    np.testing.assert_array_equal(*squares)
