"""The page, in a browser, against a real server process."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.web.driving import button, downloaded, expect, ids, press, settle, tile

HAND_OVER = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "new.png", {type: "image/png"}));
    // Firefox drops the files of a ClipboardEvent that a script has made.
    dispatchEvent(Object.assign(new Event(kind), {dataTransfer: data, clipboardData: data}));
}"""


def test_search_teach_undo_restart_resume_and_export(page, server, photos, new_scene):
    assert server.address.startswith("http://127.0.0.1:")
    page.goto("/")
    settle(page)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by picture").click()
    chooser.value.set_files(new_scene)
    page.wait_for_selector(".group .tile .box")
    assert ids(page, ".group") == [hit.id for hit in photos.search(new_scene, 60)]
    page.get_by_label("Ranking").select_option("category")
    page.wait_for_selector(".group h2")
    expected = photos.search(new_scene, 10, by="category")
    assert page.locator(".group h2").all_text_contents() == list(expected.groups())
    assert page.locator(".query .box").count() == len(expected.objects)
    assert ids(page, ".group:first-of-type")[:4] == [hit.id for hit in expected[:4]]

    area = page.locator(".drawable").bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.75, area["y"] + area["height"] * 0.75)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 0.25, area["y"] + area["height"] * 0.25)
    page.mouse.up()
    expect(page.locator(".found h2")).to_have_text("In the box")
    box = parse_qs(urlsplit(page.url).query)["box"][0]
    assert [int(value) for value in box.split(",")] == pytest.approx([80, 60, 240, 180], abs=1)
    boxed = photos.search(new_scene, 10, by="category", box=box)
    assert ids(page, ".group:first-of-type")[:4] == [hit.id for hit in boxed[:4]]
    bookmark = page.url
    page.go_back()
    expect(page.locator(".found h2")).to_have_text("In this picture")

    name = "<b>kites</b> / 50% #2"
    button(page, "Teach").click()
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    expect(page.locator(".teach h1")).to_have_text(name)
    page.get_by_role("link", name="Teach", exact=True).click()
    page.get_by_role("link", name=name).click()  # The upload is kept with the search, not in the address.
    expect(page.locator(".teach h1")).to_have_text(name)
    assert ids(page, ".questions") == [hit.id for hit in photos.search(new_scene, 8, by="appearance")]
    labels, skipped = {}, set()
    for keys in ("yynnsnyn", "nynnnnyn", "ynnnynny"):
        asked = ids(page, ".questions")
        assert not set(asked) & (labels.keys() | skipped)
        press(page, *keys)
        labels |= {number: key == "y" for number, key in zip(asked, keys, strict=True) if key != "s"}
        skipped |= {number for number, key in zip(asked, keys, strict=True) if key == "s"}
    assert photos.teach(name).labels == labels

    press(page, "u")
    del labels[asked[-1]]
    assert ids(page, ".questions") == asked
    expect(tile(page, "questions", asked[-1])).to_be_focused()
    expect(tile(page, "questions", asked[-1])).to_have_attribute("data-mark", "none")
    best = ids(page, ".results")[:20]

    server.kill()
    press(page, "y")
    expect(page.locator("#lost")).to_contain_text("1 answer was not saved")
    expect(tile(page, "questions", asked[-1])).to_have_attribute("data-mark", "none")
    server.start()

    button(page, "Discard").click()
    page.goto(bookmark)
    assert ids(page, ".group:first-of-type")[:4] == [hit.id for hit in boxed[:4]]
    page.get_by_role("link", name="Teach", exact=True).click()
    page.get_by_role("link", name=name).click()
    expect(page.locator(".tally")).to_contain_text("cut-off")
    assert ids(page, ".results")[:20] == best
    assert photos.teach(name).labels == labels
    page.get_by_role("button", name="Export").click()
    rows = downloaded(page)
    assert {int(row["id"]) for row in rows} == {number for number, yes in labels.items() if yes}


