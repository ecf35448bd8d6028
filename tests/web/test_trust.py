"""No answer is changed, given unseen or lost in silence, and the counts are those of the files."""

from urllib.parse import urlencode

import pytest

from tests.web.driving import button, downloaded, expect, ids, press, settle, tile


@pytest.fixture
def lesson(photos, page):
    (started := photos.teach("mine")).label({1: True})
    page.goto("/teach?name=mine")
    settle(page)
    return started


def test_a_second_tab_changes_no_answer_of_the_first(page, visit, lesson):
    other = visit()
    other.goto("/teach?name=mine")
    asked = ids(other, ".questions")
    assert ids(page, ".questions") == asked
    press(page, "y", "y", "y")
    press(other, "Enter")
    assert lesson.labels == {1: True} | {number: number in asked[:3] for number in asked}
    expect(other.locator("#notices")).to_contain_text("3 answers changed outside this view")

    best = ids(other, ".results")
    refused = next(number for number in best if number not in lesson.labels)
    lesson.label({refused: False})
    tile(other, "results", best[best.index(refused) + 2]).focus()
    press(other, "Shift+Y")
    assert (lesson.labels[refused], lesson.labels[best[best.index(refused) + 2]]) == (False, True)

    labels = lesson.labels
    press(page, "u")  # The last step is the other tab's, which this one has not seen.
    expect(page.locator("#notices")).to_contain_text("changed")
    assert lesson.labels == labels


def test_a_double_click_or_key_answers_once(page, lesson):
    first = ids(page, ".questions")[0]
    tile(page, "questions", first).get_by_title("Relevant (Y)", exact=True).dblclick()
    settle(page)
    assert lesson.labels == {1: True, first: True}
    button(page, "Rest not relevant").dblclick(delay=120)
    settle(page)
    assert len(lesson.labels) == 9
    # The second key comes at the very moment when the next round is put up.
    page.evaluate("""() => new MutationObserver((_, watcher) => {
        watcher.disconnect();
        const key = new KeyboardEvent("keydown", {key: "a", bubbles: true});
        setTimeout(() => document.activeElement.dispatchEvent(key));
    }).observe(document.querySelector(".questions"), {childList: true})""")
    press(page, "Enter")
    assert (len(lesson.labels), sum(lesson.labels.values())) == (17, 2)


def test_enter_means_not_relevant_after_a_slow_double_click_on_rest_relevant(page, lesson):
    area = button(page, "Rest relevant").bounding_box()
    page.mouse.click(area["x"] + 5, area["y"] + 5)
    asked = ids(page, ".questions")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    press(page, "Enter")
    assert [lesson.labels[number] for number in asked] == [False] * 8


def test_one_key_is_one_step_and_results_keep_their_order(page, lesson):
    asked, best = ids(page, ".questions"), ids(page, ".results")
    tile(page, "results", 1).focus()
    press(page, "s")
    assert lesson.labels == {}
    press(page, "u")
    assert lesson.labels == {1: True}
    tile(page, "questions", asked[0]).focus()
    press(page, "y", "Backspace", "n", "u")  # Backspace meets a question with no answer, and is no step.
    press(page, "u")
    assert lesson.labels == {1: True}
    press(page, "n")
    assert (ids(page, ".questions"), ids(page, ".results")) == (asked, best)
    press(page, "r")
    assert ids(page, ".results") == [hit.id for hit in lesson.rank(len(best))]


def test_lost_answers_stay_announced_until_they_are_saved(page, server, lesson):
    asked = ids(page, ".questions")
    server.kill()
    try:
        for key in "yny":  # Each has failed before the next is given.
            press(page, key)
        page.locator(".end").scroll_into_view_if_needed()
        expect(page.locator("#lost")).to_contain_text("3 answers were not saved")
        expect(page.locator(".saved")).to_be_empty()
    finally:
        server.start()
    page.reload()
    expect(page.locator("#lost")).to_contain_text("3 answers were not saved")
    button(page, "Save again").click()
    expect(page.locator("#lost")).to_be_empty()
    assert lesson.labels == {1: True, asked[0]: True, asked[1]: False, asked[2]: True}


@pytest.mark.parametrize("cuts", [1, 2])
def test_an_answer_whose_reply_is_cut_is_saved_once(page, lesson, cuts):
    page.evaluate(
        """cuts => { const whole = fetch; window.fetch = async (address, options) => {
            const reply = await whole(address, options);
            const isCut = address.includes("answers") && cuts-- > 0;
            return isCut ? new Response((await reply.text()).slice(0, 20)) : reply;
        }; }""",
        cuts,
    )
    first = ids(page, ".questions")[0]
    press(page, "y")
    if cuts == 2:
        button(page, "Save again").click()
    expect(tile(page, "questions", first)).to_have_attribute("data-mark", "confirmed")
    expect(page.locator("#lost")).to_be_empty()
    assert (lesson.undo(), lesson.labels) == (True, {1: True})


def test_counts_and_exports_agree_in_the_middle_of_a_round(page, lesson):
    press(page, "y", "n", "y", "n", "n")
    count = len(lesson.images("shortlist"))
    expect(page.locator(".tally:not(.outdated)")).to_contain_text(f"Top {count}the")
    button(page, "Export").click()
    choice = page.locator(".export", has_text="Relevant and predicted")
    expect(choice.locator(".count")).to_have_text(str(count))
    choice.click()
    assert [row["status"] for row in downloaded(page)] == ["confirmed"] * 3 + ["predicted"] * (count - 3)

    button(page, "Export").click()
    expect(choice).to_be_visible()
    lesson.label({lesson.suggest(1)[0].id: True})
    button(page, "Download").click()
    expect(page.locator(".problem")).to_contain_text("changed elsewhere")


def test_counts_and_exports_agree_under_a_filter(page, photos, lesson):
    lesson.label({number: number % 3 == 0 for number in lesson.audit(24)})
    part = lesson.within(without=photos.classes[1])
    page.goto(f"/teach?{urlencode({'name': 'mine', 'without': photos.classes[1]})}")
    settle(page)
    press(page, "y")
    confirmed, rejected, shortlist = (part.ids(kind) for kind in ("confirmed", "rejected", "shortlist"))
    assert len(confirmed) + len(rejected) < len(lesson.labels)
    expect(page.locator(".tabs .count")).to_have_text([str(len(confirmed)), str(len(rejected)), "0"])
    expect(page.locator(".tally:not(.outdated)")).to_contain_text(f"Top {len(shortlist)}safe")
    button(page, "Export").click()
    (choice := page.locator(".export", has_text="safe cut-off")).click()
    expect(choice.locator(".count")).to_have_text(str(len(shortlist)))
    assert [int(row["id"]) for row in downloaded(page)] == shortlist


def test_a_picture_that_leaves_the_collection_costs_no_other_answer(page, photos, new_scene):
    photos.add(new_scene.parent)
    lesson, leaving = photos.teach("mine"), photos.find(new_scene)
    lesson.start_from(new_scene)
    page.goto("/teach?name=mine")
    asked = ids(page, ".questions")
    photos.forget(new_scene.parent)
    press(page, "Enter")
    assert (asked[0], lesson.labels) == (leaving, dict.fromkeys(asked[1:], False))
    expect(page.locator(".notices")).to_have_text("The collection no longer holds 1 picture of these.")
    assert set(ids(page, ".questions")).isdisjoint(asked)
