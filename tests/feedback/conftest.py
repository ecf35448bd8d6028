import numpy as np
import pytest


@pytest.fixture(scope="session")
def clusters():
    """Make (vectors, truth): twenty overlapping clusters, of which the first `parts` are relevant."""

    def make(count=1200, dimensions=24, noise=0.9, seed=0, parts=2):
        random = np.random.default_rng(seed)
        centres, owners = random.normal(size=(20, dimensions)), random.integers(20, size=count)
        vectors = centres[owners] + noise * random.normal(size=(count, dimensions))
        return vectors.astype(np.float32), owners < parts

    return make


@pytest.fixture(scope="session")
def teach():
    """Start a search from a few labels, and answer its questions truthfully."""

    def answer(search, truth, rounds=6, start=4):
        first = [*np.flatnonzero(truth)[:start], *np.flatnonzero(~truth)[:start]]
        search.label({item: truth[item] for item in first})
        for _ in range(rounds):
            search.label({item: truth[item] for item in search.suggest(5)})
        return search

    return answer
