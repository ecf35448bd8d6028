"""What is in a file, and where its encoding lies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from retrieval.collection.sync.scanning import File
from retrieval.models.encoding import Encoding


class Content(NamedTuple):
    digest: bytes
    width: int
    height: int
    source: Callable[[], Encoding] | None = None  # None if it has no encoding that can be read
    row: int = -1
    # If it has just been decoded. Otherwise the catalogue has them, unless an older release indexed it.
    taken: str | None = None
    fingerprint: bytes | None = None


class Arrival(NamedTuple):
    """A new or touched file that has been read."""

    file: File
    content: Content


def records_of(contents: Iterable[Content]) -> Iterator[tuple]:
    """For the catalogue's table of contents."""
    return ((x.digest, x.taken, x.fingerprint) for x in contents if x.fingerprint)


def gather(contents: Sequence[Content]) -> Encoding:
    """Their rows in order, taken from each source in one step."""
    sources: dict[Callable[[], Encoding], list[int]] = {}
    for place, content in enumerate(contents):
        assert content.source is not None
        sources.setdefault(content.source, []).append(place)
    parts = [source()[[contents[place].row for place in places]] for source, places in sources.items()]
    rows, places = Encoding.concatenate(parts), np.concatenate(list(sources.values()))
    return rows if (np.diff(places) > 0).all() else rows[np.argsort(places)]
