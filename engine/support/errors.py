"""The error that bad input raises, and helpers that word it."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable


class WorkbenchError(Exception):
    """Base of every error that bad input causes. Its message names the cause.

    >>> try:
    ...     wb.load(b"")
    ... except wb.WorkbenchError as error:
    ...     print("empty" in str(error))
    True
    """


class Unsupported(WorkbenchError):
    """We cannot run an op, which says nothing against the graph."""


def printable(text: str, limit: int = 120) -> str:
    """Text from a model, cut short and with control characters spelt out."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[len(text) - (limit - limit // 2 - 1) :]}"
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(name: object) -> str:
    """A name as messages show it."""
    return f"'{printable(str(name))}'"


def suggest(word: str, choices: Iterable[str]) -> str:
    """' Did you mean ...?' with the nearest choice, or nothing when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower, n=1)
    return f" Did you mean {quote(by_lower[nearest[0]])}?" if nearest else ""


def plural(count: int, noun: str) -> str:
    """'1 node', '2 nodes'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def bytes_text(count: int) -> str:
    """'768 MiB'. A count too large for a float is worded too."""
    if count >> 70:
        return f"over 2^{count.bit_length() - 1} bytes"
    step = (max(count, 1).bit_length() - 1) // 10
    unit = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")[step]
    return f"{round(count / 1024**step, 1):g} {unit}"


def listed(items: Iterable[str], most: int) -> str:
    """The first few, with '…' for the rest. Those are never worded."""
    first = list(itertools.islice(items, most + 1))
    return ", ".join(first[:most]) + ", …" * (len(first) > most)


def raised(error: BaseException) -> str:
    """An error from someone else's code, as 'KeyError: ...'."""
    return f"{type(error).__name__}: {printable(str(error), 600)}"
