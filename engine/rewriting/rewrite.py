"""Rewriting at one node: the builder that a pass's function gets, and passes with no pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import EqualityHandle, Handle, flattened, unwrap
from ..editing.editor import Change, Editor
from ..ir.attribute_reader import NotConstant, attribute_of
from ..ir.graph import Node, Value
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError, quote
from .base import Example, Miss, Pass, pass_of, summary_of
from .pattern import check_attribute

Operand = Handle | Value  # a value, with or without Python's operators on it
# What stands for the node's outputs, or for any values. None: nothing here resembles the pattern.
Made: TypeAlias = Operand | Sequence[Operand] | Mapping[Value, Operand] | Change | None
OnTypeChange = Literal["raise", "skip"]


class Rewrite(ChangeBuilder):
    """The `b` of a rule's function: every op as a method, and a view of the graph around it."""

    at: Node  # the node whose results are to be replaced
    _reason = ""

    def require(self, condition: object, reason: str) -> None:
        """A guard. Where it fails the rule does not apply, and `explain` gives the reason."""
        if isinstance(condition, Handle) and not isinstance(condition, EqualityHandle):
            raise WorkbenchError(
                "b.require was given a value of the graph, which is known only when it runs. "
                "Ask for its .shape or .dtype, or for the .array of a constant."
            )
        if not condition:
            raise Miss(reason)

    def because(self, reason: str) -> None:
        """The reason that this step shows, in place of the rule's summary."""
        self._reason = str(reason)

    def attribute(self, node: Node, name: str) -> Any:
        """An attribute or its default; or the constant input that it became in later opsets."""
        if not isinstance(node, Node):
            raise WorkbenchError(
                'b.attribute takes a node: name one with `op.Conv(..., name="n")`.'
            )
        check_attribute((node.op,), name)
        try:
            return attribute_of(node, name, self.header)
        except NotConstant as error:
            raise Miss(str(error)) from None

    def producer(self, value: Operand) -> Node | None:
        """The node that makes a value; None for an input, a weight or an outer graph's value."""
        has_made_nodes = "_emitter" in vars(self)
        return (self._emitter.transaction if has_made_nodes else self.editor).producer(
            unwrap(value)
        )

    def readers(self, value: Operand) -> list[Node]:
        """The nodes that read a value."""
        return self.editor.readers(unwrap(value))

    def finish(self, made: Made, summary: str, on_type_change: OnTypeChange) -> Change:
        """The change in which `made` stands for the old values, if that is safe."""
        if isinstance(made, Change):
            change = made
        elif isinstance(made, Mapping):
            change = self.change(self._reason or summary, made)
            _require_no_cycle(self.editor, change)
        else:
            change = self._replacing(list(map(unwrap, flattened([made]))), summary)
        for old, new in change.replace.items():
            if not conflict(old.type, new.type):
                continue
            if on_type_change == "skip":
                raise Miss(f"it would turn {old.type} into {new.type}")
            raise WorkbenchError(
                f"The rule returned {new.type} to replace {quote(old.name)}, which is {old.type}. "
                "If it should pass over such places, say so with `b.require`."
            )
        return change

    def _replacing(self, results: Sequence[Value], summary: str) -> Change:
        node = self.at
        pairs = {old: new for old, new in zip(node.outputs, results, strict=False) if old and new}
        if any(self.editor.is_used(value) for value in node.outputs if value not in pairs):
            raise Miss(f"the other outputs of {node.label} are read too")
        if node.op == "Identity" and not all(self.editor.can_forward(*p) for p in pairs.items()):
            raise Miss("it gives a graph output its name")
        return self.change(self._reason or summary, pairs)


def _require_no_cycle(editor: Editor, change: Change) -> None:
    """Where several values are replaced, what replaces them may be computed from one of them."""
    first = min(editor.place(node) for node in filter(None, map(editor.producer, change.replace)))
    waiting = [*change.replace.values(), *(value for node in change.add for value in node.reads)]
    seen: set[int] = set()
    while waiting:
        node = editor.producer(waiting.pop())
        if node is None or node.id in seen or editor.place(node) <= first:
            continue
        seen.add(node.id)
        for old in filter(change.replace.__contains__, node.reads):
            raise Miss(f"the replacement needs {node.label}, which needs {quote(old.name)}")
        waiting += node.reads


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
                        yield b.finish(made, summary, on_type_change="skip")
                except (Miss, WorkbenchError) as refusal:  # as when a new op does not fit
                    yield Miss(str(refusal), node)

        return pass_of(function, sweep, example, **fields)

    return make
