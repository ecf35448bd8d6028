"""The second stage of a search by classes: a tight box for every instance, in the images that are given."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from retrieval.errors import InputError
from retrieval.models.detection.detector import Detector, detected
from retrieval.models.detection.head_boxes import HeadBoxes, proposed
from retrieval.models.detection.instances import NOTHING, Instances
from retrieval.models.detection.passes import CachedPass, Candidates, File
from retrieval.search.classes import ImageClass

if TYPE_CHECKING:
    from retrieval.models.trained import Model

LEAST_SCORE = 0.5  # of a box that is shown or exported: it is likelier right than wrong
SUREST = 0.99  # of a network's own scores


class Fusion(NamedTuple):
    """A logistic regression for the chance that a box is right. docs/locating.md has the method."""

    bias: float
    of_box: float  # the weight of its own logit
    of_best: float  # of the logit of the image's best box
    of_image: float  # of the logarithm of the image's chance

    def __call__(self, scores: np.ndarray, chance: float) -> np.ndarray:
        clipped = scores.astype(float).clip(1e-6, SUREST)
        own = np.log(clipped / (1 - clipped))
        logits = self.of_box * own + self.of_best * own[:1] + self.of_image * np.log(max(chance, 1e-9))
        return np.exp(-np.logaddexp(0, -self.bias - logits))


WORD_FUSION, HEAD_FUSION = Fusion(1.96, 2.16, -1.5, 1.8), Fusion(0.21, 0.83, 0.35, 2.56)


class Finder(NamedTuple):
    """How one class's instances are read from a network's pass."""

    source: CachedPass
    instances: Callable[[Candidates], Instances]
    fusion: Fusion
    keeps_best: bool = False  # in an image that holds the class, as the same head gave that label


class Task(NamedTuple):
    """One class in one image."""

    finder: Finder
    chance: float
    keeps_best: bool
    found: dict[int, Instances]  # the class's results, by row


class Locator:
    """`head` is None for a model that has no proposals."""

    def __init__(self, head: HeadBoxes | None, detector: Detector) -> None:
        self.head, self.detector = head, detector

    def finder(self, some: ImageClass) -> Finder | None:
        """None for a class that has no boxes, such as a scene."""
        if some.label is not None:
            instances = partial(proposed, label=some.label)
            return Finder(self.head, instances, HEAD_FUSION, keeps_best=True) if self.head else None
        if not (names := some.detector_names()):
            return None
        return Finder(self.detector, partial(detected, queries=self.detector.queries(names)), WORD_FUSION)

    def locate(
        self,
        asked: Sequence[tuple[ImageClass, np.ndarray]],
        files: Mapping[int, File],
        least: float = LEAST_SCORE,
        most_new: int | None = None,
        fuses: bool = True,
    ) -> list[dict[int, Instances] | None]:
        """For each class, its instances in each of its rows, or None if it has no boxes.

        `files` has every row. More than `most_new` files that the cache lacks are refused. Unless it `fuses`
        them with the image's chance, scores are the network's own.
        """
        work: dict[CachedPass, dict[int, list[Task]]] = {}
        results = [self._plan(some, rows, least, work) for some, rows in asked]
        if most_new is not None:
            _require_few(sum(len(x.lacking([files[row] for row in work[x]])) for x in work), most_new)
        for source, tasks in work.items():
            for row, candidates in zip(tasks, source.candidates([files[x] for x in tasks]), strict=True):
                if candidates is None:
                    continue
                for finder, chance, keeps_best, found in tasks[row]:
                    boxes, scores = finder.instances(candidates)
                    scores = finder.fusion(scores, chance) if fuses else scores
                    count = max(int(np.count_nonzero(scores >= least)), keeps_best)
                    found[row] = Instances(boxes[:count], scores[:count])
        return results

    def _plan(
        self, some: ImageClass, rows: np.ndarray, least: float, work: dict[CachedPass, dict[int, list[Task]]]
    ) -> dict[int, Instances] | None:
        """Add a class's tasks to the work, and give the results that they will fill."""
        if not len(rows) or (finder := self.finder(some)) is None:
            return None
        found, chances = dict.fromkeys(rows.tolist(), NOTHING), some.chances(rows)
        keeping = some.holds(rows, chances) & finder.keeps_best
        for row, chance, keeps_best in zip(rows.tolist(), chances.tolist(), keeping.tolist(), strict=True):
            # An image is not read if even the surest box in it would fall short.
            if keeps_best or finder.fusion(np.ones(1), chance)[0] >= least:
                tasks = work.setdefault(finder.source, {}).setdefault(row, [])
                tasks.append(Task(finder, chance, keeps_best, found))
        return found


def renewed(
    kept: Locator | None,
    load: Callable[[], "Model"],
    fingerprint: str | None,
    detector: str | Path | None,
    device: str | None,
) -> Locator:
    """A locator for this model and detector, with whichever networks of an earlier one still serve."""
    head, named = HeadBoxes(load, fingerprint, device) if fingerprint else None, Detector(detector, device)
    if kept and kept.head and kept.head.fingerprint == fingerprint:
        head = kept.head
    return Locator(head, kept.detector if kept and kept.detector.name == named.name else named)


def _require_few(count: int, most: int) -> None:
    if count > most:
        raise InputError(
            f"Objects would have to be located in {count:,} images, and one request takes at most {most:,}. "
            "Export fewer, or use `retrieval export`, which shows its progress."
        )
