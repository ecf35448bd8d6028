"""From links to groups. Every member is verified against the one to keep, so no chain leads to a stranger."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from retrieval.search.duplicates.pixels import Side, Verdict
from retrieval.search.duplicates.verifier import Verifier

WHOLE = 0.98  # A picture that shows this share of another shows it all.
SHARPER = 1.1  # times the pixels
MOST_CHANGES = 4  # of the one to keep, while a group is gathered


class File(NamedTuple):
    """What decides between copies that show as much, as sharply."""

    length: int
    modified: int  # nanoseconds
    is_raw: bool


class Star(NamedTuple):
    keep: int
    others: dict[int, Verdict]  # from the one to keep to each


def sides_of(verdict: Verdict) -> tuple[Side, Side]:
    assert verdict.sides
    return verdict.sides


def differences(verdict: Verdict) -> list[str]:
    """How the second of two copies differs from the first."""
    kept, other = sides_of(verdict)
    found = {
        "cropped": min(kept.shared, other.shared) < WHOLE,
        "mirrored": verdict.mirrored,
        "turned": verdict.turned,
        "edited": verdict.edited or (kept.framed != other.framed and not verdict.turned),
    }
    return [name for name, holds in found.items() if holds] or ["saved again"]


def stars(verifier: Verifier, links: Iterable[tuple[int, int]], files: Mapping[int, File]) -> Iterator[Star]:
    """Only the places in `files` are grouped. One that is in no group still passes links on."""
    linked = defaultdict[int, list[int]](list)
    for first, second in links:
        linked[first].append(second)
        linked[second].append(first)
    free, passing = linked.keys() & files.keys(), linked.keys() - files.keys()

    def gather(keep: int) -> dict[int, Verdict]:
        others, seen, reached = dict[int, Verdict](), {keep}, [keep]
        while frontier := sorted({x for place in reached for x in linked[place]} - seen):
            seen.update(frontier)
            asked = [place for place in frontier if place in free]
            verdicts = zip(asked, verifier.verdicts([(keep, place) for place in asked]), strict=True)
            others |= {place: x for place, x in verdicts if x and x.relation == "copies"}
            reached = [place for place in frontier if place in others or place in passing]
        return others

    for keep in sorted(free, key=lambda place: (-files[place].length, place)):
        while keep in free:
            star = _best_star(keep, gather, files)
            free -= {star.keep, *star.others}
            if star.others:
                yield star
            else:
                passing.add(star.keep)


def _best_star(keep: int, gather: Callable[[int], dict[int, Verdict]], files: Mapping[int, File]) -> Star:
    tried = {keep}
    while True:
        others = gather(keep)
        gains = {place: _gain(verdict, files[keep], files[place]) for place, verdict in others.items()}
        better = [place for place, gain in gains.items() if gain > (0,) * len(gain) and place not in tried]
        if not better or len(tried) > MOST_CHANGES:
            # Whatever still shows more is no spare.
            return Star(keep, _overlapping({x: others[x] for x, gain in gains.items() if gain[0] <= 0}))
        tried.add(keep := max(better, key=gains.__getitem__))


def _gain(verdict: Verdict, kept_file: File, file: File) -> tuple[float, ...]:
    """What the second of two copies has over the first, in the order in which it counts."""
    kept, other = sides_of(verdict)
    more, sharper = math.log(kept.shared / other.shared), math.log(other.pixels / kept.pixels)
    is_altered = verdict.edited or verdict.mirrored or verdict.turned
    return (
        more if abs(more) > -math.log(WHOLE) else 0,
        file.is_raw - kept_file.is_raw,
        sharper if abs(sharper) > math.log(SHARPER) else 0,
        kept.framed - other.framed,
        kept_file.modified - file.modified if is_altered else 0,  # An edit comes after its original.
        file.length - kept_file.length,
    )


def _overlapping(others: dict[int, Verdict]) -> dict[int, Verdict]:
    """Without those that have nothing in common with another, as the parts of a collage have not."""
    if not others:
        return others
    boxes = np.array([sides_of(verdict)[0].box for verdict in others.values()])
    room = np.minimum(boxes[:, 2:] - boxes[:, :2].max(0), boxes[:, 2:].min(0) - boxes[:, :2])
    return {x: others[x] for x, fits in zip(others, (room > 0.02).all(1), strict=True) if fits}
