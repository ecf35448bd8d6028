"""Taking "without X", "no X" and "-X" out of a text. The text tower would find X all the more for them."""

import re

from retrieval.collection.query.spellings import without_article
from retrieval.models.words.spelling import plain_text

_QUOTED = r'["“„«][^"“”„«»]*["”“»]'
_NO = r"(?:without|no|but\s+not)\s"
# What is ruled out ends before the next of these, as in "without cars at night".
_ENDS = rf"{_NO}|(?:and|or|nor|but|with|in|on|at|by|near|under|over|behind|beside|during|around|inside)\b"
_WORD = rf"\b(?!{_ENDS})\w[\w'’-]*"
_THING = rf"(?:{_QUOTED}|(?!\d){_WORD}(?:\s+{_WORD})*)"
_THINGS = rf"{_THING}(?:(?:\s*,\s*{_THING}){{0,16}},?(?:\s+(?:and|or|nor)\s+{_THING})+)?"
_PARTS = (
    rf"{_QUOTED}"  # passed over whole
    rf"|(?<![^\s,;(])(?:(?:(?:and|but)\s+)?(?:with\s+)?{_NO}\s*(?P<said>{_THINGS})"
    rf"|-(?P<dashed>{_QUOTED}|(?!\d)\w[\w'’-]*))"
)


def split_text(text: str) -> tuple[str, list[str]]:
    """What is left to search for, which may be nothing, and what is ruled out.

    >>> split_text('a street with no cars or buses at night -"no parking"')
    ('a street at night', ['cars', 'buses', 'no parking'])
    """
    plain_text(text)  # It refuses what is no text, or too long.
    ruled_out: list[str] = []

    def take(part: re.Match[str]) -> str:
        things = [part["dashed"]] if part["dashed"] else re.findall(_THING, part["said"] or "", re.IGNORECASE)
        ruled_out.extend("people" if x.lower() == "one" else _unquoted(without_article(x)) for x in things)
        return "" if things else part[0]

    rest = _unquoted(re.sub(_PARTS, take, text, flags=re.IGNORECASE))
    if ruled_out:
        rest = " ".join(re.sub(r"\(\s*\)", "", rest).split()).strip(" ,;.")
    return rest if not ruled_out or re.search(r"\w", rest) else "", ruled_out


def _unquoted(text: str) -> str:
    return re.sub(_QUOTED, lambda quoted: quoted[0][1:-1], text).strip()
