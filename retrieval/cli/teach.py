"""`retrieval teach`: find any category by saying which images belong to it."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retrieval.cli.showing import (
    AsJson,
    CollectionFolder,
    Device,
    Overwrite,
    Sheet,
    print_hits,
    print_json,
    say,
)
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.collection.photos import Collection
    from retrieval.collection.results import Hit
    from retrieval.collection.sessions import FeedbackSession

QUESTIONS = 8
Images = list[str] | None


def teach(
    collection: CollectionFolder,
    name: Annotated[
        str | None, typer.Argument(help="The search, new or saved. Leave out to list them.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="Words to start from, which stay in the ranking.")] = None,
    yes: Annotated[Images, typer.Option(help="Relevant: an indexed image's path, or ids as 3,17.")] = None,
    no: Annotated[Images, typer.Option(help="Not relevant.")] = None,
    skip: Annotated[Images, typer.Option(help="Do not ask about these again.")] = None,
    unlabel: Annotated[Images, typer.Option(help="Take their labels away.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="First take back the last step.")] = False,
    like: Annotated[Path | None, typer.Option(help="Ask about the look-alikes of any picture.")] = None,
    audit: Annotated[int | None, typer.Option(help="Draw so many to ask, to estimate the count.")] = None,
    ask: Annotated[bool, typer.Option("--ask", help="Ask in the terminal, round after round.")] = False,
    k: Annotated[int, typer.Option("-k", min=1, help="How many of the best results to show.")] = 10,
    export: Annotated[
        Path | None, typer.Option(help="A folder for confirmed.csv, predicted.csv and the rest.")
    ] = None,
    device: Device = None,
    as_json: AsJson = False,
    html: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Teach a named search by words and examples. Every label is saved, and it resumes by its name."""
    from retrieval.collection.photos import Collection
    from retrieval.collection.sessions import answers_from

    photos = Collection.open(collection, device=device)
    changes = yes or no or skip or unlabel or audit is not None or text is not None
    if name is None:
        if changes or undo or like or ask or export or html:
            raise InputError("Give the search a name, as in: retrieval teach sunsets --yes PICTURE.")
        return _list(photos, as_json)
    session = photos.teach(name)
    if (undo or export) and not (changes or ask or session.path.exists()):
        raise InputError(f"There is no search {name!r}. Saved: {', '.join(photos.lessons()) or 'none'}.")
    _check_outputs(export, html, overwrite)
    answers = answers_from({True: _ids(photos, yes), False: _ids(photos, no), None: _ids(photos, unlabel)})
    skipped = _ids(photos, skip)
    if text is not None:
        photos.snapshot().require_words()
    if changes or undo:
        with session.changing() as search:
            if undo and not search.undo():
                say("There is nothing to undo.", aside=True)
            if text is not None:
                search.describe(text)
            search.label(answers)
            search.skip(skipped)
            if audit is not None:
                search.audit(audit)
    questions = session.suggest(QUESTIONS) if like is None else session.resembling(like, QUESTIONS)
    if ask:
        questions = _ask(session, questions, k, html)
    _show(session, questions, k, export, as_json, html, overwrite)


def _list(photos: "Collection", as_json: bool) -> None:
    if as_json:
        return print_json({"searches": photos.lessons()})
    for line in photos.lessons() or ["No saved searches. Start one: retrieval teach NAME --yes PICTURE"]:
        say(line)


def _check_outputs(export: Path | None, html: Path | None, overwrite: bool) -> None:
    """Before any step is taken, so that a refused command can be given again."""
    from retrieval.collection.export.sheet import check_sheet_path
    from retrieval.collection.sessions import export_paths

    if export is not None:
        export_paths(export, overwrite)
    if html is not None:
        check_sheet_path(html, overwrite)


def _ids(photos: "Collection", images: Images) -> list[int]:
    ids = []
    for image in images or ():
        parts = image.replace(",", " ").split()
        if parts and all(part.isdecimal() for part in parts):
            ids += [photo.id for photo in photos.get_many(map(int, parts))]
        elif (number := photos.find(image)) is not None:
            ids.append(number)
        else:
            raise InputError(f"{image} is not in the collection. Index it, or start from it with --like.")
    return ids


def _ask(session: "FeedbackSession", questions: "list[Hit]", k: int, html: Path | None) -> "list[Hit]":
    """Until the user quits or nothing is left to ask. Gives the questions that would come next."""
    while questions:
        _write_sheet(html, session, session.rank(k), questions)
        for hit in questions:
            say(f"{hit.id}  {hit.path}", aside=True)
            answer = ""
            while answer not in ("y", "n", "s", "u", "q"):
                answer = _reply()
            if answer == "q":
                return session.suggest(QUESTIONS)
            if answer == "u":
                session.undo()
                break
            if answer == "s":
                session.skip([hit.id])
            else:
                session.label({hit.id: answer == "y"})
        questions = session.suggest(QUESTIONS)
    return questions


def _reply() -> str:
    typer.echo("Relevant? [y]es, [n]o, [s]kip, [u]ndo, [q]uit: ", nl=False, err=True)
    try:
        return input().strip().lower()[:1]
    except EOFError:
        return "q"


def _write_sheet(
    html: Path | None, session: "FeedbackSession", best: "list[Hit]", questions: "list[Hit]"
) -> None:
    if html is not None:
        from retrieval.collection.export.sheet import write_sheet

        write_sheet(
            html, session.name, {"Best results": best, "Next questions": questions}, labels=session.labels
        )
        say(f"Contact sheet: {html}", aside=True)


def _show(
    session: "FeedbackSession",
    questions: "list[Hit]",
    k: int,
    export: Path | None,
    as_json: bool,
    html: Path | None,
    overwrite: bool,
) -> None:
    labels, best, estimate = session.labels, session.rank(k), session.estimate()
    exported = None if export is None else session.export(export, overwrite)
    confirmed = sum(labels.values())
    _write_sheet(html, session, best, questions)
    if as_json:
        return print_json(
            {
                "name": session.name,
                "text": session.text,
                "confirmed": confirmed,
                "rejected": len(labels) - confirmed,
                "hits": [hit.summary() | {"relevant": labels.get(hit.id)} for hit in best],
                "questions": [hit.summary() for hit in questions],
                "estimate": estimate and asdict(estimate),
                "exported": exported,
            }
        )
    say(f"{session.name}: {confirmed:,} confirmed, {len(labels) - confirmed:,} rejected")
    if estimate is not None:
        say(f"About {estimate.count:,} are relevant ({estimate.low:,} to {estimate.high:,}).")
    for title, hits in (("Best results", best), ("Next questions; answer with --yes and --no", questions)):
        if hits:
            say()
            say(title)
            print_hits(hits)
    if exported is not None:
        say()
        say(f"Written to {export}: " + ", ".join(f"{count:,} {kind}" for kind, count in exported.items()))
