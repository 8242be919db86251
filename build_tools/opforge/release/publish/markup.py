"""The frame and the tables of the pages that people read."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template

GENERATOR = '<meta name="generator" content="opforge">'


def filled(template: str, **values: str) -> str:
    """The values are HTML already."""
    return Template(Path(__file__).with_name(template).read_text()).substitute(values)


def document(title: str, body: str, *, depth: int) -> str:
    """A whole page, which lies `depth` folders below the output folder."""
    top = "./" + "../" * depth
    return filled("frame.html", generator=GENERATOR, title=escape(title), body=body, top=top)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    body = "".join(
        f'<tr><th scope="row">{first}</th>{"".join(f"<td>{cell}</td>" for cell in rest)}</tr>\n'
        for first, *rest in rows
    )
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>"
