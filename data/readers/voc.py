"""PASCAL VOC XML (temporary first form)."""

from pathlib import Path

from lxml import etree

from retrieval.data.dataset import Dataset
from retrieval.data.readers.collector import Collector


def read(root: Path, split: str) -> Dataset:
    found = Collector(root, "voc")
    for stem in (root / "ImageSets/Main" / f"{split}.txt").read_text().split():
        tree = etree.parse(str(root / "Annotations" / f"{stem}.xml"))
        objects = []
        for node in tree.findall("object"):
            x0, y0, x1, y1 = (
                float(node.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
            objects.append(
                (
                    found.class_number(node.findtext("name")),
                    (x0 - 1, y0 - 1, x1, y1),
                    node.findtext("difficult") == "1",
                )
            )
        found.add_objects(str(root / "JPEGImages" / f"{stem}.jpg"), objects, None)
    dataset = found.dataset(with_boxes=True)
    return dataset.with_classes(sorted(dataset.classes))
