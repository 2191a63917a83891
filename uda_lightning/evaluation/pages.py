"""The pieces of an HTML page that needs no other file and no network. All text is escaped here."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em; }
img { max-width: 100% } h2 { margin-top: 1.6em } p, li { max-width: 56em; overflow-wrap: anywhere }
table { border-collapse: collapse }
td, th { padding: .15em 1.2em .15em 0; text-align: left; border-bottom: 1px solid #ddd; overflow-wrap: anywhere }
.beside { display: flex; flex-wrap: wrap; gap: 1.5em; align-items: flex-start }
figure { width: 170px; margin: 0; font-size: 12px; overflow-wrap: anywhere } small { color: #666 }
.notice { background: #fff3cd; padding: .6em 1em }
"""


class Card(NamedTuple):
    title: str
    sample: str
    picture: bytes | None


def paragraph(text: str, is_notice: bool = False) -> str:
    return f"<p{' class=notice' * is_notice}>{escape(text)}</p>" if text else ""


def bullets(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def image(png: bytes | None, description: str) -> str:
    if png is None:
        return ""
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def beside(*parts: str) -> str:
    return f'<div class="beside">{"".join(parts)}</div>'


def cards(samples: Iterable[Card]) -> str:
    return beside(
        *(
            f"<figure>{image(card.picture, 'A target sample')}<figcaption><b>{escape(card.title)}</b><br>"
            f"<small>{escape(card.sample)}</small></figcaption></figure>"
            for card in samples
        )
    )


def section(title: str, *parts: str) -> str:
    return f"<h2>{escape(title)}</h2>{''.join(parts)}\n"


def page(title: str, *parts: str) -> str:
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
{"".join(parts)}</body></html>
"""
