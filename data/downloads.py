"""PASCAL VOC from its publishers, downloaded once into the cache folder."""

import logging
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import pooch
from filelock import FileLock

from retrieval.common.files import cache_folder, expanded
from retrieval.data.loading import load_splits
from retrieval.data.splits import Splits
from retrieval.errors import InputError

log = logging.getLogger(__name__)

PUBLISHER = "https://thor.robots.ox.ac.uk/pascal/VOC"
# Each year's archives, with the checksums that torchvision lists. It lists none for 2006.
ARCHIVES: dict[int, dict[str, str | None]] = {
    2006: {"download/voc2006_trainval.tar": None, "download/voc2006_test.tar": None},
    2007: {
        "voc2007/VOCtrainval_06-Nov-2007.tar": "md5:c52e279531787c972589f7e41ab4ae64",
        "voc2007/VOCtest_06-Nov-2007.tar": "md5:b6e924de25625d8de591ea690078ad9f",
    },
    2012: {"voc2012/VOCtrainval_11-May-2012.tar": "md5:6cd6e144f989b92b3379bac3b3de84fd"},
}


def voc_splits(
    year: int, root: str | Path | None = None, mirror: str | None = None, **options: Any
) -> Splits:
    """`load_splits` on a year of VOC: the copy at `root`, or else a downloaded one."""
    folder = download_voc(year, mirror) if root is None else expanded(str(root))
    inside = [path for path in (folder / f"VOC{year}", folder / f"VOCdevkit/VOC{year}") if path.is_dir()]
    return load_splits(inside[0] if inside else folder, format="voc", **options)


def download_voc(year: int, mirror: str | None = None) -> Path:
    """The year's folder, which appears only when it is complete. `mirror` stands in for the publisher."""
    if year not in ARCHIVES:
        raise InputError(f"VOC{year} cannot be downloaded. The years are {', '.join(map(str, ARCHIVES))}.")
    home = cache_folder("datasets")
    folder = home / f"VOC{year}"
    with FileLock(home / f"VOC{year}.lock"):  # The processes of a distributed run all come here.
        if folder.is_dir():
            return folder
        base = (mirror or PUBLISHER).rstrip("/")
        archives = [_fetch(f"{base}/{name}", checksum, home) for name, checksum in ARCHIVES[year].items()]
        with tempfile.TemporaryDirectory(dir=home, prefix=".unpacking") as scratch:
            for archive in archives:
                _unpack(archive, Path(scratch), folder.name)
            (Path(scratch) / "VOCdevkit" / folder.name).rename(folder)
        for archive in archives:
            archive.unlink()
    return folder


def _fetch(address: str, checksum: str | None, home: Path) -> Path:
    try:
        return Path(pooch.retrieve(address, checksum, address.rpartition("/")[2], home, progressbar=True))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {address}: {error}\n"
            "Try again, set data.mirror to another address, or set data.root to a copy on disk."
        ) from None


def _unpack(archive: Path, target: Path, year_folder: str) -> None:
    log.info("Unpacking %s.", archive.name)
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(target, filter="data")  # Refuses members that would land outside the target.
        if not (target / "VOCdevkit" / year_folder).is_dir():
            raise tarfile.ReadError(f"it holds no VOCdevkit/{year_folder}")
    except tarfile.TarError as error:
        archive.unlink()
        raise InputError(f"{archive.name} is not a sound VOC archive and was deleted: {error}") from None
    except OSError as error:
        raise InputError(f"Could not unpack {archive}: {error.strerror}.") from None
