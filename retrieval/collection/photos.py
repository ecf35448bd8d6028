"""A collection of photographs on disk."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from retrieval.collection.filtering import Conditions, Date, Folders, Names
from retrieval.collection.inspection import describe_collection
from retrieval.collection.learning import Learning
from retrieval.collection.querying import Query, id_at, id_named
from retrieval.collection.reader import Location, Reader
from retrieval.collection.results import IndexReport, Photo, Results, photos_at
from retrieval.collection.saved import saved_as, saved_in, saved_like
from retrieval.collection.sessions import FeedbackSession
from retrieval.collection.store import writer
from retrieval.collection.store.state import State
from retrieval.common.files import absolute
from retrieval.errors import InputError
from retrieval.models.vectors import SKETCH_BITS

if TYPE_CHECKING:
    from retrieval.models.trained import Model


class Collection(Reader):
    """Get one from `create`, `open` or `from_vectors`.

    Any number of threads and processes may read it, and each call sees the latest commit. Only encoding
    and teaching import torch.
    """

    def __init__(self, folder: Location, device: str | None = None, compiled: bool = True) -> None:
        """For one search, a plain scan ends before the `compiled` one has loaded."""
        super().__init__(folder, device, compiled)
        self._learning = Learning(self)

    @classmethod
    def create(
        cls, folder: Location, model: "Model | Location | None" = None, device: str | None = None
    ) -> Self:
        """An empty collection with its own copy of a model: a Model, a run's folder, or a shipped name.

        The default is voc20-siglip2, which can be searched by any word, and downloads 1.5 GB when first used.
        """
        from retrieval.collection.store.models import describe, keep_model
        from retrieval.models.stored import SHIPPED, WORDS_MODEL

        place, given = absolute(folder), _model_or_folder(SHIPPED / WORDS_MODEL if model is None else model)
        describe(given)  # A wrong name is refused before anything is made.
        writer.create(place, lambda: keep_model(place, given))
        return cls.open(folder, model, device)

    @classmethod
    def open(
        cls, folder: Location, model: "Model | Location | None" = None, device: str | None = None
    ) -> Self:
        """If a model is given, it must be the one that the collection was built with."""
        collection = cls(folder, device)
        if model is not None:
            from retrieval.collection.store.models import require_same_model

            given = _model_or_folder(model)
            require_same_model(collection.folder, collection.catalogue.state(), given)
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
        from retrieval.collection.sync.vectors import checked_names, checked_vectors

        vectors = checked_vectors(vectors)
        checked = None if names is None else checked_names(list(names), len(vectors))
        writer.create(absolute(folder), lambda: State(None, "", [], [], SKETCH_BITS, 0))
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

    @property
    def classes(self) -> list[str]:
        return self.catalogue.state().classes

    def add(self, *folders: Location, progress: bool = False) -> IndexReport:
        """Follow what is new, changed, moved or gone in these folders, or in all that are known."""
        from retrieval.collection.sync.membership import photo_folders
        from retrieval.collection.sync.update import update

        paths = photo_folders(folders)
        with self.diagnosing(), writer.writing(self.folder) as catalogue:
            return update(catalogue, lambda: self.model, paths, progress)

    def add_vectors(self, vectors: Any, names: Any = None, photos: Location | None = None) -> IndexReport:
        """For a collection made by `from_vectors`. A known name takes its new vector and keeps its id."""
        from retrieval.collection.sync.vectors import add_vectors

        with writer.writing(self.folder) as catalogue:
            return add_vectors(catalogue, vectors, names, None if photos is None else absolute(photos))

    def rebuild(
        self, *folders: Location, model: "Model | Location | None" = None, progress: bool = False
    ) -> IndexReport:
        """Encode every known folder again, and these, with another model or the same. Ids and labels stay."""
        from retrieval.collection.store.models import kept_model
        from retrieval.collection.sync.membership import photo_folders
        from retrieval.collection.sync.rebuild import rebuild
        from retrieval.models.trained import Model

        paths = photo_folders(folders)
        with self.diagnosing(), writer.writing(self.folder) as catalogue:
            if (state := catalogue.state()).model is None:
                raise InputError(f"{self.folder} was made from vectors. Index them into a new collection.")
            source = kept_model(self.folder, state) if model is None else _model_or_folder(model)
            loaded = Model.load(source, self.device) if isinstance(source, Path) else source
            return rebuild(catalogue, lambda: self.model, loaded, source, paths, progress)

    def forget(self, *folders: Location) -> IndexReport:
        """Remove the images under these folders from the collection. The files are left alone."""
        from retrieval.collection.sync.membership import forget

        with writer.writing(self.folder) as catalogue:
            return forget(catalogue, [absolute(folder) for folder in folders])

    def search(
        self,
        image: Location | np.ndarray | None = None,
        k: int = 20,
        *,
        text: str | None = None,
        by: str = "default",
        id: int | None = None,
        vector: Any = None,
        box: Any = None,
        classes: Names = (),
        without: Names = (),
        min_score: float | None = None,
        clusters: int = 1,
        reach: float = 1.0,
        folder: Folders = (),
        after: Date = None,
        before: Date = None,
    ) -> Results:
        """Search by an image (a path or an array), a text, an indexed image's id, a vector, or filters alone.

        `box` takes that part of the image as the query. Hits hold all of `classes` and none of `without`,
        lie under a `folder`, and were taken from `after` on and before `before`.
        The searches by category, labels and clusters give up to k hits for each class. In the last, each
        region is answered by its nearest `clusters` clusters within `reach` times their threshold.
        """
        with self.diagnosing():
            query = Query(
                self, by, k, Conditions.of(classes, without, folder, after, before), min_score, text
            )
            return query.answer(image, id, vector, box, clusters, reach)

    def browse(self, label: Names | None = None, start: int = 0, count: int = 60, **filters: Any) -> Results:
        """A page of the images of a class, surest first, or of all images in the order of indexing.

        `filters` are `without`, `folder`, `after` and `before`, as in `search`.
        """
        with self.diagnosing():
            return Query(self, "default", count, Conditions.of(label or (), **filters)).page(start)

    def count(self, classes: Names = (), **filters: Any) -> int:
        """How many images pass these filters."""
        with self.diagnosing():
            return Query(self, "default", 0, Conditions.of(classes, **filters)).count()

    def counts(self) -> dict[str, int]:
        """The number of images in which each class was found."""
        return dict(self.snapshot().counts)

    def get(self, id: int) -> Photo:
        return self.get_many([id])[0]

    def get_many(self, ids: Iterable[int]) -> list[Photo]:
        with self.diagnosing():
            snapshot = self.snapshot()
            rows = np.array([snapshot.checked_row(number) for number in ids], np.int64)
            return photos_at(self.catalogue, snapshot, rows)

    def find(self, path: Location) -> int | None:
        """The id of the image indexed at a path, or under a name within its folder; None if there is none."""
        snapshot = self.snapshot()
        return id_at(self.catalogue, snapshot, path) or id_named(self.catalogue, snapshot, path)

    def teach(self, name: str, text: str | None = None) -> FeedbackSession:
        """The feedback search of this name, resumed or new. Any `text` stays in its ranking."""
        session = FeedbackSession(self._learning, saved_as(self.folder, name))
        if text is not None:
            session.describe(text)
        return session

    def lessons(self) -> list[str]:
        """The names of the saved feedback searches."""
        return [saved.name for saved in saved_in(self.folder)]

    def lesson_named(self, name: str) -> FeedbackSession | None:
        """The saved search of this name, in any letter case if that leaves no doubt."""
        saved = saved_like(self.folder, name)
        return None if saved is None else FeedbackSession(self._learning, saved)

    def export_dataset(
        self,
        path: Location,
        classes: Names = (),
        *,
        confirmed_only: bool = False,
        background: int | None = None,
        overwrite: bool = False,
        **filters: Any,
    ) -> list[Path]:
        """Write the images of any of these classes, or of the model's, as COCO, YOLO or a table.

        To train on, it also holds the rejected images, and `background` others that hold none of the classes:
        by default as many as hold one.
        """
        from retrieval.collection.export.datasets import check_dataset_path, write_dataset
        from retrieval.collection.export.labelling import labelled

        check_dataset_path(absolute(path), overwrite)
        with self.diagnosing():
            entries, names = labelled(self, Conditions.of(classes, **filters), confirmed_only, background)
        return write_dataset(entries, path, overwrite, names)

    def export(
        self,
        path: Location,
        label: str | None = None,
        embeddings: bool = False,
        overwrite: bool = False,
        words: bool = False,
    ) -> list[Path]:
        """Write .npz, .parquet, .csv, .mat or .faiss, and give the files. `label` keeps one class.

        `words` adds the word codes and their codebook.
        """
        from retrieval.collection.export.writers import export

        return export(self, absolute(path), label, embeddings, overwrite, words)

    def info(self, check: bool | None = None) -> dict[str, Any]:
        """Counts, size, skipped files and problems. `check` reads every byte: by default if quick."""
        return describe_collection(self, check)


def _model_or_folder(model: "Model | Location") -> "Model | Path":
    from retrieval.models.stored import locate_model

    return locate_model(model) if isinstance(model, str | os.PathLike) else model
