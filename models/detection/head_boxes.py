"""Every instance of a trained class, from the proposals that its own head scores and refines."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from retrieval.models.detection.instances import NOTHING, Instances, areas, suppress
from retrieval.models.detection.passes import CachedPass, Candidates, Stage
from retrieval.models.pipeline.cache_files import Shelf

if TYPE_CHECKING:
    import torch

    from retrieval.models.pipeline.stream import Batch
    from retrieval.models.trained import Model

MOST_IOU = 0.35


class HeadBoxes(CachedPass):
    """Of the model that has this fingerprint, and that `load` gives."""

    def __init__(self, load: Callable[[], "Model"], fingerprint: str, device: str | None = None) -> None:
        super().__init__(device)
        self._load, self.fingerprint = load, fingerprint

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf("detections", "head", self.fingerprint)

    def _stage(self, device: "torch.device") -> Stage:
        running = (model := self._load()).candidates_on(device)

        def run(batch: "Batch") -> list[Candidates]:
            boxes, scores = (x.float().numpy() for x in running(batch))
            return [{"boxes": x, "scores": y} for x, y in zip(boxes, scores, strict=True)]

        return Stage(model.network.backbone.side, run)


def proposed(proposals: Candidates, label: int) -> Instances:
    boxes, scores = proposals["boxes"], proposals["scores"][:, label]
    if not (usable := (scores > 0) & (areas(boxes) > 0)).any():
        return NOTHING
    kept = suppress(boxes := boxes[usable], scores := scores[usable], MOST_IOU)
    return Instances(boxes[kept], scores[kept])
