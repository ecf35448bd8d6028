import errno
import os
import signal
import subprocess
import sys

import pytest

from retrieval import InputError
from retrieval.common import files
from retrieval.common.files import cache_folder, replacing, write_whole


@pytest.fixture(params=["unnamed", "named"])
def either_way(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.mark.usefixtures("either_way")
def test_a_file_is_replaced_whole_or_not_at_all_and_keeps_its_mode(tmp_path):
    path = tmp_path / "private.txt"
    path.write_text("old")
    path.chmod(0o640)
    with pytest.raises(ZeroDivisionError), replacing(path) as file:
        file.write(b"half") / 0
    assert path.read_text() == "old"
    with replacing(path) as file:
        assert not os.fstat(file.fileno()).st_mode & 0o077
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has unnamed files")
def test_a_kill_leaves_no_copy(tmp_path):
    script = """import os, sys, pathlib, retrieval.common.files
with retrieval.common.files.replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(bytes(10**5)), os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a"]).returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("either_way")
def test_a_full_disk_is_blamed_on_the_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"codes\.csv"):
        write_whole(tmp_path / "codes.csv", b"", durable=True)


def test_caches_are_private_and_need_no_home(tmp_path, monkeypatch):
    (tmp_path / "maps").mkdir(0o755)
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path))
    assert cache_folder("maps").stat().st_mode & 0o777 == 0o700
    monkeypatch.delenv("RETRIEVAL_CACHE")
    (tmp_path / "home").touch()  # Nothing can be made in a file, even by root.
    monkeypatch.setattr(files, "user_cache_path", lambda name: tmp_path / "home" / name)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert cache_folder("maps").parent.stat().st_mode & 0o777 == 0o700
    assert cache_folder("maps").is_relative_to(tmp_path)
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    with pytest.raises(InputError, match="belongs to another user"):
        cache_folder("maps")
