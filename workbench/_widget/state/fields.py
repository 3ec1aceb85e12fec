"""The fields of a form, and the reading of what people type in them."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...engine.support.errors import WorkbenchError, quote, suggest

Lookup = Callable[[str], Any]  # of the notebook's variables

MAX_TYPED = 100_000  # characters in one field

_WORDS = {"nan": math.nan, "inf": math.inf, "true": True, "false": False}


class Field(NamedTuple):
    key: str
    label: str
    value: Any = ""  # text, or else the second part of one of the choices
    choices: tuple[tuple[str, Any], ...] | None = None
    example: str = ""  # shown while the field is empty
    about: str = ""
    active: bool = False  # a click on the picture fills this one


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
    """'N, 3, ?' is ["N", 3, None]. No text at all is a scalar's shape."""
    sizes: list[int | str | None] = []
    for part in filter(None, re.split(r"[\s,×]+|(?<=\d)x(?=\d)", text.strip().strip("[]()"))):
        if re.fullmatch(r"[0-9]{1,18}", part):
            sizes.append(int(part))
        elif part in ("?", "None"):
            sizes.append(None)
        elif part.strip("'\"").isidentifier():
            sizes.append(part.strip("'\""))
        else:
            raise WorkbenchError(f"A size is a whole number, a name or ?, not {quote(part)}.")
    return sizes
