"""Killed, out of room, raced and damaged."""

import gc
import multiprocessing
import os
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from retrieval import Collection, InputError
from retrieval.collection.store.writer import locked
from retrieval.collection.sync.update import Update

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they fork, and limit the size of files")


def forked(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    gc.freeze()  # Collecting garbage in the child would copy all of the parent's memory.
    process.start()
    gc.unfreeze()
    return process


@pytest.mark.usefixtures("recalling")
def test_killed_at_random_moments_it_resumes_to_the_same_collection(tmp_path, model, fill, assert_same):
    album, rng = fill(tmp_path / "album", range(40)), np.random.default_rng(0)
    (album / "17 bad.jpg").touch()
    committed, seconds = multiprocessing.RawValue("i"), multiprocessing.RawValue("d")

    def index(folder, lifetime):
        """Die with no chance to clean up after so much processor time, wherever that falls."""
        photos, enter = Collection.open(folder, model), Update._commit

        def counting(*arguments, **options):
            enter(*arguments, **options)
            committed.value = len(photos)

        Update._commit, start = counting, time.process_time()
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, lifetime)
        photos.add(album)
        seconds.value = time.process_time() - start

    unbroken, kills = Collection.create(tmp_path / "unbroken", model), 0
    forked(partial(index, unbroken.folder, 0)).join()
    whole_run = seconds.value
    while kills < 20:
        photos, committed.value = Collection.create(tmp_path / f"after {kills}", model), 0
        for _ in range(5):
            process = forked(partial(index, photos.folder, rng.uniform(0.001, whole_run / 2)))
            process.join()
            assert process.exitcode in (0, -signal.SIGPROF)
            kills += process.exitcode != 0
            with Collection.open(photos.folder) as reopened:
                assert len(reopened) >= committed.value
                assert reopened.info(check=True)["problems"] == []
        photos.add(album)
        assert_same(unbroken, photos)
        shutil.rmtree(photos.folder)


@pytest.mark.usefixtures("recalling")
@pytest.mark.parametrize("step", [0, 6, 12])
def test_killed_while_packing_the_arrays(photos, album, model, step):
    for number in range(3):
        (album / f"{number:02}.jpg").unlink()

    def die_at_a_sync():
        syncs = iter(range(100))
        os.fsync = lambda _: next(syncs) < step or os._exit(9)
        Collection.open(photos.folder, model).add()

    forked(die_at_a_sync).join()
    assert [hit.id for hit in photos.browse()] == [4, 5, 6]
    photos.add()
    assert (len(photos.snapshot().encoding), photos.info()["problems"]) == (3, [])


@pytest.mark.usefixtures("recalling")
@pytest.mark.parametrize("limited", ["catalogue", "arrays"])
def test_a_full_disk_loses_nothing(tmp_path, model, fill, assert_same, limited):
    import resource

    album = fill(tmp_path / "album" / ("long name " * 20) / ("longer " * 30), range(40)).parents[1]
    unbroken, photos = (Collection.create(tmp_path / name, model) for name in ("unbroken", "full"))
    unbroken.add(album)

    def index_until_full():
        if limited == "catalogue":
            room = (photos.folder / "catalogue.sqlite").stat().st_size + 8192
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        else:
            syncs = iter(range(50))
            full = os.open("/dev/full", os.O_WRONLY)
            os.fsync = lambda _: next(syncs) < 40 or os.write(full, b"x")
        with pytest.raises(InputError, match="What was committed is safe"):
            Collection.open(photos.folder, model).add(album)

    process = forked(index_until_full)
    process.join()
    assert process.exitcode == 0
    assert 0 < len(photos) < 40
    assert (len(photos.search(id=1, k=40)), photos.info()["problems"]) == (len(photos), [])
    photos.add(album)
    assert_same(unbroken, photos)


@pytest.mark.usefixtures("recalling")
def test_searches_see_whole_commits_during_indexing(photos, album, model, fill):
    fill(album, range(6, 40))
    process, sizes = forked(lambda: Collection.open(photos.folder, model).add()), set()
    while process.is_alive():
        hits = photos.search(id=1, k=99, by="appearance")
        assert sorted(hit.name for hit in hits) == [f"{number:02}.jpg" for number in range(len(hits))]
        sizes.add(len(hits))
    assert (process.exitcode, len(photos)) == (0, 40)
    assert sizes <= {*range(6, 40, 4), 40}
    assert len(sizes) > 1


def test_a_second_writer_is_refused_and_a_reader_is_not(photos, python):
    command = "from retrieval.cli.app import main; main()"
    with locked(photos.folder):
        refused = python(command, "index", "--collection", photos.folder)
        assert len(photos.search(id=1)) == 6
        with pytest.raises(InputError, match="another process is writing"):
            photos.add()
    assert refused.returncode == 1
    assert refused.stderr.startswith(f"Error: {photos.folder} is locked")


def test_a_newer_format_is_refused(photos):
    with closing(sqlite3.connect(photos.folder / "catalogue.sqlite")) as db:
        db.execute("PRAGMA user_version = 4")
    with pytest.raises(InputError, match=r"format 4, newer .* Upgrade"):
        Collection.open(photos.folder)


def test_damage_is_named_and_a_rebuild_repairs_it(photos):
    path = photos.folder / "arrays-0" / "semantic_codes"
    content = path.read_bytes()
    path.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    assert [problem.split()[0] for problem in Collection.open(photos.folder).info()["problems"]] == [
        str(path)
    ]
    path.write_bytes(content[:-1])
    reopened = Collection.open(photos.folder)
    with pytest.raises(InputError, match="semantic_codes is missing or cut short"):
        reopened.search(id=1)
    assert (reopened.rebuild().total, reopened.info()["problems"]) == (6, [])
    (photos.folder / "catalogue.sqlite").write_bytes(b"not a database" * 99)
    with pytest.raises(InputError, match=r"catalogue\.sqlite is damaged"):
        Collection.open(photos.folder)
