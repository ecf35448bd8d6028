import numpy as np
import pytest

from retrieval import HammingIndex, InputError
from retrieval.evaluation.run import evaluate
from retrieval.index.sharded import ShardedHammingIndex
from retrieval.settings import configure


def test_three_ranks_write_the_files_of_one(on_ranks, tiny_model, tmp_path):
    def run(rank):
        data = "data.train=70", "data.query=16", "task.examples=1"
        return evaluate(
            configure("evaluate", *data, trained=str(tiny_model.folder), output=str(tmp_path / str(rank)))
        )

    assert on_ranks(run, ranks=3) == on_ranks(lambda _: run("alone"), ranks=1) * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "alone"]
    for name in ("metrics.json", "report.html"):
        assert (tmp_path / "0" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()
    with np.load(tmp_path / "0" / "codes.npz") as shared, np.load(tmp_path / "alone" / "codes.npz") as alone:
        np.testing.assert_equal(dict(shared), dict(alone))


def test_a_sharded_index_answers_as_one_index(on_ranks):
    rng = np.random.default_rng(0)
    # Six bits tie heavily. In each add, some rank has little or nothing.
    adds = [
        [rng.integers(64, size=(n, 1), dtype=np.uint8) for n in sizes]
        for sizes in ([40, 0, 7], [0, 0, 0], [3, 90, 0])
    ]
    queries, counts = rng.integers(64, size=(9, 1), dtype=np.uint8), (0, 1, 25, 1000)
    gone = rng.integers(140, size=30)

    def run(rank):
        index = ShardedHammingIndex(6, threads=1)
        assert index.search(queries, 3)[1].shape == (9, 0)
        ids = [index.add(codes[rank]) for codes in adds]
        with pytest.raises(InputError, match="On rank 1"):
            index.add(queries.astype(float) if rank == 1 else queries)
        with pytest.raises(InputError, match="same queries"):
            index.search(queries[rank:], 3)
        index.remove(gone)
        answers = len(index), ids, [index.search(queries, k) for k in counts]

        def no_room(codes):
            raise InputError("There is no room.")

        index = ShardedHammingIndex(6)
        if rank == 1:
            index._own.add = no_room
        with pytest.raises(InputError, match="rank 1: There is no room"):
            index.add(np.array([[rank]], np.uint8))
        assert [part.tolist() for part in index.search(np.array([[2]], np.uint8), 5)] == [[[0, 1]], [[1, 0]]]
        return answers

    whole, alone = HammingIndex(6), ShardedHammingIndex(6)
    codes = np.concatenate([part for parts in adds for part in parts])
    for index in (whole, alone):
        index.add(codes)
        index.remove(gone)
    expected = [whole.search(queries, k) for k in counts]
    np.testing.assert_equal([alone.search(queries, k) for k in counts], expected)
    for rank, (count, ids, answers) in enumerate(on_ranks(run, ranks=3)):
        assert count == len(whole)
        np.testing.assert_equal([codes[own.start : own.stop] for own in ids], [parts[rank] for parts in adds])
        np.testing.assert_equal(answers, expected)
        assert [part.dtype for part in answers[1]] == [part.dtype for part in expected[1]]
