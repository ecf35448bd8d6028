"""Lists of nearest neighbours, kept up to date from blocks of cosines."""

import numpy as np

from retrieval.common.compiling import kernel

RUN = 32  # cosines that are tested at once, without a branch, for any that could enter a list


@kernel(inline="always")
def _enter(cosines: np.ndarray, neighbours: np.ndarray, row: int, cosine: float, other: int) -> None:
    for place in range(neighbours.shape[1]):
        if neighbours[row, place] == other:
            return
    place = neighbours.shape[1] - 1
    while place > 0 and cosines[row, place - 1] < cosine:
        cosines[row, place], neighbours[row, place] = cosines[row, place - 1], neighbours[row, place - 1]
        place -= 1
    cosines[row, place], neighbours[row, place] = cosine, other


@kernel
def offer(
    block: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    cosines: np.ndarray,
    neighbours: np.ndarray,
    both_ways: bool,
) -> None:
    """Enter a (lefts, rights) block in the sorted (n, k) lists of the lefts, and perhaps of the rights.

    `both_ways` means that the two are numbered alike, and none is then its own neighbour.
    """
    last, width = cosines.shape[1] - 1, len(rights)
    floors = np.full(width, np.inf, np.float32)
    for column in range(width if both_ways else 0):
        floors[column] = cosines[rights[column], last]
    for line in range(len(lefts)):
        left = lefts[line]
        floor = cosines[left, last]
        for start in range(0, width, RUN):
            if start + RUN <= width:
                entering = 0
                for step in range(RUN):
                    at = np.uint64(start + step)  # Unsigned, or the test for a negative index bars SIMD.
                    entering |= (block[line, at] > floor) | (block[line, at] > floors[at])
                if not entering:
                    continue
            for column in range(start, min(start + RUN, width)):
                cosine = block[line, column]
                if cosine <= floor and cosine <= floors[column]:
                    continue
                if both_ways and left == rights[column]:
                    continue
                right = rights[column]
                if cosine > cosines[left, last]:
                    _enter(cosines, neighbours, left, cosine, right)
                    floor = cosines[left, last]
                if both_ways and cosine > cosines[right, last]:
                    _enter(cosines, neighbours, right, cosine, left)
                    floors[column] = cosines[right, last]
