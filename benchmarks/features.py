"""A collection's features, through Python, the command line and HTTP, for growth.py."""

import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cases import RETRIEVAL, Finished, command, wait_for_peak
from measuring import Contenders

from retrieval import Collection
from retrieval.search.ways import SEARCHES

if TYPE_CHECKING:
    import httpx2


def some_ids(photos: Collection) -> Callable[[], int]:
    """A call that gives another id each time."""
    return cycle(np.random.default_rng(1).integers(1, len(photos) + 1, 100).tolist()).__next__


@contextmanager
def served(photos: Collection) -> "Iterator[httpx2.Client]":
    """A client of a server in this process, so that the server's memory is counted."""
    import httpx2
    import uvicorn

    from retrieval.web.access import Access
    from retrieval.web.app import create_app
    from retrieval.web.server import listen

    access = Access()
    server = uvicorn.Server(uvicorn.Config(create_app(photos, access), log_level="warning", ws="none"))
    with listen("127.0.0.1", 0) as listener:
        address, hooks = (
            f"http://127.0.0.1:{listener.getsockname()[1]}/api",
            [httpx2.Response.raise_for_status],
        )
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx2.Client(base_url=address, timeout=None, event_hooks={"response": hooks}) as client:
                client.headers["Authorization"] = f"Bearer {access.token}"
                client.get("openapi.json")
                yield client
        finally:
            server.should_exit = True
            thread.join()


