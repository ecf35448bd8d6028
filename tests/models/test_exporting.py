import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from retrieval import InputError, Model
from retrieval.cli.app import app
from retrieval.data.images import read_square
from retrieval.data.scenes import scene_dataset
from retrieval.models.exporting import _described, export_encoder
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.vectors import pack_codes
from retrieval.training import train

ELSEWHERE = """
import sys, numpy as np
sys.modules["retrieval"] = None
path, inputs = sys.argv[1], dict(np.load(sys.argv[1] + ".npz"))
if path.endswith(".onnx"):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    run = lambda given: dict(zip((x.name for x in session.get_outputs()), session.run(None, given)))
else:
    import torch
    module = torch.export.load(path).module()
    run = lambda given: {name: x.numpy() for name, x in module(*map(torch.tensor, given.values())).items()}
parts = [run({name: x[rows] for name, x in inputs.items()}) for rows in (slice(1), slice(1, None))]
np.savez(path + ".npz", **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
"""


@pytest.mark.parametrize(
    ("name", "kind"), [("a.pt2", "proposals"), ("a.onnx", "proposals"), ("a.onnx", "grid"), ("a.pt2", "csq")]
)
def test_the_exported_encoder_gives_our_codes_at_any_batch_size(
    tiny_model, quick_config, tmp_path, name, kind
):
    folder = train(quick_config(tmp_path / "run", model="csq")).folder if kind == "csq" else tiny_model.folder
    path, model, paths = tmp_path / name, Model.load(folder, "cpu"), scene_dataset(6).paths
    CliRunner().invoke(
        app, ["export-model", str(folder), str(path), *["--grid"] * (kind == "grid")], catch_exceptions=False
    )
    network, described = model.network, json.loads((tmp_path / f"{name}.json").read_text())
    network.backbone.precision, network.proposer = (
        "float32",
        Proposer(12, "grid") if kind == "grid" else network.proposer,
    )
    pixels = torch.tensor(np.stack([read_square(x, network.backbone.side)[0] for x in paths])).permute(
        0, 3, 1, 2
    )
    np.savez(
        f"{path}.npz", **dict(zip(described["inputs"], (pixels, *network.propose(pixels)), strict=False))
    )
    subprocess.run([sys.executable, "-c", ELSEWHERE, path], check=True)

    found, expected = np.load(f"{path}.npz"), model.encode(paths)
    assert list(found) == described["outputs"]
    for bits, codes in expected.codes_by_bits.items():
        np.testing.assert_array_equal(pack_codes(found[f"codes_{bits}"]), codes)
    np.testing.assert_allclose(found["probabilities"], expected.probabilities, atol=1e-3)
    if kind != "csq":
        np.testing.assert_allclose(found["boxes"] * [320, 240, 320, 240], expected.boxes, atol=0.5)


def test_an_unknown_format_is_refused(tiny_model, tmp_path):
    with pytest.raises(InputError, match=r"\.pt2"):
        export_encoder(tiny_model, tmp_path / "a.pt")


def test_the_stated_preprocessing_gives_the_product_s_pixels(tiny_model, tmp_path):
    side, photo = tiny_model.network.backbone.side, tmp_path / "large.jpg"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(901, 2803, 3), dtype=np.uint8)).save(photo)
    stated = _described(tiny_model, {}, [])["preprocessing"]
    names = {"Image": Image, "image": Image.open(photo)}
    for step in re.findall(r"(?:size =|_, box =|image\.resize)[^)]*\)", stated):
        exec(step if " = " in step else f"image = {step}", names)
    np.testing.assert_array_equal(names["image"], read_square(photo, side)[0])
