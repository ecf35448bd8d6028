import numpy as np
import pytest


@pytest.fixture(scope="session")
def random_codes():
    def make(rng, count, bits, distinct=None):
        codes = np.packbits(rng.random((distinct or count, bits)) < 0.5, axis=1, bitorder="little")
        return codes[(distinct * rng.random(count) ** 3).astype(int)] if distinct else codes

    return make


@pytest.fixture(scope="session")
def assert_exact():
    """The one plain reference of every form of the Hamming search."""

    def check(index, codes, queries, k):
        every = np.bitwise_count(queries[:, None] ^ codes).sum(axis=2)
        expected = np.argsort(every, axis=1, kind="stable")[:, :k]
        distances, ids = index.search(queries, k)
        assert (distances.dtype, ids.dtype) == (np.int32, np.int64)
        np.testing.assert_array_equal(ids, expected)
        np.testing.assert_array_equal(distances, np.take_along_axis(every, expected, axis=1))

    return check
