import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageFile

from retrieval.data import budget, images
from retrieval.data.images import reading
from retrieval.models.inputs import Crop, Reader


def test_every_way_of_decoding_shares_one_budget(tmp_path, monkeypatch):
    Image.new("RGB", (1000, 1000), "teal").save(path := tmp_path / "large.png")
    monkeypatch.setattr(budget, "MOST_BYTES", 2.1 * reading.BYTES_A_PIXEL * 10**6)
    monkeypatch.setattr(reading, "DECODING", budget.Budget())
    inside, most, load = set(), [], ImageFile.ImageFile.load

    def counted(image):
        inside.add(threading.get_ident())
        time.sleep(0.01)
        most.append(len(inside))
        inside.discard(threading.get_ident())
        return load(image)

    def read(picture):
        return Reader(8)([picture], np.empty((1, 8, 8, 3), np.uint8))

    monkeypatch.setattr(ImageFile.ImageFile, "load", counted)
    ways = images.read_header, images.read_image, read, lambda path: read(Crop(path, np.array([0, 0, 9, 9])))
    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(lambda way: way(path), ways * 3))) == 12
    assert 0 < max(most) <= 2
