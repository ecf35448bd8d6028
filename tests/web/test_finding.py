"""Finding a photograph and taking it away, by mouse, keyboard and finger."""

from pathlib import Path

import numpy as np
import pytest

from retrieval import Collection
from tests.web.conftest import BROWSER, Server
from tests.web.driving import button, downloaded, expect, ids, press, settle, tap, tile

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
OVERFLOWING = """() => [...document.querySelectorAll("main :is(button, .button, select, .tabs a), dialog *")]
    .filter((node) => node.getBoundingClientRect().right > innerWidth + 1).map((node) => node.outerHTML)"""


@pytest.mark.skipif("firefox" in BROWSER, reason="Playwright gets no downloads from it")
def test_the_viewer_keeps_the_list_and_gives_the_path_and_the_file(page, photos):
    page.goto("/search?id=1")
    shown = ids(page, ".rows")
    tile(page, "rows", shown[0]).focus()
    press(page, "Enter", "ArrowRight")
    path = photos.get(shown[1]).path
    expect(page.get_by_label("Path")).to_have_value(path)
    button(page, "Copy path").click()
    expect(button(page, "Copied")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Original").click()
    assert download.value.path().read_bytes() == Path(path).read_bytes()
    page.reload()
    expect(page.get_by_label("Path")).to_have_value(path)
    button(page, "Close").click()
    expect(tile(page, "rows", shown[1])).to_be_focused()
    button(page, "Export").click()
    assert [*dict.fromkeys(int(row["id"]) for row in downloaded(page))] == shown == ids(page, ".rows")


def test_filters_need_no_query_and_are_kept(page, photos):
    wanted, unwanted = photos.classes[1:3]
    page.goto("/")
    button(page, "Filters").click()
    page.get_by_label("With", exact=True).fill("unicorn")
    button(page, "Apply").click()
    expect(page.locator(".problem")).to_contain_text("no class 'unicorn'")
    page.get_by_label("With", exact=True).fill(wanted)
    button(page, "Apply").click()
    expect(page.locator("h1")).to_have_text(wanted)
    settle(page)
    page.get_by_label("Search", exact=True).fill(f"without:{unwanted}")
    press(page, "Enter")
    expect(page.locator(".asking .chip")).to_have_count(2)
    expected = [hit.id for hit in photos.search(classes=wanted, without=unwanted, k=60)]
    assert ids(page, ".rows") == expected
    expect(page.locator(".heading")).to_contain_text(f"{len(expected)} images")
    expect(page.locator(".classes .count")).to_have_count(0)  # They would be those of the whole collection.
    tile(page, "rows", expected[0]).click()
    page.get_by_role("link", name="Find similar").click()
    expect(page.locator("h1")).to_contain_text("Like")
    assert set(ids(page, ".rows")) == set(expected[1:])


def test_an_objects_chip_or_box_searches_by_its_class(page, photos):
    photo = next(photo for photo in photos.get_many(range(1, 61)) if len(photo.objects) > 1)
    label = photo.objects[1].label
    page.goto(f"/search?id={photo.id}")
    page.locator(".found .chip").nth(1).click()
    expect(page.locator(".group h2")).to_have_text([label])
    assert all(label in [x.label for x in photos.get(number).objects] for number in ids(page, ".rows"))
    page.goto(f"/search?id={photo.id}")
    area = page.locator(".query .box").first.bounding_box()
    page.mouse.click(area["x"] + area["width"] / 2, area["y"] + area["height"] / 2)
    expect(page.locator(".found .chip[aria-current]")).to_have_count(1)


def test_back_and_reload_keep_the_place_after_several_pages(page, server, photos, tmp_path):
    names = [f"{number}.jpg" for number in range(300)]
    for name in names:
        (tmp_path / name).symlink_to(photos.get(1).path)
    Collection.from_vectors(
        tmp_path / "many", np.random.default_rng(0).normal(size=(300, 8)), names, tmp_path
    )
    server.kill()
    (other := Server(tmp_path / "many")).port = server.port
    other.start()
    try:
        page.goto("/search?id=1")
        while len(shown := ids(page, ".rows")) < 170:
            page.locator(".end").scroll_into_view_if_needed()
            page.wait_for_selector(f".tile:nth-child({len(shown) + 1})")
        (chosen := tile(page, "rows", shown[140])).focus()
        settle(page)
        place = page.evaluate("scrollY")
        press(page, "Enter")
        page.get_by_role("link", name="Find similar").click()
        expect(page.locator("h1")).to_have_text(f"Like {shown[140] - 1}.jpg")
        page.go_back()
        expect(page.locator(".viewer .count")).to_have_text("No. 141")
        for move in (page.go_back, page.reload):
            move()
            expect(chosen).to_be_focused()
            assert (ids(page, ".rows")[: len(shown)], page.evaluate("scrollY")) == (shown, place)
    finally:
        other.kill()
        server.start()


def test_a_phone_reaches_everything_by_touch(visit, photos):
    page = visit(**PHONE)
    page.goto("/")
    tap(tile(page, "rows", 2))
    expect(page.locator(".viewer")).to_be_visible()
    assert page.evaluate(OVERFLOWING) == []
    tap(page.get_by_role("link", name="Find similar"))
    expect(page.locator("h1")).to_contain_text("Like")
    settle(page)
    assert page.evaluate(OVERFLOWING) == []
    tap(button(page, "Teach"))
    page.get_by_label("What are you looking for?").fill("by touch")
    tap(button(page, "Start"))
    expect(page.locator(".teach h1")).to_have_text("by touch")
    asked = ids(page, ".questions")
    assert page.evaluate(OVERFLOWING) == []
    tap(tile(page, "questions", asked[0]).get_by_title("Relevant (Y)", exact=True))
    tap(button(page, "Skip rest"))
    settle(page)
    tap(page.get_by_role("link", name="Skipped"))
    expect(page.locator(".tabs [aria-current]")).to_contain_text("Skipped")
    assert set(ids(page, ".results")) == set(asked[1:])
    assert photos.teach("by touch").labels == {2: True, asked[0]: True}


@pytest.mark.skipif("firefox" in BROWSER, reason="only Chromium's own protocol can swipe")
def test_a_swipe_scrolls_unless_drawing_was_asked_for(visit):
    page = visit(**PHONE)
    fingers = page.context.new_cdp_session(page)

    def swipe():
        area = page.locator(".drawable").bounding_box()
        x, y = area["x"] + 60, area["y"] + area["height"] - 10
        for kind, step in (("touchStart", 0), *(("touchMove", n) for n in range(1, 9)), ("touchEnd", None)):
            points = [] if step is None else [{"x": x + 4 * step, "y": y - 14 * step}]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    page.goto("/search?id=1")
    settle(page)
    tap(button(page, "Draw a box"))
    swipe()
    page.wait_for_function("() => location.search.includes('box=')")
    page.goto("/search?id=1")
    settle(page)
    swipe()
    page.wait_for_function("() => scrollY > 0")
    assert "box" not in page.url
