"""The API for teaching. A lesson's name may hold any character, so it travels in the query string."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response

from retrieval.collection.photos import Collection
from retrieval.collection.results import Results
from retrieval.collection.sessions import LEADS, FeedbackSession, answers_from
from retrieval.errors import InputError
from retrieval.web.pictures import Pictures
from retrieval.web.shapes import (
    Answers,
    Audit,
    Count,
    Filters,
    Format,
    Json,
    Labels,
    NewLesson,
    Skips,
    Undo,
    download,
    hit_json,
    photo_json,
)

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch

Listing = Literal["best", "confirmed", "rejected", "skipped"]
LABELS = {"confirmed": True, "rejected": False, "none": None}


def teach_routes(photos: Collection, pictures: Pictures) -> APIRouter:
    router = APIRouter()

    def saved(name: str) -> FeedbackSession:
        lesson = photos.teach(name)
        if not lesson.file.exists():
            raise HTTPException(404, f"There is no saved search {name!r}.")
        return lesson

    def marks(lesson: FeedbackSession) -> dict[int, str]:
        with lesson.reading() as search:
            snapshot = photos.snapshot()
            skipped = {int(n): "skipped" for n in search.skipped if snapshot.row_of(int(n)) >= 0}
            return skipped | {n: "confirmed" if yes else "rejected" for n, yes in lesson.labels.items()}

    def state(lesson: FeedbackSession) -> Json:
        with lesson.reading() as search:
            given, audit_left, text, revision = (
                marks(lesson),
                search.audit_left(),
                search.text,
                search.revision,
            )
        lists = {
            mark: [number for number in given if given[number] == mark]
            for mark in ("confirmed", "rejected", "skipped")
        }
        return {
            "name": lesson.name,
            "text": text,
            "revision": revision,
            **lists,
            "audit_left": None if audit_left is None else len(audit_left),
        }

    def change(name: str, step: Callable[["FeedbackSearch"], object]) -> Json:
        """Take a step and save it. `changed` lists the images whose mark it altered."""
        lesson = saved(name)
        with lesson.changing() as search:
            before = marks(lesson)
            step(search)
            after = marks(lesson)
            return state(lesson) | {"changed": [n for n in before | after if before.get(n) != after.get(n)]}

    def listed(lesson: FeedbackSession, listing: Listing, start: int, count: int) -> list[Json]:
        if listing == "best":
            return [hit_json(hit) for hit in lesson.rank(start + count)[start:]]
        with lesson.reading() as search:
            given = marks(lesson)
            ids = lesson.passing([int(n) for n in search.answered if given.get(int(n)) == listing])[:count]
        if listing == "skipped":
            return [photo_json(photo) for photo in photos.get_many(ids)]
        return [hit_json(hit) for hit in lesson.hits(ids)]

    @router.get("/lessons")
    def lessons() -> Json:
        """The saved searches, each with its counts and its first relevant images."""

        def card(name: str) -> Json:
            try:
                labels = photos.teach(name).labels
            except InputError as error:  # One damaged file must not hide the other searches.
                return {"name": name, "error": str(error)}
            confirmed = [number for number, yes in labels.items() if yes]
            return {
                "name": name,
                "confirmed": len(confirmed),
                "rejected": len(labels) - len(confirmed),
                "examples": [photo_json(photo) for photo in photos.get_many(confirmed[:4])],
            }

        return {"lessons": [card(name) for name in photos.lessons()]}

    @router.post("/lessons", status_code=201)
    def create(new: NewLesson) -> Json:
        """Start a search, from words, from any images known to be relevant, or from an upload."""
        lesson = photos.teach(new.name)
        leads = new.like and photos.search(pictures.upload(new.like), LEADS, by="appearance")
        with lesson.changing() as search:
            if lesson.path.exists():
                raise HTTPException(409, f"There is already a search {lesson.name!r}. Choose another name.")
            if new.text is not None:
                photos.snapshot().require_words()
                search.describe(new.text)
            if leads:
                search.start_from([hit.id for hit in leads])
            search.label(dict.fromkeys(new.relevant, True))
        return state(lesson)

    @router.get("/lesson")
    def lesson_round(
        name: str,
        filters: Filters,
        listing: Annotated[Listing, Query(alias="list")] = "best",
        count: Count = 24,
        leading: Count | None = None,
        questions: Annotated[int, Query(ge=0, le=100)] = 8,
        like: str | None = None,
    ) -> Json:
        """Its labels, results and next questions.

        The best results begin with the relevant images, or with the last `leading` of them. Until one is
        relevant, the questions are the look-alikes of the upload `like`.
        """
        lesson = saved(name).within(**filters)
        with lesson.reading():
            answer = state(lesson)
            if questions and like is not None and not (answer["confirmed"] or answer["audit_left"]):
                asked = lesson.resembling(pictures.upload(like), questions)
            else:
                asked = lesson.suggest(questions) if questions else Results()
            answered = answer["confirmed"] + answer["rejected"] + answer["skipped"]
            answer["outside"] = sorted(outside := set(answered).difference(lesson.passing(answered)))
            found = len(set(answer["confirmed"]) - outside)
            start = 0 if leading is None or listing != "best" else max(0, found - leading)
            hits, key = listed(lesson, listing, start, count), "-".join(str(hit.id) for hit in asked)
            return answer | {"start": start, "hits": hits, "questions": [*map(hit_json, asked)], "round": key}

    @router.delete("/lesson", status_code=204)
    def delete(name: str) -> None:
        """Delete a search with its labels."""
        saved(name).delete()

    @router.post("/lesson/answers")
    def answer(name: str, given: Answers) -> Json:
        """Mark some images, or a round's questions, as one step: only those whose mark is still `was`.

        `kept` lists the others that now differ from `mark`, and `gone` those that have left the collection.
        Sending it twice does no harm.
        """
        asked = None if given.round is None else [int(part) for part in given.round.split("-")]
        if (named := asked if given.ids is None else given.ids) is None:
            raise InputError("Give the ids to answer for, or their round.")
        if asked and not set(named) <= set(asked):
            raise HTTPException(409, "Those images are not among that round's questions.")
        snapshot, kept = photos.snapshot(), list[int]()
        gone = [number for number in named if snapshot.row_of(number) < 0]
        ids = [number for number in dict.fromkeys(named) if number not in gone]

        def step(search: "FeedbackSearch") -> None:
            present = marks(saved(name))
            kept.extend(n for n in ids if present.get(n, "none") not in (given.was, given.mark))
            due = [n for n in ids if present.get(n, "none") == given.was != given.mark]
            if given.mark == "skipped":
                search.skip(due, unlabel=given.was != "none")
            else:
                search.label(dict.fromkeys(due, LABELS[given.mark]))

        return change(name, step) | {"kept": kept, "gone": gone}

    @router.post("/lesson/labels")
    def label(name: str, labels: Labels) -> Json:
        """Give, change or take away labels, as one step."""
        answers = answers_from({True: labels.relevant, False: labels.irrelevant, None: labels.unlabel})
        return change(name, lambda search: search.label(answers))

    @router.post("/lesson/skips")
    def skip(name: str, skips: Skips) -> Json:
        """Never ask about these images again."""
        return change(name, lambda search: search.skip(skips.ids))

    @router.post("/lesson/undo")
    def undo(name: str, seen: Undo | None = None) -> Json:
        """Take back the last step, unless the search has moved on from `revision`."""

        def step(search: "FeedbackSearch") -> None:
            _require_revision(search, seen.revision if seen else None, "Nothing was undone.")
            if not search.undo():
                raise HTTPException(409, "There is nothing to undo.")

        return change(name, step)

    @router.post("/lesson/audit")
    def audit(name: str, request: Audit) -> Json:
        """Draw images at random for the estimate. They become the next questions."""
        return change(name, lambda search: search.audit(request.clicks))

    @router.post("/lesson/audit/stop")
    def stop_audit(name: str) -> Json:
        """Go back to the ordinary questions. The answers given so far still count."""
        return change(name, lambda search: search.stop_audit())

    @router.get("/lesson/estimate")
    def estimate(
        name: str, filters: Filters, recall: float = 0.9, confidence: float = 0.9, exact: bool = False
    ) -> Json:
        """How many more images the model judges relevant and, after an audit, how many are."""
        lesson = saved(name).within(**filters)
        with lesson.reading() as search:
            audited = lesson.estimate(recall, confidence)
            predicted, sampled = (len(lesson.ids("predicted")), False) if exact else lesson.count_predicted()
            counts = {kind: len(lesson.ids(kind)) for kind in ("confirmed", "rejected")}
            counts |= {"predicted": predicted, "sampled": sampled}
            return counts | {"estimate": audited and asdict(audited), "revision": search.revision}

    @router.get("/lesson/export")
    def export(
        name: str,
        filters: Filters,
        kind: str = "confirmed",
        format: Format = "csv",
        revision: str | None = None,
    ) -> Response:
        """One list of images as a file, unless the search has moved on from `revision`."""
        lesson = saved(name).within(**filters)
        with lesson.reading() as search:
            _require_revision(search, revision, "Its counts may differ now.")
            entries = lesson.images(kind).entries()
        return download(entries, f"{lesson.name}-{kind}", format)

    return router


def _require_revision(search: "FeedbackSearch", revision: str | None, outcome: str) -> None:
    if revision not in (None, search.revision):
        raise HTTPException(409, f"This search has just been changed elsewhere. {outcome}")
