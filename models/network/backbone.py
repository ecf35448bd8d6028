"""A timm network, run once an image, that gives its last two feature maps."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import safe_open
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from retrieval.common.devices import has_fast_bfloat16, has_fast_float16, has_fast_int8, require_agreement
from retrieval.errors import InputError
from retrieval.models.network.hub import SIGLIP2, Revision, downloading, fetch
from retrieval.models.network.int8.blocks import has_int8_form, int8_form

PRECISIONS = ("auto", "float32", "bfloat16")
FLOAT16_HEADROOM = 8  # for pictures that excite a layer more than the trial's do
COMPILED_ERROR = 0.1  # Rounding in other places moves a map by about .02.
# Backbones that are one tower of an image and text model, and its repository.
IMAGE_TOWERS, TOWER_PREFIX = {"vit_base_patch16_siglip_224.v2_webli": SIGLIP2}, "visual.trunk."
HUB_PREFIX = "hf-hub:"
OWN_ARGUMENTS = {
    "pretrained",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
    "checkpoint_path",
    "cache_dir",
    "features_only",
    "num_classes",
    "img_size",
}

Maps = tuple[Tensor, Tensor, Tensor]


class Backbone(nn.Module):
    """`pretrained=False` gives the same random weights on every call. `revision` picks pretrained ones.

    `arguments` go to `timm.create_model`.
    """

    body: Any  # Each family in timm has its own class.
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        architecture: str,
        side: int = 224,
        pretrained: bool = True,
        precision: str = "auto",
        arguments: dict[str, Any] | None = None,
        revision: Revision | None = None,
    ) -> None:
        super().__init__()
        if not (architecture.startswith(HUB_PREFIX) or timm.is_model(architecture)):
            raise InputError(f"timm has no model named {architecture!r}. Check model.backbone.architecture.")
        if precision not in PRECISIONS:
            raise InputError(f"model.backbone.precision must be one of {PRECISIONS}, not {precision!r}.")
        if side < 32:
            raise InputError(f"model.backbone.side must be at least 32 pixels, not {side}.")
        if taken := sorted(OWN_ARGUMENTS.intersection(arguments or ())):
            raise InputError(f"model.backbone.arguments cannot hold {taken[0]}, which is set for you.")
        self.architecture, self.side, self.precision = architecture, side, precision
        self.arguments = dict(arguments or {})
        body, self.revision = _create(architecture, side, pretrained, self.arguments, revision)
        self.body = body.to(memory_format=torch.channels_last)
        self.fine_width, self.coarse_width = (stage["num_chs"] for stage in self.body.feature_info[-2:])
        self._has_int8_form = has_int8_form(self.body)
        self.pooled_width = self.body.head_hidden_size
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = 255 * torch.tensor(self.body.pretrained_cfg[key])[:, None, None]
            self.register_buffer(name, values, persistent=False)
        self.requires_grad_(False).eval()

    @property
    def digest(self) -> str:
        """Identifies the weights: by their file, until they are trained and `revision` is dropped."""
        return self.revision.digest if self.revision else self.tensors_digest()

    def tensors_digest(self) -> str:
        digest = hashlib.sha256()
        for parameter in self.body.parameters():
            digest.update(parameter.detach().cpu().contiguous().numpy())
        return digest.hexdigest()[:16]

    @property
    def number_format(self) -> str:
        """What it computes in, on its present device: int8, bfloat16, float16 or float32."""
        if self.precision != "auto":
            return self.precision
        frozen = not next(self.body.parameters()).requires_grad
        if frozen and self._has_int8_form and has_fast_int8(self.mean.device):
            return "int8"
        if has_fast_bfloat16(self.mean.device):
            return "bfloat16"
        is_safe = frozen and has_fast_float16(self.mean.device) and self._fits_float16
        return "float16" if is_safe else "float32"

    @property
    def half_format(self) -> torch.dtype | None:
        """For autocast. An int8 transformer has bfloat16 for its attention and all else, where it is fast."""
        if self.number_format == "int8" and isinstance(self.body, VisionTransformer):
            return torch.bfloat16 if has_fast_bfloat16(self.mean.device) else None
        return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(self.number_format)

    @cached_property
    def _fits_float16(self) -> bool:
        """Whether every layer stays well within its range, on black, white, noise and patches of colour."""
        noise = torch.randint(256, (1, 3, self.side, self.side), generator=torch.Generator().manual_seed(0))
        patches = functional.interpolate(noise[..., :7, :7].float(), self.side)
        pixels, peaks = torch.cat([0 * noise, 0 * noise + 255, noise, patches]).byte(), []

        def note(_layer: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                peaks.append(output.abs().max())

        with ExitStack() as hooks, torch.no_grad():
            for layer in self.body.modules():
                hooks.enter_context(layer.register_forward_hook(note))
            self._maps(self.body, None, pixels.to(self.mean.device))
        return bool(FLOAT16_HEADROOM * torch.stack(peaks).max() < torch.finfo(torch.float16).max)

    @cached_property
    def _int8_body(self) -> Any:
        """Made on first use, when the weights are final, and kept out of the module's state."""
        return int8_form(self.body, self.half_format is not None)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's packed weights cannot be copied, so a copy makes its own."""
        return {name: value for name, value in super().__getstate__().items() if name != "_int8_body"}

    def train(self, mode: bool = True) -> "Backbone":
        # Batches are too small for new batch-norm statistics, even when fine-tuning.
        return super().train(False)

    def forward(self, pixels: Tensor) -> Maps:
        """(batch, 3, height, width) uint8 gives the fine map, the coarse map and the pooled vector.

        Maps are (batch, rows, columns, channels), with each cell layer-normalised. When frozen, they are
        rounded to float16, as the cache holds them, so that the cache changes no result.
        """
        body = self._int8_body if self.number_format == "int8" else self.body
        return self._maps(body, self.half_format, pixels)

    def compiled(self, pixels: Tensor) -> Callable[[Tensor], Maps]:
        """`forward` for batches like this one, through torch.compile. It raises if the two disagree."""
        compiled = partial(torch.compile(self._maps, dynamic=False), self.body, self.half_format)
        require_agreement(compiled(pixels), self(pixels), COMPILED_ERROR)
        return compiled

    def _maps(self, body: Any, half: torch.dtype | None, pixels: Tensor) -> Maps:
        images = ((pixels - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        with torch.autocast(pixels.device.type, half, enabled=half is not None):
            last, stages = body.forward_intermediates(images, indices=2)
            pooled = body.forward_head(last, pre_logits=True).float()
        fine, coarse = (
            functional.layer_norm(stage.permute(0, 2, 3, 1).float(), stage.shape[1:2]) for stage in stages
        )
        return (fine, coarse, pooled) if pooled.requires_grad else (fine.half(), coarse.half(), pooled)


class GivenFeatures(Backbone):
    """In a model that was trained on a file of features. Whatever made those is not known."""

    NAME = "features"

    def __init__(self, width: int) -> None:
        nn.Module.__init__(self)
        self.architecture, self.side, self.precision, self.revision = self.NAME, 32, "float32", None
        self.fine_width, self.coarse_width, self.pooled_width = 0, 0, width
        self.body, self.arguments = nn.Identity(), {}
        self.register_buffer("mean", torch.zeros(()), persistent=False)

    def forward(self, pixels: Tensor) -> Maps:
        raise InputError(
            "This model was trained on features, and cannot read pictures. "
            "Use data=features, or `encode_features`."
        )


def repository_of(architecture: str) -> str | None:
    if architecture.startswith(HUB_PREFIX):
        return architecture.removeprefix(HUB_PREFIX)
    return IMAGE_TOWERS.get(architecture) or timm.get_pretrained_cfg_value(architecture, "hf_hub_id")


def has_fixed_size(architecture: str) -> bool:
    """If so, timm resamples its position embeddings to the side that is asked for."""
    if architecture.startswith(HUB_PREFIX):
        return bool(
            timm.models.load_model_config_from_hf(architecture.removeprefix(HUB_PREFIX))[0].get(
                "fixed_input_size"
            )
        )
    return bool(timm.get_pretrained_cfg_value(architecture, "fixed_input_size"))


def tower_weights(path: Path, prefix: str) -> dict[str, Tensor]:
    """Mapped from the file, so that only what is used is read."""
    with safe_open(path, "pt") as file:
        names = filter(lambda name: name.startswith(prefix), file.keys())
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def _create(
    architecture: str, side: int, pretrained: bool, arguments: dict[str, Any], revision: Revision | None
) -> tuple[nn.Module, Revision | None]:
    with downloading(f"The backbone {architecture}"):
        options: dict[str, Any] = {"img_size": side} if has_fixed_size(architecture) else {}
        repository = repository_of(architecture)
        file = fetch(repository, revision) if pretrained and repository else None
        if file and architecture in IMAGE_TOWERS:
            options["pretrained_cfg_overlay"] = {"state_dict": tower_weights(file.path, TOWER_PREFIX)}
        elif file:
            options["pretrained_cfg_overlay"] = {"file": str(file.path)}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            try:
                body = timm.create_model(architecture, pretrained, num_classes=0, **options, **arguments)
            except TypeError as error:
                raise InputError(f"model.backbone.arguments do not suit {architecture}: {error}") from None
        return body, file.revision if file else None
