"""Which file is which photograph. It only computes: nothing here reads a folder or writes a record.

An image is loose if its file is no longer where it was, as it was. An arrival takes the id of a loose image
by the strongest evidence that there is, and each id goes to one file. Embeddings only suggest pairs, as a
form with other figures is as close as a copy. Digests and fingerprints of the pixels decide.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial

import numpy as np

from retrieval.collection.store.catalogue import Image
from retrieval.collection.sync.contents import Arrival, Content, gather
from retrieval.data.images import fingerprints
from retrieval.data.images.dates import NO_TIME

# Cosines of embeddings. They decide alone only for an image that has no fingerprint yet.
SAME_PIXELS = 0.9995  # above which two files differ only in their tags
OTHER_FORMAT = 0.995  # the same, if they were encoded in different number formats
SAME_PICTURE = 0.97  # and above which a file that was saved again under its name is the same picture
BLOCK = 256  # arrivals compared at a time

Waiting = dict[int, Arrival]  # by their places in the list
Free = dict[int, Image]  # by id
Pairs = Iterator[tuple[int, int]]  # an arrival's place, and the id that it takes
Test = Callable[[Arrival, Image, float], bool]  # whether they are one picture, given their cosine
Recorded = Callable[[list[bytes]], Iterator[tuple[bytes, str, bytes]]]  # digests' dates and fingerprints


class Plan:
    """`embedded` gives the rows of `embeddings` that hold the loose images, where there are any.

    The `vanished` ones were in the collection until now, and their folders are within reach.
    """

    def __init__(
        self,
        loose: Sequence[Image],
        vanished: set[int],
        embedded: dict[int, int],
        embeddings: np.ndarray,
        recorded: Recorded,
    ) -> None:
        self.loose, self._rows, self._embeddings = loose, embedded, embeddings
        self._vanished, self._images = vanished, {image.id: image for image in loose}
        self._record = cache(lambda digest: next(recorded([digest]), (digest, None, None))[1:])
        self._digests = {image.digest[:-1] for image in loose}
        self._by_place, self._by_size = defaultdict(list), defaultdict(list)
        for image in sorted(loose, key=lambda image: (-image.present, -image.id)):
            if image.id in embedded:
                self._by_place[image.folder, image.name].append(image.id)
                self._by_size[image.width, image.height].append(image.id)

    def contenders(self, arrivals: Sequence[Arrival]) -> set[int]:
        """The places of those that could take an id. The others are new, whatever else arrives."""
        if not self.loose:
            return set()
        others = {place: x for place, x in enumerate(arrivals) if x.content.digest[:-1] not in self._digests}
        named = {place for place, (file, _) in others.items() if (file.folder, file.name) in self._by_place}
        alike = self._alike_anywhere(lambda *_: True, others, self._rows)
        return set(range(len(arrivals))) - others.keys() | named | {place for place, _ in alike}

    def owners(self, arrivals: Sequence[Arrival], kept: Collection[int] = ()) -> list[Image | None]:
        """The image that each arrival is, or None for a new one. The ids in `kept` are not to be had."""
        waiting, owners = dict(enumerate(arrivals)), list[Image | None]([None] * len(arrivals))
        present, gone = ({x.id: x for x in self.loose if x.present == p and x.id not in kept} for p in (1, 0))
        # A photograph whose tags were edited keeps its id, though a copy of its old file has turned up.
        rules: list[Callable[[Waiting, Free], Pairs]] = [
            partial(_same_digest, lambda folder, name: (folder, name)),
            partial(self._alike_in_place, self._same_pixels),
            partial(_same_digest, lambda _, name: name),
            partial(_same_digest, lambda _, name: name.rpartition(b"/")[2]),
            partial(_same_digest, lambda *_: None),
            partial(self._alike_anywhere, self._same_pixels),
        ]
        saved_again = partial(self._alike_in_place, self._saved_again)
        turns = [(rule, free) for free in (present, gone) for rule in rules]
        turns += [(self._alike_and_vanished, present), (saved_again, present), (saved_again, gone)]
        for rule, free in turns:
            # A rule sees each id go as it yields it.
            for place, number in rule(dict(waiting), free) if waiting and free else ():
                if waiting.pop(place, None):
                    owners[place] = free.pop(number)
        return owners

    def _same_pixels(self, arrival: Arrival, image: Image, cosine: float) -> bool:
        pair = self._fingerprints(arrival.content, image)
        return fingerprints.same_pixels(*pair) if pair else cosine > SAME_PIXELS

    def _saved_again(self, arrival: Arrival, image: Image, cosine: float) -> bool:
        """Frames from a tripod may differ by no more than noise, but they differ in name, or in time."""
        if cosine <= SAME_PICTURE or not (pair := self._fingerprints(arrival.content, image)):
            return cosine > SAME_PICTURE
        times = {
            arrival.content.taken or self._record(arrival.content.digest)[0],
            self._record(image.digest)[0],
        }
        is_alike = _stem(arrival.file.name) == _stem(image.name) and len(times - {NO_TIME}) < 2
        return is_alike and fingerprints.saved_again(*pair)

    def _fingerprints(self, content: Content, image: Image) -> tuple[bytes, bytes] | None:
        new, old = content.fingerprint or self._record(content.digest)[1], self._record(image.digest)[1]
        return (new, old) if new and old and fingerprints.are_comparable(new, old) else None

    def _alike_in_place(self, test: Test, waiting: Waiting, free: Collection[int]) -> Pairs:
        named = {p: x for p, x in waiting.items() if (x.file.folder, x.file.name) in self._by_place}
        for places, embeddings in _blocks(named):
            for place, embedding in zip(places, embeddings, strict=True):
                file = named[place].file
                for number in self._by_place[file.folder, file.name]:
                    cosine = self._embeddings[self._rows[number]] @ embedding
                    if number in free and test(named[place], self._images[number], cosine):
                        yield place, number

    def _alike_and_vanished(self, waiting: Waiting, free: Free) -> Pairs:
        """A frame of the same burst can be as close, so only an image that has just vanished is taken so."""
        ids = self._vanished.intersection(free)
        for place, number in self._alike_anywhere(self._saved_again, waiting, ids):
            ids.remove(number)
            yield place, number

    def _alike_anywhere(self, test: Test, waiting: Waiting, free: Collection[int]) -> Pairs:
        groups: dict[tuple[int, int], Waiting] = defaultdict(dict)
        for place, arrival in waiting.items():
            groups[arrival.content.width, arrival.content.height][place] = arrival
        for size in groups.keys() & self._by_size.keys():
            ids = [number for number in self._by_size[size] if number in free]
            stored = self._embeddings[[self._rows[number] for number in ids]]
            for places, embeddings in _blocks(groups[size] if ids else {}):
                for place, cosines in zip(places, embeddings @ stored.T, strict=True):
                    near = np.flatnonzero(cosines > OTHER_FORMAT)
                    for at in near[np.argsort(-cosines[near], kind="stable")]:
                        if ids[at] in free and test(waiting[place], self._images[ids[at]], cosines[at]):
                            yield place, ids[at]
                            break


def _stem(name: bytes) -> bytes:
    return name.rpartition(b"/")[2].rpartition(b".")[0]


def _same_digest(key: Callable[[int, bytes], object], waiting: Waiting, free: Free) -> Pairs:
    """Among copies, the `key` of their folders and names must agree too.

    A digest's last byte also says how a sidecar turns the picture.
    """
    ids = defaultdict(list)
    for image in sorted(free.values(), reverse=True):
        ids[image.digest[:-1], key(image.folder, image.name)].append(image.id)
    for place, (file, content) in waiting.items():
        if alike := ids.get((content.digest[:-1], key(file.folder, file.name))):
            yield place, alike.pop()


def _blocks(waiting: Waiting) -> Iterator[tuple[list[int], np.ndarray]]:
    """The places of those that have encodings, and their embeddings."""
    places = [place for place, arrival in waiting.items() if arrival.content.source]
    for start in range(0, len(places), BLOCK):
        some = places[start : start + BLOCK]
        yield some, gather([waiting[place].content for place in some]).embeddings
