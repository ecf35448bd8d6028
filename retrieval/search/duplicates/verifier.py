"""Verdicts on pairs of files: from the store, or else by aligning and comparing them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from retrieval.common.progress import progress_bar
from retrieval.common.threads import default_threads
from retrieval.data.dataset import Problem
from retrieval.data.images import ImageError, opened
from retrieval.search.duplicates.keypoints import LAYOUT, Outline, alignments, layout_vectors, outline_of
from retrieval.search.duplicates.pixels import COLOURS, PRINT_SIDE, READ_SIDE, Pixels, Verdict, compare
from retrieval.search.duplicates.verdicts import Verdicts

HELD_PIXELS = 2048  # pictures, of about 200 kB
HELD_OUTLINES, HELD_IN_DETAIL = 16_384, 16
LATELY = 2**19  # pairs, which then move from a set into a sorted array
BATCH = 256  # pictures or pairs between two commits
_RELATIONS = "alike", "shots", "copies"


class Verifier:
    """Of n distinct pictures, each known by its digest and the paths that should hold it."""

    def __init__(
        self, digests: Sequence[bytes], paths: Callable[[int], Sequence[str]], store: Verdicts, progress: bool
    ) -> None:
        self.digests, self.paths, self.store, self.progress = digests, paths, store, progress
        self.problems: dict[str, Problem] = {}
        known = store.numbers()
        self.numbers = np.array([known.get(digest, 0) for digest in digests], np.int64)  # 0 until it is read
        decode = msgspec.json.Decoder(Verdict).decode
        self._verdicts: dict[int, Verdict] = {pair: decode(x) for pair, x in store.aligned()}
        self._unrelated, self._lately_unrelated = store.unrelated(), set[int]()
        self._pixels, self._holding = OrderedDict[int, Pixels](), threading.Lock()
        self._outline = lru_cache(HELD_OUTLINES)(lambda number: Outline.unpack(*store.outline(number)))
        self._in_detail = lru_cache(HELD_IN_DETAIL)(
            lambda at: np.array(self._read(at, PRINT_SIDE)[0].convert("L"))
        )

    def read_new(self) -> np.ndarray:
        """Outline the pictures that have no outline. Gives the places of all that have one now."""

        def packed(place: int) -> tuple[bytes, Any]:
            pixels = self._pixels_of(place)
            return self.digests[place], pixels and outline_of(pixels.grey).pack()

        new = np.flatnonzero(self.numbers == 0).tolist()
        with progress_bar("Reading" if self.progress else None, len(new)) as advance:
            for places, outlines in _in_batches(packed, new, lambda place: (place,)):
                numbers = self.store.add_outlines(x for x in outlines if x[1])
                self.numbers[places] = [numbers.get(digest, 0) for digest, _ in outlines]
                advance(len(places))
        return np.flatnonzero(self.numbers)

    def layouts(self) -> np.ndarray:
        layouts = self.store.layouts(self.numbers, LAYOUT**2)
        return np.concatenate([layout_vectors(x) for x in np.array_split(layouts, 1 + len(layouts) // 4096)])

    def may_align(self, pairs: np.ndarray) -> np.ndarray:
        """For (m, 2) places, False where they are known not to."""
        keys = self._keys(pairs)
        if not len(self._unrelated):
            return np.ones(len(keys), bool)
        return self._unrelated.take(self._unrelated.searchsorted(keys), mode="clip") != keys

    def verdicts(self, pairs: Any) -> list[Verdict | None]:
        """For (m, 2) places. None if the two do not align, or one cannot be read."""
        pairs = np.reshape(pairs, (-1, 2)).astype(np.int64)
        keys, swapped = self._keys(pairs).tolist(), np.greater(*self.numbers[pairs].T)
        ordered = np.where(swapped[:, None], pairs[:, ::-1], pairs).tolist()
        asked = zip(keys, ordered, self.may_align(pairs), strict=True)
        new = {key: pair for key, pair, may in asked if may and not self._is_judged(key)}

        def arguments(key: int) -> tuple:
            return *new[key], self._outline(key >> 32), self._outline(key & 0xFFFFFFFF)

        for some, found in _in_batches(self._judge, list(new), arguments):
            judged = list(zip(some, found, strict=True))
            aligned = {key: verdict for key, verdict in judged if verdict}
            packed = {key: msgspec.json.encode(verdict) for key, verdict in aligned.items()}
            self.store.add_verdicts(packed, unrelated := [key for key, x in judged if x is None])
            self._verdicts |= aligned
            self._lately_unrelated.update(unrelated)
        if len(self._lately_unrelated) > LATELY:
            self._unrelated = np.sort(np.append(self._unrelated, [*self._lately_unrelated]), kind="stable")
            self._lately_unrelated.clear()
        known = map(self._verdicts.get, keys)
        return [x.swapped() if x and turn else x for x, turn in zip(known, swapped, strict=True)]

    def _is_judged(self, key: int) -> bool:
        return key in self._verdicts or key in self._lately_unrelated

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        first, second = self.numbers[pairs].T
        return np.minimum(first, second) << 32 | np.maximum(first, second)

    def _judge(self, first: int, second: int, one: Outline, other: Outline) -> Any:
        """False if a file cannot be read, which is no verdict."""
        verdicts = []
        for map in alignments(one, other):
            if not ((left := self._pixels_of(first)) and (right := self._pixels_of(second))):
                return False
            try:
                verdicts.append(verdict := compare(left, right, map))
            except ImageError:
                return False
            if verdict.relation == "copies" or verdict.agreement > 0.95:  # No other map would fit better.
                break
        return max(verdicts, key=lambda x: (_RELATIONS.index(x.relation), x.agreement), default=None)

    def _pixels_of(self, place: int) -> Pixels | None:
        if (pixels := self._pixels.get(place)) is None:
            try:
                image, size = self._read(place, READ_SIDE)
            except ImageError:
                return None
            grey = np.asarray(image.convert("L"))
            colours = np.asarray(image.resize((COLOURS, COLOURS), Image.Resampling.BOX))
            pixels = Pixels(
                grey, colours, size, lambda: grey if max(size) <= READ_SIDE else self._in_detail(place)
            )
        with self._holding:
            self._pixels[place] = pixels
            self._pixels.move_to_end(place)
            if len(self._pixels) > HELD_PIXELS:
                self._pixels.popitem(last=False)
        return pixels

    def _read(self, place: int, side: int) -> tuple[Image.Image, tuple[int, int]]:
        for path in self.paths(place):
            try:
                with opened(path, whole=True) as picture:
                    if picture.digest() != self.digests[place].hex():
                        raise changed_error(path)
                    size = picture.header()[0]
                    return picture.shrunk(side).copy(), size
            except ImageError as error:
                self.note(path, last := error)
        raise last

    def note(self, path: str, error: ImageError) -> None:
        self.problems[path] = Problem(path, error.cause, error.detail)


def changed_error(path: str) -> ImageError:
    return ImageError(path, "changed", "it has changed since it was indexed")


def _in_batches(work: Callable, jobs: list, arguments: Callable[[Any], tuple]) -> Iterator[tuple[list, list]]:
    """Some jobs at a time with their results. `arguments` runs on this thread, which owns the store."""
    threads = default_threads()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(jobs), BATCH):
            given = [*map(arguments, some := jobs[start : start + BATCH])]
            # A pair takes too little time to be handed over by itself.
            parts = [given[at : at + 4] for at in range(0, len(given), 4)]
            yield some, [x for part in pool.map(lambda part: [work(*x) for x in part], parts) for x in part]
