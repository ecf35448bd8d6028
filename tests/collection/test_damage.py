"""Each stored file in turn has a bit flipped, is cut short, or is deleted."""

import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from retrieval import Collection, InputError
from retrieval.collection.store import arrays, snapshot
from retrieval.errors import DamageError

FLIPS = int(os.environ.get("FLIPS", 3))  # in each file, and twenty times as many in the catalogue
VECTORS = np.random.default_rng(0).normal(size=(40, 8))


@pytest.fixture(params=["photos", "vectors"])
def sound(request, tmp_path):
    if request.param == "vectors":
        collection = Collection.from_vectors(tmp_path / "vectors", VECTORS)
    else:
        collection, album = (request.getfixturevalue(name) for name in ("photos", "album"))
        (album / "bad.jpg").touch()
        (album / "05.jpg").unlink()
        collection.add()
        collection.search(id=1, by="clusters")
    collection.teach("mine").label({1: True, 3: False})
    return collection.folder


def questions(folder):
    def exported(photos):
        return photos.export(folder.with_name("codes.csv"), embeddings=True)[0].read_bytes()

    def answer(ask):
        with Collection.open(folder) as photos:
            return ask(photos)

    asks = [lambda x, by=by: x.search(id=1, by=by) for by in ("default", "semantic")]
    asks += [Collection.browse, Collection.counts, lambda x: x.teach("mine").labels, exported]
    asks += [lambda x: x.classes and x.search(id=1, by="clusters"), lambda x: x.find("2")]
    return [lambda ask=ask: answer(ask) for ask in asks]


def problems_of(folder):
    try:
        with Collection.open(folder) as photos:
            return photos.info(check=True)["problems"]
    except InputError as error:
        return [str(error)]


