"""The codes of a HammingIndex in faiss's flat index, on the CPU or a GPU."""

from typing import Any

import numpy as np

from retrieval.common.threads import Lock
from retrieval.errors import InputError
from retrieval.index.kernels.bits import joined_hits, split_hits

MOST_ON_GPU = 2048  # the largest k of faiss's selection kernels


def _faiss(build: str) -> Any:
    try:
        import faiss
    except ImportError as error:
        raise InputError(f"backend='faiss' needs faiss: pip install {build}") from error
    return faiss


class FaissCodes:
    def __init__(self, width: int) -> None:
        self.index = _faiss("faiss-cpu").IndexBinaryFlat(8 * width)
        self.lock = Lock()  # Adding moves the codes from under a search.

    def __len__(self) -> int:
        return self.index.ntotal

    def add(self, codes: np.ndarray) -> None:
        if len(codes):
            with self.lock:
                self.index.add(np.ascontiguousarray(codes))

    def search(self, queries: np.ndarray, k: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        faiss = _faiss("faiss-cpu")
        before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(threads)
        try:
            with self.lock:
                return self.index.search(np.ascontiguousarray(queries), k)
        finally:
            faiss.omp_set_num_threads(before)


class FaissGpuCodes(FaissCodes):
    """Distances are exact, but faiss chooses freely among the codes that tie with the k-th."""

    def __init__(self, width: int, number: int) -> None:
        faiss = _faiss("faiss-gpu")
        if not hasattr(faiss, "GpuIndexBinaryFlat"):
            raise InputError(
                "This faiss was built without CUDA. Uninstall faiss-cpu and install faiss-gpu, "
                "or leave backend= out to use the Triton kernels."
            )
        if number >= faiss.get_num_gpus():
            raise InputError(f"There is no device cuda:{number}: faiss sees {faiss.get_num_gpus()} GPUs.")
        config = faiss.GpuIndexBinaryFlatConfig()
        config.device = number
        self.resources, self.lock = faiss.StandardGpuResources(), Lock()  # they serve one thread at a time
        self.resources.setTempMemory(2**26)  # the default reserves up to 1.5 GB for each index
        self.index = faiss.GpuIndexBinaryFlat(self.resources, 8 * width, config)

    def search(self, queries: np.ndarray, k: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        if k > MOST_ON_GPU:
            raise InputError(
                f"faiss on a GPU finds at most {MOST_ON_GPU} neighbours, not {k}. "
                "Leave backend= out to use the Triton kernels, which take any k."
            )
        with self.lock:
            distances, ids = self.index.search(np.ascontiguousarray(queries), k)
        return split_hits(np.sort(joined_hits(distances, ids)))
