"""Parts of a self-contained HTML page. Text is escaped wherever it is not already `Html`."""

import base64
import html
from collections.abc import Iterable, Sequence

from normvit.console import printable

GENERATOR = '<meta name="generator" content="normvit">'
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 1120px; margin: auto;
  padding: 12px 20px 60px; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae0 }
img { max-width: 100% }
.scroll { max-height: 640px; overflow: auto; width: fit-content; max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 3px 12px; border-bottom: 1px solid #e8ebee; text-align: right; overflow-wrap: normal }
th { position: sticky; top: 0; background: #fff }
td:first-child, th:first-child { text-align: left; max-width: 24em; overflow-wrap: break-word }
.matrix td, .matrix th { padding: 3px 7px }
.matrix th span { writing-mode: vertical-rl; transform: rotate(180deg); max-height: 11em; overflow: hidden }
.figures, .gallery { display: flex; flex-wrap: wrap; gap: 14px 22px }
.figures b { display: block; font-size: 26px }
figure { margin: 0; font-size: 13px }
small { color: #59636e }
"""


class Html(str):
    """Markup that is safe as it stands."""


def text(value: object) -> Html:
    return value if isinstance(value, Html) else Html(html.escape(printable(str(value))))


def tag(name: str, *children: object, **attributes: str) -> Html:
    pairs = "".join(f' {key.rstrip("_")}="{text(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{pairs}>{''.join(map(text, children))}</{name}>")


def image(content: bytes, kind: str, description: str) -> Html:
    return Html(f'<img alt="{text(description)}" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">')


def table(header: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "") -> Html:
    """A cell that is a `td` already stays as it is."""
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *map(_cell, row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body), class_=kind), class_="scroll")


def _cell(value: object) -> Html:
    return value if isinstance(value, Html) and value.startswith("<td") else tag("td", value)


def gallery(cells: Iterable[tuple[Html, Sequence[object]]], width: int) -> Html:
    """Pictures, each with some lines of caption."""
    figures = (
        tag("figure", picture, tag("figcaption", *(tag("div", line) for line in lines)), style=f"width:{width}px")
        for picture, lines in cells
    )
    return tag("div", *figures, class_="gallery")


def document(title: str, parts: Iterable[Html]) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        f'<meta charset="utf-8">{GENERATOR}<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">{tag("title", title)}<style>{_STYLE}</style>'
    )
    body = "\n".join([tag("h1", title), *map(text, parts)])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
