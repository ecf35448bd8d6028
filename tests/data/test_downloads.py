import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files

import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

from retrieval import InputError
from retrieval.data import downloads

XML = b"<annotation><object><name>cat</name></object></annotation>"
TEXT = b'# PASCAL Annotation\nObjects with ground truth : 1\nBounding box "PAScat" : (1, 1) - (9, 9)\n'


def tar_of(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The publisher's stand-in, on loopback. It serves `.files`, and leaves off the last `.short` bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = local.files.get(self.path[1:])
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            self.wfile.write(content[: len(content) - local.short] if content else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.files, local.short = {}, 0
        monkeypatch.setattr(downloads, "PUBLISHER", f"http://127.0.0.1:{local.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        yield local
        local.shutdown()


@pytest.mark.parametrize("year", [2006, 2007, 2012])
def test_each_year_is_downloaded_once(server, tmp_path, put, monkeypatch, year):
    config = OmegaConf.load(str(files("retrieval.configs") / f"data/voc{year}.yaml"))
    sets, suffix, annotation = ("ImageSets", "txt", TEXT) if year == 2006 else ("ImageSets/Main", "xml", XML)
    members = [
        {
            f"VOCdevkit/VOC{year}/{sets}/{split}.txt": f"{split}1\n".encode(),
            f"VOCdevkit/VOC{year}/Annotations/{split}1.{suffix}": annotation,
            f"VOCdevkit/VOC{year}/JPEGImages/{split}1.jpg": put(tmp_path / split).read_bytes(),
        }
        for split in (config.train, config.query)
    ]
    parts = [members[0] | members[1]] if year == 2012 else members
    server.files = dict(zip(downloads.ARCHIVES[year], map(tar_of, parts), strict=True))
    checksums = {name: f"md5:{hashlib.md5(content).hexdigest()}" for name, content in server.files.items()}
    monkeypatch.setitem(downloads.ARCHIVES, year, checksums)
    for _ in range(2):
        splits = instantiate(config)
        assert (splits.query.names, splits.train.classes) == ([f"JPEGImages/{config.query}1.jpg"], ["cat"])
        server.files = {}
    assert not list((tmp_path / "cache").rglob("*.tar"))


@pytest.mark.parametrize(
    ("year", "content", "short", "message"),
    [
        (2006, None, 0, "404"),
        (2006, tar_of({"VOCdevkit/VOC2006/a": b"a"}), 100, "Could not download"),
        (2006, b"<html>Moved</html>", 0, "not a sound VOC archive"),
        (2006, tar_of({"other/a": b"a"}), 0, "holds no VOCdevkit/VOC2006"),
        (2006, tar_of({"../escaped": b"a"}), 0, "outside the destination"),
        (2012, tar_of({"VOCdevkit/VOC2012/a": b"a"}), 0, "hash"),
    ],
    ids=["absent", "cut off", "web page", "other archive", "escaping member", "wrong checksum"],
)
def test_a_failed_download_leaves_no_dataset(server, tmp_path, year, content, short, message):
    server.files, server.short = dict.fromkeys(downloads.ARCHIVES[year], content), short
    with pytest.raises(InputError, match=message):
        downloads.download_voc(year)
    assert all(path.suffix in (".lock", ".tar") for path in (tmp_path / "cache/datasets").iterdir())
