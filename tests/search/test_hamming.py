import doctest
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval import HammingIndex, InputError
from retrieval.index import hamming
from retrieval.index.kernels import scan
from retrieval.search.categories import CategoryTable


def filled(codes, bits, **options):
    index = HammingIndex(bits, **options)
    index.add(codes)
    return index


def test_docstring_example():
    assert doctest.testmod(hamming) == (0, 4)


@pytest.mark.parametrize("bits", [1, 12, 16, 32, 64, 100, 248, 256, 264, 1024])
@pytest.mark.parametrize("distinct", [None, 1, 700])
def test_matches_a_stable_sort(random_codes, assert_exact, bits, distinct):
    rng = np.random.default_rng(bits)
    codes = random_codes(rng, 5000, bits, distinct)
    ones = np.packbits(np.ones((1, bits), bool), axis=1, bitorder="little")
    queries = np.concatenate([codes[:2], codes[:1] ^ ones, 0 * ones, random_codes(rng, 2, bits)])
    index = filled(codes, bits)
    for k in (1, 37, 1500, 6000):
        assert_exact(index, codes, queries, k)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    bits=st.integers(1, 130),
    sizes=st.lists(st.sampled_from([0, 1, 255, 256, 257, 4200, 9000]), min_size=1, max_size=5),
    distinct=st.sampled_from([None, 3, 900]),
    queries=st.sampled_from([1, 2, 7]),
    k=st.integers(1, 600),
    threads=st.integers(1, 5),
)
def test_any_adds_batches_and_threads_give_the_same(
    random_codes, assert_exact, bits, sizes, distinct, queries, k, threads
):
    rng = np.random.default_rng(k)
    codes = random_codes(rng, sum(sizes), bits, distinct)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hamming, "BYTES_PER_THREAD", 1)
        patch.setattr(hamming, "MAX_SEGMENT", 8800)
        patch.setattr(scan, "BATCH_CANDIDATES", 2000)
        index = HammingIndex(bits, threads=threads)
        for part in np.split(codes, np.cumsum(sizes)[:-1]):
            index.add(part)
        assert len(index) == len(codes)
        assert_exact(index, codes, random_codes(rng, queries, bits), k)


def test_codes_that_keep_getting_closer(random_codes, assert_exact):
    codes = random_codes(np.random.default_rng(0), 20_000, 64)
    codes = codes[np.argsort(-np.bitwise_count(codes).sum(axis=1, dtype=int))]
    assert_exact(filled(codes, 64), codes, np.zeros((1, 8), np.uint8), 300)


@pytest.mark.parametrize(("bits", "distinct"), [(12, None), (64, None), (64, 500), (100, None)])
def test_faiss_gives_the_same(random_codes, bits, distinct):
    pytest.importorskip("faiss")
    rng = np.random.default_rng(1)
    codes, queries = random_codes(rng, 20_000, bits, distinct), random_codes(rng, 40, bits)
    ours, theirs = (filled(codes, bits, backend=name).search(queries, 100) for name in ("numba", "faiss"))
    np.testing.assert_array_equal(ours, theirs)


def test_nothing_to_search_or_to_find():
    codes = np.zeros((3, 8), np.uint8)
    assert HammingIndex(64).search(codes, 5)[1].shape == (3, 0)
    assert filled(codes, 64).search(codes[:0], 5)[1].shape == (0, 3)
    assert filled(codes, 64).search(codes[0], 0)[1].shape == (1, 0)


def test_strided_codes_are_copied(random_codes, assert_exact):
    codes = np.asfortranarray(random_codes(np.random.default_rng(2), 600, 64))[::-2]
    index, kept = filled(codes, 64), codes.copy()
    codes[:] = 0
    assert_exact(index, kept, kept[::50], 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HammingIndex(0), "bits must be"),
        (lambda: HammingIndex(8, backend="annoy"), "numba, faiss"),
        (lambda: HammingIndex(64).add(np.ones((2, 64), np.uint8)), r"shape \(n, 8\)"),
        (lambda: HammingIndex(64).add(np.ones((2, 8))), "float64"),
        (lambda: HammingIndex(12).add(np.packbits(np.ones((1, 12), bool), axis=1)), "bitorder"),
        (lambda: HammingIndex(8).search(np.ones((1, 1), np.uint8), -1), "k must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_plain_processor_and_no_torch(tmp_path):
    program = """
import sys, numpy as np
import retrieval.evaluation.protocols
from retrieval.search.categories import CategoryTable
from retrieval import HammingIndex
codes = np.random.default_rng(0).integers(0, 256, (999, 8), np.uint8)
index = HammingIndex(64); index.add(codes)
expected = np.argsort(np.bitwise_count(codes ^ codes[0]).sum(axis=1), kind="stable")[:50]
assert (index.search(codes[:1], 50)[1] == expected).all()
assert not {"torch", "faiss"} & set(sys.modules)
"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_BOUNDSCHECK": "1"}
    assert subprocess.run([sys.executable, "-c", program], env=os.environ | plain).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_threads_still_work_in_a_forked_child(random_codes, assert_exact, monkeypatch):
    monkeypatch.setattr(hamming, "BYTES_PER_THREAD", 1)
    codes = random_codes(np.random.default_rng(3), 2000, 64)
    arguments = filled(codes, 64, threads=4), codes, codes[:2], 10
    assert_exact(*arguments)
    child = multiprocessing.get_context("fork").Process(target=assert_exact, args=arguments, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_codes_added_from_several_threads_are_all_kept():
    codes = np.random.default_rng(0).integers(256, size=(60, 500, 8), dtype=np.uint8)
    index, table = HammingIndex(64), CategoryTable([0.5], 64)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda some: (index.add(some), table.add(np.ones((500, 1)), some[:, None])), codes))
    assert len(deepcopy(index)) == len(set(table.column(0))) == 30_000
    assert not index.search(codes[:, 0], 1)[0].any()
