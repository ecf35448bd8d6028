"""The encoder as a file that runs without this package: through torch.export, or ONNX."""

import copy
import io
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from retrieval.common.outputs import write_output
from retrieval.errors import InputError
from retrieval.models.network.head import Features
from retrieval.models.proposals.grid import windows
from retrieval.models.trained import Model

FORMAT, VERSION = "retrieval-encoder", 1


class Encoder(nn.Module):
    """In float32. Proposals cannot be traced, so they are an input, or else a fixed grid."""

    def __init__(self, model: Model, grid: bool) -> None:
        super().__init__()
        network = copy.deepcopy(model.network).cpu().to(memory_format=torch.contiguous_format)
        self.backbone, self.head, self.backbone.precision = network.backbone, network.head, "float32"
        self.proposals = network.proposer.n if network.proposer else 0
        self.takes_boxes = bool(self.proposals) and not grid
        boxes, valid = (
            windows(self.proposals, torch.device("cpu"))
            if self.proposals
            else (torch.zeros(1, 0, 4), torch.zeros(1, 0))
        )
        self.windows, self.real_windows = nn.Buffer(boxes), nn.Buffer(valid)
        self.names = ["probabilities", "embeddings", *(f"codes_{bits}" for bits in self.head.shape.lengths)]
        self.names += ["boxes", "category_codes"] if self.proposals else []

    def forward(self, pixels: Tensor, boxes: Any = None, valid: Any = None) -> dict[str, Tensor]:
        if boxes is None:
            boxes, valid = (
                x.expand(pixels.shape[0], *x.shape[1:]) for x in (self.windows, self.real_windows)
            )
        fine, coarse, pooled = self.backbone(pixels)
        found = self.head(Features(fine, coarse, pooled, boxes, valid))
        codes = found.semantic.split(self.head.shape.lengths, 1)
        return dict(
            zip(
                self.names,
                (found.probabilities, found.embeddings, *codes, found.boxes, found.category),
                strict=False,
            )
        )


def description_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


@torch.no_grad()
def export_encoder(model: Model, path: Path, grid: bool = False) -> None:
    """Write a .pt2 or .onnx file for any batch size, and beside it what it takes and gives."""
    suffix, side = path.suffix.lower(), model.network.backbone.side
    if suffix not in (".pt2", ".onnx"):
        raise InputError(
            f"The name {path.name} must end in .pt2 (torch.export) or .onnx, which says its format."
        )
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise InputError("Writing ONNX needs two more packages: pip install onnx onnxscript")
    encoder = Encoder(model, grid).eval()
    if grid and not encoder.proposals:
        raise InputError(
            f"Model {model.name} reads whole images, so it has no proposals for a grid to replace."
        )
    inputs = {"pixels": torch.zeros(2, 3, side, side, dtype=torch.uint8)}
    if encoder.takes_boxes:
        inputs |= {"proposals": encoder.windows.repeat(2, 1, 1), "valid": encoder.real_windows.repeat(2, 1)}
    given, any_size = tuple(inputs.values()), [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
    encoder(*given)  # A model that cannot read pictures says so here.
    program = torch.export.export(encoder, given, dynamic_shapes=any_size)
    if suffix == ".pt2":
        torch.export.save(program, content := io.BytesIO())
        write_output(path, content.getvalue())
    else:
        try:
            converted: Any = torch.onnx.export(
                program, input_names=list(inputs), output_names=encoder.names, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"Model {model.name} uses an operation that ONNX lacks. Export it to .pt2."
            ) from error
        write_output(path, converted.model_proto.SerializeToString())
    write_output(
        description_of(path), json.dumps(_described(model, inputs, encoder.names), indent=1).encode()
    )


def _described(model: Model, inputs: dict[str, Tensor], outputs: list[str]) -> dict[str, Any]:
    side = model.network.backbone.side
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "model": model.name,
        "fingerprint": model.fingerprint,
        "preprocessing": (
            f"With Pillow, squash all of the picture to size = ({side}, {side}). For a JPEG, first take "
            "_, box = image.draft(None, size), and else box = None. Lay transparency over white, call "
            "image.resize(size, Image.BICUBIC, box, reducing_gap=3.0), convert to 8-bit sRGB, and turn it "
            "upright by its EXIF orientation. Give uint8 values, channels first, and do not normalise them."
        ),
        "inputs": {
            name: [str(x.dtype).removeprefix("torch."), "batch", *x.shape[1:]] for name, x in inputs.items()
        },
        "outputs": outputs,
        "boxes": "x0, y0, x1, y1 as fractions of the picture",
        "codes": "Real-valued. A bit is set above 0, and the first is the lowest of its byte.",
        "classes": model.classes,
        "thresholds": model.thresholds.tolist(),
    }