def damages(path, rng):
    content = path.read_bytes()
    is_catalogue = path.suffix == ".sqlite"
    places = np.flatnonzero(np.frombuffer(content, np.uint8)) if is_catalogue else np.arange(len(content))
    for place in rng.choice(places, FLIPS * (20 if is_catalogue else 1)):
        yield content[:place] + bytes([content[place] ^ 1 << rng.integers(8)]) + content[place + 1 :]
    yield from (content[: len(content) // 2], b"", None)


def held_by(path):
    """What a container holds, apart from its padding and bookkeeping."""
    if path.suffix == ".npz":
        with np.load(path) as held:
            return {name: values.tobytes() for name, values in held.items()}
    with closing(sqlite3.connect(path)) as db:
        return [
            db.execute(f"SELECT * FROM {x}").fetchall()
            for x in ("state", "folders", "images", "skipped", "contents")
        ]


def test_an_answer_is_right_or_names_the_file_and_the_check_fails(sound):
    expected, rng = [ask() for ask in questions(sound)], np.random.default_rng(0)
    files = {
        path: path.read_bytes() for path in sorted(sound.rglob("*")) if path.is_file() and path.stat().st_size
    }
    assert len(files) >= 7
    for path, content in files.items():
        holds = held_by(path) if path.suffix in (".sqlite", ".npz") else None
        for damaged in damages(path, rng):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            if problems := problems_of(sound):
                assert any(str(path) in problem for problem in problems), problems
            elif not (damaged is None and path.suffix == ".npz"):  # Clusters and dates are made again.
                assert holds is not None, f"{path} passed"
                assert held_by(path) == holds
            for ask, answer in zip(questions(sound), expected, strict=True):
                try:
                    found = ask()
                except InputError as error:
                    found = answer if str(path) in str(error) else error
                assert found == answer, path
            path.write_bytes(content)


@pytest.mark.parametrize("name", ["ids", "labels", "owners"])
def test_a_collection_whose_numbers_are_damaged_gives_no_traceback(photos, name):
    path = photos.folder / "arrays-0" / name
    values = np.fromfile(path, np.uint8)
    values[2::8] ^= 0x40
    values.tofile(path)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        (
            Collection.open(photos.folder).search(classes=photos.classes[:1]) + photos.get_many(range(1, 7)),
            Collection.open(photos.folder).counts(),
        )


def test_compaction_gives_damage_no_new_checksum(tmp_path):
    items = Collection.from_vectors(tmp_path / "vectors", VECTORS, names := list(map(str, range(40))))
    with (items.folder / "arrays-0" / "embeddings").open("r+b") as file:
        file.write(bytes(64))
    with pytest.raises(InputError, match=r"embeddings is damaged.*into a new one"):
        items.add_vectors(-VECTORS[20:], names[20:])
    assert problems_of(items.folder)


@pytest.mark.parametrize(
    "target",
    [
        "arrays-0/ids",
        "arrays-0/embeddings",
        "model-*/model.json",
        "model-*/model.safetensors",
        "name",
        "digest",
    ],
)
def test_the_rebuild_that_is_advised_repairs_it_and_keeps_the_labels(
    photos, album, model, ids_by_name, target
):
    before, digest = ids_by_name(photos), bytes.fromhex(photos.get(2).digest)
    photos.teach("mine").label({2: True})
    path = next(photos.folder.glob(target), photos.folder / "catalogue.sqlite")
    content = bytearray(path.read_bytes())
    content[{"name": content.find(b"01.jpg"), "digest": content.find(digest)}.get(target, 5)] ^= 0x40
    path.write_bytes(content)
    os.utime(album / "00.jpg")
    (problem,) = problems_of(photos.folder)
    assert "--rebuild" in problem
    repaired = Collection.open(photos.folder)
    repaired.rebuild(model=model.folder if "--model" in problem else None)
    assert (ids_by_name(repaired), repaired.teach("mine").labels, problems_of(photos.folder)) == (
        before,
        {2: True},
        [],
    )


def test_a_lost_search_comes_back_from_its_spare(photos):
    (lesson := photos.teach("mine")).label({2: True})
    lesson.path.unlink()
    with pytest.raises(InputError, match=r"Copy .*spare"):
        lesson.label({3: False})
    shutil.copy(lesson.path.parent / "spare" / "mine.json", lesson.path)
    assert lesson.labels == {2: True}
    lesson.delete()
    assert (photos.taught_searches(), problems_of(photos.folder)) == ([], [])


def test_a_collection_that_lost_its_catalogue_is_not_started_afresh(photos, model):
    (photos.folder / "catalogue.sqlite").unlink()
    with pytest.raises(InputError, match=r"catalogue\.sqlite is missing"):
        Collection.create(photos.folder, model)


@pytest.mark.parametrize("width", [1, 100, 1024, 2500])
def test_rows_are_checked_by_their_blocks_alone(tmp_path, monkeypatch, width):
    monkeypatch.setattr(arrays, "OVERHEAD", -(2**30))  # It is never time to check the whole.
    rng, path, extent = np.random.default_rng(width), tmp_path / "array", None
    values = rng.integers(256, size=(30_000 // width, width), dtype=np.uint8)
    for part in np.split(values, np.sort(rng.integers(len(values), size=5))):
        extent = arrays.append(path, extent, part)
    assert arrays.StoredArray(path, extent, None).matches_sums()
    for place in [0, values.size - 1, *rng.integers(values.size, size=20)]:
        (damaged := values.copy()).ravel()[place] ^= 1 << rng.integers(8)
        damaged.tofile(path)
        stored = arrays.StoredArray(path, extent, lambda *_: DamageError("named"))
        far = np.flatnonzero(abs(np.arange(len(values)) - place // width) > 1 + arrays.BLOCK // width)
        np.testing.assert_array_equal(stored.for_rows(far)[far], values[far])
        for read in (stored.whole, partial(stored.for_rows, np.array([far[0], place // width]))):
            with pytest.raises(DamageError):
                read()


def test_appending_hides_no_damage_in_the_last_block(tmp_path):
    extent = arrays.append(path := tmp_path / "array", None, np.ones((3, 8), np.uint8))
    path.write_bytes(bytes(24))
    extent = arrays.append(path, extent, np.ones((300, 8), np.uint8))
    assert not arrays.StoredArray(path, extent, None).matches_sums()


def test_lost_sums_are_made_again(photos, album, fill):
    (sums := photos.folder / "arrays-0" / "embeddings.sums").unlink()
    assert len(Collection.open(photos.folder).search(id=1)) == 6
    fill(album, [6])
    assert (photos.add().total, sums.exists(), problems_of(photos.folder)) == (7, True, [])


def test_a_copy_never_takes_a_damaged_encoding(photos, album):
    with (photos.folder / "arrays-0" / "embeddings").open("r+b") as file:
        file.write(bytes(8))
    shutil.copyfile(album / "00.jpg", album / "copy.jpg")
    with pytest.raises(InputError, match="embeddings is damaged"):
        photos.add()


def test_a_large_catalogues_indexes_are_checked_where_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "QUICK_CATALOGUE", 0)
    names = [f"item {number:03}" for number in range(40)]
    with Collection.from_vectors(folder := tmp_path / "vectors", VECTORS, names) as items:
        with items.catalogue.committing():
            items.catalogue.put("images", [x._replace(present=0) for x in items.catalogue.images("id = 37")])
        pages = dict(items.catalogue.select("SELECT name, rootpage FROM sqlite_master"))
    content = (path := folder / "catalogue.sqlite").read_bytes()
    for place in (content.index(b"item 020", 4096 * (pages["by_name"] - 1)) + 6, 4096 * pages["gone"] - 1):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(InputError, match=r"catalogue\.sqlite is damaged"):
            Collection.open(folder).find("item 020")
