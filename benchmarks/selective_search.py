"""Fast selective search on one core, for proposals.py. It runs in an environment of its own, because
opencv-contrib-python-headless and the product's OpenCV overwrite each other's files.

python benchmarks/selective_search.py IMAGES.npz RESULTS.npz
"""

import sys
import time

import cv2
import numpy as np


def main(source: str, target: str) -> None:
    cv2.setNumThreads(1)
    boxes, seconds = [], []
    for pixels in np.load(source).values():
        bgr = np.ascontiguousarray(pixels[..., ::-1])
        start = time.perf_counter()
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(bgr)
        search.switchToSelectiveSearchFast()
        found = search.process()
        seconds.append(time.perf_counter() - start)
        found[:, 2:] += found[:, :2]
        boxes.append(found / np.tile(pixels.shape[1::-1], 2))
    np.savez(target, *boxes, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
