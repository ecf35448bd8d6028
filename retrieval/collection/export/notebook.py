"""Hits as pictures in a notebook's cell."""

from collections.abc import Sequence
from html import escape

from retrieval.collection.export.labels import Entry
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.export.thumbnails import thumbnails_of

SHOWN, HEIGHT = 48, 140


def gallery(entries: Sequence[Entry]) -> str:
    """Styles are inline, as notebooks drop style sheets or apply them to the whole page."""
    thumbnails, figures = thumbnails_of(entry.path for entry in entries[:SHOWN]), []
    for entry in entries[:SHOWN]:
        picture, first = "", entry.marks[0]
        if thumbnail := thumbnails[entry.path]:
            width, height = thumbnail.size
            picture = (
                f'<img src="data:image/jpeg;base64,{thumbnail.jpeg}" style="height:{HEIGHT}px;margin:0">'
            )
            for x0, y0, x1, y1 in (mark.box for mark in entry.marks if mark.box):
                inset = f"{y0 / height:.1%} {1 - x1 / width:.1%} {1 - y1 / height:.1%} {x0 / width:.1%}"
                picture += f'<span style="position:absolute;inset:{inset};border:2px solid #fc3"></span>'
        figures.append(
            f'<figure style="margin:0" title="{escape(entry.path)}">'
            f'<div style="position:relative;width:fit-content;line-height:0">{picture}</div>'
            f"<small>{first.score:.2f} {escape(first.label or '')} · id {entry.id}</small></figure>"
        )
    count = f"The first {SHOWN} of {len(entries):,}" if len(entries) > SHOWN else f"{len(entries)}"
    grid = f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(figures)}</div>'
    return as_unicode(f"{grid}<p>{count} image{'s' * (len(entries) != 1)}</p>")
