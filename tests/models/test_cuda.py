"""From pixels to codes on CUDA: on tensors that have a device and no values, and on a GPU if there is one."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from retrieval import Model
from retrieval.common import devices
from retrieval.data.images import read_square
from retrieval.data.scenes import scene_splits
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline.runner import Runner
from retrieval.models.proposals import stored, superpixels

CUDA = torch.device("cuda", 0)


class Launches(TorchDispatchMode):
    """Counts operations by the devices that they touch. Numbers, which a launch carries along, touch none."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        if operator.namespace != "prim" and not operator.is_view:
            tensors = [x for x in tree_leaves((arguments, result)) if isinstance(x, torch.Tensor) and x.ndim]
            self.counts.update({tensor.device.type for tensor in tensors})
        return result


def with_fake_weights(module):
    for part in module.modules():
        for values in (part._parameters, part._buffers):
            values |= {name: value.detach().to(CUDA) for name, value in values.items() if value is not None}
    return module


@pytest.fixture
def launched(monkeypatch):
    """Triton kernels are noted instead of run."""
    triton, names = pytest.importorskip("triton"), []

    def note(kernel, *arguments, **_):
        assert all(x.is_cuda and x.is_contiguous() for x in arguments if isinstance(x, torch.Tensor))
        names.append(kernel.__name__)

    monkeypatch.setattr(triton.runtime.JITFunction, "run", note)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=9))
    monkeypatch.setattr(devices, "why_no_triton", lambda _: None)
    yield names
    superpixels.far_ends.cache_clear()
    superpixels._cells.cache_clear()


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch has no CUDA tensors to fake")
@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("name", ["default", "default model.proposals.method=heuristic", "paper", "hyp2"])
def test_the_whole_network_never_leaves_the_gpu(name, launched, quick_config, tmp_path, monkeypatch):
    """Reading a value back, or branching on one, raises; a copy either way would count for the CPU."""
    model, *options = name.split()
    settings = OmegaConf.to_container(quick_config(tmp_path, *options, model=model).model)
    network = Network(settings, classes=5).eval()
    proposals = deepcopy(stored.read_weights(stored.SHIPPED).on(torch.device("cpu")))
    monkeypatch.setattr(stored.Weights, "on", lambda *_: proposals)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        with_fake_weights(network), with_fake_weights(proposals)
        pixels = torch.empty(4, 96, 96, 3, dtype=torch.uint8, device=CUDA).permute(0, 3, 1, 2)
        superpixels.far_ends(CUDA)  # A table that the first batch uploads.
        with Launches() as launches:
            outputs = network(pixels)
    assert all(part.is_cuda and len(part) == 4 for part in outputs)
    assert set(launches.counts) == {"cuda"}
    assert launches.counts["cuda"] < 1000
    assert ("_shortest_paths" in launched) == (network.proposer is not None)


@pytest.fixture(scope="module")
def paths():
    return list(scene_splits(48, 16).train.paths)


@pytest.mark.cuda
@pytest.mark.parametrize("cache", [False, True])
def test_a_gpu_encodes_as_the_cpu_does(tiny_model, paths, cache):
    on_cpu = Model.load(tiny_model.folder, "cpu").encode(paths)
    on_gpu = Model.load(tiny_model.folder, "cuda").encode(paths * 9, cache=cache)[-len(paths) :]
    assert abs(on_gpu.probabilities - on_cpu.probabilities).mean() < 0.01
    assert (on_gpu.embeddings * on_cpu.embeddings).sum(1).min() > 0.99
    assert np.unpackbits(on_gpu.semantic_codes ^ on_cpu.semantic_codes).mean() < 0.05


def squares_of(paths):
    return torch.from_numpy(np.stack([read_square(path, 96)[0] for path in paths])).permute(0, 3, 1, 2)


@pytest.mark.cuda
def test_graphs_that_share_their_memory_give_the_eager_results(tiny_model, paths):
    network = Model.load(tiny_model.folder, "cuda").network
    runner = Runner(network, CUDA)
    for turn, count in enumerate([1, 16, 128] * 4):
        pixels = squares_of(np.roll(paths * 3, turn)[:count].tolist())
        expected = [part.cpu() for part in network(pixels.to(CUDA))]
        torch.testing.assert_close(runner(pixels), expected, atol=2e-2, rtol=0)
    assert all(launcher.graph for launcher in runner._launchers.values())


