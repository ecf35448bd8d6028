"""Seeded inputs that need no data and no download. Each is made once in a work folder, and kept there."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from retrieval import Collection
from retrieval.collection.folders import record_folder
from retrieval.collection.store.writer import BLOCK, add_rows, writing
from retrieval.data.images import content_digest
from retrieval.data.scenes import draw_scene
from retrieval.models.encoding import Encoding
from retrieval.models.ranking import SharedLabelRanking
from retrieval.models.stored import write_model
from retrieval.models.vectors import pack_codes, sketch, unit

ORIGINALS = 4000  # distinct encodings, of which a collection holds perturbed copies
NOISE, FLIPS = 0.5, 0.01  # the length of what is added to an embedding; each bit's chance of flipping
ALBUM = 500  # images in a subfolder
THRESHOLD = 0.5


def kept(folder: Path, make: Callable[[Path], object]) -> Path:
    """A folder that `make` has filled to the end, now or in an earlier run."""
    done = folder.with_name(f"{folder.name}.done")
    if not (done.exists() and folder.exists()):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        done.touch()
    return folder


def photographs(work: Path, count: int, size: tuple[int, int] = (500, 375)) -> list[Path]:
    """JPEGs of generated scenes, with grain so that they cost about as much to decode as photographs."""

    def make(folder: Path) -> None:
        rng = np.random.default_rng(0)
        grain = rng.integers(16, size=(size[1], size[0], 1), dtype=np.uint8)
        for number in range(count):
            scene = np.array(Image.fromarray(draw_scene(rng)[0]).resize(size, Image.Resampling.BILINEAR))
            Image.fromarray(scene - scene // 8 + grain).save(folder / f"{number:06}.jpg", quality=90)

    return sorted(kept(work / f"photographs-{count}-{size[0]}x{size[1]}", make).iterdir())


def encodings(classes: int, model_folder: Path) -> Encoding:
    """Images of one to three classes, which follow Zipf's law, and a model that holds only their ranking."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(1, classes + 1)
    drawn = rng.choice(classes, (ORIGINALS, 3), p=popularity / popularity.sum())
    drawn = np.where(rng.random(drawn.shape) < [1, 0.4, 0.2], drawn, drawn[:, :1])
    logits = rng.normal(-7, 1.5, (ORIGINALS, classes)).astype(np.float32)
    np.put_along_axis(logits, drawn, rng.normal(3, 1.5, drawn.shape), 1)
    probabilities = 1 / (1 + np.exp(-logits))

    def following(classes_held: np.ndarray, width: int) -> np.ndarray:
        signal = unit(classes_held @ rng.normal(size=(classes, width)))
        return unit(signal + unit(rng.normal(size=signal.shape)))

    ranking, codes = SharedLabelRanking.fit(probabilities, 64, 0), pack_codes(following(probabilities, 64))
    write_model(
        model_folder,
        {f"ranking.{name}": array for name, array in ranking.arrays().items()},
        classes=[f"class{number}" for number in range(classes)],
        thresholds=[THRESHOLD] * classes,
        backbone="none",
        backbone_digest="",
        settings={"name": "generated", "bits": 64, "category_bits": 32},
    )
    boxes = np.broadcast_to(np.float32([400, 300, 2800, 2400]), (ORIGINALS, classes, 4))
    embeddings, nothing = following(probabilities, 256), np.empty((ORIGINALS, classes, 0))
    encoding = Encoding.dense(
        probabilities, boxes, embeddings, nothing, {64: codes}, ranking.encode(probabilities, codes)
    )
    rows = encoding.searchable(np.full(classes, THRESHOLD))
    features = following(np.eye(classes)[rows.region_table.labels], 64)
    table = replace(
        rows.region_table, features=features.astype(np.float16), codes=pack_codes(features[:, :32])
    )
    return replace(rows, region_table=table)


def perturbed(originals: Encoding, count: int, rng: np.random.Generator) -> Encoding:
    def flipped(codes: np.ndarray) -> np.ndarray:
        return codes ^ np.packbits(rng.random((len(codes), 8 * codes.shape[1]), np.float32) < FLIPS, axis=1)

    rows = originals[rng.integers(len(originals), size=count)]
    noise = rng.random(rows.embeddings.shape, np.float32) - 0.5
    embeddings = unit(rows.embeddings + noise * np.float32(NOISE * (12 / noise.shape[1]) ** 0.5))
    codes, table = {bits: flipped(x) for bits, x in rows.codes_by_bits.items()}, rows.region_table
    table = replace(
        table,
        codes=flipped(table.codes),
        probabilities=table.probabilities * rng.uniform(0.98, 1, len(table)).astype(np.float32),
    )
    return replace(
        rows, embeddings=embeddings, sketches=sketch(embeddings), codes_by_bits=codes, region_table=table
    )


def name_of(number: int) -> str:
    return f"album {number // ALBUM:04}/IMG_{number:07}.jpg"


def fill(
    photos: Collection,
    originals: Encoding,
    count: int,
    roots: Iterable[Path] = (),
    vary: Callable = perturbed,
) -> None:
    """Enter perturbed copies. With `roots`, each gets a small picture of its own in one of these folders."""
    rng, stream = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (16, 12), "teal").save(stream, "JPEG")
    with writing(photos.folder) as catalogue, catalogue.committing() as state:
        folders = [(record_folder(catalogue, None, root), root) for root in roots]
        absent = None if folders else record_folder(catalogue, None, photos.folder.with_name("absent"))

        def record(number: int) -> tuple:
            name = name_of(number)
            if not folders:
                return number, 1, absent, name.encode(), 4_000_000, 0, 0, 0, number.to_bytes(8), 4000, 3000
            folder, root = folders[(number - 1) * len(folders) // count]
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(stream.getvalue() + b"%d" % number)
            status, digest = (root / name).stat(), bytes.fromhex(content_digest(root / name))
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            return number, 1, folder, os.fsencode(name), *stamp, 0, digest, 4000, 3000

        for start in range(1, count + 1, BLOCK):
            ids = range(start, min(start + BLOCK, count + 1))
            add_rows(photos.folder, state, ids, vary(originals, len(ids), rng))
            catalogue.put("images", map(record, ids))


def collection(work: Path, count: int, classes: int = 20, folders: int = 0) -> Path:
    """A collection that can be searched but cannot encode. Its pictures exist only if it has `folders`."""

    def make(place: Path) -> None:
        with tempfile.TemporaryDirectory() as model:
            originals = encodings(classes, Path(model))
            with Collection.create(place / "collection", model) as photos:
                fill(photos, originals, count, [place / f"pictures{number}" for number in range(folders)])

    return kept(work / f"collection-{count}-{classes}-{folders}", make) / "collection"
