"""What is exported, gathered once for whichever format."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.searchable import Searchable
from retrieval.collection.store.catalogue import Catalogue
from retrieval.models.encoding import WORD_ARRAYS, Encoding

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Export:
    header: dict[str, Any]
    ids: np.ndarray
    names: list[str]
    paths: list[str]
    encoding: Encoding  # with embeddings of width 0 unless they were asked for
    ranking: Callable[[], dict[str, np.ndarray]]  # the tables of the default ranking
    words: dict[str, np.ndarray]  # the word codes and their codebook, if they were asked for

    @property
    def images(self) -> dict[str, np.ndarray]:
        found = self.encoding
        others = {"ranking_codes": found.ranking_codes, "embeddings": found.embeddings}
        codes = found.semantic_codes.reshape(len(found), -(-self.header["bits"] // 8))
        return {"codes": codes} | {name: values for name, values in others.items() if values.shape[1]}

    @property
    def objects(self) -> dict[str, np.ndarray]:
        """A row for each class found; "rows" says in which image."""
        table = self.encoding.region_table
        codes = table.codes.reshape(len(table), -(-self.header["category_bits"] // 8))
        columns = table.image_index, table.labels, table.probabilities, table.boxes, codes
        return dict(zip(("rows", "classes", "probabilities", "boxes", "codes"), columns, strict=True))

    def arrays(self) -> dict[str, Any]:
        objects = {f"object_{name}": values for name, values in self.objects.items()}
        tables = {f"ranking_{name}": values for name, values in self.ranking().items()}
        header = {name: value for name, value in self.header.items() if value is not None}
        return header | {"ids": self.ids} | self.images | objects | tables | self.words

    def texts(self) -> dict[str, list[str]]:
        return {"names": self.names, "paths": self.paths, "classes": self.header["classes"]}

    def object_ends(self) -> np.ndarray:
        """(images + 1,): image i has the objects from the i-th value to the next."""
        return self.encoding.region_table.image_index.searchsorted(np.arange(len(self.ids) + 1))

    def part(self, start: int, stop: int) -> "Export":
        rows = slice(start, stop)
        return replace(
            self,
            ids=self.ids[rows],
            names=self.names[rows],
            paths=self.paths[rows],
            encoding=self.encoding[rows],
        )


def gathered(
    snapshot: Searchable, allowed: np.ndarray | None, label: int | None, embeddings: bool, words: bool
) -> Export:
    """The images of a mask, or all. If each has a region of the class `label`, they keep that one alone."""
    state, unread = (
        snapshot.state,
        {"sketches", "regions", *([] if words else WORD_ARRAYS), *([] if embeddings else ["embeddings"])},
    )
    snapshot.verify("ids", *snapshot.arrays.keys() - unread)
    stored = snapshot.arrays or snapshot.encoding.arrays()
    arrays = {name: x[:, :0] if name in unread else x for name, x in stored.items()}
    encoding, ids, only = Encoding.from_arrays(arrays, state.bits, len(state.classes)), snapshot.ids, None
    if label is not None and allowed is not None:
        column = snapshot.searcher.trained_class(label).column
        if len(objects := column.objects[allowed[column.rows]]) == np.count_nonzero(allowed):
            encoding, only = (
                replace(encoding, region_table=encoding.region_table[objects]),
                state.classes[label],
            )
    if allowed is not None and not allowed.all():  # Otherwise the mapped arrays serve as they are.
        encoding, ids = encoding[allowed], ids[allowed]
    header = {
        "format_version": FORMAT_VERSION,
        "model": state.model,
        "fingerprint": state.fingerprint,
        "bits": state.bits,
        "category_bits": state.category_bits,
        "bit_order": "little",
        "classes": state.classes,
        "thresholds": state.thresholds,
        "only_class": only,
    }
    names, paths = _names_and_paths(snapshot.catalogue, ids)
    worded = {}
    if words:  # MATLAB has neither half precision nor dots in names.
        worded = {
            f"codebook_{name.replace('.', '_')}": x.astype(np.float32)
            for name, x in snapshot.codebook.arrays.items()
        }
        worded |= {name: values for name, values in encoding.arrays().items() if name in WORD_ARRAYS}
    return Export(
        header, ids, names, paths, encoding, lambda: snapshot.ranking.arrays() if state.model else {}, worded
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