def said_by(script, *arguments, **environment):
    """In a process of its own, as what it does to CUDA may outlast it."""
    command = sys.executable, "-c", script, *arguments
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    return ended.stderr


@pytest.mark.cuda
def test_a_stage_that_cannot_be_captured_still_runs_and_spoils_nothing():
    assert "without a CUDA graph" in said_by("""import torch
from retrieval.models.pipeline.runner import Runner
runner = Runner(lambda values: [values + values.sum().item()], torch.device("cuda", 0))
assert [runner(torch.tensor([float(n)]))[0].item() for n in range(4)] == [0, 2, 4, 6]
assert torch.rand(2**24, device="cuda").isfinite().all()
torch.cuda.empty_cache()
assert torch.cuda.memory_reserved() < 2**26
runner = Runner(lambda values: [values + 1], torch.device("cuda", 0))
assert [runner(torch.tensor([float(n)]))[0].item() for n in range(4)] == [1, 2, 3, 4]
assert runner._launchers[1].graph""")


HINDERED = """import sys, torch
from retrieval import Model
megabytes, folder, *paths = sys.argv[1:]
expected, model = Model.load(folder, "cpu").encode(paths), Model.load(folder)
torch.cuda.empty_cache()
room = torch.cuda.memory_reserved() + int(megabytes) * 2**20
torch.cuda.set_per_process_memory_fraction(min(1.0, room / torch.cuda.mem_get_info()[1]))
found = model.encode(paths * 9)
assert len(found) == 9 * len(paths)
assert (found[-len(paths) :].embeddings * expected.embeddings).sum(1).min() > 0.99
assert abs(found[-len(paths) :].probabilities - expected.probabilities).mean() < 0.01
print("It ended on", model.device.type, file=sys.stderr)"""


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("megabytes", "step", "end"), [(200, "takes batches of", "cuda"), (0, "goes on on the CPU", "cpu")]
)
def test_a_card_with_little_room_gives_the_same_results(tiny_model, paths, megabytes, step, end):
    said = said_by(HINDERED, str(megabytes), tiny_model.folder, *paths)
    assert step in said
    assert f"It ended on {end}" in said


@pytest.mark.cuda
def test_without_a_compiler_the_graph_takes_the_hosts_proposals(tiny_model, paths, tmp_path):
    absent = {"CC": str(tmp_path / "absent"), "TRITON_CACHE_DIR": str(tmp_path)}
    said = said_by(HINDERED, "100000", tiny_model.folder, *paths, **absent)
    assert said.count("stand in for Triton's") == 1
    assert "without a CUDA graph" not in said
    assert "It ended on cuda" in said


@pytest.mark.cuda
def test_graphs_hold_word_codes_too(towers):
    model, paths = Model.load(towers.model.folder, "cuda"), towers.dataset.paths
    eager, replayed = (model.encode(paths, regions=True).words for _ in range(2))
    assert model._runner()._launchers[128].graph
    np.testing.assert_array_equal(replayed.residuals, eager.residuals)


@pytest.mark.cuda
def test_a_compiled_backbone_agrees_with_the_eager_one(tiny_model, paths, monkeypatch, caplog):
    model = Model.load(tiny_model.folder, "cuda")
    eager = model.encode(paths)
    monkeypatch.setattr("retrieval.models.pipeline.runner.COMPILE_SECONDS", -1)
    with caplog.at_level("INFO", "retrieval"):
        compiled = model.encode(paths * 24)[-len(paths) :]
    assert "Compiling" in caplog.text
    assert "uncompiled" not in caplog.text
    assert (compiled.embeddings * eager.embeddings).sum(1).min() > 0.99


@pytest.mark.cuda
def test_a_graph_outlives_another():
    weights = torch.randn(512, 512, device=CUDA)
    first, second = (Runner(lambda values: [values @ weights], CUDA) for _ in range(2))
    values = torch.randn(128, 512)
    expected = [runner(values) for runner in (first, second) * 2][-1]
    del first
    torch.cuda.empty_cache()
    torch.testing.assert_close(second(values), expected)


@pytest.mark.triton
def test_the_kernel_that_tries_triton_gives_running_sums(triton_device):
    from retrieval.common.trial_kernel import running_sums

    values = torch.tensor([3, 1, 4, 1], dtype=torch.int32, device=triton_device)
    assert running_sums(values).tolist() == [9, 8, 4, 3]
