"""The whole product on generated scenes, in a minute or two."""

from pathlib import Path
from typing import NamedTuple

from hydra.utils import instantiate

from retrieval.common.outputs import require_replaceable
from retrieval.evaluation.run import evaluate
from retrieval.models.stored import DESCRIPTION
from retrieval.search.categories import CategoryTable
from retrieval.settings import configure
from retrieval.training import train

HITS = 4


class Column(NamedTuple):
    name: str
    probability: float
    hits: list[str]


class Demo(NamedTuple):
    query: str
    columns: list[Column]
    report: Path


def run_demo(output: Path, backbone: str, scenes: int, overwrite: bool) -> Demo:
    require_replaceable(output / "model" / DESCRIPTION, overwrite)
    data = "data=scenes", f"data.train={scenes}", f"data.query={scenes // 4}"
    # As many steps as there are scenes, so that a smaller demo is a quicker one.
    effort = (
        f"model.fit.least_steps={scenes}",
        f"model.head.semantic_steps={scenes}",
        f"model.head.triplet_steps={scenes // 4}",
    )
    trained = str(output / "model")
    cfg = configure("train", *data, *effort, f"model/backbone={backbone}", output=trained, overwrite=True)
    splits = instantiate(cfg.data)
    model = train(cfg, splits.train)
    evaluate(configure("evaluate", *data, trained=trained, output=str(output)))

    database = model.encode(splits.database.paths, cache=True)
    table = CategoryTable(model.thresholds, model.category_bits)
    table.add(database.probabilities, database.category_codes)
    busiest = int(splits.query.labels.sum(1).argmax())
    query = model.encode([splits.query.paths[busiest]], cache=True)
    columns = [
        Column(
            model.classes[label], query.probabilities[0, label], [splits.database.names[i] for i in hits.ids]
        )
        for label, hits in table.search(query.probabilities[0], query.category_codes[0], HITS).items()
    ]
    return Demo(splits.query.paths[busiest], columns, (output / "report.html").resolve())
