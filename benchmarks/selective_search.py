"""Fast selective search, for proposals.py and stages.py. It runs in an environment of its own, because
opencv-contrib-python-headless and the product's OpenCV overwrite each other's files.

python benchmarks/selective_search.py IMAGES.npz RESULTS.npz [THREADS]

It searches all the images once for each line of input, and then prints a line.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np


def search(pixels: np.ndarray) -> tuple[np.ndarray, float]:
    """Boxes as fractions, and the seconds that they took."""
    bgr = np.ascontiguousarray(pixels[..., ::-1])
    start = time.perf_counter()
    selective = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    selective.setBaseImage(bgr)
    selective.switchToSelectiveSearchFast()
    found = selective.process()
    seconds = time.perf_counter() - start
    found[:, 2:] += found[:, :2]
    return found / np.tile(pixels.shape[1::-1], 2), seconds


def main(source: str, target: str, threads: str = "1") -> None:
    cv2.setNumThreads(1)
    images = list(np.load(source).values())
    with ThreadPoolExecutor(int(threads)) as pool:
        for _ in sys.stdin:
            boxes, seconds = zip(*pool.map(search, images), strict=True)
            np.savez(target, *boxes, seconds=seconds)
            print(len(boxes), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
