"""Random histories of photographs that move, swap, are copied, retagged and deleted, with updates that are
killed at every commit. Some also save them again, and put look-alikes in their place, which get the very same
embedding. HISTORIES=2000 runs more of them."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from retrieval import Collection, Model
from retrieval.collection.store import writer
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.sync.plan import SAME_PICTURE
from retrieval.collection.sync.staging import Staging
from retrieval.data.images import content_digest, read_image
from retrieval.models.pipeline.inputs import Reader
from retrieval.models.trained import EncodedBatch

HISTORIES = int(os.environ.get("HISTORIES", 12))
# In 43, saving again clips a colour. In 71, a photograph is missed by an update of one folder.
SEEDS = sorted({*range(HISTORIES), 43, 71})
PLAIN = ["move", "swap", "copy", "retag", "retag", "delete", "new"]
ALIKE = [*PLAIN, "save again", "save again", "replace", "replace", "replace"]


class Killed(BaseException):
    pass


class Album:
    """Three folders, and the picture that each file shows. Each keeps one, lest it seem unmounted.

    A picture is a scene's number, and that of a variant. Each third scene stands for a form, filled in anew.
    """

    def __init__(self, root, scenes, rng, actions):
        self.scenes, self.rng, self.shows, self.unused = scenes, rng, {}, iter(range(len(scenes)))
        self.actions, self.variants, self.by_digest, self.indexed = actions, count(1), {}, {}
        self.folders, self.resaved = [root / name for name in "abc"], set()
        for folder in self.folders:
            (folder / "sub").mkdir(parents=True)
            for name in ("anchor.jpg", "0.jpg", "1.jpg"):
                self.write(folder / name)

    def write(self, path, like=None):
        self.shows[path] = scene, variant = (like[0], next(self.variants)) if like else (next(self.unused), 0)
        if scene % 3 == 0 and self.actions == ALIKE:
            form = Image.new("RGB", (620, 877), "white")
            for row, item in enumerate([f"Invoice {scene}", "Rent", "Water", "Total"]):
                amount = np.random.default_rng([scene, variant, row]).uniform(5, 900)
                for x, text in ((50, item), (480, f"{amount:.2f}")):
                    ImageDraw.Draw(form).text((x, 200 + 35 * row), text, "black", font_size=12)
            form.save(path, quality=90)
        elif variant:  # The next frame of a burst
            Image.fromarray(np.roll(read_image(self.scenes[scene]), variant, 1)).save(path, quality=90)
        else:
            shutil.copyfile(self.scenes[scene], path)
        self.by_digest[content_digest(path)] = scene, variant

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def change(self):
        target = self.pick(self.folders) / self.pick(["", "sub"]) / f"{self.rng.integers(3)}.jpg"
        files = sorted(path for path in self.shows if path.stem != "anchor" and path not in self.resaved)
        action = self.pick(self.actions) if files else "new"
        source, other = (self.pick(files or [None]) for _ in range(2))
        if action == "move":
            self.shows[source.replace(target)] = self.shows.pop(source)
        elif action == "swap" and source != other:
            spare = source.rename(source.with_suffix(".spare"))
            other.rename(source), spare.rename(other)
            self.shows[source], self.shows[other] = self.shows[other], self.shows[source]
        elif action == "copy" and source != target:
            self.shows[shutil.copyfile(source, target)] = self.shows[source]
        elif action == "retag":
            content = source.read_bytes()
            source.write_bytes(content[:2] + b"\xff\xfe\x00\x06" + self.rng.bytes(4) + content[2:])
            self.by_digest[content_digest(source)] = self.shows[source]
        elif action == "save again" and self.indexed.get(source) == (picture := self.shows[source]):
            if all(list(x.values()).count(picture) == 1 for x in (self.shows, self.indexed)):
                Image.fromarray(read_image(source)).save(source, quality=int(self.rng.integers(60, 96)))
                self.by_digest[content_digest(source)] = picture
                self.resaved.add(source)  # One that is also renamed before the next update is not followed.
        elif action == "replace":
            source.unlink()
            self.write(self.pick([source, target]), like=self.shows.pop(source))
        elif action == "delete":
            source.unlink()
            del self.shows[source]
        elif action == "new":
            self.write(target)


@pytest.fixture
def fuse(monkeypatch):
    """Set `fuse.left`, and the job dies at that commit or shard: with its arrays written, or just after."""

    def burn():
        burn.left -= 1
        if not burn.left:
            raise Killed

    def around(function):
        return lambda *given, **named: (burn(), function(*given, **named), burn())[1]

    burn.left = -1
    monkeypatch.setattr(Staging, "keep", around(Staging.keep))
    monkeypatch.setattr(Catalogue, "put", around(Catalogue.put))
    monkeypatch.setattr(Staging, "clear", around(Staging.clear))
    monkeypatch.setattr("retrieval.collection.sync.update.tidy", around(writer.tidy))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return burn


@pytest.mark.parametrize("actions", [PLAIN, ALIKE], ids=["plain", "look-alikes"])
def test_each_id_stays_on_its_photograph(tmp_path, model, scenes, fuse, monkeypatch, actions):
    encoding, side = model.encode(scenes, regions=True), model.network.backbone.side
    assert (encoding.embeddings @ encoding.embeddings.T - np.eye(len(scenes))).max() < SAME_PICTURE

    def stream(self, paths, regions, progress, known=()):
        for path in paths:
            (read,) = Reader(side, known)([path], np.empty((1, side, side, 3), np.uint8))
            yield EncodedBatch([read], read.frame and encoding[[album.by_digest[read.digest][0]]])

    monkeypatch.setattr(Model, "stream", stream)
    monkeypatch.setattr("retrieval.collection.sync.encoding.MOST_CHUNK", 2)
    monkeypatch.setattr(Model, "load", lambda *_: model)
    for seed in SEEDS:
        root, rng = tmp_path / str(seed), np.random.default_rng(seed)
        album = Album(root, scenes, rng, actions)
        with Collection.create(root / "collection", model.folder) as photos:
            photos.add(*album.folders)
            live_through(album, photos, encoding.embeddings, fuse, seed)
        shutil.rmtree(root)


def live_through(album, photos, embeddings, fuse, seed):
    owners = {}  # the picture of every id that was ever given

    def held():
        snapshot = photos.snapshot()
        shown = {x.id: album.by_digest[x.digest] for x in photos.get_many(snapshot.ids[snapshot.live])}
        expected = embeddings[[scene for scene, _ in shown.values()]]
        assert (np.vecdot(snapshot.encoding.embeddings[snapshot.live], expected) > 0.9999).all(), seed
        assert all(owners.setdefault(number, picture) == picture for number, picture in shown.items()), seed
        return shown

    for _ in range(3):
        before, stayed = held(), {path: (photos.find(path), scene) for path, scene in album.shows.items()}
        album.indexed, album.resaved = dict(album.shows), set()
        for _ in range(album.rng.integers(1, 6)):
            album.change()
        jobs = [photos.add, photos.rebuild, lambda: photos.add(album.pick(album.folders))]
        job, is_partial = album.pick(list(zip(jobs, [False, False, True], strict=True)))
        for fuse.left in count(1):
            try:
                job()
                break
            except Killed:
                held()
                if album.rng.random() < 0.1 and not is_partial:
                    fuse.left = -1
                    photos.add()
        fuse.left = -1
        report, after = photos.add(), held()

        assert report.total == len(album.shows) == report.added + report.moved + report.unchanged, seed
        for photo in photos.get_many(after):
            assert (after[photo.id], photo.digest) == (
                album.shows[Path(photo.path)],
                content_digest(photo.path),
            ), seed
        for scene in set(before.values()):
            old, new = ({number for number in ids if ids[number] == scene} for ids in (before, after))
            # No id is dropped while there is a file for it. Only indexing folder by folder can part copies.
            assert len(old & new) == min(len(old), len(new)) or (
                is_partial and len(old | new) > 1 and old & new
            ), seed
        for path, (number, scene) in stayed.items():
            if album.shows.get(path) == scene and list(before.values()).count(scene) == 1 and not is_partial:
                assert photos.find(path) == number, seed
    assert photos.info(check=True)["problems"] == [], seed
