"""From the name in a label file to the picture on disk."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from retrieval.data.files.finding import children, fold
from retrieval.data.files.suffixes import UNSUPPORTED_SUFFIXES, is_picture_name, raw_pairs
from retrieval.data.readers.common.source import Source

_PICTURE_FOLDERS = ("jpegimages", "pngimages", "images", "image", "imgs", "img", "pictures", "photos", "data")
_ADDRESS = re.compile(r"\w\w+://[^/]*([^?#]*)|/data/local-files/\?d=(.*)|(/data/upload/.*)")
# Paths of another machine, those that leave the dataset, and Darknet's, which call the dataset data.
_FOREIGN = re.compile(r"/|[A-Za-z]:/|\.\./|(\./)?data/")
_UPLOADED = re.compile(r"[0-9a-f]{8}-(.+)")  # Label Studio's name for a file that it was given


class _Listing:
    """One folder, listed once: far cheaper than asking the disk about every name."""

    def __init__(self, path: str) -> None:
        self.prefix = path.rstrip(os.sep) + os.sep
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self._uploads: dict[str, str] = {}
        self._loose: dict[str, list[str]] | None = None
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    (self.folders if entry.is_dir() else self.files).add(entry.name)
        except (OSError, ValueError):
            pass  # Every name in it is then reported as missing.

    @cached_property
    def folders_by_spelling(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.folders:
            spellings.setdefault(fold(name), []).append(name)
        return spellings

    def matches(self, name: str) -> list[str]:
        if name in self.files:
            return [self.prefix + name]
        if self._loose is None:
            self._loose = {}
            pictures = sorted(filter(is_picture_name, self.files))
            paired = raw_pairs(pictures)
            for file in pictures:
                self._loose.setdefault(fold(file), []).append(file)
                if file not in paired and not file.lower().endswith(UNSUPPORTED_SUFFIXES):
                    self._loose.setdefault(fold(file.rpartition(".")[0]), []).append(file)
        files = self._loose.get(fold(name), [])
        # Two uploads of one name are different pictures, so they never share a file.
        if (
            not files
            and (own := _UPLOADED.fullmatch(name))
            and self._uploads.setdefault(own[1], name) == name
        ):
            return self.matches(own[1])
        exact = [file for file in files if file.rpartition(".")[0] == name]
        return [self.prefix + file for file in exact or files]


class Locator:
    """Finds pictures below a folder.

    A name may use backslashes, other letter case or no extension, or be a URL or another machine's path.
    """

    def __init__(self, folder: Path, trusting: bool = False) -> None:
        self.folder, self.trusting = folder, trusting
        self._listings: dict[str, _Listing] = {}
        self._written: dict[str, _Listing | None] = {}
        self._claimed: set[str] = set()

    def matches(self, name: str) -> list[str]:
        """The paths that a name could mean. Only a single match is a picture found."""
        name = name.strip().replace("\\", "/")
        if self.trusting:
            return [os.path.normpath(f"{self.folder}/{name}" if name[:1] != "/" else name)]
        if address := _ADDRESS.match(name):
            name = "/" + unquote(address[address.lastindex or 0]).removeprefix("/")
        cut = name.rfind("/") + 1
        listing = self._folder(name[:cut])
        return listing.matches(name[cut:]) if listing else []

    def place(self, name: str) -> Path | None:
        """The list of pictures or the folder that a name with forward slashes means."""
        if Path(name).suffix.lower() == ".txt":
            return next(map(Path, self.matches(name)), None)
        listing = self._folder(name.rstrip("/") + "/")
        return Path(listing.prefix) if listing else None

    def _folder(self, written: str) -> _Listing | None:
        if written not in self._written:
            self._written[written] = self._resolve(written)
        return self._written[written]

    def _resolve(self, written: str) -> _Listing | None:
        parts = [part for part in written.split("/") if part not in ("", ".")]
        if Path(written).is_absolute():
            if os.path.isdir(written):  # noqa: PTH112  (never raises)
                return self._listing(written)
        elif (listing := self._descend(parts)) or not _FOREIGN.match(written):
            return listing
        for start in range(len(parts) + 1):
            if parts[start : start + 1] != [".."] and (listing := self._descend(parts[start:])):
                # Two foreign folders never share a local one: equal names in them are different pictures.
                if listing.prefix in self._claimed:
                    return None
                self._claimed.add(listing.prefix)
                return listing
        return None

    def _descend(self, parts: Sequence[str]) -> _Listing | None:
        listing = self._listing(str(self.folder))
        for part in parts:
            if part != ".." and part not in listing.folders:
                alike = listing.folders_by_spelling.get(fold(part), [])
                if len(alike) != 1:
                    return None
                part = alike[0]
            listing = self._listing(listing.prefix + part)
        return listing

    def _listing(self, path: str) -> _Listing:
        path = os.path.normpath(path)
        if path not in self._listings:
            self._listings[path] = _Listing(path)
        return self._listings[path]


def picture_folders(folder: Path) -> list[Path]:
    """A folder, then those of its folders in which pictures are usually kept."""
    held = {path.name.lower(): path for path in children(folder, folders_only=True)}
    return [folder, *(held[name] for name in _PICTURE_FOLDERS if name in held)]


def best_locator(source: Source, folders: Iterable[Path], names: Sequence[str]) -> Locator:
    """A locator for the source's own pictures' folder, or else the first that holds most of the names."""
    candidates = [source.images] if source.images else list(dict.fromkeys(folders))
    if source.labels_only:
        return Locator(candidates[0], trusting=True)
    sample = names[:: len(names) // 200 + 1]
    best, most = Locator(candidates[0]), 0
    for locator in map(Locator, candidates):
        found = sum(bool(locator.matches(name)) for name in sample)
        if found > most:
            best, most = locator, found
        if most == len(sample):
            break
    return best
