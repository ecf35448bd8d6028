"""The API for teaching. A search's name may hold any character, so it travels in the query string."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response

from retrieval.collection.collection import Collection
from retrieval.collection.records import Hit
from retrieval.collection.teaching.taught_search import TaughtSearch, answers_from
from retrieval.errors import InputError
from retrieval.web.picture_cache import Pictures
from retrieval.web.routes.shapes import (
    Answers,
    Audit,
    Count,
    Filters,
    Format,
    Json,
    Labels,
    NewSearch,
    Skips,
    Undo,
    download,
    exportable,
    hit_json,
    locating_in,
    photo_json,
)

Listing = Literal["best", "confirmed", "rejected", "skipped"]


def teach_routes(photos: Collection, pictures: Pictures) -> APIRouter:
    router = APIRouter()

    def saved(name: str) -> TaughtSearch:
        taught = photos.teach(name)
        if not taught.file.exists():
            raise HTTPException(404, f"There is no taught search {name!r}.")
        return taught

    def state(taught: TaughtSearch) -> Json:
        with taught.reading() as search:
            marks, audit_left = taught.marks(), search.audit_left()
            return {
                "name": taught.name,
                "text": search.text,
                "revision": search.revision,
                **{x: [n for n in marks if marks[n] == x] for x in ("confirmed", "rejected", "skipped")},
                "audit_left": None if audit_left is None else len(audit_left),
            }

    def change(name: str, step: Callable[[TaughtSearch], object]) -> Json:
        """Take a step and save it. `changed` lists the images whose mark it altered."""
        with (taught := saved(name)).changing():
            before = taught.marks()
            step(taught)
            after = taught.marks()
            return state(taught) | {"changed": [n for n in before | after if before.get(n) != after.get(n)]}

    def listed(taught: TaughtSearch, listing: Listing, start: int, count: int) -> list[Json]:
        if listing == "best":
            return [hit_json(hit) for hit in taught.rank(start + count)[start:]]
        ids = taught.marked(listing)[:count]
        return (
            [*map(photo_json, photos.get_many(ids))]
            if listing == "skipped"
            else [*map(hit_json, taught.hits(ids))]
        )

    @router.get("/lessons")
    def taught_searches() -> Json:
        """The taught searches, each with its counts and its first relevant images."""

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

        return {"lessons": [card(name) for name in photos.taught_searches()]}

    @router.post("/lessons", status_code=201)
    def create(new: NewSearch) -> Json:
        """Start a search, from words, from any images known to be relevant, or from an upload."""
        taught = photos.teach(new.name)
        with taught.changing():
            if taught.path.exists():
                raise HTTPException(409, f"There is already a search {taught.name!r}. Choose another name.")
            if new.text is not None:
                taught.describe(new.text)
            if new.like:
                taught.start_from(pictures.upload(new.like))
            taught.label(dict.fromkeys(new.relevant, True))
        return state(taught)

    @router.get("/lesson")
    def one_round(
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
        taught = saved(name).within(**filters)
        with taught.reading():
            answer = state(taught)
            asked: list[Hit] = []
            if questions and like is not None and not (answer["confirmed"] or answer["audit_left"]):
                asked = taught.resembling(pictures.upload(like), questions)
            elif questions:
                asked = taught.suggest(questions)
            answered = answer["confirmed"] + answer["rejected"] + answer["skipped"]
            answer["outside"] = sorted(outside := set(answered).difference(taught.passing(answered)))
            found = len(set(answer["confirmed"]) - outside)
            start = 0 if leading is None or listing != "best" else max(0, found - leading)
            hits, key = listed(taught, listing, start, count), "-".join(str(hit.id) for hit in asked)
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
        gone = dict.fromkeys(number for number in named if snapshot.row_of(number) < 0)

        def step(taught: TaughtSearch) -> None:
            taught.mark(named, given.mark, given.was)
            marks = taught.marks()
            kept.extend(
                n for n in dict.fromkeys(named) if n not in gone and marks.get(n, "none") != given.mark
            )

        return change(name, step) | {"kept": kept, "gone": list(gone)}

    @router.post("/lesson/labels")
    def label(name: str, labels: Labels) -> Json:
        """Give, change or take away labels, as one step."""
        answers = answers_from({True: labels.relevant, False: labels.irrelevant, None: labels.unlabel})
        return change(name, lambda taught: taught.label(answers))

    @router.post("/lesson/skips")
    def skip(name: str, skips: Skips) -> Json:
        """Never ask about these images again."""
        return change(name, lambda taught: taught.skip(skips.ids))

    @router.post("/lesson/undo")
    def undo(name: str, seen: Undo | None = None) -> Json:
        """Take back the last step, unless the search has moved on from `revision`."""

        def step(taught: TaughtSearch) -> None:
            _require_revision(taught, seen.revision if seen else None, "Nothing was undone.")
            if not taught.undo():
                raise HTTPException(409, "There is nothing to undo.")

        return change(name, step)

    @router.post("/lesson/audit")
    def audit(name: str, request: Audit) -> Json:
        """Draw images at random for the estimate. They become the next questions."""
        return change(name, lambda taught: taught.audit(request.clicks))

    @router.post("/lesson/audit/stop")
    def stop_audit(name: str) -> Json:
        """Go back to the ordinary questions. The answers given so far still count."""
        return change(name, lambda taught: taught.stop_audit())

    @router.get("/lesson/estimate")
    def estimate(
        name: str, filters: Filters, recall: float = 0.9, confidence: float = 0.9, exact: bool = False
    ) -> Json:
        """How many more images the model judges relevant and, after an audit, how many are."""
        taught = saved(name).within(**filters)
        with taught.reading() as search:
            audited = taught.estimate(recall, confidence)
            predicted, sampled = (len(taught.ids("predicted")), False) if exact else taught.count_predicted()
            counts = {kind: len(taught.ids(kind)) for kind in ("confirmed", "rejected")}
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
        taught = saved(name).within(**filters)
        with taught.reading():
            _require_revision(taught, revision, "Its counts may differ now.")
            exportable(len(taught.ids(kind)), format)
            label = taught.labeller(kind)
        labelled = label(locating_in(format))  # It may take minutes, in which teaching goes on.
        return download(labelled, f"{taught.name}-{kind}", format)

    return router


def _require_revision(taught: TaughtSearch, revision: str | None, outcome: str) -> None:
    with taught.reading() as search:
        if revision not in (None, search.revision):
            raise HTTPException(409, f"This search has just been changed elsewhere. {outcome}")
