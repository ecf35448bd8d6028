import csv
import io
import os
import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from retrieval import Collection, load_dataset
from retrieval.search.ways import SEARCHES
from retrieval.web.picture_cache import prune

LESSON = {"name": "../a/b #1"}


def numbers(hits):
    return [hit["id"] for hit in hits]


def post(client, action, **body):
    return client.post(f"/api/lesson/{action}", params=LESSON, json=body)


@pytest.fixture
def lesson(client, photos):
    assert client.post("/api/lessons", json=LESSON | {"relevant": [1]}).status_code == 201
    return photos.teach(LESSON["name"])


def test_classes_and_pages(client, photos):
    classes = client.get("/api/collection").json()["classes"]
    assert {entry["class"]: entry["count"] for entry in classes} == photos.counts()
    label = photos.classes[1]
    page = client.get("/api/images", params={"class": label, "start": 2, "count": 5}).json()["hits"]
    assert numbers(page) == [hit.id for hit in photos.browse(label)[2:7]]
    assert client.get("/api/images", params={"start": 2**62}).json() == {"hits": []}


@pytest.mark.parametrize("by", SEARCHES)
def test_a_search_gives_what_the_collection_does(client, photos, new_scene, by):
    key = client.post("/api/uploads", content=new_scene.read_bytes()).json()["upload"]
    options = {"by": by, "k": 5, "box": "10,20,200,150", "without": photos.classes[2]}
    found = client.get("/api/search", params={"upload": key} | options).json()
    expected = photos.search(new_scene, **options)
    assert [(hit["id"], hit["score"], hit["class"]) for hit in found["hits"]] == [
        (hit.id, hit.score, hit.label) for hit in expected
    ]
    assert found["grouped"] == expected.grouped
    assert len(found["objects"]) == len(expected.objects) > 0


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/search", 400, "nothing to search for"),
        ("/api/search?id=1&box=5,5,2,2", 400, "box"),
        ("/api/search?id=1&box=900,900,950,950", 400, "holds nothing"),
        ("/api/search?id=1&by=magic", 400, "no search by"),
        ("/api/search?id=1&k=10001", 400, "k"),
        ("/api/search?class=unicorn", 400, "no class"),
        ("/api/search?upload=0123", 400, "no longer kept"),
        ("/api/images/9999", 404, "9999"),
        ("/api/images/99999999999999999999999/thumbnail", 400, "id"),
        ("/api/lesson?name=unknown", 404, "no taught search"),
        ("/api/lesson?name=%00", 400, "printable"),
    ],
)
def test_bad_requests_are_explained(client, path, status, words):
    response = client.get(path)
    assert response.status_code == status
    assert words in response.json()["error"]


def test_labels_skips_and_undo(client, lesson):
    assert post(client, "labels", relevant=[2, 3], irrelevant=[4]).json()["changed"] == [2, 3, 4]
    assert post(client, "labels", irrelevant=[2], unlabel=[3]).json()["rejected"] == [2, 4]
    assert post(client, "skips", ids=[5]).json()["skipped"] == [5]
    assert numbers(client.get("/api/lesson", params=LESSON | {"list": "skipped"}).json()["hits"]) == [5]
    assert post(client, "undo").json()["changed"] == [5]
    assert post(client, "undo").json()["changed"] == [2, 3]
    assert lesson.labels == {1: True, 2: True, 3: True, 4: False}
    shown = client.get("/api/lesson", params=LESSON | {"leading": 1, "count": 6}).json()
    assert (shown["start"], numbers(shown["hits"])) == (2, [hit.id for hit in lesson.rank(8)[2:]])
    assert numbers(shown["questions"]) == [hit.id for hit in lesson.suggest(8)]
    assert [post(client, "undo").status_code for _ in range(3)] == [200, 200, 409]


@pytest.mark.parametrize(
    "body",
    [{"relevant": [2, 9999]}, {"relevant": [2], "irrelevant": [2]}, {"relevent": [2]}, {"relevant": [True]}],
)
def test_a_bad_step_changes_nothing(client, lesson, body):
    assert post(client, "labels", **body).status_code == 400
    assert lesson.labels == {1: True}


