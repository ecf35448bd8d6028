"""Cross-hypothesis max pooling over quantised regions: an item scores as its best region does."""

from typing import Any

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.index.flat import Resident
from retrieval.index.kernels.bits import CACHE_LINE, prefetch

UNROLLED = 16  # bytes
LOOKUPS_PER_THREAD = 2**20
DEVICE_LOOKUPS = 2**27  # at once, as torch takes 12 bytes for each
LEAST_ON_DEVICE = 2**17  # items

Tables = tuple[np.ndarray, np.ndarray]  # the score of each cell, and (bytes, 256) scores of a code's values


class PooledCodes:
    """(n, regions, bytes) PQ codes, in sixteens of bytes, and any (n, regions) cells that they refine."""

    def __init__(self, codes: np.ndarray, cells: np.ndarray | None = None, device: Any = None) -> None:
        assert codes.shape[2] % UNROLLED == 0
        self.codes, self.device = codes, device
        self.cells = np.empty((len(codes), 0), np.int16) if cells is None else cells
        self._resident = Resident(codes, device), Resident(self.cells, device)

    def best(self, tables: Tables, among: np.ndarray | None = None) -> Any:
        """The score of each of these items, or of all: an array, or a tensor on the device.

        A shortlist or a small collection is scored where it lies, sooner than a GPU could be asked.
        """
        if self.device is not None and among is None and len(self.codes) >= LEAST_ON_DEVICE:
            return self._on_device(tables)
        count = len(self.codes if among is None else among)
        lookups = count * self.codes.shape[1] * max(1, self.codes.shape[2])
        scores = np.empty(count, np.float32)
        # Padded to every value of 16 bits, so that a damaged cell cannot lead out of the table.
        by_cell = np.full(2**16, -1e9, np.float32)
        by_cell[: len(tables[0])] = tables[0]
        cells = self.cells.view(np.uint16)

        def scan(part: slice) -> None:
            if among is None and not self.codes.size:
                _best_cells(by_cell, cells[part], scores[part])
            else:
                rows = np.arange(part.start, part.stop) if among is None else among[part]
                _best_sums(by_cell, cells, tables[1], self.codes, rows, scores[part])

        run_together(scan, even_slices(count, min(default_threads(), lookups // LOOKUPS_PER_THREAD)))
        return scores

    def each(self, tables: Tables, rows: np.ndarray) -> np.ndarray:
        """(rows, regions): every region's score, for a few items."""
        by_cell, by_byte = tables
        return by_cell[self.cells[rows]] + by_byte[np.arange(len(by_byte)), self.codes[rows]].sum(2)

    def _on_device(self, tables: Tables) -> Any:
        import torch

        codes, cells = (part.rows(None) for part in self._resident)
        by_cell, by_byte = map(self._resident[0].moved, tables)
        starts = 256 * torch.arange(codes.shape[2], device=self.device, dtype=torch.int32)
        step, scores = DEVICE_LOOKUPS // (codes.shape[1] * max(1, codes.shape[2])), []
        for some_codes, some_cells in zip(codes.split(step), cells.split(step), strict=True):
            sums = by_byte.ravel()[some_codes + starts].sum(2) if codes.shape[2] else 0
            scores.append((sums + (by_cell[some_cells.int()] if cells.shape[1] else by_cell)).amax(1))
        return torch.cat(scores)


@kernel(fastmath=True)
def _best_cells(by_cell: np.ndarray, cells: np.ndarray, scores: np.ndarray) -> None:
    regions = cells.shape[1]
    for item in range(len(cells)):
        own = cells[item]
        prefetch(cells, (item + 32) * regions)
        prefetch(cells, (item + 32) * regions + CACHE_LINE // 2)
        a = b = c = d = by_cell[own[0]]  # Four maxima do not wait for each other.
        for region in range(regions // 4):
            a, b = max(a, by_cell[own[4 * region]]), max(b, by_cell[own[4 * region + 1]])
            c, d = max(c, by_cell[own[4 * region + 2]]), max(d, by_cell[own[4 * region + 3]])
        for region in range(regions - regions % 4, regions):
            a = max(a, by_cell[own[region]])
        scores[item] = max(max(a, b), max(c, d))


@kernel
def _best_sums(
    by_cell: np.ndarray,
    cells: np.ndarray,
    by_byte: np.ndarray,
    codes: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    _, regions, size = codes.shape
    table, flat = by_byte.ravel(), codes.ravel()
    for number, row in enumerate(rows):
        best, ahead = np.float32(-np.inf), rows[min(number + 1 + 32 // regions, len(rows) - 1)] * regions
        for region in range(regions):
            total = by_cell[cells[row, region]] if cells.shape[1] else by_cell[0]
            for first in range(0, size, UNROLLED):
                prefetch(codes, (ahead + region) * size + first)
                start, part = (row * regions + region) * size + first, np.float32(0)
                for byte in range(UNROLLED):  # Unsigned places spare numba its test for negative ones.
                    part += table[np.uint64(256 * (first + byte)) + flat[np.uint64(start + byte)]]
                total += part
            best = max(best, total)
        scores[number] = best
