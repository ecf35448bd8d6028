"""The folders that hold no photographs of their own: previews, thumbnails, bins and snapshots."""

import os
import re

_APPLE_LIBRARY = r"(?:[^/]*\.(?:photos|photo|ap|migratedphoto|migratedap)library|iPhoto Library)"
# Each is the end of a folder's path. A plain name such as Thumbnails counts only where a program puts it.
_CLUTTER = {
    "hidden": r"\.[^/]*",
    "operating systems": r"__MACOSX|\$RECYCLE\.BIN|RECYCLER|System Volume Information|lost\+found",
    "Synology": r"@eaDir|@tmp|@sharesnap|#recycle|#snapshot",
    "QNAP": r"@Recycle|@Recently-Snapshot|@__thumb|@Transcode",
    "other file servers": r"~snapshot|Network Trash Folder",
    "Nextcloud": r"files_trashbin|files_versions|appdata_\w+/preview",
    "Apple": rf"{_APPLE_LIBRARY}/(?:(?!(?:originals|masters|scopes)$)[^/]+|scopes/[^/]+/resources)",
    "iTunes": r"iPod Photo Cache",
    "Lightroom": r"[^/]*\.lrdata|[^/]*\.lrcat-data|[^/]*\.lrlibrary/[^/]+/(?:previews|proxies)",
    "Capture One": r"(?:CaptureOne|[^/]*\.cocatalog)/Cache",
    "PhotoPrism": r"storage/(?:cache|sidecar)",
    "Sony cameras": r"M4ROOT/THMBNL",
}
_PATH = re.compile(f"/(?:{'|'.join(_CLUTTER.values())})$", re.IGNORECASE)
EXPORT_MARK = ".retrieval-export.json"  # the file by which an export's folder is known


def is_clutter(folder: str) -> bool:
    """Whether a search for photographs passes over the folder at this absolute path."""
    if _PATH.search(folder.replace(os.sep, "/")):
        return True
    # Immich gives its folders plain names, and marks them.
    return folder.endswith(os.sep + "thumbs") and os.path.exists(f"{folder}/.immich")  # noqa: PTH110


def is_clutter_or_export(folder: str) -> bool:
    """Indexing also passes over an export, whose pictures are copies. Readers of labels must not."""
    return is_clutter(folder) or os.path.exists(f"{folder}/{EXPORT_MARK}")  # noqa: PTH110