def searches(folder: Path) -> Contenders:
    yield "open, and count the classes", lambda: Collection.open(folder).counts()
    photos = Collection.open(folder)
    an_id, (common, second, third, *_) = some_ids(photos), photos.classes
    for saved in folder.glob("arrays-*/clusters-*"):
        saved.unlink()
    for by in SEARCHES:
        yield f"search by {by}", lambda by=by: photos.search(id=an_id(), by=by)
    yield "search with and without a class", lambda: photos.search(id=an_id(), classes=common, without=third)
    yield "search by two classes alone", lambda: photos.search(classes=[common, second])
    yield "browse the middle of a class", lambda: photos.browse(common, photos.counts()[common] // 2)
    with served(photos) as client:
        yield "GET /api/collection", lambda: client.get("collection")
        yield "GET /api/images", lambda: client.get("images", params={"start": len(photos) // 2})
        yield "GET /api/search", lambda: client.get("search", params={"id": an_id()})


def commands(folder: Path) -> Contenders:
    def until_served() -> Finished:
        import httpx2

        arguments = [*RETRIEVAL, "serve", "-c", str(folder), "--port", "0"]
        with subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            assert server.stdout
            try:
                address, token = server.stdout.readline().split()[-1].split("?token=")
                httpx2.get(
                    f"{address}api/images", headers={"Authorization": f"Bearer {token}"}, timeout=None
                ).raise_for_status()
            finally:
                server.kill()
            return Finished("", wait_for_peak(server))

    cases = [["info"], ["info", "--check"], ["search", "--class", "class0"]]
    for case in [*cases, *(["search", "--id", "7", "--by", by] for by in SEARCHES)]:
        yield f"`{' '.join(case)}`", command(*case, "-c", folder)
    yield "`serve`, until a page is answered", until_served


def exports(folder: Path) -> Contenders:
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in ("npz", "parquet", "faiss", "mat", "csv"):
            yield f"`export` to .{suffix}", command("export", f"{scratch}/codes.{suffix}", "-c", folder)
        yield (
            "`export --embeddings` to .npz",
            command("export", f"{scratch}/all.npz", "--embeddings", "-c", folder),
        )


def long_lists(folder: Path, k: int) -> Contenders:
    photos = Collection.open(folder)
    for by in ("default", "semantic", "category"):
        yield f"search by {by}", lambda by=by: photos.search(id=7, k=k, by=by)
    for option in ((), ("--json",)):
        yield (
            f"`{' '.join(('search', *option))}`",
            command("search", "--id", 7, "-k", k, *option, "-c", folder),
        )
    with tempfile.TemporaryDirectory() as scratch:
        yield (
            "`search --html`",
            command("search", "--id", 7, "-k", k, "--html", f"{scratch}/a.html", "-c", folder),
        )
    with served(photos) as client:
        yield "GET /api/search", lambda: client.get("search", params={"id": 7, "k": k})


def teaching(folder: Path, labels: int, lessons: int) -> Contenders:
    """The answers follow one class. Each lesson starts with so many labels, each a step of its own."""
    from retrieval.feedback.search import FeedbackSearch  # noqa: F401  (its import is not the feature's time)

    shutil.rmtree(folder / "searches", ignore_errors=True)
    photos = Collection.open(folder)
    rows = photos.snapshot().searcher.trained_class(5).members.rows
    wanted, lesson = set(photos.snapshot().ids[rows].tolist()), photos.teach("0")
    yield "the first questions", lambda: lesson.suggest(8)
    with lesson.changing() as search:
        for number in [*sorted(wanted)[: labels // 3], *range(1, labels - labels // 3 + 1)]:
            search.label({number: number in wanted})
    for name in range(1, lessons):
        shutil.copyfile(lesson.path, photos.teach(str(name)).path)

    def play(name: str) -> None:
        taught = photos.teach(name)
        taught.label({hit.id: hit.id in wanted for hit in taught.suggest(8)})
        taught.rank(24)

    yield "a round", lambda: play("0")
    yield "a round in every lesson", lambda: [play(str(name)) for name in range(lessons)]
    with served(photos) as client, tempfile.TemporaryDirectory() as scratch:
        named = {"name": "0"}

        def play_served() -> None:
            asked = {hit["id"] for hit in client.get("lesson", params=named).json()["questions"]}
            answers = {"relevant": sorted(asked & wanted), "irrelevant": sorted(asked - wanted)}
            client.post("lesson/labels", params=named, json=answers)

        def estimate() -> None:
            lesson.label({hit.id: hit.id in wanted for hit in lesson.suggest(1)})
            client.get("lesson/estimate", params=named)

        yield "GET /api/lessons", lambda: client.get("lessons")
        yield "GET /api/lesson, then POST labels", play_served
        yield "a label, then GET estimate", estimate
        yield "an audit of 200, answered", lambda: lesson.label({n: n in wanted for n in lesson.audit(200)})
        yield "a label, then GET estimate, after it", estimate
        yield "export a lesson", lambda: lesson.export(scratch)
    yield "`teach --yes`", command("teach", "0", "--yes", min(wanted), "-c", folder)
    shutil.rmtree(folder / "searches")


def upkeep(folder: Path) -> Contenders:
    """None of these changes needs a model. Each is taken back at the end."""
    album = min((folder.parent / "pictures0").iterdir())
    copies, index, turn = album.with_name("copies"), command("index", "-c", folder), count()
    places = [album, album.with_name("renamed")]

    def with_a_copy() -> object:
        copies.mkdir(exist_ok=True)
        shutil.copyfile(min(album.iterdir()), copies / f"{next(turn)}.jpg")
        return index()

    def with_a_new_name() -> object:
        places[0].rename(places[1])
        places.reverse()
        return index()

    yield "`index`, nothing changed", index
    yield "`index`, one file added", with_a_copy
    yield "`index`, a subfolder renamed", with_a_new_name
    places[0].rename(album)
    shutil.rmtree(copies)
    index()
    yield "`search --id 7`", command("search", "--id", 7, "-c", folder)
    photos = Collection.open(folder)
    path = photos.get(len(photos)).path
    yield "find a path", lambda: photos.find(path)


def own_vectors(items: int) -> Contenders:
    vectors, turn = np.random.default_rng(0).standard_normal((items, 256), np.float32), count()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "vectors.npz")
        np.savez(file, vectors=vectors, names=np.arange(items).astype("U8"))
        del vectors
        yield (
            "`index --vectors`",
            lambda: command("index", "--vectors", file, "-c", f"{scratch}/{next(turn)}")(),
        )
        yield "`index --vectors`, nothing changed", command("index", "--vectors", file, "-c", f"{scratch}/0")
