"""Small pieces of HTML and text that every table and cell output shares.

An untrusted notebook loses its <style> elements and keeps plain inline styles, so all styling is
inline. Colours are inherited, translucent or mid-tones, so that they read in both themes.
"""

from __future__ import annotations

import base64
import html
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from ..engine.support.errors import printable

GREY, GREEN, RED, AMBER = "#808893", "#2f9457", "#dc4c48", "#b9800f"
RULE = "rgba(128,128,128,0.3)"


def escape(text: object, limit: int = 2000) -> str:
    """Text from a model as HTML or XML that shows it, cut short if it is very long."""
    return html.escape(printable(str(text), limit))


def span(text: object, style: str) -> str:
    return f'<span style="{style}">{escape(text)}</span>'


def block(content: str, style: str = "margin:4px 0") -> str:
    """A <div> around HTML. Its classes keep MathJax from reading a `$` in a name as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{content}</div>'


def details(summary: str, content: str) -> str:
    """HTML that can be folded away behind a line of text."""
    heading = f'<summary style="cursor:pointer">{escape(summary)}</summary>'
    return f"<details open>{heading}{content}</details>"


def image(svg: str, alt: str, style: str = "max-width:100%") -> str:
    """An SVG as an <img>, the one form of it that an untrusted notebook shows."""
    data = base64.b64encode(svg.encode()).decode()
    return f'<img alt="{escape(alt)}" style="{style}" src="data:image/svg+xml;base64,{data}">'


def table_html(
    columns: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> str:
    """A table. Cells are HTML, so `escape` them; the columns numbered in `right` align right."""
    head = f"<tr>{cells_html('th', map(escape, columns), right)}</tr>"
    body = "".join(f"<tr>{cells_html('td', row, right)}</tr>" for row in rows)
    look = "margin:6px 0;table-layout:auto;font-size:12px"
    return f'<table style="{look}"><thead>{head}</thead><tbody>{body}</tbody></table>'


def cells_html(
    tag: str, cells: Iterable[str], right: Collection[int], look: str = "padding:3px 8px"
) -> str:
    return "".join(
        f'<{tag} style="{look};text-align:{"right" if i in right else "left"}">{cell}</{tag}>'
        for i, cell in enumerate(cells)
    )


def table_text(
    columns: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> str:
    """The same table for a terminal. Cells are plain text."""
    lines = [[printable(cell, 2000) for cell in row] for row in (columns, *rows)]
    widths = [max(map(_columns_taken, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - _columns_taken(cell))
        return padding + cell if index in right else cell + padding

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in lines)


def _columns_taken(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def short_count(count: float) -> str:
    """'950', '25.6 M', '8.2 G'."""
    for size, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g} {prefix}"
    return f"{count:.0f}"
