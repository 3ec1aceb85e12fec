"""The part of the builder that changes what is already there."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..editing.editor import Change
from ..ir.graph import ABSENT, Node, Value, all_nodes, rewired
from ..ir.tensor import Tensor
from ..ir.types import Type
from ..shapes.infer import retyped
from ..support.errors import WorkbenchError, plural, quote
from .arguments import refuse_misfit
from .bodies import described
from .custom import add_copy
from .declarations import checked_name
from .handle import ValueHandle, unwrap
from .journal import Journal
from .literals import literal

_LITERAL_NAME = re.compile(r"(.*/)?const(/\d+)?", re.DOTALL)


class Preview(NamedTuple):
    types: tuple[Type, ...]  # of the outputs
    mistake: str | None


class Editing(Journal):
    """Wherever a method takes a node, it also takes the node's name or a value that it makes."""

    def replace(self, node: Any, op: Any = None, /, *inputs: Any, **attributes: Any) -> Any:
        """Put another op in a node's place, or change the node's attributes. Gives its outputs.

        `op` is an op's name, a composite, or a value that is to stand for the node's output. The
        inputs stay unless new ones are given. Without `op`, so do the other attributes; None
        removes one. `b.replace(weight, array)` gives a weight other entries. All that follows gets
        new shapes, and the edit is refused if it no longer fits.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]))
        >>> b.build(b.replace(y, "LeakyRelu", alpha=0.5)).ops
        ['LeakyRelu']
        """
        self._check_at_top("replace")
        if isinstance(op, ValueHandle | Value):
            return self._replace_value(self._target_value(node), self._visible(op))
        if isinstance(op, np.ndarray | np.number | list | tuple | int | float):
            return self._refill(self._target_value(node), op)
        old, name = self.node(node), attributes.pop("name", None)
        given = inputs or [self.wire(value) if value else None for value in old.inputs]
        if op is None or (op == old.op_type and not old.domain):
            return self._exchange(old, lambda: add_copy(self, old, given, attributes), "edit", name)
        op = getattr(op, "__name__", op) if getattr(op, "__self__", None) is self else op
        make = op if callable(op) else self._op(checked_name(op))
        if old.annotations and (isinstance(op, str) or hasattr(op, "_form")):
            attributes.setdefault("annotations", old.annotations)
        return self._exchange(old, lambda: make(*given, **attributes), "replace", name)

    def rewire(self, node: Any, old: Any, new: Any) -> Any:
        """Make a node read `new` in place of `old`: a value, or the number of one of its inputs.

        >>> b = wb.Builder()
        >>> x, z = b.input("x", [2]), b.input("z", [5])
        >>> b.rewire(b.Relu(x), x, z).shape
        (5,)
        """
        self._check_at_top("rewire")
        found = self.node(node)
        inputs: list[Any] = list(found.inputs)
        if isinstance(old, int | np.integer):
            old = int(old)
            if not -len(inputs) <= old <= len(inputs) + 8:
                raise WorkbenchError(
                    f"{found.label} has {plural(len(inputs), 'input')}, so no input {old}."
                )
            inputs += [None] * (old + 1 - len(inputs))
            inputs[old] = new
            return self._exchange(found, lambda: add_copy(self, found, inputs, {}), "rewire")
        value = self._value_for(old)
        if value not in found.reads:
            raise WorkbenchError(f"{described(found)} does not read {quote(value.name)}.")
        inputs = [new if other is value else other for other in inputs]
        edited = found
        if found.bodies:
            edited = retyped(rewired(found, {value: self._value_for(new)}), self.header)
        return self._exchange(found, lambda: add_copy(self, edited, inputs, {}), "rewire")

    def delete(self, target: Any, *, reconnect: bool = False) -> None:
        """Delete a node, an input or a weight that nothing reads.

        With `reconnect`, whatever reads the node's first output reads its first input instead.
        """
        self._check_at_top("delete")
        value = self._target(target)
        if isinstance(value, Value) and self._maker_of(value) is None:
            self._check_unread([value], "")
            inputs = [other for other in self._editor.inputs if other is not value]
            weights = [value] if value.is_constant else []
            self._edit(Change(f"delete {quote(value.name)}", inputs=inputs, remove_weights=weights))
            return
        node = self.node(target)
        bypass = {node.output: node.input(0)} if reconnect and node.input(0) else {}
        hint = ", or pass reconnect=True" if node.input(0) and not reconnect else ""
        self._check_unread((value for value in node.outputs if value not in bypass), hint)
        self._edit(self._removal(node, f"delete {node.label}", (), bypass))

    def rename(self, value: Any, name: str) -> ValueHandle:
        """Give a value another name, which must be free."""
        self._check_at_top("rename")
        old = self._value_for(value)
        if name != old.name:
            if not checked_name(name) or (
                name in self._names().by_name and not self._keeps_duplicates
            ):
                raise WorkbenchError(f"The name {quote(name)} is empty or taken.")
            reason = f"rename {quote(old.name)} to {quote(name)}"
            self._edit(Change(reason, swap={old: replace(old, name=name)}))
        return self.wire(old)

    def _preview(self, op_type: str, /, *inputs: Any, **keywords: Any) -> Preview:
        """The output types that a call would give, or its mistake. Nothing changes."""
        before = self._state()
        self._open_calls += 1
        try:
            made: Any = self._op(op_type)(*inputs, **keywords)
            wires = made if isinstance(made, tuple) else (made,)
            return Preview(tuple(Type() if w is None else w.type for w in wires), None)
        except WorkbenchError as error:
            return Preview((), str(error))
        finally:
            self._open_calls -= 1
            self._restore(before)

    def _edit(self, change: Change) -> None:
        """Commit a change to what is already there, unless it breaks a node."""

        def commit(_: object) -> None:
            patch = self._commit(change).patch
            self._directory = None
            broken = {node.id for node, _ in patch.removed if _has_problem(node)} if patch else ()
            for node, _ in sorted(patch.added if patch else (), key=lambda placed: placed[1]):
                for inner in _with_bodies(node) if node.id not in broken else ():
                    refuse_misfit(self, inner.problem, f"That would break {described(inner)}: ")

        self._do(commit)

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
        constants = [maker for value in orphans if (maker := self._maker_of(value))]
        weights = [value for value in orphans if self._maker_of(value) is None]
        return Change(
            reason,
            at=node,
            add=added,
            remove=[node, *constants],
            add_weights=self._weights,
            remove_weights=weights,
            replace=heirs,
        )

    def _exchange(
        self, old: Node, make: Callable[[], Any], verb: str, name: str | None = None
    ) -> Any:
        """Put what `make` builds where `old` is. It takes over that node's id, name and outputs."""

        def exchange(_: object) -> list[Value]:
            made = make()
            results = made if isinstance(made, tuple) else [made]
            news = [ABSENT if item is None else self._value_for(item) for item in results]
            is_kept = name is None or name == old.name
            label = old.name if is_kept else self._chosen_node_name(checked_name(name))
            added = [
                replace(node, id=old.id, name=label, source=node.source or old.source)
                if node is self._nodes[-1]
                else node
                for node in self._nodes
            ]
            if any(value in old.outputs for node in added for value in node.reads):
                raise WorkbenchError(
                    f"That would be a cycle: {old.label} would read its own output."
                )
            heirs = {was: new for was, new in zip(old.outputs, news, strict=False) if was and new}
            self._check_unread((value for value in old.outputs if value not in heirs), "")
            self._edit(self._removal(old, f"{verb} {old.label}", added, heirs))
            kept = {new: was for was, new in heirs.items() if self._latest(was)}
            return [kept.get(new, new) for new in news]

        wires = [self.wire(value) if value else None for value in self._do(exchange)]
        return wires[0] if len(wires) == 1 else tuple(wires)

    def _target(self, target: Any) -> Node | Value:
        """Where a node and a value have one name, the name means the node."""
        is_name = isinstance(target, str) and target in self._names().by_name
        if isinstance(target, ValueHandle | Value) or (
            is_name and target not in self._names().nodes
        ):
            return self._value_for(target)
        return self.node(target)

    def _target_value(self, target: Any) -> Value:
        found = self._target(target)
        return found.output if isinstance(found, Node) else found

    def _refill(self, old: Value, entries: Any) -> ValueHandle:
        if not self.wire(old).is_weight:
            raise WorkbenchError(
                f"Only a weight takes new entries, and {quote(old.name)} is not one; replace it "
                "by an op or by a value, such as b.weight(array)."
            )
        tensor = Tensor.from_array(literal(entries, old.dtype))
        new = replace(old, type=tensor.type(), tensor=tensor, info=None)
        self._edit(Change(f"change the entries of {quote(old.name)}", swap={old: new}))
        return self.wire(old)

    def _replace_value(self, old: Value, new: Value) -> ValueHandle:
        """All that reads `old` reads `new`, but for what `new` itself is made from."""
        if old is new:
            return self.wire(new)
        upstream, todo = set[int](), [new]
        while todo:
            maker = self._maker_of(todo.pop())
            if maker is not None and maker.id not in upstream:
                upstream.add(maker.id)
                todo += maker.reads
        readers = self._editor.readers(old)
        moved = [rewired(node, {old: new}) for node in readers if node.id not in upstream]
        maker = self._maker_of(old)
        others = [value for value in maker.outputs if value is not old] if maker else []
        is_dead = maker and maker.id not in upstream and not any(map(self._editor.is_used, others))
        change = self._removal(maker, "", moved, {}) if maker and is_dead else Change()
        outputs = [new if value is old else value for value in self._editor.outputs]
        reason = f"replace {quote(old.name)} by {quote(new.name)}"
        self._edit(replace(change, reason=reason, add=(), update=moved, outputs=outputs))
        return self.wire(new)

    def _output_named(self, value: Value, name: str) -> ValueHandle:
        """An input keeps its own name, as does a value that is already an output under another."""
        value = self._visible(value)
        if value.name != name and (value in self._editor.inputs or value.name in self._chosen):
            value = unwrap(self.Identity(value))
        self._chosen.add(name)
        return self.rename(value, name)


def _with_bodies(node: Node) -> list[Node]:
    return [node, *(inner for body in node.bodies.values() for inner in all_nodes(body))]


def _has_problem(node: Node) -> bool:
    return any(inner.problem for inner in _with_bodies(node))
