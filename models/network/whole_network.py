"""The whole network: proposals, backbone and head, from pixels to codes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor, nn

from retrieval.common.targets import built, located
from retrieval.errors import InputError
from retrieval.models.network.backbone import IMAGE_TOWERS, Backbone, GivenFeatures
from retrieval.models.network.head import Features, Head, Outputs, Shape
from retrieval.models.network.hub import Revision
from retrieval.models.network.paper import PaperHead
from retrieval.models.network.regions import RegionHead
from retrieval.models.network.whole_image import ClassifierHead, HashingHead, ItqHead
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.proposals.stored import Weights
from retrieval.models.stored import SHIPPED, WORDS_MODEL, read_arrays, read_description
from retrieval.models.words.codebook import Codebook
from retrieval.models.words.coder import WordCoder

HEADS: dict[str, type[Head]] = {
    "regions": RegionHead,
    "paper": PaperHead,
    "classifier": ClassifierHead,
    "hashing": HashingHead,
    "itq": ItqHead,
}
MIN_BITS, MAX_BITS = 8, 1024
SHORTER_BITS = 16, 32, 48


class Sources(NamedTuple):
    backbone: Revision | None
    proposals: Weights | None
    codebook: Codebook | None


class Network(nn.Module):
    """`settings` are the plain values of a config in configs/model. Only a head's own code is imported.

    A stored model gives the `sources` that it was trained with, and `load_own_state` then follows.
    """

    def __init__(self, settings: dict[str, Any], classes: int, sources: Sources | None = None) -> None:
        super().__init__()
        kind = head_class(settings)
        bits, category_bits, uses_regions = settings["bits"], settings["category_bits"], "boxes" in kind.reads
        shorter = settings["shorter_bits"]
        if shorter is None:  # Lengths that shared a fine-tuned backbone would not be the published methods.
            shorter = () if settings["finetune"] and issubclass(kind, HashingHead) else SHORTER_BITS
        lengths = [
            ("bits", bits),
            *(("shorter_bits", x) for x in shorter),
            *[("category_bits", category_bits)] * uses_regions,
        ]
        for name, value in lengths:
            if not isinstance(value, int) or not MIN_BITS <= value <= MAX_BITS:
                raise InputError(
                    f"model.{name} must be a whole number from {MIN_BITS} to {MAX_BITS}, not {value!r}."
                )
        self.settings = settings
        if settings["backbone"]["architecture"] == GivenFeatures.NAME:
            self.backbone: Backbone = GivenFeatures(settings["backbone"]["width"])
        else:
            replaced = {"pretrained": False} if sources and settings["finetune"] else {}
            self.backbone = Backbone(
                **settings["backbone"] | replaced, revision=sources.backbone if sources else None
            )
        if {"fine", "coarse"} & set(kind.reads) and not self.backbone.coarse_width:
            raise InputError(
                f"Model {settings['name']} needs feature maps, and {self.backbone.architecture} gives none. "
                "Choose a whole-image model, such as model=classifier or model=csq."
            )
        stored = {"weights": sources.proposals} if sources else {}
        self.proposer = Proposer(**settings["proposals"] | stored) if uses_regions else None
        shape = Shape(
            classes=classes,
            lengths=tuple(sorted({bits, *(length for length in shorter if length < bits)})),
            category_bits=category_bits if uses_regions else 0,
            fine_width=self.backbone.fine_width,
            coarse_width=self.backbone.coarse_width,
            pooled_width=self.backbone.pooled_width,
        )
        self.head = build_head(settings, shape)
        self.backbone.requires_grad_(settings["finetune"])
        if settings["finetune"]:
            self.backbone.revision = None
        codebook = (
            sources.codebook if sources else _codebook(settings, self.backbone) if uses_regions else None
        )
        self.words = WordCoder(codebook) if codebook else None

    def attach_losses(self, images: int) -> None:
        """Before training on so many images. Checkpoints hold the losses, and a stored model does not."""
        if isinstance(head := self.head, HashingHead):
            sizes = {"classes": head.shape.classes, "images": images}
            losses = [built(self.settings["loss"], "model.loss", bits=n, **sizes) for n in head.shape.lengths]
            if not isinstance(losses[0], nn.Module):
                raise InputError("model.loss._target_ must name a subclass of torch.nn.Module.")
            head.objectives = nn.ModuleList(losses).to(head.thresholds.device)

    def detach_losses(self) -> None:
        if isinstance(self.head, HashingHead):
            self.head.objectives = nn.ModuleList()

    def propose(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes and their validity; none for a whole-image head."""
        if self.proposer is None:
            nothing = self.head.thresholds.new_empty(pixels.shape[0], 0, 4)
            return nothing, nothing[..., 0].bool()
        return self.proposer(pixels)

    def extract(self, pixels: Tensor, *proposals: Tensor) -> Features:
        """(batch, 3, height, width) uint8, of any size, and their boxes and validity if those are known."""
        fine, coarse, pooled = self.backbone(pixels)
        return Features(fine, coarse, pooled, *proposals or self.propose(pixels))

    def forward(self, pixels: Tensor) -> Outputs:
        return self.head(self.extract(pixels))

    def outputs(self, features: Features, words: bool = True) -> tuple[Tensor, ...]:
        """The head's `Outputs`, and then the columns of any word codes."""
        return *self.head(features), *(self.words(self.backbone, features) if words and self.words else ())

    def encode(self, pixels: Tensor, *proposals: Tensor) -> tuple[Tensor, ...]:
        return self.outputs(self.extract(pixels, *proposals)) if self.words or proposals else self(pixels)

    def candidates(self, pixels: Tensor, *proposals: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.candidates(self.extract(pixels, *proposals))

    def compiled(self, sample: Tensor) -> Callable[..., tuple[Tensor, ...]]:
        """`encode` for batches of pixels like this one, with the backbone compiled."""
        backbone = self.backbone.compiled(sample)
        return lambda pixels, *given: self.outputs(
            Features(*backbone(pixels), *given or self.propose(pixels))
        )

    def own_state(self) -> dict[str, Tensor]:
        """The weights that must be stored: all but those of an unchanged pretrained backbone."""
        borrowed = self.settings["backbone"]["pretrained"] and not self.settings["finetune"]
        state = self.state_dict()
        return {
            name: value for name, value in state.items() if not (borrowed and name.startswith("backbone."))
        }

    def load_own_state(self, state: dict[str, Tensor]) -> None:
        if state.keys() != self.own_state().keys():
            raise InputError("The stored weights do not match the stored settings: one of them was changed.")
        self.load_state_dict(state, strict=False)


def head_class(settings: dict[str, Any]) -> type[Head]:
    options = settings["head"]
    if "_target_" in options:
        found = located(str(options["_target_"]), "model.head")
        if not (isinstance(found, type) and issubclass(found, Head)):
            raise InputError(f"model.head._target_ must name a subclass of {Head.__module__}.Head.")
        return found
    if options["kind"] not in HEADS:
        raise InputError(f"model.head.kind must be one of {', '.join(HEADS)}, not {options['kind']!r}.")
    return HEADS[options["kind"]]


def build_head(settings: dict[str, Any], shape: Shape) -> Head:
    options = {name: value for name, value in settings["head"].items() if name != "kind"}
    return (
        built(options, "model.head", shape=shape)
        if "_target_" in options
        else head_class(settings)(shape, **options)
    )


def shipped_codebook() -> Codebook:
    return Codebook(*read_arrays(SHIPPED / WORDS_MODEL, read_description(SHIPPED / WORDS_MODEL), "words"))


def _codebook(settings: dict[str, Any], backbone: Backbone) -> Codebook | None:
    """Only an image tower with its published weights still agrees with its text tower."""
    path = settings.get("codebook")
    if backbone.architecture not in IMAGE_TOWERS or backbone.revision is None or backbone.arguments:
        if path is not None:
            raise InputError("model.codebook needs model/backbone=siglip2, pretrained and not fine-tuned.")
        return None
    if path is None:
        return shipped_codebook()
    try:
        return Codebook(load_file(str(path)))
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"model.codebook={path} is not a readable codebook ({error}).") from None