def test_clicking_relabelling_accepting_many_and_estimating(page, photos):
    lesson = photos.teach("clicks")
    lesson.label({1: True})
    page.goto("/teach?name=clicks")
    first = ids(page, ".questions")[0]
    for title, mark, answer in (("Relevant (Y)", "confirmed", True), ("Not relevant (N)", "rejected", False)):
        tile(page, "questions", first).get_by_title(title, exact=True).click()
        expect(tile(page, "questions", first)).to_have_attribute("data-mark", mark)
        settle(page)
        assert lesson.labels == {1: True, first: answer}
    press(page, "Enter")
    assert len(lesson.labels) == 9
    assert page.evaluate("scrollY") == 0

    best = ids(page, ".results")
    tile(page, "results", best[4]).hover()
    tile(page, "results", best[4]).get_by_title("Accept all up to here").click()
    expect(page.locator(".notice")).to_have_text("Accepted 4 images.")
    assert [number for number, yes in lesson.labels.items() if yes] == best[:5]
    assert ids(page, ".results") == best  # Nothing moves under the pointer.
    press(page, "Control+z")
    assert len(lesson.labels) == 9

    page.get_by_role("button", name="Estimate the count").click()
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".dock h2")).to_contain_text("Random check")
    settle(page)
    press(page, "y", "Enter")
    expect(page.locator(".tally")).to_contain_text(f"About {lesson.estimate().count}")
    expect(page.locator(".tally")).to_contain_text(f"Top {lesson.estimate().cutoff}safe")
    expect(page.locator(".tally")).to_contain_text(f"Top {lesson.estimate().likely_cutoff}best estimate")
    button(page, "Stop checking").click()
    expect(page.locator(".dock h2")).to_have_text("Are these relevant?")


def test_names_stay_text_and_links_work(page, photos):
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto("/")
    for label, count in list(photos.counts().items())[:3]:
        link = page.locator(".classes a").filter(has=page.get_by_text(label, exact=True))
        expect(link.locator(".count")).to_have_text(str(count))
        link.click()
        expect(page.locator("h1")).to_have_text(label)
        assert ids(page, ".rows") == [hit.id for hit in photos.browse(label)]
    page.get_by_role("link", name="All images").click()
    expect(page.locator("h1")).to_have_text("All images")
    settle(page)
    assert page.locator(".tile .name").all_text_contents() == [x.name.split("/")[-1] for x in photos.browse()]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    link = page.get_by_title("湖/夕方.jpg")
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    expect(page.locator(".viewer h2")).to_have_text("湖/夕方.jpg")
    page.go_back()
    expect(page.locator(".viewer")).to_have_count(0)
    expect(page.locator("h1")).to_have_text("All images")
    settle(page)
    assert page.evaluate("scrollY") == place > 0


def test_dropping_pasting_and_errors(page, new_scene):
    page.goto("/search")
    for kind in ("drop", "paste"):
        expect(page.locator("h1")).to_have_text("All images")
        page.evaluate(HAND_OVER, [kind, list(new_scene.read_bytes())])
        expect(page.locator("h1")).to_have_text("Like your picture")
        page.go_back()
    page.evaluate(HAND_OVER, ["drop", list(b"no picture")])
    expect(page.get_by_role("alert")).to_contain_text("new.png: The picture cannot be read")
    page.goto("/search?id=9999")
    expect(page.get_by_role("alert")).to_contain_text("no image with the id 9999")
    page.goto("/nope")
    expect(page.locator("main")).to_contain_text("There is no such page")


def test_the_shared_awkward_names_display_and_link(page, photos, shared):
    folder = shared / "awkward" / "images" / "names"
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    photos.add(folder)
    try:
        added = {hit.id: hit.name for hit in photos.browse(start=60)}
        assert set(added.values()) == names
        page.goto("/")
        settle(page)
        page.locator(".end").scroll_into_view_if_needed()
        expect(page.locator(".tile")).to_have_count(len(photos))
        assert page.locator(".tile .name").all_text_contents()[60:] == [
            x.split("/")[-1] for x in added.values()
        ]
        tile(page, "rows", min(added)).click()
        for name in added.values():
            assert page.text_content(".viewer h2") == name
            assert page.locator(".viewer img").evaluate("img => img.decode().then(() => img.naturalWidth)")
            page.keyboard.press("ArrowRight")
    finally:
        photos.forget(folder)
