"""Equal codes, searched once. Learned codes repeat heavily.

Groups are numbered in the order of their first rows. A group that is ahead of another in (distance, number)
then holds a row ahead of all the other's rows, so the k nearest rows always lie in the k nearest groups.
"""

from typing import NamedTuple

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.index.kernels.bits import ROW_BITS, as_words

LOW_HALF = 2**32 - 1
MIN_CODES = 4096  # fewer are scanned in less time than a call takes
MAX_DISTINCT = 0.6  # above this share, the shorter scan does not pay for listing the members


class Groups(NamedTuple):
    """Group g is the ascending rows members[starts[g] : starts[g + 1]]."""

    starts: np.ndarray
    members: np.ndarray


def group_equal(codes: np.ndarray) -> Groups | None:
    """The groups of (n, bytes) codes, or None if too few repeat for that to save time."""
    if len(codes) < MIN_CODES:
        return None
    most = int(MAX_DISTINCT * len(codes))
    table = np.full(1 << (3 * most // 2).bit_length(), -1)
    numbers = np.empty(len(codes), np.int64)
    if not _number(as_words(codes), most, table, numbers):
        return None
    starts = np.concatenate([[0], np.cumsum(np.bincount(numbers))])
    members = np.sort(numbers << 32 | np.arange(len(codes))) & LOW_HALF
    return Groups(starts.astype(np.int32), members.astype(np.int32))


@kernel
def _number(words: np.ndarray, most: int, table: np.ndarray, numbers: np.ndarray) -> bool:
    """Give each row its group's number, through a hash table of first rows. Give up past `most` groups."""
    groups = 0
    for row in range(len(words)):
        mixed = np.uint64(0)
        for word in range(words.shape[1]):
            mixed ^= words[row, word]
            for _ in range(2):
                mixed *= np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(32)
        slot = np.int64(mixed) & (len(table) - 1)
        while table[slot] >= 0:
            equal = True
            for word in range(words.shape[1]):
                equal &= words[table[slot], word] == words[row, word]
            if equal:
                numbers[row] = numbers[table[slot]]
                break
            slot = (slot + 1) & (len(table) - 1)
        else:
            if groups == most:
                return False
            table[slot], numbers[row] = row, groups
            groups += 1
    return True


def nearest_members(groups: Groups, group_hits: np.ndarray, k: int) -> np.ndarray:
    """From each query's sorted hits on groups, its (queries, k) sorted hits on rows."""
    hits = np.empty((len(group_hits), k), np.int64)
    _merge_members(*groups, group_hits, hits, *np.empty((3, group_hits.shape[1] + 1), np.int64))
    return hits


@kernel
def _merge_members(
    starts: np.ndarray,
    members: np.ndarray,
    group_hits: np.ndarray,
    hits: np.ndarray,
    heap: np.ndarray,
    cursors: np.ndarray,
    ends: np.ndarray,
) -> None:
    """A distance at a time, merge the rows of its groups through a heap of (next row << 32 | group)."""
    for query in range(len(hits)):
        position = live = distance = 0
        for rank in range(hits.shape[1]):
            if live == 0:
                # Groups come in the order of their first rows, which is already a heap.
                distance = group_hits[query, position] >> ROW_BITS
                while position < group_hits.shape[1] and group_hits[query, position] >> ROW_BITS == distance:
                    group = group_hits[query, position] - (distance << ROW_BITS)
                    cursors[live], ends[live] = starts[group], starts[group + 1]
                    heap[live] = members[starts[group]] << 32 | live
                    live += 1
                    position += 1
            hits[query, rank] = distance << ROW_BITS | heap[0] >> 32
            group = heap[0] & LOW_HALF
            cursors[group] += 1
            if cursors[group] < ends[group]:
                entry = members[cursors[group]] << 32 | group
            else:
                live -= 1
                entry = heap[live]
            node, child = 0, 1
            while child < live:
                child += (child + 1 < live) & (heap[child + 1] < heap[child])
                if entry < heap[child]:
                    break
                heap[node] = heap[child]
                node, child = child, 2 * child + 1
            heap[node] = entry
