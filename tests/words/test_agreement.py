"""Every kind of class, under any mix of filters, gives one answer through every interface."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from starlette.testclient import TestClient
from typer.testing import CliRunner

from retrieval import Collection, Model, load_dataset
from retrieval.cli.app import app
from retrieval.web.access import Access
from retrieval.web.app import create_app

COUNT, GONE = 40, 7


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return {"root": tmp_path_factory.mktemp("agreement")}


@pytest.fixture
def world(towers, stored):
    """Squares in two folders and three years, one removed, and each class's chances worked out apart."""
    return stored.get("world") or stored.setdefault("world", make_world(towers, stored["root"]))


def make_world(towers, root):
    paths = [root / "photos" / "ab"[n >= 25] / f"{n:02}.jpg" for n in range(COUNT)]
    for number, (source, path) in enumerate(zip(towers.dataset.paths, paths, strict=True)):
        path.parent.mkdir(parents=True, exist_ok=True)
        (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = f"{2020 + number % 3}:06:01 12:00:00"
        Image.open(source).save(path, quality=95, exif=exif)
    model = Model.load(towers.model.folder)
    probabilities = model.encode(paths).probabilities
    model.thresholds = np.quantile(probabilities, 0.5, axis=0).astype(np.float32)
    model.save(root / "model")
    (photos := Collection.create(root / "collection", model, "cpu")).add(root / "photos")
    paths[GONE - 1].unlink()
    photos.add()
    ids, snapshot = [n for n in range(1, COUNT + 1) if n != GONE], photos.snapshot()
    classes = {}
    for label, name in enumerate(model.classes[:2]):
        threshold = model.thresholds[label]
        classes[name] = {n: p for n in ids if (p := probabilities[n - 1, label]) > threshold}, threshold
    for word in ("red", "blue", "asdfgh"):
        term, rows = snapshot.codebook.term(word), snapshot.rows_of(ids)
        chances = dict(zip(ids, expit(snapshot.searcher.words.logits(term, rows).astype(float)), strict=True))
        classes[word] = chances, snapshot.searcher.word_class(word, term).threshold
    answers = {}
    for name, colour, text in (("greens", "green", None), ("yellows", "yellow", "yellow")):
        truth = towers.dataset.with_classes([colour]).labels[:, 0]
        answers[name] = {n: bool(truth[n - 1]) != (n == 3) for n in ids[:: 2 if text else 3]}
        (taught := photos.teach(name, text)).label(answers[name])
        with taught.reading() as search:
            classes[name] = {hit.id: hit.score for hit in taught.rank(COUNT)}, search.calibration.threshold
    client = TestClient(
        create_app(photos, Access("t" * 16)),
        "http://localhost",
        headers={"Authorization": f"Bearer {'t' * 16}"},
    )
    return SimpleNamespace(
        photos=photos, ids=ids, classes=classes, answers=answers, client=client, paths=paths
    )


def members(world, name, min_score):
    """The chance of each image that holds it."""
    (chances, threshold), answers = world.classes[name], world.answers.get(name, {})
    if min_score is not None and min_score < threshold and name in world.photos.classes:
        rough = {hit.id: hit.score for hit in world.photos.browse(name, count=COUNT, min_score=0)}
        assert all(chance <= threshold for n, chance in rough.items() if n not in chances)
        chances = rough | chances
    least = threshold if min_score is None else min_score - 1e-6
    return {n: chance for n, chance in chances.items() if chance > least and answers.get(n) is not False}


def drawn(world, seed):
    rng = np.random.default_rng(seed)
    names = np.roll(list(world.classes), seed).tolist()
    first, *others = names[0], *rng.permutation(names[1:]).tolist()
    wanted, filters = [first, *others[: rng.integers(2)]], {"without": others[1 : 1 + rng.integers(2)]}
    filters |= {"folder": "a"} if rng.random() < 0.3 else {}
    filters |= {"after": "2021"} if rng.random() < 0.3 else {}
    filters |= {"min_score": float(rng.choice([0, 0.02, 0.6]))} if seed % 3 == 2 else {}
    passing = {
        n
        for n in world.ids
        if not any(n in members(world, name, filters.get("min_score")) for name in filters["without"])
        and (n <= 25 or "folder" not in filters)
        and ((n - 1) % 3 or "after" not in filters)
    }
    return wanted, filters, passing


def labels_in(path, world):
    """{id: {label: (chance, status)}} from a COCO file, a table, or the table of a YOLO folder."""
    if path.suffix == ".json":
        coco = json.loads(path.read_text())
        names = {x["id"]: x["name"] for x in coco["categories"]}
        numbers = {x["id"]: int(Path(x["original"]).stem) + 1 for x in coco["images"]}
        rows = [{"id": n, "label": ""} for n in numbers.values()]
        held = [(image["id"], x) for image in coco["images"] for x in image["labels"]]
        rows += [x | {"id": numbers[image], "label": names[x["category_id"]]} for image, x in held]
        annotated = {(x["image_id"], x["category_id"]) for x in coco["annotations"]}
        assert annotated == {(image, x["category_id"]) for image, x in held}
    else:
        table = path if path.suffix == ".csv" else path.with_suffix("") / "labels.csv"
        rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    labels = {int(row["id"]): {} for row in rows}
    for row in (row for row in rows if row["label"]):
        labels[int(row["id"])][row["label"]] = pytest.approx(float(row["score"]), abs=2e-4), row["status"]
    if path.suffix == ".yaml" and any(labels.values()):
        assert sorted(load_dataset(path).labels.sum(1)) == sorted(map(len, labels.values()))
    return labels


def expected_labels(world, names, numbers, min_score):
    held = {name: members(world, name, min_score) for name in names}
    return {
        n: {
            name: (chances[n], "confirmed" if world.answers.get(name, {}).get(n) else "predicted")
            for name, chances in held.items()
            if n in chances
        }
        for n in numbers
    }


@pytest.mark.parametrize("seed", range(42))
def test_counts_lists_the_server_and_exports_agree(world, tmp_path, seed):
    photos, (wanted, filters, passing) = world.photos, drawn(world, seed)
    min_score, asked = filters.get("min_score"), filters | {"class": wanted}
    held = [members(world, name, min_score) for name in wanted]
    expected = {n: np.prod([x[n] for x in held]) for n in passing if all(n in x for x in held)}

    others = filters | {"without": [*filters["without"], wanted[0]]}
    assert photos.count(wanted, **filters) == len(expected)
    assert len(expected) + photos.count(wanted[1:], **others) == photos.count(wanted[1:], **filters)
    assert world.client.get("/api/count", params=asked).json() == {"count": len(expected)}

    hits = photos.search(k=COUNT, classes=wanted, **filters)
    assert {hit.id: hit.score for hit in hits} == pytest.approx(expected, abs=2e-4)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert photos.browse(wanted, 1, 5, **filters) == hits[1:6]
    options = [
        f"--{'in' if key == 'folder' else key.replace('_', '-')}={x}"
        for key in asked
        for x in np.ravel(asked[key])
    ]
    printed = CliRunner().invoke(app, ["search", "-c", str(photos.folder), "-k", "40", "--json", *options])
    for answer in (
        json.loads(printed.stdout),
        world.client.get("/api/images", params=asked).json(),
        world.client.get("/api/search", params=asked | {"k": COUNT}).json(),
    ):
        assert [(x["id"], x["score"]) for x in answer["hits"]] == [(hit.id, hit.score) for hit in hits]
    if min_score is None:  # Beside a picture it cuts the picture's scores.
        assert {hit.id for hit in photos.search(id=1, k=COUNT, classes=wanted, **filters)} == set(expected)

    for route, form, name in (("images", "coco", "page.json"), ("search", "csv", "page.csv")):
        sizes = {"format": form, "count" if route == "images" else "k": COUNT}
        (tmp_path / name).write_bytes(world.client.get(f"/api/{route}/export", params=asked | sizes).content)
        assert labels_in(tmp_path / name, world) == expected_labels(world, wanted, expected, min_score)
    any_of = {n for n in passing if any(n in x for x in held)}
    for suffix in (".json", ".csv", ".yaml") if any_of else ():
        hits.export(path := tmp_path / f"hits{suffix}")
        assert labels_in(path, world) == expected_labels(world, wanted, expected, min_score)
        photos.export_dataset(path := tmp_path / f"set{suffix}", wanted, **filters)
        rejected = {n for name in wanted for n, yes in world.answers.get(name, {}).items() if not yes}
        found = labels_in(path, world)
        assert any_of | (rejected & passing) <= set(found) <= passing
        assert found == expected_labels(world, wanted, found, min_score)
    codes = np.load(photos.export(tmp_path / "codes.npz", wanted[0], **filters)[0])
    assert set(codes["ids"]) == passing & set(held[0])


@pytest.mark.parametrize("seed", range(14))
def test_a_text_ranks_every_image_and_its_matches_are_its_class(world, tmp_path, seed):
    wanted, filters, _ = drawn(world, seed)
    texts = [x for x in ("red", "blue", "asdfgh")[seed % 3 :] if x not in (*wanted, *filters["without"])][:2]
    texts, wanted = texts or ["green"], wanted[: seed % 2]
    hits = world.photos.search(text=texts, k=COUNT, classes=wanted, **filters)
    listed = world.photos.browse([*texts, *wanted], **filters)
    assert [(x.id, pytest.approx(x.score, abs=2e-6)) for x in listed] == [
        (x.id, x.score) for x in hits[: hits.matches]
    ]
    assert len(hits) == (len(listed) if "min_score" in filters else world.photos.count(wanted, **filters))
    if texts != ["green"]:
        hits.export(path := tmp_path / "hits.csv")
        numbers = [hit.id for hit in hits]
        assert labels_in(path, world) == expected_labels(
            world, texts + wanted, numbers, filters.get("min_score")
        )


@pytest.mark.parametrize(
    "query",
    [
        {"without": "red"},
        {"id": 2},
        {"id": 2, "by": "clusters", "reach": 9},
        {"id": 2, "box": (0, 0, 99, 99)},
    ],
)
def test_a_list_with_no_class_is_labelled_with_all_that_the_model_found(world, query):
    hits = world.photos.search(k=COUNT, **query)
    images = hits.labelled().images
    assert {image.id for image in images} == {hit.id for hit in hits} != set()
    for image in images:
        assert {(x.name, x.chance, x.rough_box) for x in image.labels} == set(
            world.photos.get(image.id).objects
        )


@pytest.mark.parametrize("name", ["greens", "yellows"])
def test_a_taught_list_labels_only_what_the_class_holds(world, tmp_path, name):
    photos = Collection.open(shutil.copytree(world.photos.folder, tmp_path / "copy"))
    taught = photos.teach(name)
    taught.label(dict.fromkeys(taught.audit(4), False))
    held = {hit.id: hit.score for hit in photos.browse(name)}
    taught.export(tmp_path, overwrite=True)
    assert set(taught.ids("shortlist")) - set(held)
    for kind in ("confirmed", "predicted", "rejected", "shortlist", "likely"):
        found = labels_in(tmp_path / f"{kind}.csv", world)
        assert list(found) == taught.ids(kind)
        assert {n: x[name][0] for n, x in found.items() if x} == {n: held[n] for n in found if n in held}


def test_two_classes_of_one_name_have_a_category_each(world, tmp_path):
    photos = Collection.open(shutil.copytree(world.photos.folder, tmp_path / "copy"))
    name = photos.classes[0]
    first, second, *_ = (hit.id for hit in photos.browse(name))
    photos.teach(name).label({first: True, second: False})
    photos.export_dataset(path := tmp_path / "set.json", [name, f"taught:{name}"])
    found = labels_in(path, world)
    assert (set(found[first]), set(found[second])) == ({name, f"taught:{name}"}, {name})
    assert photos.search(text=name, classes=name).labelled().classes == [f"words:{name}", name]
