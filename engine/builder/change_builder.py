"""Nodes made beside a graph, to go into it as one change or to be thrown away."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..ir.types import Array
from ..support.errors import WorkbenchError, quote
from .custom import add_copy
from .handle import ValueHandle, unwrap
from .namespace import scope_prefix
from .ops import OpMaker

__all__ = ["ChangeBuilder", "unwrap"]


class ChangeBuilder(OpMaker):
    """Its ops take the editor's values, raw or wrapped by `wire`. New nodes go before `at`."""

    def __init__(self, editor: Editor, at: Node | None = None) -> None:
        super().__init__(editor.header)
        self.editor = editor
        self.at = at

    def copy(self, node: Node, inputs: Sequence[Any] | None = None, **changes: Any) -> Any:
        """The same op, attributes and metadata on other inputs. A change to None removes one."""
        return self._do(add_copy, node, node.inputs if inputs is None else inputs, changes)

    def change(
        self, reason: str, replace: Mapping[Value, ValueHandle | Value] | None = None, **more: Any
    ) -> Change:
        """The change that adds all that was made here. `more` is passed on to `Change`."""
        return Change(
            reason,
            at=self.at,
            add=self._nodes,
            add_weights=self._weights,
            replace={old: unwrap(new) for old, new in (replace or {}).items()},
            header=self.header,
            **more,
        )

    def _latest(self, value: Value) -> Value:
        return value

    def _maker_of(self, value: Value) -> Node | None:
        made = (node for node in self._nodes if value in node.outputs)
        return next(made, None) or self.editor.producer(value)

    def _named(self, name: str) -> Value:
        raise WorkbenchError(f"{quote(name)} is a string, where a value is needed.")

    def _value_name(self, wanted: str) -> str:
        return self.editor.value_names.fresh(wanted)

    def _node_name(self, wanted: str) -> str:
        # A new node joins the name scope of the one that it stands in for, and folds with it.
        scope = scope_prefix(self.at.name) if self.at else ""
        return self.editor.node_names.fresh(scope + self._scoped(wanted))

    def _holds_in_node(self, array: Array) -> bool:
        return False  # a rewrite's constants are mostly weights worked out from other weights

    def _equality(self, symbol: str, left: ValueHandle, right: Any) -> ValueHandle:
        try:
            return super()._equality(symbol, left, right)
        except WorkbenchError:
            if not isinstance(right, ValueHandle):
                raise
            return NotImplemented  # type: ignore[no-any-return]  # a rule asks if they are one value
