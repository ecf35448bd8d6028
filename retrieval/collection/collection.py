"""A collection of photographs on disk."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from retrieval.collection.inspection import describe_collection
from retrieval.collection.query.labelling import dataset_rows, label_images, labelling_classes, locate_objects
from retrieval.collection.query.locating import Locating, locating_for
from retrieval.collection.query.names import TAUGHT
from retrieval.collection.query.pictures import id_of
from retrieval.collection.query.plan import Plan
from retrieval.collection.query.query import Location, Names, Query
from retrieval.collection.query.results import Results
from retrieval.collection.query.selection import Selection
from retrieval.collection.records import Hit, IndexReport, Located, Photo, photos_at
from retrieval.collection.searchable import Searchable
from retrieval.collection.store import writer
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.checks import store_problems
from retrieval.collection.store.state import State
from retrieval.collection.teaching.files import file_for, file_like, files_in
from retrieval.collection.teaching.loaded import LoadedSearches
from retrieval.collection.teaching.taught_search import TaughtSearch
from retrieval.common.files import absolute
from retrieval.errors import DamageError, InputError
from retrieval.models.vectors import SKETCH_BITS

if TYPE_CHECKING:
    from retrieval.collection.query.duplicates import Duplicates
    from retrieval.models.trained import Model
    from retrieval.search.locating import Locator


class Collection:
    """Get one from `create`, `open` or `from_vectors`.

    Any number of threads and processes may read it, and each call sees the latest commit. Only encoding
    and teaching import torch.
    """

    def __init__(self, folder: Location, device: str | None = None, compiled: bool = True) -> None:
        """For one search, a plain scan ends before the `compiled` one has loaded."""
        self.folder, self.device, self._compiled = absolute(folder), device, compiled
        self.catalogue, self._loaded = Catalogue(self.folder), LoadedSearches(self.snapshot, device)
        self._snapshot: Searchable | None = None
        self._model: Model | None = None
        self._locator: Locator | None = None
        self._loading = threading.Lock()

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

    @property
    def model(self) -> "Model":
        """Loaded when first needed, and again after a rebuild with another."""
        from retrieval.collection.store.models import describe, kept_model

        state = self.catalogue.state()
        if state.model is None:
            raise InputError(
                f"{self.folder} was made from vectors and has no model to encode pictures with. "
                "Give it vectors, or search by one of its own items."
            )
        with self._loading:
            if self._model is None or describe(self._model).model_identity != state.model_identity:
                place = kept_model(self.folder, state)
                from retrieval.models.trained import Model

                self._model = Model.load(place, self.device)
            return self._model

    def locator(self, detector: str | Path | None = None) -> "Locator":
        """The second stage. It keeps its networks until the model or the detector changes."""
        from retrieval.search.locating import renewed

        state = self.catalogue.state()
        head = state.fingerprint if state.category_bits else None
        self._locator = renewed(self._locator, lambda: self.model, head, detector, self.device)
        return self._locator

    def snapshot(self) -> Searchable:
        """The arrays as of the latest commit."""
        with self.catalogue.transaction():
            if self._snapshot is None or self._snapshot.revision != self.catalogue.revision():
                self._snapshot = Searchable(self.catalogue, self.device, self._compiled)
            return self._snapshot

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

    def search(self, image: Any = None, k: int = 20, **options: Any) -> Results:
        """The best k by pictures, texts or filters alone; k for each class by category, labels or clusters.

        Give a `Query`, or the arguments of `Query`: an image, `text`, `id`, `vector`, `box`, `by`,
        `classes`, `without`, `folder`, `after`, `before`, `min_score`, `clusters` and `reach`.
        """
        with self.diagnosing():
            plan = Plan(Query.of_search(image, **options), [self], k)
            return plan.results([search() for search in plan.searches])

    def browse(
        self, label: Query | Names | None = None, start: int = 0, count: int = 60, **filters: Any
    ) -> Results:
        """A page of the images of some classes, surest first, or of all images in the order of indexing.

        Here and below, `filters` are `without`, `folder`, `after`, `before` and `min_score`, as in `search`.
        """
        with self.diagnosing():
            plan = Plan(Query.of_filters(label, **filters), [self], count, start)
            return plan.results([search() for search in plan.searches])

    def count(self, classes: Query | Names = (), **filters: Any) -> int:
        """How many images pass these filters."""
        with self.diagnosing():
            return Selection(Query.of_filters(classes, **filters), self).warn().count()

    def locate(
        self,
        images: Iterable[Hit | Photo | int],
        classes: Query | Names = (),
        detector: str | Path | None = None,
    ) -> list[list[Located]]:
        """For each hit or id, every object of these classes or words, or of the model's classes, best first.

        A word needs a `detector`. The default one downloads 0.6 GB when first used.
        """
        if isinstance(images, Hit | Photo | str) or not isinstance(images, Iterable):
            raise InputError("locate takes a list of hits or ids. For one image, give a list of one.")
        with self.diagnosing():
            query = classes if isinstance(classes, Query) else Query(classes=classes)
            selection = Selection(query, self).warn()
            ids = [x.id if isinstance(x, Hit | Photo) else x for x in images]
            return locate_objects(selection, labelling_classes(selection), ids, Locating(detector))

    def counts(self) -> dict[str, int]:
        """The number of images in which each class was found."""
        return dict(self.snapshot().counts)

    def get(self, id: int) -> Photo:
        return self.get_many([id])[0]

    def get_many(self, ids: Iterable[int]) -> list[Photo]:
        with self.diagnosing():
            snapshot = self.snapshot()
            rows = np.array([snapshot.checked_row(number) for number in ids], np.int64)
            return photos_at(snapshot, rows)

    def find(self, path: Location) -> int | None:
        """The id of the image indexed at a path, or under a name within its folder; None if there is none."""
        return id_of(self.snapshot(), path)

    def duplicates(
        self,
        folder: Any = None,
        against: Any = None,
        *,
        shots: bool = False,
        min_score: float | None = None,
        progress: bool = False,
    ) -> "Duplicates":
        """Groups of copies, whatever was done to them: among all images, or those under some folders.

        With `against`, only the groups that reach from there into those other folders. `shots` also lists
        other shots of one scene. Vectors have no pixels to verify, so they are grouped from `min_score` on.
        """
        from retrieval.collection.query.duplicates import find_duplicates

        with self.diagnosing():
            snapshot = self.snapshot()
            masks = [
                snapshot.within(Selection(Query(folder=x), self, (), snapshot).query.folders, None, None)
                for x in (folder, against)
            ]
            return find_duplicates(snapshot, masks[0], masks[1], shots, min_score, progress)

    def teach(self, name: str, text: str | None = None) -> TaughtSearch:
        """The taught search of this name, resumed or new. Any `text` stays in its ranking."""
        taught = TaughtSearch(file_for(self.folder, name), self, self._loaded)
        if text is not None:
            taught.describe(text)
        return taught

    def taught_searches(self) -> list[str]:
        return [file.name for file in files_in(self.folder)]

    def taught_search(self, name: str) -> TaughtSearch | None:
        """The saved one that a filter means by this name: in any letter case, and perhaps after "taught:"."""
        file = file_like(self.folder, name) or file_like(self.folder, name.removeprefix(TAUGHT))
        return None if file is None else TaughtSearch(file, self, self._loaded)

    def export_dataset(
        self,
        path: Location,
        classes: Query | Names = (),
        *,
        confirmed_only: bool = False,
        background: int | None = None,
        overwrite: bool = False,
        pictures: bool = True,
        locate: bool = True,
        detector: str | Path | None = None,
        **filters: Any,
    ) -> list[Path]:
        """Write the images of any of these classes, or of the model's, as COCO, YOLO or a table.

        To train on, it also holds the rejected images, and `background` others that hold none of the classes:
        by default as many as hold one. COCO and YOLO get a folder with copies of the `pictures`.
        Every object gets its box, as from `locate`.
        """
        from retrieval.collection.export.datasets import dataset_writer

        write, locating = dataset_writer(path, overwrite, pictures), locating_for(path, locate, detector)
        with self.diagnosing():
            selection = Selection(Query.of_filters(classes, **filters), self).warn()
            rows = dataset_rows(selection, names := labelling_classes(selection), confirmed_only, background)
            photos = photos_at(selection.snapshot, rows)
            labelled = label_images(selection, names, photos, confirmed_only, locating)
        return write(labelled)

    def export(
        self,
        path: Location,
        label: Query | Names | None = None,
        embeddings: bool = False,
        overwrite: bool = False,
        words: bool = False,
        **filters: Any,
    ) -> list[Path]:
        """Write the codes as .npz, .parquet, .csv, .mat or .faiss, and give the files.

        `label` keeps one class, and `words` adds the word codes and their codebook.
        """
        from retrieval.collection.export.codes.table import gathered
        from retrieval.collection.export.codes.writers import code_writer

        write = code_writer(absolute(path), embeddings, overwrite, words)
        selection = Selection(Query.of_filters(label, **filters), self).warn()
        if selection.wanted[1:]:
            raise InputError("Codes are exported for one class or for all. A dataset may have several.")
        snapshot = selection.snapshot
        only = selection.classes(selection.wanted)[0].label if selection.wanted and snapshot.count else None
        return write(gathered(snapshot, selection.allowed, only, embeddings, words))

    def info(self, check: bool | None = None) -> dict[str, Any]:
        """Counts, size, skipped files and problems. `check` reads every byte: by default if quick."""
        return describe_collection(self.catalogue, self.snapshot, check)

    @contextmanager
    def diagnosing(self) -> Iterator[None]:
        """A large collection is not read whole when opened, so its damage may first show as any error."""
        try:
            yield
        except InputError:
            raise
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
            if problems := store_problems(self.catalogue):
                raise DamageError(problems[0]) from error
            raise


def _model_or_folder(model: "Model | Location") -> "Model | Path":
    from retrieval.models.stored import locate_model

    return locate_model(model) if isinstance(model, str | os.PathLike) else model
