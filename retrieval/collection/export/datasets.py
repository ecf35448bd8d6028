"""Writing a dataset: a file that trainers are given and, beside it, a folder of the same name."""

import hashlib
import logging
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from retrieval.collection.export.formats import DatasetFiles, coco_files, yolo_files
from retrieval.collection.export.labels import LabelledImages, table_text
from retrieval.common.files import absolute, write_whole
from retrieval.common.outputs import digest_of, refusal, require_replaceable, write_output
from retrieval.common.progress import progress_bar
from retrieval.data.files.clutter import EXPORT_MARK
from retrieval.errors import InputError

log = logging.getLogger(__name__)

FORMATS = {".json": coco_files, ".yaml": yolo_files, ".yml": yolo_files}
SUFFIXES = (*FORMATS, ".csv")
STALE = (
    "labels/train.cache",
    "labels/val.cache",
)  # in which YOLO's trainers keep the labels that they last read


class Manifest(msgspec.Struct):
    """What was written into a folder: for each dataset that uses it, the SHA-256 of each file."""

    version: int = 1
    datasets: dict[str, dict[str, str]] = {}


def dataset_writer(
    path: str | os.PathLike[str], overwrite: bool, pictures: bool
) -> Callable[[LabelledImages], list[Path]]:
    """What writes to this path and gives the files. It refuses a wrong request before any slow work."""
    file = absolute(path)
    if (suffix := file.suffix.lower()) not in SUFFIXES:
        raise InputError(f"The name {file.name} must end in .json for COCO, .yaml for YOLO, or .csv.")
    require_replaceable(file, overwrite)
    folder = _Folder(file, overwrite) if suffix != ".csv" and (pictures or suffix != ".json") else None

    def write(labelled: LabelledImages) -> list[Path]:
        if suffix == ".csv":
            write_output(file, table_text(labelled).encode())
            return [file]
        files = FORMATS[suffix](labelled, file.stem, pictures)
        if folder:
            folder.fill(files)
        write_output(file, files.main)
        return [file, folder.path] if folder else [file]

    return write


def write_zip(name: str, files: DatasetFiles, file: IO[bytes]) -> None:
    """The same files, for a dataset whose main file has this name."""
    folder, digests = Path(name).stem, {}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, files.main)
        for inner, content in files.folder():
            archive.writestr(f"{folder}/{inner}", content)
            digests[inner] = hashlib.sha256(content).hexdigest()
        archive.writestr(f"{folder}/{EXPORT_MARK}", msgspec.json.encode(Manifest(1, {_key(name): digests})))


class _Folder:
    """A dataset touches only the files that it wrote there before, and those that it writes now."""

    def __init__(self, file: Path, overwrite: bool) -> None:
        self.path, self.key, self.overwrite = file.with_suffix(""), _key(file.name), overwrite
        self.manifest = self._read_manifest()
        self.earlier = self.manifest.datasets.get(self.key, {})
        for name, digest in () if overwrite else self.earlier.items():
            if not (self.path / name).is_file():
                raise InputError(
                    f"{self.path / name} has been taken out of the dataset. Choose another name, or pass "
                    "--overwrite."
                )
            if digest_of(self.path / name) != digest:
                raise refusal(self.path / name)

    def _read_manifest(self) -> Manifest:
        if not os.path.lexists(self.path) or (self.path.is_dir() and not any(self.path.iterdir())):
            return Manifest()
        with suppress(OSError, msgspec.DecodeError):
            manifest = msgspec.json.decode((self.path / EXPORT_MARK).read_bytes(), type=Manifest)
            # It may have come from anyone, and what it lists is deleted.
            folders = {Path(name).parent for files in manifest.datasets.values() for name in files}
            root = self.path.resolve()
            if manifest.version == 1 and all((root / x).resolve().is_relative_to(root) for x in folders):
                return manifest
        raise InputError(
            f"The dataset's files go into {self.path}, which holds other files. Choose another name, or "
            "move that away."
        )

    def fill(self, files: DatasetFiles) -> None:
        """Nothing changes until every new file is whole."""
        self._check(files)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        digests, count = {}, len(files.texts) + len(files.pictures)
        with tempfile.TemporaryDirectory(prefix=".", dir=self.path.resolve().parent) as scratch:
            with progress_bar("Exporting", count) as advance:
                for number, (name, content) in enumerate(files.folder()):
                    Path(scratch, str(number)).write_bytes(content)
                    digests[name] = hashlib.sha256(content).hexdigest()
                    advance(1)
            self._record(self.earlier | digests)  # From here on, indexing passes over the folder.
            for name in self.earlier.keys() - digests.keys() | set(STALE if self.key == "yolo" else ()):
                (self.path / name).unlink(missing_ok=True)
            for folder in {(self.path / name).parent for name in digests}:
                folder.mkdir(parents=True, exist_ok=True)
            for number, name in enumerate(digests):
                Path(scratch, str(number)).replace(self.path / name)
        self._record(digests)

    def _check(self, files: DatasetFiles) -> None:
        for name in () if self.overwrite else (*files.texts, *files.pictures):
            if name not in self.earlier and os.path.lexists(self.path / name):
                raise refusal(self.path / name)
        sources, root = {Path(copy.source).parent for copy in files.pictures.values()}, self.path.resolve()
        if any(source.resolve().is_relative_to(root) for source in sources):
            raise InputError(f"The photographs themselves lie in {self.path}. Choose another name.")
        free = shutil.disk_usage(next(x for x in (self.path, *self.path.parents) if x.exists())).free
        needs = f"{self.path} needs about {files.length / 1e6:,.1f} MB for {len(files.pictures):,} pictures"
        if files.length > free:
            raise InputError(
                f"{needs}, and its disk has {free / 1e6:,.1f} MB free. Make room, or pass --no-pictures."
            )
        if files.pictures:
            log.info("%s.", needs)

    def _record(self, digests: dict[str, str]) -> None:
        self.manifest.datasets[self.key] = digests
        write_whole(self.path / EXPORT_MARK, msgspec.json.encode(self.manifest))


def _key(name: str) -> str:
    return "coco" if name.lower().endswith(".json") else "yolo"