def test_creating_listing_exporting_and_deleting(client, photos, lesson):
    assert client.post("/api/lessons", json=LESSON).status_code == 409
    assert client.post("/api/lessons", json={"name": "lost", "relevant": [9999]}).status_code == 400
    post(client, "labels", relevant=[photos.find("=2+3.jpg")])
    exported = client.get("/api/lesson/export", params=LESSON).content.decode("utf-8-sig")
    assert "'=2+3.jpg" in [row["name"] for row in csv.DictReader(io.StringIO(exported))]
    lesson.path.with_name("damaged.json").write_text("{")
    whole, damaged = client.get("/api/lessons").json()["lessons"]
    assert (whole["name"], whole["confirmed"]) == (LESSON["name"], 2)
    assert "damaged" in damaged["error"]
    assert client.delete("/api/lesson", params=LESSON).status_code == 204
    assert post(client, "labels", relevant=[2]).status_code == 404
    assert photos.taught_searches() == ["damaged"]


def test_a_search_that_has_only_its_spare_is_explained_and_can_be_deleted(client, photos, lesson):
    lesson.path.unlink()
    assert "missing or damaged" in client.get("/api/lesson", params=LESSON).json()["error"]
    assert client.delete("/api/lesson", params=LESSON).status_code == 204
    assert photos.taught_searches() == []


def test_an_audit_of_everything_counts_exactly(client, lesson):
    assert client.get("/api/lesson/estimate", params=LESSON).json()["estimate"] is None
    assert post(client, "audit", clicks=100).json()["audit_left"] == 59
    assert post(client, "labels", relevant=[2, 3], irrelevant=list(range(4, 61))).json()["audit_left"] == 0
    assert client.get("/api/lesson/estimate", params=LESSON).json()["estimate"]["count"] == 3
    assert client.get("/api/lesson", params=LESSON).json()["questions"] == []


def test_eight_clients_lose_no_label(client, lesson):
    def work(first):
        for number in range(first, 61, 8):
            post(
                client, "labels", **{"relevant" if number % 3 else "irrelevant": [number]}
            ).raise_for_status()
            asked = client.get("/api/lesson", params=LESSON).raise_for_status().json()
            assert number in asked["confirmed"] + asked["rejected"]
            client.get(asked["hits"][-1]["thumbnail"]).raise_for_status()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(2, 10)))
    assert lesson.labels == {number: bool(number % 3) for number in range(1, 61)}


def test_thumbnails_are_cached_upright_bare_and_follow_their_file(connect, tmp_path, monkeypatch):
    def save(colour):
        exif = Image.Exif()
        exif[0x0112], exif[0x010F] = 6, "A camera"
        Image.new("RGB", (800, 400), colour).save(tmp_path / "a.jpg", exif=exif)

    def fetch():
        address = client.get("/api/images/1").json()["thumbnail"]
        return address, Image.open(io.BytesIO(client.get(address).content))

    client = connect(Collection.from_vectors(tmp_path / "c", np.eye(2), ["a.jpg", "gone.jpg"], tmp_path))
    save("red")
    address, picture = fetch()
    assert (picture.size, dict(picture.getexif())) == ((120, 240), {})
    with monkeypatch.context() as patch:
        patch.delattr("retrieval.web.picture_cache.read_image")
        assert fetch()[0] == address
    save("blue")
    changed, picture = fetch()
    assert changed != address
    assert picture.getpixel((5, 5))[2] > 200
    assert client.get("/api/images/2/thumbnail").status_code == 404
    assert client.get("/api/collection").json()["searches"] == ["appearance"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8(connect, tmp_path, new_scene):
    name = new_scene.rename(tmp_path / os.fsdecode(b"caf\xe9.png")).name
    client = connect(Collection.from_vectors(tmp_path / "c", np.eye(1), [name], tmp_path))
    (hit,) = client.get("/api/images").json()["hits"]
    assert hit["name"] == "caf\\xe9.png"
    assert client.get(hit["thumbnail"]).headers["content-type"] == "image/jpeg"
    assert client.get("/api/images/export?format=paths").content == os.fsencode(f"{tmp_path / name}\n")


def test_pruning_keeps_the_newest(tmp_path):
    for age in range(4):
        (tmp_path / str(age)).write_bytes(b"12345")
        os.utime(tmp_path / str(age), (0, 100 - age))
    prune(tmp_path, 12)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]


