"""The API for teaching. A lesson's name may hold any character, so it travels in the query string."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Response

from retrieval.collection.photos import Collection
from retrieval.collection.sessions import FeedbackSession, answers_from
from retrieval.errors import InputError
from retrieval.web.pictures import Pictures
from retrieval.web.shapes import Audit, Count, Json, Labels, NewLesson, Skips, hit_json, photo_json

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch

Listing = Literal["best", "confirmed", "rejected", "skipped"]


def teach_routes(photos: Collection, pictures: Pictures) -> APIRouter:
    router = APIRouter()

    def saved(name: str) -> FeedbackSession:
        lesson = photos.teach(name)
        if not lesson.path.exists():
            raise HTTPException(404, f"There is no saved search {name!r}.")
        return lesson

    def marks(lesson: FeedbackSession) -> dict[int, str]:
        with lesson.reading() as search:
            snapshot = photos.snapshot()
            skipped = {int(n): "skipped" for n in search.skipped if snapshot.row_of(int(n)) >= 0}
            return skipped | {n: "confirmed" if yes else "rejected" for n, yes in lesson.labels.items()}

    def state(lesson: FeedbackSession) -> Json:
        with lesson.reading() as search:
            given, audit_left, text = marks(lesson), search.audit_left(), search.text
        lists = {
            mark: [number for number in given if given[number] == mark]
            for mark in ("confirmed", "rejected", "skipped")
        }
        return {
            "name": lesson.name,
            "text": text,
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
        if listing == "skipped":
            skipped = [number for number, mark in marks(lesson).items() if mark == "skipped"]
            return [photo_json(photo) for photo in photos.get_many(skipped[:count])]
        hits = lesson.rank(start + count)[start:] if listing == "best" else lesson.images(listing)[::-1]
        return [hit_json(hit) for hit in hits[:count]]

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
        """Start a search, from words or from any images known to be relevant."""
        lesson = photos.teach(new.name)
        with lesson.changing() as search:
            if lesson.path.exists():
                raise HTTPException(409, f"There is already a search {lesson.name!r}. Choose another name.")
            if new.text is not None:
                photos.snapshot().require_words()
                search.describe(new.text)
            search.label(dict.fromkeys(new.relevant, True))
        return state(lesson)

    @router.get("/lesson")
    def lesson_round(
        name: str,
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
        lesson = saved(name)
        with lesson.reading():
            answer = state(lesson)
            if questions and like is not None and not (answer["confirmed"] or answer["audit_left"]):
                asked = lesson.resembling(pictures.upload(like), questions)
            else:
                asked = lesson.suggest(questions) if questions else []
            start = 0 if leading is None or listing != "best" else max(0, len(answer["confirmed"]) - leading)
            hits = listed(lesson, listing, start, count)
            return answer | {"start": start, "hits": hits, "questions": [*map(hit_json, asked)]}

    @router.delete("/lesson", status_code=204)
    def delete(name: str) -> None:
        """Delete a search with its labels."""
        saved(name).delete()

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
    def undo(name: str) -> Json:
        """Take back the last step."""

        def step(search: "FeedbackSearch") -> None:
            if not search.undo():
                raise HTTPException(409, "There is nothing to undo.")

        return change(name, step)

    @router.post("/lesson/audit")
    def audit(name: str, request: Audit) -> Json:
        """Draw images at random for the estimate. They become the next questions."""
        return change(name, lambda search: search.audit(request.clicks))

    @router.get("/lesson/estimate")
    def estimate(name: str, recall: float = 0.9, confidence: float = 0.9) -> Json:
        """How many more images the model judges relevant and, after an audit, how many are."""
        lesson = saved(name)
        with lesson.reading():
            audited = lesson.estimate(recall, confidence)
            predicted, sampled = lesson.count_predicted()
            return {"predicted": predicted, "sampled": sampled, "estimate": audited and asdict(audited)}

    @router.get("/lesson/export")
    def export(name: str, kind: str = "confirmed") -> Response:
        """One list of images, as CSV."""
        lesson = saved(name)
        content, file = lesson.csv(kind), quote(f"{lesson.name}-{kind}.csv", safe="")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{file}"}
        return Response(content, media_type="text/csv", headers=headers)

    return router
