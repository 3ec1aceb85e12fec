"""The pieces that sheets are made of. A parameter called `text` or `title` is escaped here."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Sequence

from ...renderers.markup import escape

Call = Sequence[object]  # the name of one of the sheet's actions, then its arguments


def calling(call: Call, title: str = "") -> str:
    """The attributes that make an element call back."""
    attributes = f'data-do="{call[0]}" data-with="{html.escape(json.dumps(call[1:]))}"'
    return f'{attributes} title="{escape(title)}"' if title else attributes


def span(text: object, kind: str = "", limit: int = 300) -> str:
    return f'<span class="{kind}">{escape(text, limit)}</span>'


def tail(text: str, kind: str = "") -> str:
    """A name that is cut at its start, since scoped names differ at their end."""
    return f'<span class="wb-grow wb-cut wb-tail {kind}"><bdi>{escape(text, 200)}</bdi></span>'


def div(kind: str, *content: str) -> str:
    return f'<div class="{kind}">{"".join(content)}</div>'


def scrolling(kind: str, key: object, *content: str) -> str:
    """A part that keeps how far it is scrolled for as long as its `key` stays the same."""
    return f'<div class="wb-scroll {kind}" data-key="{escape(key)}">{"".join(content)}</div>'


def note(text: object, kind: str = "wb-muted") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def heading(text: str) -> str:
    return div("wb-heading", escape(text))


def title_line(text: str, subtitle: str) -> str:
    return div("wb-title", span(text, "wb-strong"), span(subtitle, "wb-muted"))


def button(text: str, call: Call, title: str = "", kind: str = "") -> str:
    return f'<button class="wb-button {kind}" {calling(call, title)}>{escape(text)}</button>'


def copy_button(text: str) -> str:
    return f'<button class="wb-button wb-copy" data-copy="{html.escape(text)}">Copy</button>'


def row(content: str, call: Call, current: bool = False, kind: str = "", title: str = "") -> str:
    """A line of a list, which is a button as a whole."""
    state = ' aria-current="true"' if current else ""
    return f'<button class="wb-row {kind}" {calling(call, title)}{state}>{content}</button>'


def opener(content: str, call: Call, is_open: bool, title: str = "") -> str:
    """A row that brings out what is under it, or puts that away."""
    state = f'aria-expanded="{json.dumps(is_open)}"'
    return f'<button class="wb-row wb-opener" {calling(call, title)} {state}>{content}</button>'


def checkbox(call: Call, checked: bool, title: str) -> str:
    label = f'aria-label="{escape(title)}"'
    return f'<input type="checkbox" {calling(call, title)} {label}{" checked" * checked}>'


def slider(title: str, call: Call, index: int, count: int) -> str:
    label = f'aria-label="{escape(title)}"'
    return f'<input type="range" {label} max="{count - 1}" value="{index}" {calling(call)}>'


def upload(text: str, call: Call, accept: str = "") -> str:
    chooser = f'<input type="file" accept="{accept}" {calling(call)}>'
    return f'<label class="wb-button wb-upload">{escape(text)}{chooser}</label>'


def section(text: str, content: str) -> str:
    """Content that folds away. The sheet remembers how the user left it."""
    summary = f"<summary>{escape(text)}</summary>"
    return f'<details data-key="{escape(text)}" open>{summary}{content}</details>'


def pairs(entries: Iterable[tuple[str, str]]) -> str:
    """Two columns: a label as text, and its HTML."""
    return div("wb-pairs", *(span(label, "wb-muted") + div("", value) for label, value in entries))


def preformatted(text: str, kind: str = "wb-code", limit: int = 2000) -> str:
    lines = "\n".join(escape(line, limit) for line in text.splitlines())
    return f'<pre class="{kind}">{lines}</pre>'


def capped(rows: Sequence[str], total: int) -> str:
    """The first rows of a list that has `total`."""
    return "".join(rows) + (note(f"and {total - len(rows):,} more") if total > len(rows) else "")
