"""A collection of photographs on disk."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from retrieval.collection import writer
from retrieval.collection.catalogue import Catalogue
from retrieval.collection.lessons import Lesson, Lessons
from retrieval.collection.querying import Query, id_at, id_named
from retrieval.collection.results import Hit, IndexReport, Photo, Results, photos_at
from retrieval.collection.snapshot import Snapshot, model_folder
from retrieval.errors import InputError
from retrieval.files import absolute

if TYPE_CHECKING:
    from retrieval.models.trained import Model

Location = str | os.PathLike[str]
Names = str | Iterable[str]


class Collection:
    """Get one from `create`, `open` or `from_vectors`.

    Any number of threads and processes may read it, and each call sees the latest commit. Only encoding
    and teaching import torch.
    """

    def __init__(self, folder: Location, device: str | None = None) -> None:
        self.folder, self.device = absolute(folder), device
        self.catalogue = Catalogue(self.folder)
        self._snapshot: Snapshot | None = None
        self._model: Model | None = None
        self._loading = threading.Lock()
        self._lessons = Lessons(self)

    @classmethod
    def create(
        cls, folder: Location, model: "Model | Location | None" = None, device: str | None = None
    ) -> Self:
        """An empty collection with its own copy of a model: a Model, a run's folder, or a shipped name."""
        writer.create(absolute(folder), _model_or_folder(model))
        return cls.open(folder, model, device)

    @classmethod
    def open(
        cls, folder: Location, model: "Model | Location | None" = None, device: str | None = None
    ) -> Self:
        """If a model is given, it must be the one that the collection was built with."""
        collection = cls(folder, device)
        if model is not None:
            given = _model_or_folder(model)
            writer.require_same_model(collection.catalogue, given)
            collection._model = None if isinstance(given, Path) else given
        return collection

    @classmethod
    def from_vectors(
        cls,
        folder: Location,
        vectors: Any,
        names: Iterable[str] | None = None,
        photos: Location | None = None,
    ) -> Self:
        """Of (n, d) vectors, compared by cosine. `names` may be paths within the folder `photos`."""
        from retrieval.collection.vectors import checked_names, checked_vectors

        vectors = checked_vectors(vectors)
        checked = None if names is None else checked_names(list(names), len(vectors))
        writer.create(absolute(folder), None)
        collection = cls(folder)
        collection.add_vectors(vectors, checked, photos)
        return collection

    def close(self) -> None:
        self.catalogue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.snapshot().count

    def __repr__(self) -> str:
        return f"Collection({str(self.folder)!r})"

    def snapshot(self) -> Snapshot:
        """The arrays as of the latest commit."""
        with self.catalogue.transaction():
            if self._snapshot is None or self._snapshot.state.revision != self.catalogue.revision():
                self._snapshot = Snapshot(self.catalogue)
            return self._snapshot

    @property
    def classes(self) -> list[str]:
        return self.catalogue.state().classes

    @property
    def model(self) -> "Model":
        """Loaded when first needed."""
        state = self.catalogue.state()
        if state.model is None:
            raise InputError(
                f"{self.folder} was made from vectors and has no model to encode pictures with. "
                "Give it vectors, or search by one of its own items."
            )
        with self._loading:
            if self._model is None or self._model.fingerprint != state.fingerprint:
                from retrieval.models.trained import Model

                self._model = Model.load(model_folder(self.folder, state), self.device)
            return self._model

    def add(self, *folders: Location, progress: bool = False) -> IndexReport:
        """Follow what is new, changed, moved or gone in these folders, or in all that are known."""
        from retrieval.collection.upkeep import update

        return update(self, folders, progress)

    def add_vectors(self, vectors: Any, names: Any = None, photos: Location | None = None) -> IndexReport:
        """For a collection made by `from_vectors`. A known name takes its new vector and keeps its id."""
        from retrieval.collection.vectors import add_vectors

        return add_vectors(self.folder, vectors, names, None if photos is None else absolute(photos))

    def rebuild(
        self, *folders: Location, model: "Model | Location | None" = None, progress: bool = False
    ) -> IndexReport:
        """Encode every known folder again, and these, with another model or the same. Ids and labels stay."""
        from retrieval.collection.upkeep import rebuild

        return rebuild(self, folders, None if model is None else _model_or_folder(model), progress)

    def forget(self, *folders: Location) -> IndexReport:
        """Remove the images under these folders from the collection. The files are left alone."""
        from retrieval.collection.upkeep import forget

        return forget(self.folder, [absolute(folder) for folder in folders])

    def search(
        self,
        image: Location | np.ndarray | None = None,
        k: int = 20,
        *,
        by: str = "default",
        id: int | None = None,
        vector: Any = None,
        box: Any = None,
        classes: Names = (),
        without: Names = (),
        min_score: float | None = None,
        clusters: int = 1,
        reach: float = 1.0,
    ) -> Results:
        """Search by an image (a path or an array), an indexed image's id, a vector, or classes alone.

        `box` takes that part of the image as the query. Hits hold all of `classes` and none of `without`.
        The searches by category, labels and clusters give up to k hits for each class. In the last, each
        region is answered by its nearest `clusters` clusters within `reach` times their threshold.
        """
        query = Query(self, by, k, classes, without, min_score)
        return query.answer(image, id, vector, box, clusters, reach)

    def browse(self, label: str | None = None, start: int = 0, count: int = 60) -> list[Hit]:
        """A page of the images of one class, surest first, or of all images in the order of indexing."""
        return Query(self, "default", count, label or ()).page(start)

    def counts(self) -> dict[str, int]:
        """The number of images in which each class was found."""
        return dict(self.snapshot().counts)

    def get(self, id: int) -> Photo:
        return self.get_many([id])[0]

    def get_many(self, ids: Iterable[int]) -> list[Photo]:
        snapshot = self.snapshot()
        return photos_at(self.catalogue, snapshot, np.array([snapshot.checked_row(n) for n in ids], np.int64))

    def find(self, path: Location) -> int | None:
        """The id of the image indexed at a path, or under a name within its folder; None if there is none."""
        snapshot = self.snapshot()
        return id_at(self.catalogue, snapshot, path) or id_named(self.catalogue, snapshot, path)

    def teach(self, name: str) -> Lesson:
        """The feedback search of this name, resumed or new."""
        return self._lessons[name]

    def lessons(self) -> list[str]:
        """The names of the saved feedback searches."""
        return self._lessons.names()

    def export(
        self, path: Location, label: str | None = None, embeddings: bool = False, overwrite: bool = False
    ) -> list[Path]:
        """Write .npz, .parquet, .csv, .mat or .faiss, and give the files. `label` keeps one class."""
        from retrieval.collection.exporting import export

        return export(self.catalogue, self.snapshot(), absolute(path), label, embeddings, overwrite)

    def info(self, check: bool | None = None) -> dict[str, Any]:
        """Counts, size, skipped files and problems. `check` reads every byte: by default if quick."""
        from retrieval.collection.inspection import describe_collection

        return describe_collection(self, check)


def _model_or_folder(model: "Model | Location | None") -> "Model | Path":
    from retrieval.models.stored import locate_model

    return locate_model(model) if model is None or isinstance(model, str | os.PathLike) else model