def test_every_route_is_documented(client):
    manual = (Path(__file__).parents[2] / "docs" / "web.md").read_text("utf-8")
    paths = client.get("/api/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    assert set(re.findall(r"^\| `([A-Z]+) (/api/\S+)`", manual, re.MULTILINE)) == routes


def test_words_search_and_start_a_lesson(connect, client, towers, tmp_path):
    photos = Collection.create(tmp_path / "squares", towers.model)
    photos.add(towers.folder / "squares" / "images")
    worded, expected = connect(photos), photos.search(text="red", without="blue", k=5)
    answer = worded.get("/api/search", params={"text": "red", "without": "blue", "k": 5}).json()
    assert [(hit["id"], tuple(hit["box"])) for hit in answer["hits"]] == [(x.id, x.box) for x in expected]
    assert answer["matches_well"] is worded.get("/api/collection").json()["words"] is True
    assert worded.post("/api/lessons", json={"name": "mine", "text": "?"}).status_code == 400
    assert worded.post("/api/lessons", json={"name": "mine", "text": "red"}).json()["text"] == "red"
    assert worded.get("/api/lesson", params={"name": "mine"}).json()["hits"][0]["class"] == "mine"
    for refused in (
        client.get("/api/search?text=red"),
        client.post("/api/lessons", json={"name": "a", "text": "red"}),
    ):
        assert (refused.status_code, "--rebuild" in refused.json()["error"]) == (400, True)


def test_repeated_parameters_are_used_or_refused(client, photos):
    found = client.get("/api/search?id=2&id=5").json()["hits"]
    assert numbers(found) == [hit.id for hit in photos.search(id=[2, 5])]
    assert "takes one value" in client.get("/api/count?after=2020&after=2021").json()["error"]


def test_answers_touch_only_the_marks_that_were_seen(client, lesson):
    shown = client.get("/api/lesson", params=LESSON).json()
    first, *rest = numbers(shown["questions"])
    lesson.label({first: True})
    for changed in (rest, []):  # The same request again is no step.
        state = post(client, "answers", mark="rejected", round=shown["round"]).json()
        assert (state["changed"], state["kept"]) == (changed, [first])
    assert post(client, "answers", mark="confirmed", ids=[1], round=shown["round"]).status_code == 409
    assert post(client, "answers", mark="confirmed").status_code == 400
    post(client, "answers", mark="confirmed", ids=[rest[2]], was="rejected")
    post(client, "answers", mark="rejected", ids=[1], was="confirmed")
    assert numbers(client.get("/api/lesson", params=LESSON | {"list": "rejected"}).json()["hits"])[0] == 1
    assert post(client, "undo", revision=state["revision"]).status_code == 409
    assert [lesson.undo() for _ in range(3)] == [True] * 3
    assert lesson.labels == {1: True, first: True}


def test_originals_need_the_token_and_an_id_in_the_collection(connect, tmp_path, new_scene):
    (tmp_path / "notes.txt").write_text("private")
    client = connect(Collection.from_vectors(tmp_path / "c", np.eye(2), ["new.png", "notes.txt"], tmp_path))
    reply = client.get(address := client.get("/api/images/1").json()["original"])
    assert (reply.content, reply.headers["content-disposition"][-7:]) == (new_scene.read_bytes(), "new.png")
    assert client.get(address, headers={"Authorization": ""}).status_code == 401
    assert [client.get(f"/api/images/{x}/original").status_code for x in (2, 3, "new.png")] == [404, 404, 400]
    assert [client.get(f"/api/images/export?format=yolo&count={n}").status_code for n in (1, 2)] == [200, 400]


def test_a_forgotten_image_has_no_original(client, photos, new_scene):
    photos.add(new_scene.parent)
    address = f"/api/images/{photos.find(new_scene)}/original"
    served = client.get(address).status_code
    photos.forget(new_scene.parent)
    assert (served, client.get(address).status_code) == (200, 404)


def test_filters_reach_lists_counts_lessons_and_files(client, photos, lesson):
    inner, number = client.get("/api/filters").json()["folders"][1], photos.find("湖/夕方.jpg")
    asked = {"folder": inner}
    assert numbers(client.get("/api/images", params=asked).json()["hits"]) == [number]
    assert numbers(client.get("/api/lesson", params=LESSON | asked).json()["questions"]) == [number]
    assert client.get("/api/count", params=asked).json() == {"count": 1}
    listed = client.get("/api/search/export", params=asked | {"id": 1, "format": "paths"})
    assert listed.text == f"{photos.get(number).path}\n"
    assert client.get("/api/images", params={"class": LESSON["name"]}).json()["hits"][0]["id"] == 1


@pytest.mark.parametrize("passes", [True, False])
def test_an_export_has_k_rows_whether_or_not_the_query_passes_the_filters(client, photos, passes):
    label = photos.classes[1]
    held = [hit.id for hit in photos.browse(label)]
    asked = {
        "id": held[0],
        "omit": held[0],
        "k": 3,
        "format": "paths",
        "class" if passes else "without": label,
    }
    paths = client.get("/api/search/export", params=asked).text.splitlines()
    assert (len(paths), photos.get(held[0]).path in paths) == (3, False)


def test_a_yolo_download_is_a_dataset_with_its_photographs(client, photos, tmp_path):
    hits = photos.browse(label := photos.classes[1], count=6)
    reply = client.get("/api/images/export", params={"class": label, "count": 6, "format": "yolo"})
    zipfile.ZipFile(io.BytesIO(reply.content)).extractall(tmp_path)
    dataset = load_dataset(tmp_path / "dataset.yaml")
    assert (dataset.classes, dataset.skipped, len(dataset)) == ([label.lower()], [], 6)
    for row, path in enumerate(map(Path, dataset.paths)):
        hit = hits[int(path.stem) - 1]
        assert path.read_bytes() == Path(hit.path).read_bytes()
        (objects,) = photos.locate([hit], label)
        assert dataset.boxes.of(row).corners.tolist() == [pytest.approx(x.box, abs=0.2) for x in objects]


def test_clusters_are_headed_by_the_querys_classes(client):
    for number in range(1, 20):
        found = client.get("/api/search", params={"id": number, "by": "clusters"}).json()
        own = {x["class"] for x in found["objects"]}
        assert {
            name for hit in found["hits"] for name in found["headings"][hit["class"]].split(" and ")
        } <= own


def test_a_coco_download_may_hold_its_photographs(client, photos, tmp_path):
    reply = client.get("/api/images/export", params={"count": 6, "format": "coco-zip"})
    zipfile.ZipFile(io.BytesIO(reply.content)).extractall(tmp_path)
    copies = [Path(path).read_bytes() for path in load_dataset(tmp_path / "dataset.json").paths]
    assert copies == [Path(hit.path).read_bytes() for hit in photos.browse(count=6)]


@pytest.mark.parametrize(
    ("limit", "form"), [("MOST_EXPORTED", "csv"), ("MOST_ZIPPED", "yolo"), ("MOST_ZIP_BYTES", "coco-zip")]
)
def test_a_download_past_its_limit_is_refused(client, lesson, monkeypatch, limit, form):
    monkeypatch.setattr(f"retrieval.web.routes.shapes.{limit}", 0)
    for route, asked in {"images": {"count": 10**15}, "search": {"id": 1}, "lesson": LESSON}.items():
        reply = client.get(f"/api/{route}/export", params=asked | {"format": form})
        assert (reply.status_code, "use `retrieval export`" in reply.text) == (400, True)


def test_a_request_takes_at_most_ten_thousand_answers(client, lesson):
    ids = list(range(10**6, 10**6 + 10_001))
    assert post(client, "answers", mark="rejected", ids=ids[1:]).json()["gone"] == ids[1:]
    for action, body in {"answers": {"mark": "rejected", "ids": ids}, "labels": {"relevant": ids}}.items():
        reply = post(client, action, **body)
        assert (reply.is_client_error, "at most 10000" in reply.text, len(reply.text) < 999) == (True,) * 3
