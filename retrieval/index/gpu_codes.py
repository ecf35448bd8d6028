"""The codes of a HammingIndex on a GPU."""

import numpy as np
import torch
from torch import Tensor

from retrieval.common.transfers import moved
from retrieval.errors import InputError
from retrieval.index.kernels.bits import as_words, split_hits
from retrieval.index.kernels.gpu_scan import TILE, nearest_rows

UPLOAD_BYTES = 2**26  # bounds the memory that an `add` needs on top of the index
GROWTH = 1.25


class GpuCodes:
    """Word w of every code lies in plane w, so that neighbouring threads read neighbouring memory."""

    def __init__(self, width: int, device: torch.device) -> None:
        planes = torch.empty((-(-width // 4), 0), dtype=torch.int32, device=device)
        self.held = planes, 0  # replaced together, for a search in another thread

    def __len__(self) -> int:
        return self.held[1]

    def add(self, codes: np.ndarray) -> None:
        planes, count = self.held
        if count + len(codes) > planes.shape[1]:
            room = max(count + len(codes), int(GROWTH * count))
            try:
                planes = torch.nn.functional.pad(planes, (0, room + -room % TILE - planes.shape[1]))
            except torch.OutOfMemoryError as error:
                raise InputError(
                    f"{planes.device} has no room for {room:,} codes ({4e-9 * len(planes) * room:.1f} GB). "
                    "Add them in one call, split them between indexes, or use device='cpu'."
                ) from error
        step = max(1, UPLOAD_BYTES // codes.shape[1])
        for start in range(0, len(codes), step):
            words = self._words(codes[start : start + step])
            planes[:, count : count + len(words)] = words.T
            count += len(words)
        self.held = planes, count

    def search(self, queries: np.ndarray, k: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        return split_hits(nearest_rows(*self.held, self._words(queries), k).cpu().numpy())

    def _words(self, codes: np.ndarray) -> Tensor:
        return moved(as_words(codes, 4).view(np.int32), self.held[0].device)
