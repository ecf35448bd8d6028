"""Texts whose right answers are known, for fitting a calibration and for judging one. No torch."""

from collections.abc import Sequence
from itertools import compress, cycle
from typing import NamedTuple

import numpy as np

from retrieval.data.dataset import Dataset
from retrieval.models.encoding import WordCodes
from retrieval.models.words.spelling import plain_text

KEYBOARD = "qwertyuiop", "asdfghjkl", "zxcvbnm"
NONSENSE, FITTING_SEED = 60, 0
LEAST, PAIRS = 3, 30  # images that a class needs; and pairs of each sort from one dataset
COMMON = 0.5  # A class in a larger share of the images would raise the chances of all words like it.
OF_OBJECTS = "a photo of a {}", "there is a {} in this picture", "a {} can be seen in the background"
OF_TAGS = "in the {}", "a view with {} on a fine day"
OF_PAIRS = "a {} with a {}", "{} and {}", "a picture that shows a {} next to a {}"
ADJECTIVES = "red", "blue", "green", "white", "black", "small", "old", "wooden", "striped", "broken", "yellow"
QUALIFIED = 33  # classes that get an adjective
FITS = 0.15  # the share of their pictures that it is taken to fit


# General words score lower than the names of their members, so they need corrections of their own.
GROUPS = {
    "animal": "bird cat dog horse sheep cow elephant bear zebra giraffe",
    "vehicle": "car motorcycle motorbike bus train truck",
    "food": "banana apple sandwich orange broccoli carrot pizza donut cake",
    "fruit": "banana apple orange",
    "furniture": "chair couch sofa bed",
}
PEOPLE = {
    "man": "man men guy guys",
    "woman": "woman women lady ladies",
    "child": "child children kid kids boy boys girl girls toddler baby",
    "boy": "boy boys",
    "girl": "girl girls",
}


class Trial(NamedTuple):
    """Texts, and which of some images show each."""

    codes: WordCodes
    texts: list[str]
    truth: np.ndarray  # (texts, images), from 0 to 1
    complete: bool = True  # Tags and captions leave out much that a picture shows.
    anchors: bool = False  # whether each text gets corrections of its own
    ranks: bool = True  # If not, the truth says how many pictures show a text, and not which.


def nonsense(count: int, seed: int) -> list[str]:
    """Of one to three words: random letters, keys from one row, or syllables that could be a name."""
    rng = np.random.default_rng(seed)

    def letters(among: str = "".join(KEYBOARD)) -> str:
        return "".join(rng.choice(list(among), rng.integers(5, 10)))

    def syllables() -> str:
        count = rng.integers(3, 5)
        return "".join(rng.choice(list("bdfgklmnprstvz")) + rng.choice(list("aeiou")) for _ in range(count))

    ways = letters, lambda: letters(KEYBOARD[rng.integers(3)]), syllables
    return [" ".join(ways[n % 3]() for _ in range(rng.choice([1, 1, 2, 3]))) for n in range(count)]


def labelled_trials(dataset: Dataset, codes: WordCodes) -> list[Trial]:
    """The classes' names, phrases made of them, and nonsense. Labels with no boxes are taken for tags."""
    has_boxes, counts = dataset.boxes is not None, dataset.labels.sum(0)
    held = {
        name: x for name, x, n in zip(dataset.classes, dataset.labels.T, counts, strict=True) if n >= LEAST
    }
    words = {name: x for name, x in held.items() if x.mean() < COMMON}
    forms = OF_OBJECTS if has_boxes else OF_TAGS
    phrases = {form.format(name): words[name] for form, name in zip(cycle(forms), list(words)[::2])}
    commonest = sorted(words, key=lambda name: -words[name].sum())[: QUALIFIED * has_boxes]
    qualified = {f"a {x} {name}": FITS * words[name] for x, name in zip(cycle(ADJECTIVES), commonest)}
    named = [set(np.array(dataset.classes)[row]) for row in dataset.labels]

    def trial(truth: dict[str, np.ndarray], **options: bool) -> Trial:
        return Trial(codes, list(truth), np.array(list(truth.values())), has_boxes, **options)

    trials = [
        trial(words, anchors=has_boxes),
        trial(phrases | _pairs(held)),
        trial(dict.fromkeys(nonsense(NONSENSE, FITTING_SEED), np.zeros(len(dataset), bool))),
        trial(qualified, ranks=False),
        _general_trial(GROUPS if has_boxes else {}, named, codes),
    ]
    return [x for x in trials if x.texts]


def _pairs(held: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The classes that meet most, and some at random, which show that half a phrase is no match."""
    names, labels = list(held), np.array(list(held.values()), np.float32, ndmin=2)
    first, second = np.triu_indices(len(names), 1)
    usual = np.argsort(-(labels @ labels.T)[first, second], stable=True)[:PAIRS]
    chosen = [*usual, *np.random.default_rng(FITTING_SEED).permutation(len(first))[:PAIRS]]
    pairs = ((names[first[x]], names[second[x]]) for x in chosen)
    return {form.format(a, b): held[a] & held[b] for form, (a, b) in zip(cycle(OF_PAIRS), pairs)}


def _general_trial(groups: dict[str, str], named: list[set[str]], codes: WordCodes) -> Trial:
    """An image shows a general word if any of its members is `named` there."""
    truth = np.array([[not x.isdisjoint(some.split()) for x in named] for some in groups.values()], ndmin=2)
    kept = truth.sum(1) >= LEAST
    return Trial(codes, list(compress(groups, kept)), truth[kept], complete=False, anchors=True)


def caption_trials(captions: Sequence[Sequence[str]], codes: WordCodes) -> list[Trial]:
    """The first caption of each picture that has one, and the people of whom its captions speak."""
    owners = [row for row, some in enumerate(captions) if some]
    named = [{word for caption in some for word in plain_text(caption).split()} for some in captions]
    trials = (
        Trial(codes, [captions[row][0] for row in owners], np.eye(len(captions), dtype=bool)[owners]),
        _general_trial(PEOPLE, named, codes),
    )
    return [x for x in trials if x.texts]
