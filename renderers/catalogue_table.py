"""The catalogue of passes as a table."""

from __future__ import annotations

import re
from html import escape

from ..engine.passes.catalogue import THEMES, Catalogue
from ..engine.rewriting.base import Pass

_CELL = "text-align:left;vertical-align:top;padding:2px 10px"
_MUTED = "color:var(--jp-ui-font-color2,#666)"


def catalogue_html(catalogue: Catalogue) -> str:
    rows = []
    for theme, members in THEMES.items():
        rows.append(
            f'<tr><th colspan="3" style="{_CELL};padding-top:12px">{escape(theme)}</th></tr>'
        )
        rows += [
            f'<tr><td style="{_CELL}"><code>{escape(pass_.name)}</code></td>'
            f'<td style="{_CELL};{_MUTED};white-space:nowrap">{_promise(pass_, catalogue)}</td>'
            f'<td style="{_CELL}">{_description(pass_)}</td></tr>'
            for pass_ in members
        ]
    return f"<table>{''.join(rows)}</table>"


def catalogue_text(catalogue: Catalogue) -> str:
    width = max(len(pass_.name) for pass_ in catalogue)
    lines = []
    for theme, members in THEMES.items():
        lines += ["", theme]
        lines += [f"  {p.name:{width}}  {_promise(p, catalogue):14}  {p.summary}" for p in members]
    return "\n".join(lines[1:])


def description(pass_: Pass, details: bool = False) -> str:
    """What the pass does, and its options. Code is between backticks."""
    options = ", ".join(f"`{name}={value!r}`" for name, value in pass_.options.items())
    sentences = [pass_.summary, pass_.details * details, options and f"Options: {options}."]
    return " ".join(" ".join(sentences).split())


def _description(pass_: Pass) -> str:
    return re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(description(pass_)))


def _promise(pass_: Pass, catalogue: Catalogue) -> str:
    return f"{pass_.kind}, default" if pass_ in catalogue.default else pass_.kind
