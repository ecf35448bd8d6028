"""Words on the page. The server runs in this process, where the towers have their stand-ins."""

import threading

import pytest
import uvicorn

from retrieval import Collection
from retrieval.web.access import Access
from retrieval.web.app import create_app
from retrieval.web.server import listen

expect = pytest.importorskip("playwright.sync_api", reason="playwright is not installed").expect


def test_type_words_see_their_boxes_and_teach_from_them(browser, towers, tmp_path):
    photos, problems = Collection.create(tmp_path / "squares", towers.model), []
    photos.add(towers.folder / "squares" / "images")
    server = uvicorn.Server(
        uvicorn.Config(create_app(photos, Access("token")), log_level="warning", ws="none")
    )
    with listen("127.0.0.1", 0) as listener, browser.new_context() as context:
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/?token=token")
        for text, verdict in (("<b>unicorn</b>", "Nothing matches well"), ("red", "Likeliest first")):
            page.get_by_label("Search", exact=True).fill(text)
            page.keyboard.press("Enter")
            expect(page.locator(".heading")).to_contain_text(f"{text}40 images searched. {verdict}")
        expect(page.locator(".rows > :has(+ .cutoff)")).to_have_attribute(
            "data-id", str(photos.browse("red")[-1].id)
        )
        best = photos.search(text="red")[0]
        expect(page.locator(".tile:has(.box)").first).to_have_attribute("data-id", str(best.id))
        page.locator(".tile").first.click()
        expect(page.locator(".viewer .located")).to_have_text("Rough box")
        (objects,) = photos.locate([best], "red")
        page.get_by_role("button", name="Locate objects").click()
        expect(page.locator(".viewer .located")).to_have_text(f"{len(objects)} objects")
        expect(page.locator(".viewer .box")).to_have_count(len(objects))
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Teach", exact=True).click()
        page.keyboard.press("Enter")
        expect(page.locator(f".results .tile[data-id='{best.id}'] .box")).to_be_visible()
        page.get_by_role("link", name="Browse").click()
        expect(page.locator(".heading")).to_contain_text(f"red{photos.count('red')} images")
        for text, note in (("red without blue", "'red', without 'blue'"), ("red without:flowr", "'flower'?")):
            page.goto(page.url.partition("/?")[0].partition("/search")[0])
            page.get_by_label("Search", exact=True).fill(text)  # The taught search "red" does not shadow it.
            page.keyboard.press("Enter")
            expect(page.locator(".notes")).to_contain_text(note)
            expect(page.locator(".heading")).to_contain_text("Likeliest first")
        page.goto(
            f"{page.url.partition('/search')[0]}/search?id={best.id}&box={','.join(map(str, best.box))}"
        )
        expect(page.locator(".heading")).to_contain_text("a part like the one in the box")
        expect(page.locator(".group .tile .box").first).to_be_visible()
        server.should_exit = True
        thread.join()
    assert (problems, photos.teach("red").text) == ([], "red")
