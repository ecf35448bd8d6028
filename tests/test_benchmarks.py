"""The benchmarks run at a tiny size, and their peers do the same job as we do. Nothing here is timed."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.fixture
def answers(monkeypatch, work, tiny_model):
    """The first answer of each contender that can run in a row of bench.py: ours, then the peers'."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    bench = import_module("bench")
    monkeypatch.setattr(bench, "in_new_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(bench, "SCENES", 4)
    rows = bench.rows(bench.parse(["--work", str(work), "--model", str(tiny_model.folder)]))

    def run(name, size):
        ours, *peers = (
            call() for _, call in rows[name].contenders(*rows[name].inputs(size)) if callable(call)
        )
        return ours, peers

    return run


@pytest.mark.parametrize(("row", "size"), [("decoding", 3), ("large", 300)])
def test_the_decoders_give_the_same_pixels(answers, row, size):
    ours, peers = answers(row, size)
    assert len(peers) == 3
    for pixels in peers:
        assert abs(np.array(ours, int) - pixels).mean() < 3


def test_proposals_and_encoders_see_every_image(answers):
    assert answers("proposals", 3)[0].shape == (3, 100, 4)
    ours, peers = answers("encoding", 3)
    assert [len(features) for features in peers] == [len(ours)] * 4 == [3] * 4


def test_both_epochs_have_about_the_same_loss(answers):
    ours, (plain,) = answers("training", 32)
    assert ours == pytest.approx(plain, rel=0.2)


def test_the_evaluations_differ_only_in_their_ties(answers):
    ours, (loop,) = answers("evaluation", 1000)
    assert ours == pytest.approx(loop, abs=0.005)


def test_the_searches_find_the_same(answers):
    pytest.importorskip("faiss")
    for row in ("hamming", "hamming-batch", "search"):
        ours, peers = answers(row, 2000)
        np.testing.assert_array_equal(peers, [ours] * 2)
    ours, (script,) = answers("start-search", 2000)
    first, second = ([hit["distance"] for hit in json.loads(run.output)["hits"]] for run in (ours, script))
    assert first == second


def test_both_searches_by_a_word_give_twenty_images(answers):
    ours, (whole,) = answers("words", 500)
    assert len(set(ours)) == len(set(whole)) == 20


def test_the_feedback_rounds_rank_much_the_same(answers):
    ours, peers = answers("feedback", 5000)
    assert all(np.isin(ours[:100], ranked).mean() > 0.7 for ranked in peers)


def test_every_search_and_request_of_the_growth_table_answers(monkeypatch, work):
    monkeypatch.syspath_prepend(BENCHMARKS)
    folder = import_module("generated").collection(work, 2000)
    assert all(call() for _, call in import_module("features").searches(folder))


@pytest.mark.parametrize(
    ("script", "arguments", "expected"),
    [
        ("bench.py", ["--only", "evaluation"], ["| 1,000 codes |", "argsort loop"]),
        ("growth.py", ["--only", "tables"], ["**500 rows**", "hold out queries"]),
    ],
)
def test_the_commands_print_their_tables(work, script, arguments, expected):
    command = sys.executable, BENCHMARKS / script, *arguments, "--scale", "0.01", "--work", work
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len({line.count("|") for line in table.splitlines() if line.startswith("|")}) == 1
    assert all(text in table for text in expected)
