"""The groups of copies, through the API and in the page."""

import threading

import pytest

from retrieval import Collection
from retrieval.web.routes import duplicates
from tests.web.driving import button, expect, press

MARKUP = "<img src=x onerror=alert(1)>.jpg"


@pytest.fixture(scope="module")
def indexed(tiny_model, tmp_path_factory, painting, edits):
    root = tmp_path_factory.mktemp("copies")
    pictures = {f"old/{seed}.jpg": painting(seed) for seed in range(3)}
    pictures |= {
        f"new/{MARKUP}": edits["cropped"][0](painting(0)),
        "old/1m.jpg": edits["mirrored"][0](painting(1)),
    }
    for name, picture in pictures.items():
        (root / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(root / "photos" / name)
    with Collection.create(root / "collection", tiny_model) as photos:
        photos.add(root / "photos")
    return root / "collection"


def finished(client, **asked):
    while (answer := client.get("/api/duplicates", params=asked).json()).get("running"):
        pass
    return answer


def test_the_api_gives_pages_of_groups_and_the_spare_paths(client, photos):
    found, answer = photos.duplicates(), finished(client)
    assert (answer["total"], answer["spare"]) == (2, 2)
    assert [[x["id"] for x in group["images"]] for group in answer["groups"]] == [
        [x.id for x in y.images] for y in found
    ]
    assert finished(client, start=1)["groups"] == answer["groups"][1:]
    assert client.get(answer["groups"][0]["images"][1]["thumbnail"]).status_code == 200
    assert finished(client, against="old")["total"] == 1
    assert "No indexed image" in finished(client, folder="nowhere")["error"]
    assert client.get("/api/duplicates/export?format=paths").text.splitlines() == [
        x.path for x in found.spare()
    ]
    assert len(client.get("/api/duplicates/export").text.splitlines()) == 5


def test_a_long_search_runs_once_while_requests_come_and_go(client, photos, monkeypatch):
    found, calls, release = photos.duplicates(), [], threading.Event()
    monkeypatch.setattr(duplicates, "PATIENCE", 0.01)
    monkeypatch.setattr(photos, "duplicates", lambda *_, **__: calls.append(release.wait(60)) or found)
    assert [client.get("/api/duplicates").json() for _ in range(2)] == [{"running": True}] * 2
    assert client.get("/api/duplicates/export").status_code == 400
    release.set()
    assert (finished(client)["total"], calls) == (2, [True])


def test_the_page_shows_groups_side_by_side(page, photos):
    page.goto("/")
    page.get_by_role("link", name="Duplicates").click()
    expect(page.locator(".copies .verdict")).to_have_text(["keep", "cropped", "keep", "mirrored"])
    kept, spare = (page.locator(".copies .tile").nth(place) for place in range(2))
    assert kept.bounding_box()["y"] == spare.bounding_box()["y"]
    expect(spare.locator(".name")).to_have_text(MARKUP)
    kept.click()
    press(page, "ArrowRight")
    expect(page.get_by_label("Path")).to_have_value(photos.duplicates().spare()[0].path)
    button(page, "Close").click()
    expect(spare).to_be_focused()
    page.get_by_label("Against").select_option(index=2)
    expect(page.locator(".copies .group")).to_have_count(1)
