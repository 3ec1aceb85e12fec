"""Nodes made beside a graph, to go into it as one change or to be thrown away."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..ir.header import Header
from .custom import add_copy
from .emitter import Emitter
from .frontend import DIALECT, OpBuilder
from .handle import Handle, unwrap
from .namespace import Namespace, scope_prefix
from .transaction import Transaction


class ChangeBuilder(OpBuilder):
    """Its ops take the editor's values, raw or wrapped by `wire`. New nodes go before `at`."""

    def __init__(self, editor: Editor, at: Node | None = None) -> None:
        self.editor = editor
        self.at = at

    @cached_property
    def _emitter(self) -> Emitter:  # type: ignore[override]
        """Made on first use: a pass has a builder for each node, and most of them make nothing."""
        names = _EditorNames(self.editor, self.node_name)
        return Emitter(_Additions(self.editor), names, DIALECT, in_pass=True)

    @property
    def opset(self) -> int:
        return self.header.opset

    @property
    def header(self) -> Header:
        """Guards often read it, which is no reason to make the emitter."""
        return self._emitter.header if "_emitter" in vars(self) else self.editor.header

    @header.setter
    def header(self, header: Header) -> None:
        self._emitter.header = header

    @property
    def nodes(self) -> Sequence[Node]:
        """The nodes made so far."""
        return self._emitter.transaction.nodes

    @property
    def node_name(self) -> Callable[[str], str]:
        """`node_name(wanted)` gives a fresh name. A subclass may override it with a method.

        A new node joins the name scope of the one that it stands in for, and folds with it.
        """
        # A bound method would make a cycle by way of the emitter: see `Emitter.wire`.
        editor, at = self.editor, self.at
        return lambda wanted: editor.node_names.fresh(scope_prefix(at.name if at else "") + wanted)

    def value_name(self, wanted: str) -> str:
        return self.editor.value_names.fresh(wanted)

    def add(self, nodes: Sequence[Node], weights: Sequence[Value]) -> None:
        """Take these as they are, named and typed."""
        self._emitter.add(nodes, weights)

    def copy(self, node: Node, inputs: Sequence[Any] | None = None, **changes: Any) -> Handle:
        """The same op, attributes and metadata on other inputs. A change to None removes one."""
        given = node.inputs if inputs is None else inputs
        made: Handle = self._emitter.atomically(add_copy, node, given, changes)
        return made

    def change(
        self, reason: str, replace: Mapping[Value, Handle | Value] | None = None, **more: Any
    ) -> Change:
        """The change that adds all that was made here. `more` is passed on to `Change`."""
        return Change(
            reason,
            at=self.at,
            add=self.nodes,
            add_weights=self._emitter.transaction.weights,
            replace={old: unwrap(new) for old, new in (replace or {}).items()},
            header=self.header,
            **more,
        )


class _Additions(Transaction):
    """It takes any value as it is given: the editor checks the change when that is made."""

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor.header)
        self._editor = editor

    def latest(self, value: Value) -> Value:
        return value

    def producer(self, value: Value) -> Node | None:
        return super().producer(value) or self._editor.producer(value)


class _EditorNames(Namespace):
    """Each name is fresh in the whole model, whoever chose it. None is ever looked up."""

    def __init__(self, editor: Editor, node_name: Callable[[str], str]) -> None:
        super().__init__(editor.graph)
        self._editor = editor
        self._node_name = node_name

    def declare(self, values: Iterable[Value]) -> None:
        pass

    def node_name(self, wanted: str, chosen: bool = False) -> str:
        return self._node_name(wanted)

    def value_name(self, wanted: str, chosen: bool = False) -> str:
        return self._editor.value_names.fresh(wanted)

    output_name = adopted_name = value_name
