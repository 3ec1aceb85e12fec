"""Passes that look at one node at a time, and need no pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ..builder.handle import ValueHandle, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..support.errors import WorkbenchError
from .base import Example, Kind, Miss, Pass, pass_of, summary_of
from .rule import Rewrite

# What stands for the node's outputs, or a whole change. None: nothing here resembles the pattern.
Made: TypeAlias = ValueHandle | Value | Sequence[ValueHandle | Value] | Change | None


def node_pass(
    *ops: str, example: Example = "", kind: Kind = "exact", **more: Any
) -> Callable[[Callable[..., Made]], Pass]:
    """Make a pass of `function(b, node)`, called at each node of these ops, or else of any op."""

    def make(function: Callable[..., Made]) -> Pass:
        summary = summary_of(function)

        def sweep(editor: Editor, **options: Any) -> Iterator[Change | Miss]:
            for node in editor.visit(*ops):
                if node.problem or not all(node.outputs[:1]):
                    continue
                b = Rewrite(editor, node)
                try:
                    made = function(b, node, **options)
                    if made is not None:
                        yield _as_change(b, node, made, b._reason or summary)
                except (Miss, WorkbenchError) as refusal:  # as when a new op does not fit
                    yield Miss(str(refusal), node)

        return pass_of(function, sweep, example, kind=kind, **more)

    return make


def _as_change(b: Rewrite, node: Node, made: Made, reason: str) -> Change:
    if isinstance(made, Change):
        return made
    news = made if isinstance(made, Sequence) else [made]
    pairs = {old: unwrap(new) for old, new in zip(node.outputs, news, strict=False) if old and new}
    if any(b.editor.is_used(value) for value in node.outputs if value and value not in pairs):
        raise Miss("its other outputs are read")
    if node.op == "Identity" and not b.editor.can_forward(node.output, pairs[node.output]):
        raise Miss("it gives a graph output its name")
    return b.change(reason, pairs)


def remade(b: Rewrite, node: Node, inputs: Sequence[Any], **attributes: Any) -> ValueHandle:
    """A node of one output again, on other inputs. An attribute set to None is removed."""
    made: ValueHandle = b.copy(node, inputs, **attributes)
    return made


def producer_if(b: Rewrite, value: Value, *ops: str) -> Node | None:
    """The node that makes `value`, if it is of one of these ops."""
    maker = b.editor.producer(value)
    return maker if maker is not None and maker.op in ops and not maker.problem else None


def has_one_use(editor: Editor, value: Value) -> bool:
    """Whether one node alone needs `value`, so that it goes when that node does."""
    return editor.reader_count(value) == 1 and not editor.is_output(value)


def require_one_use(b: Rewrite, inner: Node) -> None:
    if b.editor.is_output(inner.output):
        raise Miss(f"the output of {inner.label} is also a graph output")
    if not has_one_use(b.editor, inner.output):
        others = (reader for reader in b.readers(inner.output) if reader is not b.at)
        raise Miss(f"the output of {inner.label} is also read by {next(others).label}")
