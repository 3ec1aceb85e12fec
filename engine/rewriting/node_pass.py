"""Passes that look at one node at a time, and need no pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ..builder.handle import flattened, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Value
from ..support.errors import WorkbenchError
from .base import Example, Miss, Pass, pass_of, summary_of
from .rewrite import Operand, Rewrite

# What stands for the node's outputs, or a whole change. None: nothing here resembles the pattern.
Made: TypeAlias = Operand | Sequence[Operand] | Change | None


def node_pass(
    *ops: str, example: Example = "", **fields: Any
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
                    if (made := function(b, node, **options)) is not None:
                        yield b.finish(_unwrapped(made), summary, on_type_change="skip")
                except (Miss, WorkbenchError) as refusal:  # as when a new op does not fit
                    yield Miss(str(refusal), node)

        return pass_of(function, sweep, example, **fields)

    return make


def _unwrapped(made: Any) -> list[Value] | Change:
    return made if isinstance(made, Change) else list(map(unwrap, flattened([made])))
