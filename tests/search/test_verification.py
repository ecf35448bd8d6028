"""Pairs of generated pictures: what is a copy, how it differs, and what only looks like one."""

import random
from importlib import import_module
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from retrieval.data.images import content_digest
from retrieval.search.duplicates.finder import Files, Finder
from retrieval.search.duplicates.verdicts import with_verdicts


@pytest.fixture
def group(tmp_path):
    """The groups among named pictures, each as {name: differences}, with the one to keep first."""

    def find(pictures, quality=80):
        paths = [tmp_path / f"{name}.jpg" for name in pictures]
        for path, picture in zip(paths, pictures.values(), strict=True):
            picture.save(path, quality=quality, comment=path.name)
        digests = [bytes.fromhex(content_digest(path)) for path in paths]
        vectors = np.ones((len(paths), 1), np.float32)
        files = Files([*map(str, paths)], digests, vectors, np.arange(len(paths)))
        groups = with_verdicts(tmp_path, lambda store: Finder(files, store).groups())
        return [{paths[file].stem: how for file, how in members} for members in groups]

    return find


def test_each_copy_is_named_by_what_was_done_to_it(group, painting, edits):
    pictures = {"original": painting(0), "other": painting(1)}
    (found,) = group(pictures | {name: edit(painting(0)) for name, (edit, _) in edits.items()})
    assert next(iter(found)) == "original"
    assert found == {"original": []} | {name: how for name, (_, how) in edits.items()}


def test_the_one_with_the_most_of_the_picture_is_kept_though_another_has_more_pixels(group, painting):
    enlarged = painting(0).crop((60, 40, 420, 320)).resize((1200, 900))
    assert group({"part": enlarged, "whole": painting(0)}) == [{"whole": [], "part": ["cropped"]}]


def test_a_chain_of_crops_does_not_join_its_ends(group, painting):
    panorama = painting(0, (1400, 300))
    groups = group({start: panorama.crop((start, 0, start + 400, 300)) for start in range(0, 1001, 100)})
    assert groups
    assert all(max(map(int, found)) - min(map(int, found)) < 400 for found in groups)


def test_a_collage_does_not_join_its_parts(group, painting):
    collage = Image.fromarray(np.hstack([painting(0), painting(1)]))
    pictures = {"collage": collage, "left": painting(0), "right": painting(1)}
    (found,) = group(pictures | {"mirrored": ImageOps.mirror(painting(0))})
    assert found.keys() == {"left", "mirrored"}


def test_many_copies_are_one_group_after_few_comparisons(group, painting, monkeypatch):
    from retrieval.search.duplicates import verifier

    calls, compare = [], verifier.compare
    monkeypatch.setattr(verifier, "compare", lambda *given: calls.append(1) or compare(*given))
    (found,) = group({number: painting(0).resize((160 + number // 20, 120)) for number in range(80)})
    assert len(found) == 80
    assert len(calls) < 5 * 80


@pytest.mark.parametrize("number", range(11))
def test_lookalikes_are_not_grouped(group, painting, tmp_path, monkeypatch, number):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    family, photographs = import_module("lookalikes").FAMILIES[number], []
    for seed in range(3):
        photographs.append(tmp_path / f"{seed}.png")
        painting(seed).save(photographs[-1])
    pictures = list(islice(family(random.Random(2), photographs), 3))
    assert all(one != other for one, other in combinations(pictures, 2))
    assert group(dict(enumerate(pictures))) == [], family.__name__


def test_a_smaller_copy_of_an_invoice_is_found_among_the_next_invoices(group, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    first, second = islice(import_module("lookalikes").renumbered_invoices(random.Random(0), []), 2)
    found = group({"first": first, "second": second, "smaller": first.resize((868, 1228))})
    assert found == [{"first": [], "smaller": ["saved again"]}]
