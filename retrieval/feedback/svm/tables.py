"""Kernel values kept between rounds, so that a round pays only for what is new in it."""

import sys
import threading
from collections.abc import Iterator
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from retrieval.common.linalg import squared_norms
from retrieval.common.transfers import block_on, moved
from retrieval.feedback.concept import Concept
from retrieval.feedback.space import View
from retrieval.feedback.svm.kernels import Kernel

BLOCK = 2**20  # new kernel values that stay in the processor's cache
ROOM = 384  # training items that a table has room for at first
BUDGET = 1 / 4  # of a GPU's memory


def budget(device: torch.device) -> float:
    """The bytes that kernel rows may take. Results must not change with what happens to be free."""
    return BUDGET * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else np.inf


def _room_for(count: int) -> int:
    return ROOM if count <= ROOM else count * 3 // 2


def _common_start(old: np.ndarray, new: np.ndarray) -> int:
    length = min(len(old), len(new))
    return int(np.append(old[:length] != new[:length], True).argmax())


class Training:
    """The items that the SVM learns from: their rows, points and Gram matrix.

    The matrix stays on the host, where the dual is solved. Only its new columns come from the device.
    """

    def __init__(self, view: View, kernel: Kernel) -> None:
        self.view, self.kernel = view, kernel
        self.rows, self.points = np.zeros(0, np.int64), view.take(np.zeros(0, np.int64))
        self.gram = torch.zeros(0, 0, dtype=torch.float64)
        self.main = torch.zeros(0, view.main_axes[0], dtype=torch.float64)  # the points along the main axes

    def become(self, rows: np.ndarray) -> int:
        """Hold these rows. Returns how many at their start were held already."""
        kept = _common_start(self.rows, rows)
        points = torch.cat([self.points[:kept], self.view.take(rows[kept:])])
        gram = self.gram.new_empty(len(rows), len(rows))
        # Points off the frame's grid need float64 for the matrix to be positive semi-definite.
        exact = points if self.view.frame.softness is not None else points.double()
        along = exact[kept:, exact.shape[1] - self.main.shape[1] :].T
        both = torch.cat([self.kernel(exact, exact[kept:]), along]).cpu()  # in one transfer
        new, main = both[: len(rows)], torch.cat([self.main[:kept], both[len(rows) :].T])
        gram[:kept, :kept], gram[:, kept:], gram[kept:] = self.gram[:kept, :kept], new, new.T
        self.rows, self.points, self.gram, self.main = rows, points, gram, main
        return kept


class KernelRows:
    """A row of kernel values for each of the first `room` training items, against a fixed set of points."""

    def __init__(self, points: Tensor, norms: Tensor, room: int) -> None:
        self.points, self.norms = points, norms
        self.rows, self.values = np.zeros(0, np.int64), points.new_empty(room, len(points))

    def follow(self, training: Training) -> None:
        rows = training.rows[: len(self.values)]
        kept = _common_start(self.rows, rows)
        self.rows = self.rows[:kept]
        for part, new in self._blocks(training.kernel, training.points[kept : len(rows)]):
            self.values[kept : len(rows), part] = new.T
        self.rows = rows

    def outputs(self, training: Training, concept: Concept) -> Tensor:
        """The SVM's output for every point. Rows that have no room are computed anew."""
        self.follow(training)
        held, coefficients = len(self.rows), concept.coefficients
        outputs = coefficients[:held] @ self.values[:held]
        for part, values in self._blocks(training.kernel, training.points[held:]):
            outputs[part].addmv_(values, coefficients[held:])
        return concept.completed(outputs, self.points)

    def _blocks(self, kernel: Kernel, others: Tensor) -> Iterator[tuple[slice, Tensor]]:
        block = block_on(self.points.device, BLOCK) // max(32, len(others))
        for start in range(0, len(self.points) if len(others) else 0, block):
            part = slice(start, start + block)
            yield part, kernel(self.points[part], others, self.norms[part])


class Exact:
    """Kernel rows against the whole collection. Those of all searches on a GPU share one budget.

    The search that was used least recently gives its rows up, and computes them again in its next round.
    """

    _tables: ClassVar["WeakKeyDictionary[Exact, KernelRows]"] = WeakKeyDictionary()  # the latest used last
    _lock = threading.Lock()

    def __init__(self, view: View) -> None:
        self.points, self.norms = view.points, view.norms

    def outputs(self, training: Training, concept: Concept) -> Tensor:
        return self._table(len(training.rows)).outputs(training, concept)

    def _table(self, count: int) -> KernelRows:
        device, row_bytes = self.points.device, self.norms.nbytes
        allowed = budget(device)
        most = int(min(allowed / row_bytes, sys.maxsize))
        with self._lock:
            if self in self._tables and len(self._tables[self].values) >= min(count, most):
                self._tables[self] = self._tables.pop(self)
                return self._tables[self]
            self._tables.pop(self, None)
            room = min(_room_for(count), most)
            held = {key: x.values.nbytes for key, x in self._tables.items() if x.points.device == device}
            while held and sum(held.values()) + room * row_bytes > allowed:
                oldest = next(iter(held))
                del held[oldest], self._tables[oldest]
            return self._tables.setdefault(self, KernelRows(self.points, self.norms, room))


class Pool:
    """Kernel rows against a changing set of items. A newcomer takes the slot that is longest unused."""

    def __init__(self, view: View) -> None:
        self.view, self.items = view, np.zeros(0, np.int64)  # the row in each slot, or -1
        self.last_used = self.items.copy()
        points = view.take(self.items)
        self.table = KernelRows(points, points.new_zeros(0), ROOM)

    def outputs(self, rows: np.ndarray, training: Training, concept: Concept) -> Tensor:
        """The SVM's output for these rising rows. They are few, so it goes to the host."""
        coefficients = concept.coefficients
        if not len(rows):
            return coefficients[:0].cpu()
        if len(rows) > len(self.items):
            self._grow(-(-len(rows) * 9 // 8 // 256) * 256 + 256)
        if len(coefficients) > len(self.table.values):
            self.table = KernelRows(self.table.points, self.table.norms, _room_for(len(coefficients)))
        table = self.table
        table.follow(training)
        places = rows.searchsorted(self.items).clip(max=len(rows) - 1)
        stays = rows[places] == self.items
        slots = np.full(len(rows), -1)
        slots[places[stays]] = np.flatnonzero(stays)
        new = np.flatnonzero(slots < 0)
        free = np.flatnonzero(~stays)
        slots[new] = free[self.last_used[free].argsort(kind="stable")[: len(new)]]
        self.last_used[slots] = self.last_used.max() + 1
        points = self.view.take(rows[new])
        norms, taken = squared_norms(points), moved(slots[new], points.device)
        values = training.kernel(points, training.points, norms)
        self.items[slots[new]] = -1  # until they are whole, in case the round is interrupted
        table.points.index_copy_(0, taken, points)
        table.norms[taken] = norms
        table.values[: len(coefficients)].scatter_(1, taken.expand(len(coefficients), -1), values.T)
        self.items[slots[new]] = rows[new]
        return table.outputs(training, concept).cpu()[slots]

    def _grow(self, size: int) -> None:
        more, table = size - len(self.items), self.table
        self.last_used, self.items, table.points, table.norms, table.values = (
            np.pad(self.last_used, (0, more)),
            np.pad(self.items, (0, more), constant_values=-1),
            pad(table.points, (0, 0, 0, more)),
            pad(table.norms, (0, more)),
            pad(table.values, (0, more)),
        )
