"""The fields of a form, and the reading of what people type in them."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ...engine.support.errors import WorkbenchError, quote, suggest

Lookup = Callable[[str], Any]  # of the notebook's variables

MAX_TYPED = 100_000  # characters in one field

_WORDS = {"nan": math.nan, "inf": math.inf, "true": True, "false": False}
_QUOTED = r"""'[^']+'|"[^"]+\""""
_SHAPE_WORD = re.compile(rf"{_QUOTED}|[,×]|[^\s,×]+")
# An x that stands for "times": after a number, between a name and a number, or between capitals.
_TIMES = re.compile(r"(?<=[\d?])x|(?<=\w)x(?=[\d?])|(?<=[A-Z])x(?=[A-Z])|(?<=\d)[X*](?=\d)")


class Field(NamedTuple):
    key: str
    label: str
    value: Any = ""  # text, or else the second part of one of the choices
    choices: tuple[tuple[str, Any], ...] | None = None
    example: str = ""  # shown while the field is empty
    about: str = ""
    active: bool = False  # a click on the picture fills this one
    is_member: bool = False  # of a series, whose names differ too late to be cut short


def look_up(variables: Mapping[str, Any], name: str) -> Any:
    if name not in variables:
        hint = suggest(name, map(str, list(variables)))
        raise WorkbenchError(f"The notebook has no variable {quote(name)}.{hint}")
    return variables[name]


def is_variable(text: str) -> bool:
    return text.isidentifier() and text.lower() not in _WORDS


def read_literal(text: str, what: str) -> Any:
    """A number, a quoted string or nested lists of them. Outer brackets and commas are optional."""
    text = text.strip()
    if len(text) > MAX_TYPED:
        raise WorkbenchError(f"{what} is over {MAX_TYPED:,} characters; load it from a file.")
    if "'" not in text and '"' not in text:
        text = re.sub(r"(?<=[\w.\]])\s+(?=[-\w.\[])", ",", text)
    try:
        return _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise WorkbenchError(
            f"{what} is {quote(text)}; write a number, or a list such as 1, 2 or [[1, 2], [3, 4]]."
        ) from None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return value
        case ast.Name(id=word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
    raise ValueError


def read_shape(text: str) -> list[int | str | None]:
    """'N, 3, ?' and 'N x 3 x ?' are ["N", 3, None]. No text at all is a scalar's shape."""
    spaced = re.sub(r"(?<=[\w?])\s+x(?=\d)", " x ", text.strip().strip("[]()‹›"))
    words = _SHAPE_WORD.findall(spaced)
    # Between commas, an x is a name.
    sizes = [
        word
        for before, word, after in zip([",", *words], words, [*words[1:], ","], strict=False)
        if word not in ",×" and (word not in ("x", "X", "*") or "," in (before, after))
    ]
    return [_read_size(size) for word in sizes for size in _split_at_x(word, len(sizes) > 1)]


def _split_at_x(word: str, has_others: bool) -> list[str]:
    """'Nx3x8' is three sizes, and 'max_len' is one."""
    parts = [word] if word[0] in "'\"" else [part for part in _TIMES.split(word) if part]
    if word.isidentifier() and len(parts) == 1:
        return [word]
    if word.isidentifier() and len(parts) == 2 and parts[0] != parts[0].upper():
        if has_others:
            return [word]
        raise WorkbenchError(
            f"Is {quote(word)} one name or two sizes? Write {', '.join(parts)} for two, or put "
            "the name in quotes."
        )
    return parts


def _read_size(word: str) -> int | str | None:
    if re.fullmatch(r"[0-9]{1,18}", word):
        return int(word)
    if word in ("?", "None"):
        return None
    if word.isidentifier() or re.fullmatch(_QUOTED, word):
        return word.strip("'\"")
    raise WorkbenchError(f"A size is a whole number, a name or ?, not {quote(word)}.")


def write_shape(shape: Iterable[object]) -> str:
    """As `read_shape` reads it."""

    def written(size: object) -> str:
        if isinstance(size, str) and (not size.isidentifier() or _TIMES.search(size)):
            return f'"{size}"'
        return "?" if size is None else str(size)

    return ", ".join(map(written, shape))
