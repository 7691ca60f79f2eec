"""Lays a report out as one self-contained HTML page."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from normvit.plots.sections import Gallery, Matrix, Picture, Section, Table
from normvit_runtime.console import printable


def render(title: str, about: str, figures: Mapping[str, str], sections: Sequence[Section]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.tests["instance"] = isinstance
    templates.globals |= {part.__name__: part for part in (Gallery, Matrix, Picture, Table)}
    page = templates.get_template("report.html.jinja")
    return printable(page.render(title=title, about=about, figures=figures, sections=sections))
