"""Searches check the blocks that they read, and no others, as in a collection too large to check whole."""

import numpy as np

from retrieval import Collection, InputError
from retrieval.collection.store import arrays

QUESTIONS = {
    "text": lambda x: x.search(text="red", k=3),
    "box": lambda x: x.search(id=2, k=3, box=(0, 0, 120, 180)),
    "default": lambda x: x.search(id=2, k=3),
    "picture and text": lambda x: x.search(id=2, k=3, text="blue"),
    "without": lambda x: x.search(id=2, k=3, without="blue"),
    "appearance": lambda x: x.search(id=2, k=3, by="appearance"),
    "taught": lambda x: x.teach("mine").rank(3),
}


def test_each_search_is_right_or_names_the_array(squares, monkeypatch):
    monkeypatch.setattr(arrays, "OVERHEAD", -(2**30))
    monkeypatch.setattr("retrieval.search.words.SHORTLIST", 6)
    monkeypatch.setattr("retrieval.search.words.SHORTLIST_PER_HIT", 0)
    for name, value in {"EXACT_UP_TO": 0, "SHORTLIST": 6, "SHORTLIST_PER_HIT": 0}.items():
        monkeypatch.setattr(f"retrieval.search.fused.{name}", value)
    squares.teach("mine").label({1: True, 2: False})
    expected, spared = {name: ask(squares) for name, ask in QUESTIONS.items()}, set()
    for array, values in squares.snapshot().arrays.items():
        content = (path := squares.snapshot().place / array).read_bytes() if values.size else b""
        for part in np.array_split(np.arange(len(content)), 8 if len(content) > 8 * arrays.BLOCK else 1):
            if not len(part):
                continue
            (damaged := np.frombuffer(content, np.uint8).copy())[part] ^= 0x15
            path.write_bytes(damaged)
            for name, ask in QUESTIONS.items():
                try:
                    with Collection.open(squares.folder) as photos:
                        found = ask(photos)
                    spared.add((name, array))
                except InputError as error:
                    found = expected[name] if f"{path} is damaged" in str(error) else error
                assert found == expected[name], (name, array)
            path.write_bytes(content)
    assert {("text", "word_residuals"), ("default", "embeddings")} <= spared
