"""A model that can be searched by words, with no download.

Its image tower is a tiny transformer with random weights, which tells colours apart. Its text tower gives
the name of a colour a direction that finds it in the regions, and any other text one that no picture has.
"""

import json
import zlib

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.numpy import save_file

from retrieval import load_dataset
from retrieval.models.network import backbone, hub
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.vectors import unit
from retrieval.models.words import fitting
from retrieval.models.words.boxes import coverage
from retrieval.models.words.merging import membership
from retrieval.models.words.spelling import plain_text
from retrieval.training import train

ARCHITECTURE, REPOSITORY = "test_vit3.r160_in1k", "tests/towers"
COLOURS = {"red": (230, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 230), "yellow": (240, 240, 10)}
SIZE, SQUARE = (240, 180), 66


def draw_squares(folder, count, seed):
    """Grey pictures with one or two coloured squares, as a COCO dataset."""
    rng, images, objects = np.random.default_rng(seed), [], []
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        pixels = np.full((*SIZE[::-1], 3), rng.integers(90, 160), np.uint8)
        for half, label in zip(
            rng.permutation(2), rng.permutation(4)[: 1 + number % 2].tolist(), strict=False
        ):
            x, y = int(120 * half + rng.integers(120 - SQUARE)), int(rng.integers(180 - SQUARE))
            pixels[y : y + SQUARE, x : x + SQUARE] = list(COLOURS.values())[label]
            objects.append(
                {"id": len(objects), "image_id": number, "category_id": label, "bbox": [x, y, SQUARE, SQUARE]}
            )
        Image.fromarray(pixels).save(folder / "images" / f"{number:02}.png")
        images.append({"id": number, "file_name": f"{number:02}.png", "width": SIZE[0], "height": SIZE[1]})
    classes = [{"id": label, "name": name} for label, name in enumerate(COLOURS)]
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": classes})
    )
    return load_dataset(folder)


class StandIn:
    def __init__(self, folder, quick_config):
        self.folder, self.vectors = folder, {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            weights = timm.create_model(ARCHITECTURE, num_classes=0).state_dict()
        save_file(
            {backbone.TOWER_PREFIX + name: x.numpy() for name, x in weights.items()}, folder / "weights"
        )
        self.dataset = draw_squares(folder / "squares", 40, seed=1)  # for tests; the codebook has its own
        self.options = (
            f"model.backbone.architecture={ARCHITECTURE}",
            "model.backbone.pretrained=true",
            "model.backbone.side=160",
            "model.backbone.precision=float32",
            "model.proposals.n=24",
            f"model.codebook={folder / 'codebook'}",
        )
        with pytest.MonkeyPatch.context() as patch:
            self.install(patch)
            save_file(self._fitted(), folder / "codebook")
            self.model = train(quick_config(folder / "model", *self.options))

    def install(self, patch):
        file, fetch = hub.WeightsFile(self.folder / "weights", hub.Revision("0", "stand-in")), hub.fetch
        patch.setitem(backbone.IMAGE_TOWERS, ARCHITECTURE, REPOSITORY)
        patch.setattr(
            backbone, "fetch", lambda name, *rest: file if name == REPOSITORY else fetch(name, *rest)
        )
        for module in ("text", "fitting"):
            patch.setattr(f"retrieval.models.words.{module}.text_tower", lambda: self.read)

    def read(self, texts):
        words = [plain_text(text).split() for text in texts]
        vectors = [
            sum(self.vectors[word] for word in some if word in self.vectors)
            + 0.01 * self.unseen @ np.random.default_rng(zlib.crc32(" ".join(some).encode())).normal(size=8)
            for some in words
        ]
        return unit(np.array(vectors)), np.array(list(map(len, words)))

    def _fitted(self):
        stages = backbone.Backbone(ARCHITECTURE, 160, precision="float32"), Proposer(24)
        dataset = draw_squares(self.folder / "fitting", 48, seed=0)
        sample, truth = fitting.sampled(*stages, dataset.paths), dataset.boxes
        members, shares = membership(sample.layouts.flatten(1), 64).numpy(), np.zeros((len(dataset), 64, 4))
        for image, label, corners in zip(truth.image, truth.label, truth.corners, strict=True):
            inside = np.outer(*coverage(corners / np.tile(SIZE, 2), 10)).ravel()
            shares[image, :, label] = members[image] @ inside / members[image].sum(1)
        regions = sample.regions.flatten(0, 1).numpy()
        moments = regions.T @ regions
        fitted = np.linalg.solve(moments + 3 * np.eye(96), regions.T @ shares.reshape(-1, 4))
        self.vectors, self.unseen = (
            dict(zip(COLOURS, unit(fitted.T), strict=True)),
            np.linalg.eigh(moments)[1][:, :8],
        )
        names = np.array(dataset.classes)
        captions = [[f"a grey wall with {' and '.join(names[row])} on it"] for row in dataset.labels]
        return fitting.fit_codebook([(dataset, sample)], captions, sample)
