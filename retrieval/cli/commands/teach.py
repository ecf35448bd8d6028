"""`retrieval teach`: find any category by saying which images belong to it."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retrieval.cli import filters
from retrieval.cli.showing import AsJson, Device, Overwrite, Sheet, print_hits, print_json, say
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.collection.collection import Collection
    from retrieval.collection.records import Hit
    from retrieval.collection.teaching.taught_search import TaughtSearch

QUESTIONS = 8
Images = list[str] | None


def teach(
    collections: Annotated[list[Path], typer.Option("--collection", "-c", help="The collection's folder.")],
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
    stop_audit: Annotated[bool, typer.Option("--stop-audit", help="Ask no more of the audit.")] = False,
    ask: Annotated[bool, typer.Option("--ask", help="Ask in the terminal, round after round.")] = False,
    k: Annotated[int, typer.Option("-k", min=1, help="How many of the best results to show.")] = 10,
    export: Annotated[
        Path | None, typer.Option(help="A folder for confirmed.csv, predicted.csv and the rest.")
    ] = None,
    classes: filters.Classes = None,
    without: filters.Without = None,
    folders: filters.Folders = None,
    after: filters.After = None,
    before: filters.Before = None,
    device: Device = None,
    as_json: AsJson = False,
    paths: filters.Paths = False,
    null: filters.Null = False,
    html: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Teach a named search by words and examples. Every label is saved, and it resumes by its name."""
    from retrieval.collection.collection import Collection
    from retrieval.collection.teaching.taught_search import answers_from

    if len(set(collections)) > 1:
        raise InputError(
            "A search is taught in one collection, so give -c once. "
            "`retrieval search --class NAME` then finds it in several."
        )
    if as_json and (paths or null):
        raise InputError("--json and --paths each take the whole output. Give one of them.")
    photos = Collection.open(collections[0], device=device)
    query = filters.query_from(classes, without, folder=folders, after=after, before=before)
    changes = yes or no or skip or unlabel or stop_audit or audit is not None or text is not None
    if name is None:
        if changes or undo or like or ask or export or html or paths or null:
            raise InputError("Give the search a name, as in: retrieval teach sunsets --yes PICTURE.")
        return _list(photos, as_json)
    taught = photos.teach(name).within(query)
    if (undo or export) and not (changes or ask or taught.file.exists()):
        raise InputError(
            f"There is no search {name!r}. Saved: {', '.join(photos.taught_searches()) or 'none'}."
        )
    _check_outputs(export, html, overwrite)
    answers = answers_from({True: _ids(photos, yes), False: _ids(photos, no), None: _ids(photos, unlabel)})
    skipped = _ids(photos, skip)
    starts = like is not None and not taught.file.exists()
    with taught.changing() if starts or changes or undo else nullcontext():  # All are saved, or none.
        if undo and not taught.undo():
            say("There is nothing to undo.", aside=True)
        if starts and like is not None:
            taught.start_from(like)  # So that later rounds and calls go on from it too.
        if text is not None:
            taught.describe(text)
        if answers:
            taught.label(answers)
        if skipped:
            taught.skip(skipped)
        if stop_audit:
            taught.stop_audit()
        if audit is not None:
            taught.audit(audit)
    questions: list[Hit] = taught.suggest(QUESTIONS) if like is None else taught.resembling(like, QUESTIONS)
    if ask:
        questions = _ask(taught, questions, k, html)
    filters.warn_of_undated([photos], query)
    best = taught.rank(k)
    exported = None if export is None else taught.export(export, overwrite)
    _write_sheet(html, taught, best, questions)
    if paths or null:
        return filters.print_paths(best, null)
    if not as_json:  # A reader knows the confirmed images already.
        found = len(taught.ids("confirmed"))
        best = taught.rank(found + k)[found:]
    _show(taught, best, questions, exported, query.is_filtered, as_json)
    if exported is not None and not as_json:
        say()
        say(f"Written to {export}: " + ", ".join(f"{count:,} {kind}" for kind, count in exported.items()))


def _list(photos: "Collection", as_json: bool) -> None:
    if as_json:
        return print_json({"searches": photos.taught_searches()})
    for line in photos.taught_searches() or [
        "No taught searches. Start one: retrieval teach NAME --yes PICTURE"
    ]:
        say(line)


def _check_outputs(export: Path | None, html: Path | None, overwrite: bool) -> None:
    """Before any step is taken, so that a refused command can be given again."""
    from retrieval.collection.export.sheet import check_sheet_path
    from retrieval.collection.teaching.taught_search import export_paths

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


def _ask(taught: "TaughtSearch", questions: "list[Hit]", k: int, html: Path | None) -> "list[Hit]":
    """Until the user quits or nothing is left to ask. Gives the questions that would come next."""
    while questions:
        _write_sheet(html, taught, taught.rank(k), questions)
        for hit in questions:
            say(f"{hit.id}  {hit.path}", aside=True)
            answer = ""
            while answer not in ("y", "n", "s", "u", "q"):
                answer = _reply()
            if answer == "q":
                return taught.suggest(QUESTIONS)
            if answer == "u":
                taught.undo()
                break
            if answer == "s":
                taught.skip([hit.id])
            else:
                taught.label({hit.id: answer == "y"})
        questions = taught.suggest(QUESTIONS)
    return questions


def _reply() -> str:
    typer.echo("Relevant? [y]es, [n]o, [s]kip, [u]ndo, [q]uit: ", nl=False, err=True)
    try:
        return input().strip().lower()[:1]
    except EOFError:
        return "q"


def _write_sheet(
    html: Path | None, taught: "TaughtSearch", best: "list[Hit]", questions: "list[Hit]"
) -> None:
    if html is not None:
        from retrieval.collection.export.sheet import write_sheet

        write_sheet(
            html, taught.name, {"Best results": best, "Next questions": questions}, labels=taught.labels
        )
        say(f"Contact sheet: {html}", aside=True)


def _show(
    taught: "TaughtSearch",
    best: "list[Hit]",
    questions: "list[Hit]",
    exported: dict[str, int] | None,
    is_filtered: bool,
    as_json: bool,
) -> None:
    labels, estimate = taught.labels, taught.estimate()
    confirmed, rejected = (len(taught.ids(kind)) for kind in ("confirmed", "rejected"))
    if as_json:
        return print_json(
            {
                "name": taught.name,
                "text": taught.text,
                "confirmed": confirmed,
                "rejected": rejected,
                "hits": [hit.summary() | {"relevant": labels.get(hit.id)} for hit in best],
                "questions": [hit.summary() for hit in questions],
                "estimate": estimate and asdict(estimate),
                "exported": exported,
            }
        )
    outside = len(labels) - confirmed - rejected
    others = f", and {outside:,} more outside the filters" if outside else ""
    say(f"{taught.name}: {confirmed:,} confirmed, {rejected:,} rejected{others}")
    if estimate is not None:
        where = " in the whole collection" if is_filtered else ""
        say(f"About {estimate.count:,} are relevant{where} ({estimate.low:,} to {estimate.high:,}).")
        say(
            f"90% of them lie in the top {estimate.likely_cutoff:,} at the best estimate, "
            f"and in the top {estimate.cutoff:,} with 90% confidence."
        )
        if is_filtered:
            say("These ranks count only images that pass the filters. Among those the share may differ.")
    lists = {
        "Best results, after those confirmed": best,
        "Next questions; answer with --yes and --no": questions,
    }
    for title, hits in lists.items():
        if hits:
            say()
            say(title)
            print_hits(hits)
