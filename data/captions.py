"""Captions, as a JSON object from each picture's name to its sentences."""

from pathlib import Path

from retrieval.common.files import absolute
from retrieval.data.readers.common.text import read_json
from retrieval.errors import InputError


def read_captions(file: str | Path) -> dict[str, list[str]]:
    """By path, in the order of the names. Pictures lie beside the file, or in `images` there."""
    path = absolute(file)
    named = read_json(path, dict[str, list[str] | str], 'a file of captions, like {"a.jpg": ["A dog runs."]}')
    captions = {}
    for name, texts in sorted(named.items()):
        found = [x for x in (path.parent / name, path.parent / "images" / name) if x.is_file()]
        if not found:
            raise InputError(f"{path} names {name}, which is neither beside it nor in its folder `images`.")
        captions[str(found[0])] = [texts] if isinstance(texts, str) else texts
    if not any(captions.values()):
        raise InputError(f"{path} holds no captions.")
    return captions
