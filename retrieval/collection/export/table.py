"""What is exported, gathered once for whichever format."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.querying import class_numbers
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.view import View

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Export:
    header: dict[str, Any]
    ids: np.ndarray
    names: list[str]
    paths: list[str]
    images: dict[str, np.ndarray]  # a row for each image
    objects: dict[str, np.ndarray]  # a row for each class found; "rows" says in which image
    ranking: Callable[[], dict[str, np.ndarray]]  # the tables of the default ranking

    def arrays(self) -> dict[str, Any]:
        objects = {f"object_{name}": values for name, values in self.objects.items()}
        tables = {f"ranking_{name}": values for name, values in self.ranking().items()}
        header = {name: value for name, value in self.header.items() if value is not None}
        return header | {"ids": self.ids} | self.images | objects | tables

    def texts(self) -> dict[str, list[str]]:
        return {"names": self.names, "paths": self.paths, "classes": self.header["classes"]}

    def object_ends(self) -> np.ndarray:
        """(images + 1,): image i has the objects from the i-th value to the next."""
        return self.objects["rows"].searchsorted(np.arange(len(self.ids) + 1))

    def part(self, start: int, stop: int) -> "Export":
        rows, held = slice(start, stop), slice(*self.objects["rows"].searchsorted([start, stop]))
        objects = {name: values[held] for name, values in self.objects.items()}
        return replace(
            self,
            ids=self.ids[rows],
            names=self.names[rows],
            paths=self.paths[rows],
            images={name: values[rows] for name, values in self.images.items()},
            objects=objects | {"rows": objects["rows"] - start},
        )


def gathered(catalogue: Catalogue, snapshot: View, label: str | None, embeddings: bool) -> Export:
    state, stored = snapshot.state, snapshot.rows
    unread = {"sketches", "regions", *([] if embeddings else ["embeddings"])}
    snapshot.verify("ids", *snapshot.arrays.keys() - unread)
    rows: Any
    objects: Any
    if label is not None:
        (number,) = class_numbers(label, state.classes)
        objects, rows, *_ = snapshot.searcher.column(number)
        places, column = np.arange(len(rows)), state.classes[number]
    elif snapshot.count == len(stored):  # The mapped arrays serve as they are.
        rows, objects, places, column = slice(None), slice(None), stored.owners, None
    else:
        rows, column = np.flatnonzero(snapshot.live), None
        objects, places = stored.objects_of(rows)
    names, paths = _names_and_paths(catalogue, snapshot.ids[rows])
    images = {"codes": stored.semantic_codes[rows].reshape(len(names), -(-state.bits // 8))}
    images |= {"ranking_codes": stored.ranking_codes[rows]} if stored.ranking_codes.shape[1] else {}
    images |= {"embeddings": stored.embeddings[rows]} if embeddings else {}
    return Export(
        header={
            "format_version": FORMAT_VERSION,
            "model": state.model,
            "fingerprint": state.fingerprint,
            "bits": state.bits,
            "category_bits": state.category_bits,
            "bit_order": "little",
            "classes": state.classes,
            "thresholds": state.thresholds,
            "only_class": column,
        },
        ids=snapshot.ids[rows],
        names=names,
        paths=paths,
        images=images,
        objects={
            "rows": places,
            "classes": stored.labels[objects],
            "probabilities": stored.probabilities[objects],
            "boxes": stored.boxes[objects],
            "codes": stored.category_codes[objects].reshape(len(places), -(-state.category_bits // 8)),
        },
        ranking=lambda: snapshot.ranking.arrays() if state.model else {},
    )


def _names_and_paths(catalogue: Catalogue, ids: np.ndarray) -> tuple[list[str], list[str]]:
    """One pass over the catalogue, which for many images is far quicker than looking each one up."""
    stored_ids, names, paths = array("q"), [], []
    with catalogue.transaction():
        starts = {number: as_unicode(path_in(root, "")) for number, root in folders_of(catalogue).items()}
        for number, _, folder, stored, *_ in catalogue.all_images():
            stored_ids.append(number)
            names.append(name := stored.decode("utf-8", "backslashreplace"))
            paths.append(starts.get(folder, "") + name)
    if np.array_equal(stored_ids, ids):
        return names, paths
    places = np.searchsorted(stored_ids, ids).tolist()
    return [names[place] for place in places], [paths[place] for place in places]
