"""How far the chances of words can be trusted, for the words task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retrieval.evaluation.report.page import print_table
from retrieval.models.words.codebook import FOUND, Term
from retrieval.models.words.trials import FITTING_SEED, NONSENSE, nonsense
from retrieval.search.words import WordIndex

LEVELS = 0.01, 0.1, 0.3, 0.5, 0.7, 0.9
# Things that a few hundred everyday photographs are unlikely to hold. No calibration is fitted to them.
ABSENT = (
    *("penguin", "igloo", "dinosaur", "walrus", "submarine", "volcano", "harp", "octopus", "kangaroo"),
    *("windmill", "jellyfish", "astronaut", "crocodile", "flamingo", "bagpipes", "unicorn", "hedgehog"),
    *("chameleon", "totem pole", "dragon"),
)


def chance_figures(logits: np.ndarray, held: np.ndarray, terms: list[Term]) -> dict[str, Any]:
    """Of (classes, images) logits, where the same shape says which images hold each class."""
    chances, enough = _chances(logits), np.array([term.enough for term in terms])
    bins, found = np.digitize(chances, LEVELS), chances > FOUND
    levels = [
        {
            "mean_chance": float(chances[x].mean()),
            "share_relevant": float(held[x].mean()),
            "pairs": int(x.sum()),
        }
        for x in (bins == n for n in np.unique(bins))
    ]
    return {
        "f1": float((2 * (found & held).sum(1) / (found.sum(1) + held.sum(1))).mean()),
        "reliability": levels,
        "largest_error": max(abs(x["mean_chance"] - x["share_relevant"]) for x in levels),
        "matched_when_present": float((chances.max(1) > enough).mean()),
        "unmatched_when_absent": float((np.where(held, 0, chances).max(1) <= enough).mean()),
    }


def false_alarms(index: WordIndex, classes: Sequence[str]) -> dict[str, Any]:
    """Of texts that should find nothing: the share of images that they hold, and how many match well."""
    kinds = {
        "nonsense": nonsense(NONSENSE, FITTING_SEED + 1),
        "absent_things": [name for name in ABSENT if name not in classes],
    }
    figures = {}
    for kind, texts in kinds.items():
        if texts:
            terms = index.codebook.terms(texts)
            chances = _chances(np.array([index.logits(term) for term in terms]))
            figures[kind] = {
                "images_held": float((chances > FOUND).mean()),
                "most_images_held": float((chances > FOUND).mean(1).max()),
                "matched": float((chances.max(1) > [term.enough for term in terms]).mean()),
            }
    return {"false_alarms": figures}


def print_chances(figures: dict[str, Any]) -> None:
    print(f"At a chance of {FOUND}, the mean F1 over classes is {figures['f1']:.3f}.")
    levels = {f"{x['mean_chance']:.3f}": [x["share_relevant"]] for x in figures["reliability"]}
    print_table(["Chance", "relevant"], levels)
    alarms = {kind.replace("_", " "): list(x.values()) for kind, x in figures["false_alarms"].items()}
    print_table(["Texts", "images held", "by the worst", "match well"], alarms)


def _chances(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(float)))
