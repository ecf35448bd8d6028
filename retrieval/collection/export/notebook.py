"""Hits as pictures in a notebook's cell."""

from collections.abc import Sequence
from html import escape

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.export.thumbnails import thumbnails_of
from retrieval.collection.records import Hit, end_of_matches

SHOWN, HEIGHT = 48, 140


def gallery(hits: Sequence[Hit], notes: Sequence[str], matches: int | None) -> str:
    """Styles are inline, as notebooks drop style sheets or apply them to the whole page."""
    thumbnails, figures = thumbnails_of(hit.path for hit in hits[:SHOWN]), []
    for place, hit in enumerate(hits[:SHOWN]):
        picture = ""
        if thumbnail := thumbnails[hit.path]:
            width, height = thumbnail.size
            picture = (
                f'<img src="data:image/jpeg;base64,{thumbnail.jpeg}" style="height:{HEIGHT}px;margin:0">'
            )
            for x0, y0, x1, y1 in [hit.box] if hit.box else ():
                inset = f"{y0 / height:.1%} {1 - x1 / width:.1%} {1 - y1 / height:.1%} {x0 / width:.1%}"
                picture += f'<span style="position:absolute;inset:{inset};border:2px solid #fc3"></span>'
        if place == matches:
            figures.append(f'<p style="width:100%">{end_of_matches(place)}</p>')
        figures.append(
            f'<figure style="margin:0" title="{escape(hit.path)}">'
            f'<div style="position:relative;width:fit-content;line-height:0">{picture}</div>'
            f"<small>{hit.score:.2f} {escape(hit.label or '')} · id {hit.id}</small></figure>"
        )
    count = f"The first {SHOWN} of {len(hits):,}" if len(hits) > SHOWN else f"{len(hits)}"
    grid = f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(figures)}</div>'
    return as_unicode(f"{grid}<p>{count} hit{'s' * (len(hits) != 1)}. {escape(' '.join(notes))}</p>")
