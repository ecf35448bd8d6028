"""OWL-ViT and OWLv2 through transformers, split into an image side and a text side.

Neither side depends on the other, so one pass of an image serves every class.
"""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from retrieval.common import devices
from retrieval.errors import InputError, first_line
from retrieval.models.network.int8.blocks import Int8Linear, Int8Mlp
from retrieval.models.network.int8.kernels import QUICK_GELU

FAMILIES = "owlvit", "owlv2"


class Owl:
    """`folder` is as `save_pretrained` writes it. No code in it is run, and no pickle is read."""

    def __init__(self, folder: Path) -> None:
        import transformers

        self._folder = folder
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if config.model_type not in FAMILIES:
                raise ValueError(f"it is a {config.model_type}, and must be an OWL-ViT or an OWLv2")
            self._processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self._for_text = self._load()
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The detector in {folder} cannot be used: {first_line(error)}.") from error
        self.side: int = config.vision_config.image_size
        self._pads = config.model_type == "owlv2"

    def _load(self) -> Any:
        """The weights are mapped from their file, so a second copy costs little."""
        import transformers

        kind, logging = transformers.AutoModelForZeroShotObjectDetection, transformers.utils.logging
        had_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            model = kind.from_pretrained(self._folder, use_safetensors=True, dtype=torch.float32)
        finally:
            if had_bars:
                logging.enable_progress_bar()
        return model.requires_grad_(False).eval()

    @torch.no_grad()
    def text_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, width), of unit length. What passes the few tokens that the detector reads is cut."""
        towers = _towers(self._for_text)
        most = towers.config.text_config.max_position_embeddings
        tokens = self._processor.tokenizer(
            list(texts), padding=True, truncation=True, max_length=most, return_tensors="pt"
        )
        pooled = towers.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output
        return functional.normalize(towers.text_projection(pooled), dim=-1).numpy()

    def framed(self, squares: Tensor, sizes: list[tuple[int, int]]) -> tuple[Tensor, np.ndarray]:
        """Squashed pictures as this network takes them, and the share of each side that they fill."""
        if not self._pads:
            return squares, np.ones((len(sizes), 2))
        filled = np.ceil(self.side * np.array(sizes) / np.max(sizes, 1, keepdims=True)).astype(int)
        padded = torch.zeros_like(squares)
        for row, (width, height) in enumerate(filled.tolist()):
            shrunk = functional.interpolate(
                squares[row, None], (height, width), mode="bilinear", antialias=True
            )
            padded[row, :, :height, :width] = shrunk[0]
        return padded, filled / self.side

    def image_side(self, device: torch.device, precision: str = "auto") -> "ImageSide":
        pictures = self._processor.image_processor
        return ImageSide(self._load(), pictures.image_mean, pictures.image_std, device, precision)


class ImageSide(nn.Module):
    """From (batch, 3, side, side) uint8 to a box, a unit vector, a shift and a scale for each patch.

    A patch's logit for a unit query is (vector · query + shift) × scale.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, model: Any, mean: list[float], deviation: list[float], device: torch.device, precision: str
    ) -> None:
        super().__init__()
        towers, is_auto = _towers(model), precision == "auto"
        del towers.text_model
        if (
            is_auto
            and devices.has_fast_int8(device)
            and model.config.vision_config.hidden_act == "quick_gelu"
        ):
            encoder = towers.vision_model.encoder
            encoder.layers = nn.ModuleList(map(Int8Layer, encoder.layers))
        self.is_half = is_auto and device.type == "cuda" and devices.has_fast_float16(device)
        self.model = model
        for name, values in (("mean", mean), ("deviation", deviation)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None])
        self.to(device)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        model, head = self.model, self.model.class_head
        with torch.autocast(pixels.device.type, torch.float16, enabled=self.is_half):
            grid = model.image_embedder((pixels - self.mean) / self.deviation)[0].float()
        patches = grid.flatten(1, 2)  # A box's corners need all of float32's digits.
        centres, sizes = model.box_predictor(patches, grid).split(2, -1)
        return (
            torch.cat([centres - sizes / 2, centres + sizes / 2], -1),
            functional.normalize(head.dense0(patches), dim=-1),
            head.logit_shift(patches)[..., 0],
            functional.elu(head.logit_scale(patches)[..., 0]) + 1,
        )


class Int8Layer(nn.Module):
    """One of CLIP's encoder layers, with its linear layers in 8-bit integers."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = layer.self_attn
        three = attention.q_proj, attention.k_proj, attention.v_proj
        joined = SimpleNamespace(
            weight=torch.cat([x.weight for x in three]), bias=torch.cat([x.bias for x in three])
        )
        self.heads = attention.num_heads
        self.spread, self.gather = Int8Linear(joined, layer.layer_norm1), Int8Linear(attention.out_proj)
        self.mlp = Int8Mlp(layer.mlp, layer.layer_norm2, gelu=QUICK_GELU)

    def forward(self, tokens: Tensor, *_unused: Any, **_options: Any) -> Tensor:
        queries, keys, values = self.spread(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = self.gather(mixed).add_(tokens)
        return self.mlp(tokens).add_(tokens)


def _towers(model: Any) -> Any:
    return getattr(model, model.config.model_type)
