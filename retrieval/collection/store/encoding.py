"""A collection's arrays as an `Encoding`, each part of which is checked when it is first read.

Naming a column checks all of it. Taking rows, or asking for `column(name, rows)`, checks only those.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Self

import numpy as np

from retrieval.collection.store.arrays import StoredArray
from retrieval.models.encoding import REGION_ARRAYS, WORD_ARRAYS, Encoding, RegionTable, Rows, WordCodes


class _Stored:
    _arrays: dict[str, StoredArray]  # by the fields that they fill
    _unchecked: Any  # the same record, over the bare arrays

    @classmethod
    def over(cls, unchecked: Any, arrays: dict[str, StoredArray], **others: object) -> Self:
        vars(made := object.__new__(cls)).update(others, _unchecked=unchecked, _arrays=arrays)
        return made

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_") or name not in self._arrays:
            raise AttributeError(name)
        return vars(self).setdefault(name, self._arrays[name].whole())

    def column(self, name: str, rows: Rows | None = ()) -> np.ndarray:
        return getattr(self, name) if rows is None else self._arrays[name].for_rows(self._numbers(rows))

    def _numbers(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, slice):
            return np.arange(*rows.indices(len(self)))
        given = np.asarray(rows)
        return np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64, copy=False).ravel()

    def _check(self, rows: np.ndarray) -> None:
        for array in self._arrays.values():
            array.for_rows(rows)

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values())).unchecked)

    def __getitem__(self, rows: Any) -> Any:
        self._check(self._numbers(rows))
        return self._unchecked[rows]


class _StoredRegions(_Stored, RegionTable):
    pass


class _StoredWords(_Stored, WordCodes):
    def __bool__(self) -> bool:
        return True


class _StoredEncoding(_Stored, Encoding):
    region_table: _StoredRegions
    words: _StoredWords | None

    def __getitem__(self, rows: Rows) -> Encoding:
        self._check(numbers := self._numbers(rows))
        if not all(array.is_checked for array in self.region_table._arrays.values()):
            self.region_table._check(self.region_table.of_images(numbers % max(1, len(self)))[0])
        if self.words:
            self.words._check(numbers)
        return self._unchecked[rows]

    def arrays(self) -> dict[str, np.ndarray]:
        for part in (self, self.region_table, self.words):
            for array in part._arrays.values() if part is not None else ():
                array.whole()
        return self._unchecked.arrays()


def stored_encoding(arrays: Mapping[str, StoredArray], bits: int, classes: int) -> Encoding:
    def filling(record: Any, names: tuple[str, ...]) -> dict[str, StoredArray]:
        return {field.name: arrays[name] for field, name in zip(fields(record), names, strict=True)}

    bare = Encoding.from_arrays({name: x.unchecked for name, x in arrays.items()}, bits, classes)
    return _StoredEncoding.over(
        bare,
        {name: arrays[name] for name in ("embeddings", "sketches", "ranking_codes")},
        codes_by_bits={bits: arrays["semantic_codes"].whole()},
        classes=classes,
        region_table=_StoredRegions.over(bare.region_table, filling(RegionTable, REGION_ARRAYS)),
        words=bare.words and _StoredWords.over(bare.words, filling(WordCodes, WORD_ARRAYS)),
    )
