"""What searching and teaching need of an open collection: its latest commit, and its model."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.checks import store_problems
from retrieval.collection.view import View
from retrieval.common.files import absolute
from retrieval.errors import DamageError, InputError
from retrieval.search.searcher import Taught

if TYPE_CHECKING:
    from retrieval.models.trained import Model

Location = str | os.PathLike[str]


class Lesson(ABC):
    """What a filter needs of a taught search."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def as_class(self, snapshot: View) -> Taught:
        """For the images of its own collection, or of another with the same model."""


class Reader(ABC):
    def __init__(self, folder: Location, device: str | None = None, compiled: bool = True) -> None:
        self.folder, self.device, self._compiled = absolute(folder), device, compiled
        self.catalogue = Catalogue(self.folder)
        self._snapshot: View | None = None
        self._model: Model | None = None
        self._loading = threading.Lock()

    def snapshot(self) -> View:
        """The arrays as of the latest commit."""
        with self.catalogue.transaction():
            if self._snapshot is None or self._snapshot.revision != self.catalogue.revision():
                self._snapshot = View(self.catalogue, self.device, self._compiled)
            return self._snapshot

    @abstractmethod
    def lessons(self) -> list[str]: ...

    @abstractmethod
    def lesson_named(self, name: str) -> Lesson | None: ...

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
