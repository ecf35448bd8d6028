import json
from types import SimpleNamespace

import numpy as np
import pytest
from hydra import compose, initialize_config_module
from sklearn.metrics import average_precision_score, f1_score

from retrieval import FeedbackSearch, InputError
from retrieval.common.precision import top_average_precision
from retrieval.data.images import content_digest
from retrieval.data.scenes import scene_splits
from retrieval.evaluation.run import evaluate
from retrieval.evaluation.tasks.feedback_data import choose_images
from retrieval.evaluation.tasks.feedback_simulation import Protocol, judge, simulate

SMALL = [
    "task=feedback",
    "task.features=descriptor",
    "data.train=50",
    "data.query=40",
    "task.least_relevant=0",
]
SMALL += ["task.starts.paper.positives=2", "task.rounds=2", "task.seeds=2"]


def config(*overrides):
    with initialize_config_module("retrieval.configs", version_base="1.3"):
        return compose("evaluate", list(overrides))


def test_average_precision():
    hits = np.random.default_rng(0).random(80) < 0.3
    assert top_average_precision(hits, hits.sum(), 80) == pytest.approx(
        average_precision_score(hits, -np.arange(80))
    )
    assert top_average_precision(np.ones(9, bool), relevant=100, top=5) == 1
    assert top_average_precision(np.array([True, False, True]), relevant=2, top=3) == pytest.approx(5 / 6)


def test_clicks_alone_earn_no_unlabelled_ap():
    random = np.random.default_rng(0)
    search, truth = FeedbackSearch(random.normal(size=(1000, 8))), np.arange(1000) < 30
    run = simulate(search, truth, Protocol(rounds=4), random)
    assert len(search.labels) == 40
    assert run["ap"].min() >= 0.5
    assert run["unlabelled_ap"].max() < 0.15


def test_the_task_writes_its_curves_and_plots(tmp_path):
    classes = scene_splits(50, 40).train.classes[:2]
    evaluate(
        config(
            *SMALL,
            f"output={tmp_path}",
            f"task.classes=[{','.join(classes)}]",
            "task.protocols=paper",
            "task.methods=default",
        )
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["images"], [*metrics["classes"]], metrics["clicks"]) == (90, classes, [0, 5, 10])
    for result in metrics["results"]["descriptor"]["paper"].values():
        means = np.mean([x["mean"] for x in result["per_class"].values()], 0)
        np.testing.assert_allclose(result["ap"]["mean"], means, atol=1e-5)
        assert 0 < result["ap"]["mean"][0] < result["ap"]["mean"][-1] <= 1
        assert min(result["ap"]["margin"]) > 0
        assert result["by_band"]["all"]["whole_ap"]["mean"][-1] == pytest.approx(
            result["ap"]["mean"][-1], abs=0.2
        )
        assert list(result["by_band"]) == list(metrics["bands"])
    assert list(metrics["results"]["descriptor"]["paper"]) == ["default", "paper", "exhaustive"]
    assert sorted(x for band, some in metrics["bands"].items() if band != "all" for x in some) == sorted(
        classes
    )
    assert {x.name for x in tmp_path.glob("*.png")} == {"feedback.png", "classes-descriptor-paper.png"}


def test_a_taught_class_is_judged_as_scikit_learn_does(clusters, teach):
    vectors, truth = clusters(noise=1.5)
    search = teach(FeedbackSearch(vectors), truth, rounds=1)
    held = search.scores() > 0
    held[[*search.labels]] = [*search.labels.values()]
    ap = average_precision_score(truth[search.rank()], -np.arange(len(truth)))
    assert judge(search, truth) == pytest.approx((ap, f1_score(truth, held), held.sum() / truth.sum()))


def test_a_group_is_any_of_its_members_and_known_to_a_model_that_knows_one():
    splits = scene_splits(50, 40)
    classes = splits.train.classes
    task = config(*SMALL, f"+task.groups.pair=[{classes[0]},{classes[5]}]").task
    images = choose_images(splits, task, None, (1, 1))
    assert images.classes == [*classes, "pair"]
    assert (images.labels[:, -1] == images.labels[:, 0] | images.labels[:, 5]).all()
    model = SimpleNamespace(name="half", classes=classes[:4], trained_on=set())
    assert choose_images(splits, task, model, (1, 1)).classes == classes[4:]


def test_what_a_model_was_trained_on_is_not_scored():
    splits = scene_splits(50, 40)
    classes, seen = splits.train.classes, {content_digest(path) for path in splits.train.paths}
    model = SimpleNamespace(name="half", classes=classes[:4], trained_on=seen)

    def choose(*overrides):
        return choose_images(splits, config(*SMALL, *overrides).task, model, (1, 1))

    assert (choose().classes, [*choose().paths]) == (classes[4:], [*splits.query.paths])
    assert (choose("task.images=all").classes, len(choose("task.images=all"))) == (classes[4:], 90)
    with pytest.raises(InputError, match="measure memory"):
        choose("task.images=all", f"task.classes=[{classes[0]}]")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.features=sift", "task.features must be"),
        ("task.methods=[best]", "task.methods must be"),
        ("task.classes=[unicorn]", "task.classes must be"),
        ("task.least_relevant=500", "at least 500 relevant"),
        ("task.batch=0", "batch must be"),
        ("trained=runs/voc", "task.features=model"),
    ],
)
def test_bad_settings_are_named(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        evaluate(config(*SMALL, f"output={tmp_path}", override))


def test_the_papers_experiment_has_its_settings():
    cfg = config("task=feedback_voc2006")
    assert (cfg.data.year, cfg.task.features, cfg.task.rounds, cfg.task.top) == (2006, "descriptor", 25, 500)
    assert cfg.task.options[cfg.task.methods[0]].strategy == "paper"
