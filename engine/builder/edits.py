"""The part of the builder that changes what is already there."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..editing.editor import Change
from ..ir.graph import ABSENT, Node, Value, all_nodes, rewired
from ..ir.tensor import Tensor
from ..shapes.infer import retyped
from ..support.errors import WorkbenchError, plural, quote
from .arguments import refuse_misfit
from .bodies import described
from .custom import add_copy
from .declarations import checked_name
from .emitter import Emitter
from .function import Composite
from .handle import Handle, as_tuple, one_or_all, unwrap
from .journal import Journal
from .literals import literal

_LITERAL_NAME = re.compile(r"(.*/)?const(/\d+)?", re.DOTALL)


class Edits:
    """The methods of `Builder` that edit, each as one change to its journal."""

    def __init__(self, b: Emitter, journal: Journal) -> None:
        self._b, self._names = b, b.names
        self._journal, self._editor = journal, journal.editor

    def replace(self, node: Any, op: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        if isinstance(op, Handle | Value):
            return self._replace_value(self._target_value(node), self._b.visible(op))
        if isinstance(op, np.ndarray | np.number | list | tuple | int | float):
            return self._refill(self._target_value(node), op)
        old, name = self._b.find_node(node), attributes.pop("name", None)
        given = inputs or self._b.handles(old.inputs)
        if op is None or (op == old.op_type and not old.domain):
            return self._exchange(
                old, lambda: add_copy(self._b, old, given, attributes), "edit", name
            )
        make = op if callable(op) else self._b.op(checked_name(op))
        if old.annotations and isinstance(op, str | Composite):
            attributes.setdefault("annotations", old.annotations)
        return self._exchange(old, lambda: make(*given, **attributes), "replace", name)

    def rewire(self, node: Any, old: Any, new: Any) -> Any:
        found = self._b.find_node(node)
        inputs: list[Any] = list(found.inputs)
        if isinstance(old, int | np.integer):
            old = int(old)
            if not -len(inputs) <= old <= len(inputs) + 8:
                raise WorkbenchError(
                    f"{found.label} has {plural(len(inputs), 'input')}, so no input {old}."
                )
            inputs += [None] * (old + 1 - len(inputs))
            inputs[old] = new
            return self._exchange(found, lambda: add_copy(self._b, found, inputs, {}), "rewire")
        value = self._b.find_value(old)
        if value not in found.reads:
            raise WorkbenchError(f"{described(found)} does not read {quote(value.name)}.")
        inputs = [new if other is value else other for other in inputs]
        edited = found
        if found.bodies:
            edited = retyped(rewired(found, {value: self._b.find_value(new)}), self._b.header)
        return self._exchange(found, lambda: add_copy(self._b, edited, inputs, {}), "rewire")

    def delete(self, target: Any, reconnect: bool) -> None:
        value = self._target(target)
        if isinstance(value, Value) and self._editor.producer(value) is None:
            self._check_unread([value], "")
            inputs = [other for other in self._editor.inputs if other is not value]
            weights = [value] if value.is_constant else []
            self._edit(Change(f"delete {quote(value.name)}", inputs=inputs, remove_weights=weights))
            return
        node = self._b.find_node(target)
        bypass = {node.output: node.input(0)} if reconnect and node.input(0) else {}
        hint = ", or pass reconnect=True" if node.input(0) and not reconnect else ""
        self._check_unread((value for value in node.outputs if value not in bypass), hint)
        self._edit(self._removal(node, f"delete {node.label}", (), bypass))

    def rename(self, value: Any, name: str) -> Handle:
        old = self._b.find_value(value)
        if name != old.name:
            taken = () if self._names.keeps_duplicates else self._names.table.by_name
            if not checked_name(name) or name in taken:
                raise WorkbenchError(f"The name {quote(name)} is empty or taken.")
            reason = f"rename {quote(old.name)} to {quote(name)}"
            self._edit(Change(reason, swap={old: replace(old, name=name)}))
        return self._b.wire(old)

    def redeclare(self, old: Value, like: Value) -> Handle:
        """Give an input or a weight the type and the contents of `like`."""
        new = replace(like, name=old.name, id=old.id, learnable=old.learnable and like.learnable)
        self._edit(Change(f"change {quote(old.name)} to {like.type}", swap={old: new}))
        return self._b.wire(old)

    def name_output(self, value: Value, name: str) -> Handle:
        """An input keeps its own name, as does a value that is already an output under another."""
        value = self._b.visible(value)
        keeps_name = value in self._editor.inputs or value.name in self._names.chosen
        if value.name != name and keeps_name:
            value = unwrap(self._b.Identity(value))
        self._names.chosen.add(name)
        return self.rename(value, name)

    def _edit(self, change: Change) -> None:
        """Commit a change to what is already there, unless it breaks a node."""

        def commit(_: object) -> None:
            patch = self._journal.apply(change)
            self._names.invalidate()
            broken = {node.id for node, _ in patch.removed if _has_problem(node)}
            for node, _ in sorted(patch.added, key=lambda placed: placed[1]):
                for inner in _with_bodies(node) if node.id not in broken else ():
                    refuse_misfit(self._b, inner.problem, f"That would break {described(inner)}: ")

        self._b.atomically(commit)

    def _check_unread(self, values: Iterable[Value], hint: str) -> None:
        for value in filter(self._editor.is_used, values):
            readers = [node.label for node in self._editor.readers(value)]
            use = f"read by {readers[0]}" if readers else "an output"
            raise WorkbenchError(f"{quote(value.name)} is still {use}; change that first{hint}.")

    def _removal(
        self, node: Node, reason: str, added: Sequence[Node], heirs: dict[Value, Value]
    ) -> Change:
        """The change that removes `node`, with the written-out operands that only it read."""
        needed = {*heirs.values(), *(value for other in added for value in other.reads)}
        orphans = [
            value
            for value in dict.fromkeys(node.reads)
            if value.is_constant and _LITERAL_NAME.fullmatch(value.name) and value not in needed
            if self._editor.reader_count(value) == 1 and not self._editor.is_output(value)
        ]
        constants = [maker for value in orphans if (maker := self._editor.producer(value))]
        weights = [value for value in orphans if self._editor.producer(value) is None]
        return Change(
            reason,
            at=node,
            add=added,
            remove=[node, *constants],
            add_weights=self._journal.weights,
            remove_weights=weights,
            replace=heirs,
        )

    def _exchange(
        self, old: Node, make: Callable[[], Any], verb: str, name: str | None = None
    ) -> Any:
        """Put what `make` builds where `old` is. It takes over that node's id, name and outputs."""

        def exchange(_: object) -> list[Value]:
            results = as_tuple(make())
            news = [ABSENT if item is None else self._b.find_value(item) for item in results]
            label = old.name
            if name is not None and name != old.name:
                label = self._names.node_name(self._b.scope + checked_name(name), chosen=True)
            added = [
                replace(node, id=old.id, name=label, built_at=node.built_at or old.built_at)
                if node is self._journal.nodes[-1]
                else node
                for node in self._journal.nodes
            ]
            if any(value in old.outputs for node in added for value in node.reads):
                raise WorkbenchError(
                    f"That would be a cycle: {old.label} would read its own output."
                )
            heirs = {was: new for was, new in zip(old.outputs, news, strict=False) if was and new}
            self._check_unread((value for value in old.outputs if value not in heirs), "")
            self._edit(self._removal(old, f"{verb} {old.label}", added, heirs))
            kept = {new: was for was, new in heirs.items() if self._journal.latest(was)}
            return [kept.get(new, new) for new in news]

        return one_or_all(self._b.handles(self._b.atomically(exchange)))

    def _target(self, target: Any) -> Node | Value:
        """Where a node and a value have one name, the name means the node."""
        is_value = isinstance(target, Handle | Value)
        if isinstance(target, str):
            is_value = target in self._names.table.by_name and target not in self._names.table.nodes
        return self._b.find_value(target) if is_value else self._b.find_node(target)

    def _target_value(self, target: Any) -> Value:
        found = self._target(target)
        return found.output if isinstance(found, Node) else found

    def _refill(self, old: Value, entries: Any) -> Handle:
        if not self._b.wire(old).is_weight:
            raise WorkbenchError(
                f"Only a weight takes new entries, and {quote(old.name)} is not one; replace it "
                "by an op or by a value, such as b.weight(array)."
            )
        tensor = Tensor.from_array(literal(entries, old.dtype))
        new = replace(old, type=tensor.type(), tensor=tensor, info=None)
        self._edit(Change(f"change the entries of {quote(old.name)}", swap={old: new}))
        return self._b.wire(old)

    def _replace_value(self, old: Value, new: Value) -> Handle:
        """All that reads `old` reads `new`, but for what `new` itself is made from."""
        if old is new:
            return self._b.wire(new)
        upstream, todo = set[int](), [new]
        while todo:
            maker = self._editor.producer(todo.pop())
            if maker is not None and maker.id not in upstream:
                upstream.add(maker.id)
                todo += maker.reads
        readers = self._editor.readers(old)
        moved = [rewired(node, {old: new}) for node in readers if node.id not in upstream]
        maker = self._editor.producer(old)
        others = [value for value in maker.outputs if value is not old] if maker else []
        is_dead = maker and maker.id not in upstream and not any(map(self._editor.is_used, others))
        change = self._removal(maker, "", moved, {}) if maker and is_dead else Change()
        outputs = [new if value is old else value for value in self._editor.outputs]
        reason = f"replace {quote(old.name)} by {quote(new.name)}"
        self._edit(replace(change, reason=reason, add=(), update=moved, outputs=outputs))
        return self._b.wire(new)


def _with_bodies(node: Node) -> list[Node]:
    return [node, *(inner for body in node.bodies.values() for inner in all_nodes(body))]


def _has_problem(node: Node) -> bool:
    return any(inner.problem for inner in _with_bodies(node))
