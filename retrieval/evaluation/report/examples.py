"""Example searches for the report, as pictures with the boxes that the model found."""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from retrieval.data.dataset import Dataset
from retrieval.data.images import read_header, read_image
from retrieval.data.inspection.drawing import draw_boxes
from retrieval.models.encoding import Encoding, entered
from retrieval.search.categories import CategoryTable

if TYPE_CHECKING:
    from retrieval.models.trained import Model

HITS = 6
MOST_BOXES = 4
QUERY_SIDE, HIT_SIDE = 320, 200


class Picture(NamedTuple):
    name: str
    labels: list[str]  # the true ones
    jpeg: str  # base64
    relevant: bool


class Example(NamedTuple):
    query: Picture
    searches: dict[str, list[Picture]]


def example_searches(
    model: "Model",
    query: Encoding,
    database: Encoding,
    query_set: Dataset,
    database_set: Dataset,
    count: int,
    seed: int,
) -> list[Example]:
    """Labelled queries drawn at random, each by the default ranking and in its likeliest class's column."""
    table = CategoryTable(model.thresholds, model.category_bits) if model.category_bits else None
    if table is not None:
        table.add(database.probabilities, database.category_codes)

    def picture(
        side: Encoding, dataset: Dataset, row: int, wanted: Sequence[str], size: int, only: int | None = None
    ) -> Picture:
        likeliest = np.argsort(-side.probabilities[row])
        found = likeliest[entered(side.probabilities[row], model.thresholds)[likeliest]]
        shown = [] if table is None else found[:MOST_BOXES].tolist() if only is None else [only]
        jpeg = _jpeg(dataset.paths[row], size, side.boxes[row, shown], [model.classes[c] for c in shown])
        labels = [dataset.classes[column] for column in np.flatnonzero(dataset.labels[row])]
        return Picture(dataset.names[row], labels, jpeg, not set(wanted).isdisjoint(labels))

    examples = []
    for row in np.random.default_rng(seed).permutation(np.flatnonzero(query_set.labels.any(axis=1)))[:count]:
        asked = picture(query, query_set, row, (), QUERY_SIDE)
        ranked = np.argsort(-model.similarity(query[[row]], database.ranking_codes)[0], kind="stable")[:HITS]
        searches = {
            "Default ranking": [picture(database, database_set, i, asked.labels, HIT_SIDE) for i in ranked]
        }
        columns = (
            {} if table is None else table.search(query.probabilities[row], query.category_codes[row], HITS)
        )
        for column, hits in list(columns.items())[:1]:
            name = model.classes[column]
            wanted = [name] if name in database_set.classes else asked.labels
            searches[f"Column: {name}"] = [
                picture(database, database_set, i, wanted, HIT_SIDE, only=column) for i in hits.ids
            ]
        examples.append(Example(asked, searches))
    return examples


def _jpeg(path: str, size: int, boxes: np.ndarray, labels: list[str]) -> str:
    pixels, stream = read_image(path, max_side=size), io.BytesIO()
    (width, _), _ = read_header(path)
    drawn = draw_boxes(pixels, boxes * pixels.shape[1] / width, labels)
    Image.fromarray(drawn).save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()
