import msgspec
import numpy as np
import pytest

from retrieval import FeedbackSearch, InputError
from retrieval.feedback.loop import audit
from retrieval.feedback.loop.journal import read_journal, write_journal

RANKS = np.arange(4000)
CHANCES = {
    "sharp": 0.95 * (RANKS < 120) + 0.001,
    "gradual": np.exp(-RANKS / 150),
    "useless": np.full(4000, 0.08),
    "hidden cluster": 0.9 * (RANKS < 60) + 0.5 * (abs(RANKS - 2500) < 150),
}


@pytest.mark.parametrize("shape", CHANCES)
def test_the_interval_and_the_cutoff_hold_whatever_the_ranking(shape, monkeypatch):
    monkeypatch.setattr(audit, "DRAWS", 500)
    random, edges, runs = np.random.default_rng(0), audit.strata_edges(4000, 200), []
    strata = edges.searchsorted(RANKS, "right") - 1
    for _ in range(20):
        truth, audited = (
            random.random(4000) < CHANCES[shape],
            np.isin(RANKS, audit.draw_audit(4000, 200, random)),
        )
        found = int(truth[audited].sum())
        result = audit.estimate_count(
            edges, strata, audited, np.where(audited, truth, -1), found, 0.8, 0.9, random
        )
        recall = (found + truth[~audited][: result.cutoff - found].sum()) / truth.sum()
        runs.append((result.low <= truth.sum() <= result.high, recall >= 0.8, result.high - result.low))
    holds, reaches, width = np.mean(runs, 0)
    assert min(holds, reaches) >= 0.75  # 0.9, less the scatter of 20 runs
    uniform = 2 * 1.645 * 4000 * np.sqrt(CHANCES[shape].mean() * (1 - CHANCES[shape].mean()) / 200)
    assert width < uniform * (0.6 if shape in ("sharp", "gradual") else 1.2)


@pytest.mark.parametrize(("count", "clicks"), [(0, 5), (2, 1), (9, 8), (30, 200), (201, 200), (10**7, 200)])
def test_an_audit_draws_distinct_ranks(count, clicks):
    ranks = audit.draw_audit(count, clicks, np.random.default_rng(0))
    assert len(set(ranks.tolist())) == len(ranks) == min(count, clicks)
    assert ((ranks >= 0) & (ranks < count)).all()


def test_an_audit_resumes_half_done_and_lapses_when_items_arrive(clusters, teach, tmp_path):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors), truth)
    asked = search.audit(120)
    assert not set(asked) & set(search.labels)
    with pytest.raises(InputError, match="has a label yet"):
        search.estimate()
    search.label({item: truth[item] for item in asked[:60]})
    search.save(tmp_path / "search.json")
    resumed = FeedbackSearch.load(tmp_path / "search.json", vectors)
    assert (resumed.audit_left(), resumed.estimate()) == (asked[60:].tolist(), search.estimate())
    search.label({item: truth[item] for item in [*asked, *search.rank(90)]})  # not only at random
    result = search.estimate(recall=0.8)
    assert result.found <= result.low <= truth.sum() <= result.high < 1.5 * truth.sum()
    assert result.audited == 120
    assert truth[search.rank(result.cutoff)].sum() >= 0.8 * truth.sum()
    assert search.estimate(recall=1).cutoff > result.cutoff
    search.add(vectors[:1])
    assert search.audit_left() is None


def test_an_audit_of_all_that_is_left_is_exact(clusters, teach):
    vectors, truth = clusters(150)
    search = teach(FeedbackSearch(vectors), truth, rounds=1)
    search.label({item: truth[item] for item in search.audit()})
    assert search.estimate().low == search.estimate().high == truth.sum()


def test_an_audit_lapses_with_new_vectors_but_not_with_wider_strings(clusters, tmp_path):
    (vectors, _), ids = clusters(100), np.arange(100).astype("U2")
    search = FeedbackSearch(vectors, ids=ids)
    asked = search.audit(5).tolist()
    search.save(tmp_path / "search.json")
    assert FeedbackSearch.load(tmp_path / "search.json", vectors, ids=ids.astype("U9")).audit_left() == asked
    assert FeedbackSearch.load(tmp_path / "search.json", vectors[:, ::-1], ids=ids).audit_left() is None


def test_a_large_collection_is_estimated_from_a_sample_of_its_scores(clusters, teach, monkeypatch):
    vectors, truth = clusters(12_000, parts=1)
    search = teach(FeedbackSearch(vectors, pool=True), truth, rounds=1)
    search.label({item: truth[item] for item in search.audit(100)})
    with monkeypatch.context() as patch:
        patch.setattr("retrieval.feedback.loop.state.RUNS_IN_STRATUM", 128)
        patch.delattr("retrieval.feedback.learning.learner.Learner.score_all")
        rough = search.estimate()
    monkeypatch.setattr(
        "retrieval.feedback.loop.state.State.reordered",
        lambda _, rows, edges: rows[(-search.scores(rows)).argsort()],
    )
    full = search.estimate()
    assert (rough.low, rough.count, rough.high) == (full.low, full.count, full.high)
    assert rough.cutoff == pytest.approx(full.cutoff, rel=0.15)


@pytest.mark.parametrize("has_ranks", [True, False])
def test_an_audit_keeps_its_count_under_another_model(clusters, teach, tmp_path, has_ranks):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors, strategy="exhaustive"), truth, rounds=1)
    search.label({item: truth[item] for item in search.audit(100)})
    search.save(path := tmp_path / "search.json")
    journal = read_journal(path)
    journal.settings["strategy"] = "default"
    if not has_ranks:  # as 8f0adc8 saved it
        journal.steps[-2] = msgspec.structs.replace(journal.steps[-2], ranks=None)
    write_journal(path, journal)
    before, after = search.estimate(), FeedbackSearch.load(path, vectors).estimate()
    assert (after.low, after.count, after.high) == (before.low, before.count, before.high)


def test_a_large_collection_is_audited_without_scoring_all_of_it(clusters, teach, monkeypatch):
    monkeypatch.setattr("retrieval.feedback.loop.state.ROUGH_FROM", 0)
    monkeypatch.setattr("retrieval.feedback.learning.learner.REFINED", 500)
    vectors, truth = clusters(12_000, parts=1)
    search = teach(FeedbackSearch(vectors, pool=True), truth, rounds=3)
    exact = search.rank()
    rough = search._now().unlabelled_ranking()
    assert sorted(rough) == sorted(set(exact) - set(search.labels))
    assert np.isin(rough[:600], exact[:700]).mean() > 0.9
    monkeypatch.delattr("retrieval.feedback.learning.learner.Learner.score_all")
    search.label({item: truth[item] for item in search.audit(200)})
    assert search.estimate(confidence=0.99).low <= truth.sum() <= search.estimate(confidence=0.99).high
