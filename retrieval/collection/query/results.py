"""A list of hits, with how the query was read and where its matches end."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, SupportsIndex, overload

from retrieval.collection.export.labels import COLUMNS, LabelledImages, table_rows
from retrieval.collection.query.locating import Locating, locating_for
from retrieval.collection.records import Found, Hit, Located
from retrieval.errors import InputError

Labeller = Callable[[Sequence[Hit], Locating | None], LabelledImages]
HitLocator = Callable[[Sequence[Hit], Locating], list[list[Located]]]


class Results(list[Hit]):
    """The hits, best first; where `grouped`, class by class."""

    grouped = False
    searched = 0  # how many images passed the filters
    pictures: Sequence[list[Found]] = ()  # the objects in each of the query's: its images, and then its ids
    notes: Sequence[str] = ()  # how the query was read, and hints about its names
    matches: int | None = None  # in a search by texts, how many hits show them. The rest only come closest.
    matches_well: bool | None = None  # and whether even the best hit is likely to

    def __init__(
        self, hits: Iterable[Hit] = (), labeller: Labeller | None = None, locator: HitLocator | None = None
    ) -> None:
        super().__init__(hits)
        self._labeller, self._locator = labeller, locator
        self.headings: dict[str, str] = {}  # for each cluster, the query's classes that it answers

    @property
    def objects(self) -> list[Found]:
        return [found for picture in self.pictures for found in picture]

    @overload
    def __getitem__(self, place: SupportsIndex) -> Hit: ...

    @overload
    def __getitem__(self, place: slice) -> "Results": ...

    def __getitem__(self, place: Any) -> Any:
        return self.at(range(len(self))[place]) if isinstance(place, slice) else super().__getitem__(place)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_labeller": None, "_locator": None}  # An open collection cannot be pickled.

    def at(self, places: Sequence[int]) -> "Results":
        """Some of the hits, as results of the same query."""
        vars(part := Results(map(super().__getitem__, places))).update(vars(self))
        if self.matches is not None:
            part.matches = sum(place < self.matches for place in places)
        return part

    def groups(self) -> dict[str | None, list[Hit]]:
        """The hits under each class, or all under None if the search does not group them."""
        groups: dict[str | None, list[Hit]] = {}
        for hit in self:
            groups.setdefault(hit.label if self.grouped else None, []).append(hit)
        return groups

    def summary(self) -> dict[str, Any]:
        return (
            {"hits": [hit.summary() for hit in self], "objects": [x.summary() for x in self.objects]}
            | ({} if self.matches is None else {"matches": self.matches, "matches_well": self.matches_well})
            | ({"notes": list(self.notes)} if self.notes else {})
        )

    def labelled(self, locating: Locating | None = None) -> LabelledImages:
        """Each image once, labelled with the query's texts and classes, or else with the model's classes."""
        if self._labeller is None:
            raise InputError("A copy of some hits has no collection to take labels from. Search again.")
        firsts: dict[str, Hit] = {}
        for hit in self:
            firsts.setdefault(hit.path, hit)
        classes, images = self._labeller(list(firsts.values()), locating)
        return LabelledImages(classes, [x._replace(hit_score=firsts[x.path].score) for x in images])

    def export(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        pictures: bool = True,
        locate: bool | None = None,
        detector: str | Path | None = None,
    ) -> list[Path]:
        """Write the `labelled` images as COCO (.json), YOLO (.yaml) or a table (.csv), and give the files.

        By default, objects are located for COCO and YOLO, and a table has the rough boxes.
        """
        from retrieval.collection.export.datasets import dataset_writer

        write = dataset_writer(path, overwrite, pictures)
        if locate is None:
            locate = Path(path).suffix.lower() != ".csv" or detector is not None
        return write(self.labelled(locating_for(path, locate, detector)))

    def locate(self, detector: str | Path | None = None) -> list[list[Located]]:
        """For each hit, every object of the query's texts and classes, or else of the model's classes."""
        if self._locator is None:
            raise InputError("These hits do not say what to look for. Use `photos.locate(hits, name)`.")
        return self._locator(self, Locating(detector))

    def to_pandas(self) -> Any:
        """The exported table as a DataFrame."""
        try:
            import pandas
        except ImportError as error:
            raise InputError("A DataFrame needs pandas: pip install pandas") from error
        return pandas.DataFrame(table_rows(self.labelled()), columns=list(COLUMNS))

    def _repr_html_(self) -> str:
        from retrieval.collection.export.notebook import gallery

        return gallery(self, self.notes, self.matches)
