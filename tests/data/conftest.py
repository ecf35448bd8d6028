import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def put():
    """Write text, bytes or, by default, a small picture whose pixels depend on the end of its path."""

    def write(path, content=None, size=(64, 48), orientation=None):
        if content is None:
            rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
            image = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(size)
            if orientation:
                image.getexif()[0x0112] = orientation
            image.save(buffer := io.BytesIO(), "JPEG", exif=image.getexif())
            content = buffer.getvalue()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def labels_of():
    """Each image's set of class names, by its name."""
    return lambda dataset: {
        name: {label for label, present in zip(dataset.classes, row, strict=True) if present}
        for name, row in zip(dataset.names, dataset.labels, strict=True)
    }


@pytest.fixture(scope="session")
def objects_of():
    """An image's sorted (class name, corners, difficult)."""

    def objects(dataset, index=0):
        boxes = dataset.boxes.of(index)
        names = [dataset.classes[label] for label in boxes.label]
        return sorted(
            zip(names, boxes.corners.astype(float).round(2).tolist(), boxes.difficult.tolist(), strict=True)
        )

    return objects


@pytest.fixture
def tree(tmp_path, put):
    """Write pictures by name, and then other files from a dictionary; gives their folder."""

    def write(pictures, files=None):
        for name in pictures.split():
            put(tmp_path / name)
        for name, content in (files or {}).items():
            put(tmp_path / name, content if isinstance(content, str | bytes) else json.dumps(content))
        return tmp_path

    return write
