import os
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

SHARED = Path(__file__).resolve().parents[2] / "shared"
STAND_IN = "tests/detector"
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") or (item.get_closest_marker("triton") and not INTERPRETED):
        import torch

        if not torch.cuda.is_available():
            elsewhere = "; test_triton.py runs it in the interpreter" * bool(
                item.get_closest_marker("triton")
            )
            pytest.skip(f"there is no GPU{elsewhere}")


@pytest.fixture(scope="session")
def triton_device():
    """Where a test marked `triton` keeps its tensors."""
    return "cpu" if INTERPRETED else "cuda"


@pytest.fixture(scope="session")
def compile_for_sm_90():
    """Compile a kernel whose arguments have these types and then these constants, and give its PTX."""
    triton = pytest.importorskip("triton")

    def build(kernel, types, constants, warps=4):
        kinds = types.split()
        signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(constants), strict=True))
        values = dict(zip(kernel.arg_names[len(kinds) :], constants, strict=True))
        compiled = triton.compile(
            triton.compiler.ASTSource(kernel, signature, values),
            target=triton.backends.compiler.GPUTarget("cuda", 90, 32),
            options={"num_warps": warps},
        )
        assert compiled.asm["cubin"]
        return compiled.asm["ptx"]

    return build


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache folder."""
    os.environ["RETRIEVAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data in ../shared is absent")
    return SHARED


QUICK = (
    "model/backbone=tiny",
    "data.train=48",
    "data.query=16",
    "model.fit.epochs=2",
    "model.fit.final_epochs=1",
    "model.fit.least_steps=0",
    "model.fit.batch_size=16",
    "trainer.enable_progress_bar=false",
    "trainer.precision=32-true",
)
QUICK_CODES = {
    "default": ("model.head.semantic_steps=40", "model.head.triplet_steps=10", "model.proposals.n=12"),
    "classifier": ("model.head.semantic_steps=40",),
}


@pytest.fixture(scope="session")
def quick_options():
    """Overrides that train a model on a few scenes, with the untrained backbone, in a second or two."""
    return lambda model="default": [f"model={model}", *QUICK, *QUICK_CODES.get(model, ())]


@pytest.fixture(scope="session")
def quick_config(quick_options):
    from retrieval.settings import configure

    def make(output, *overrides, model="default"):
        return configure("train", *quick_options(model), *overrides, output=str(output))

    return make


@pytest.fixture(scope="session")
def tiny_model(quick_config, tmp_path_factory):
    """A default model of the scenes' classes. It is saved in `.folder`, and recognises little."""
    from retrieval.training import train

    return train(quick_config(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory, quick_config):
    """Tiny stand-ins for both towers of SigLIP 2, and a model on them. `towers` puts them in place."""
    return runpy.run_path(str(Path(__file__).with_name("stand_in.py")))["StandIn"](
        tmp_path_factory.mktemp("towers"), quick_config
    )


@pytest.fixture(scope="session", autouse=True)
def stand_in_detector(tmp_path_factory):
    """Gives the folder of a tiny detector with random weights, which also stands for the default one."""
    from retrieval.models.detection import sources

    @cache
    def folder(family="owlvit"):
        make = runpy.run_path(str(Path(__file__).with_name("stand_in_detector.py")))["save_detector"]
        return make(tmp_path_factory.mktemp(family), family)

    checked = sources.checked_name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "checked_name", lambda name: STAND_IN if name is None else checked(name))
        folder_of = sources.folder_of
        patch.setattr(sources, "folder_of", lambda name: folder() if name == STAND_IN else folder_of(name))
        yield folder


@pytest.fixture
def towers(stand_in, monkeypatch):
    stand_in.install(monkeypatch)
    return stand_in


@pytest.fixture(scope="session")
def painting():
    """A seeded picture with detail at every scale, as a photograph has."""

    def paint(seed, size=(480, 360)):
        rng, total = np.random.default_rng(seed), 0
        for step in (4, 9, 20, 60):
            coarse = rng.integers(256, size=(size[1] // step, size[0] // step, 3), dtype=np.uint8)
            total += np.array(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)) / 4
        return Image.fromarray((2 * total - 128).clip(0, 255).astype(np.uint8))

    return paint


@pytest.fixture(scope="session")
def edits():
    """What may be done to a `painting`, and what that is called."""

    def captioned(picture):
        style = {"font_size": 40, "stroke_width": 2, "stroke_fill": "black"}
        ImageDraw.Draw(picture).text((120, 280), "SAMPLE", "white", **style)
        return picture

    return {
        "smaller": (lambda x: x.resize((240, 180)), ["saved again"]),
        "cropped": (lambda x: x.crop((100, 60, 440, 300)), ["cropped"]),
        "mirrored": (lambda x: ImageOps.mirror(x.resize((400, 300))), ["mirrored"]),
        "turned": (lambda x: x.resize((400, 300)).rotate(90, expand=True), ["turned"]),
        "tilted": (lambda x: x.rotate(9, Image.Resampling.BICUBIC), ["cropped", "turned"]),
        "grey": (lambda x: x.resize((400, 300)).convert("L"), ["edited"]),
        "captioned": (lambda x: captioned(x).resize((400, 300)), ["edited"]),
        "framed": (lambda x: ImageOps.expand(x, (20, 90), "white"), ["edited"]),
    }
