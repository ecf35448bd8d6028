import multiprocessing
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch

from retrieval import Collection
from retrieval.collection.sync.membership import enter_folders
from retrieval.collection.sync.shares import encode_share
from retrieval.collection.sync.staging import Staging
from retrieval.data.images import content_digest


@pytest.fixture
def mixed(tmp_path, fill):
    album = fill(tmp_path / "album", range(24))
    shutil.copyfile(album / "03.jpg", album / "copy.jpg")
    (album / "10 bad.jpg").write_text("words")
    return album


@pytest.fixture
def alone(tmp_path, model, mixed):
    collection = Collection.create(tmp_path / "alone", model)
    collection.add(mixed)
    return collection


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_two_processes_make_the_same_collection_as_one(tmp_path, run, model, mixed, alone, assert_same):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def index(rank):
        """As torchrun would start it."""
        os.environ.update(
            RANK=str(rank),
            WORLD_SIZE="2",
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT=str(port),
            GLOO_SOCKET_IFNAME="lo",
        )
        torch.set_num_threads(1)
        printed = run(
            "index", mixed, "--collection", tmp_path / "together", "--model", model.folder, "--device", "cpu"
        )
        assert printed.startswith("25 added") if rank == 0 else not printed

    ranks = [
        multiprocessing.get_context("fork").Process(target=index, args=[rank], daemon=True) for rank in (0, 1)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(300)
    assert [process.exitcode for process in ranks] == [0, 0]
    assert_same(alone, Collection.open(tmp_path / "together"))
    assert not (tmp_path / "together" / "shards").exists()


def test_a_rank_that_dies_loses_no_finished_shard(
    tmp_path, model, mixed, alone, assert_same, encoded, monkeypatch
):
    monkeypatch.setattr("retrieval.collection.sync.encoding.MOST_CHUNK", 4)
    photos = Collection.create(tmp_path / "together", model)
    scopes = enter_folders(photos.catalogue, [mixed])
    first = encode_share(photos.catalogue, scopes, lambda: model, rank=0, ranks=2)
    lives, keep = iter([Staging.keep] * 2), Staging.keep
    monkeypatch.setattr(Staging, "keep", lambda *arguments: next(lives)(*arguments))
    with pytest.raises(StopIteration):
        encode_share(photos.catalogue, scopes, lambda: model, rank=1, ranks=2)
    monkeypatch.setattr(Staging, "keep", keep)
    staging = Staging(photos.folder / "shards", photos.catalogue.state())
    finished = {path for path in encoded if bytes.fromhex(content_digest(path)) in staging.contents}
    assert 0 < first < len(finished) < 24
    (staging.folder / "torn.npz").write_bytes(b"PK\3\4 cut short")

    encoded.clear()
    for rank in range(3):
        encode_share(photos.catalogue, scopes, lambda: model, rank, ranks=3)
    assert encoded
    assert finished.isdisjoint(encoded)
    encoded.clear()
    photos.add(mixed)
    assert not encoded
    assert_same(alone, photos)


def test_a_file_changed_after_its_shard_is_encoded_again(tmp_path, model, album, scenes, encoded):
    photos = Collection.create(tmp_path / "collection", model)
    encode_share(photos.catalogue, enter_folders(photos.catalogue, [album]), lambda: model, 0, 1)
    shutil.copyfile(scenes[30], album / "02.jpg")
    encoded.clear()
    assert photos.add(album).total == 6
    assert [Path(path).name for path in encoded] == ["02.jpg"]
