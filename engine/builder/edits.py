"""The part of the builder that records each call as a step, and changes what is already there."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..datatypes import Type
from ..editor import Change, Editor
from ..errors import WorkbenchError, plural, quote
from ..graph import ABSENT, Graph, Node, Value, all_nodes
from ..header import Header
from ..history import Step, patch_step
from ..patch import Patch
from ..shapes.retype import retyped, rewired
from .arguments import refuse_misfit
from .bodies import described
from .custom import add_copy
from .declarations import checked_name
from .graphs import GraphMaker
from .ops import State
from .wire import Wire, unwrap

_LITERAL_NAME = re.compile(r"(.*/)?const(/\d+)?", re.DOTALL)


class _GrowingEditor(Editor):
    def append(
        self,
        nodes: Sequence[Node],
        weights: Sequence[Value],
        inputs: Sequence[Value],
        header: Header,
    ) -> Patch:
        """Add to the end. That can break nothing, so it skips the checks of `change`."""
        frame = self.frame
        if inputs or header is not frame.header:
            frame = frame._replace(inputs=(*frame.inputs, *inputs), header=header)
        placed = tuple([(node, self._place_before(None)) for node in nodes])
        patch = Patch((), placed, (), tuple(weights), self.frame, frame, ())
        self.apply(patch)
        self.moment = self.moment.then(patch)
        return patch


class Preview(NamedTuple):
    types: tuple[Type, ...]  # of the outputs
    mistake: str | None


class Editing(GraphMaker):
    """Wherever a method takes a node, it also takes the node's name or a value that it makes."""

    def __init__(self, start: Graph) -> None:
        super().__init__(start._header)
        self._editor = _GrowingEditor(start)
        self._steps: list[Step] = []  # one for each call
        self._undone: list[Step] = []

    def undo(self) -> None:
        """Take back the last call, whether it added something or edited it.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]))
        >>> b.undo()
        >>> b.nodes
        ()
        """
        self._check_at_top("undo")
        if not self._steps:
            raise WorkbenchError("There is nothing to undo.")
        self._undone.append(self._steps[-1])
        self._go_back(len(self._steps) - 1)

    def redo(self) -> None:
        """Make again the call that `undo` took back."""
        self._check_at_top("redo")
        step = self._undone[-1] if self._undone else None
        if step is None or step._patch is None or step._before is not self._editor.moment:
            raise WorkbenchError("There is nothing to redo.")
        self._editor.apply(step._patch)
        self._editor.moment = step._after
        self._steps.append(self._undone.pop())
        self._header, self._directory = self._editor.header, None

    def replace(self, node: Any, op: Any = None, /, *inputs: Any, **attributes: Any) -> Any:
        """Put another op in a node's place, or change the node's attributes. Gives its outputs.

        `op` is an op's name, a composite, or a value that is to stand for the node's output. The
        inputs stay unless new ones are given. Without `op`, so do the other attributes; None
        removes one. All that follows gets new shapes, and the edit is refused if it no longer fits.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]))
        >>> b.build(b.replace(y, "LeakyRelu", alpha=0.5)).ops
        ['LeakyRelu']
        """
        self._check_at_top("replace")
        if isinstance(op, Wire | Value):
            return self._replace_value(node, self._visible(op))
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
        if isinstance(old, int):
            if not -len(inputs) <= old <= len(inputs) + 8:
                raise WorkbenchError(
                    f"{found.label} has {plural(len(inputs), 'input')}, so no input {old}."
                )
            inputs += [None] * (old + 1 - len(inputs))
            inputs[old] = new
            return self._exchange(found, lambda: add_copy(self, found, inputs, {}), "rewire")
        (value,) = self._values_for([old])
        if value not in found.reads:
            raise WorkbenchError(f"{described(found)} does not read {quote(value.name)}.")
        inputs = [new if other is value else other for other in inputs]
        edited = found
        if found.bodies:
            edited = retyped(rewired(found, {value: self._values_for([new])[0]}), self._header)
        return self._exchange(found, lambda: add_copy(self, edited, inputs, {}), "rewire")

    def delete(self, target: Any, *, reconnect: bool = False) -> None:
        """Delete a node, an input or a weight that nothing reads.

        With `reconnect`, whatever reads the node's first output reads its first input instead.
        """
        self._check_at_top("delete")
        if isinstance(target, str) and all(node.name != target for node in self.nodes):
            target = self._named(target)
        if isinstance(target, Wire | Value) and self._maker_of(self._visible(target)) is None:
            value = self._visible(target)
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

    def rename(self, value: Any, name: str) -> Wire:
        """Give a value another name, which must be free."""
        self._check_at_top("rename")
        (old,) = self._values_for([value])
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

    # Recording

    def _graph(self) -> Graph:
        return self._editor.graph()

    def _gathered(self) -> Graph:
        graph = self._graph()
        return replace(
            graph,
            inputs=(*graph.inputs, *self._inputs),
            nodes=(*graph.nodes, *self._nodes),
            weights=(*graph.weights, *self._weights),
        )

    def _finish_call(self) -> None:
        nodes, weights, inputs = self._nodes, self._weights, self._inputs
        if nodes:
            main = nodes[-1] if len(nodes) < 3 else next((n for n in nodes if n.bodies), nodes[-1])
            reason = f"add {main.label}"
        elif inputs or weights:
            reason = (
                f"add the {'input' if inputs else 'weight'} {quote((inputs or weights)[0].name)}"
            )
        elif self._header is not self._editor.header:
            reason = "define a function"
        else:
            return
        editor, before = self._editor, self._editor.moment
        patch = editor.append(nodes, weights, inputs, self._header)
        self._record(Step("build", reason, (), tuple(nodes), before, editor.moment, patch))

    def _commit(self, change: Change) -> Step:
        editor, before = self._editor, self._editor.moment
        if self._header is not editor.header:
            change = replace(change, header=self._header)
        patch = editor.change(change, sweep=False, same_values=False)
        return self._record(patch_step("build", change.reason, patch, before, editor.moment))

    def _record(self, step: Step) -> Step:
        self._steps.append(step)
        self._nodes, self._weights, self._inputs, self._own = [], [], [], {}
        return step

    def _edit(self, change: Change) -> None:
        """Commit a change to what is already there, unless it breaks a node."""

        def commit(_: object) -> None:
            patch = self._commit(change)._patch
            self._directory = None
            broken = {node.id for node, _ in patch.removed if _has_problem(node)} if patch else ()
            for node, _ in sorted(patch.added if patch else (), key=lambda placed: placed[1]):
                for inner in _with_bodies(node) if node.id not in broken else ():
                    refuse_misfit(self, inner.problem, f"That would break {described(inner)}: ")

        self._do(commit)

    def _state(self) -> State:
        return (
            len(self._nodes),
            len(self._weights),
            self._header,
            len(self._inputs),
            len(self._steps),
            self._editor.moment,
        )

    def _restore(self, state: State) -> None:
        self._go_back(state[4])
        super()._restore(state)

    def _go_back(self, count: int) -> None:
        if count < len(self._steps):
            self._editor.go_back(self._steps[count]._before)
            del self._steps[count:]
            self._header, self._directory = self._editor.header, None

    def _latest(self, value: Value) -> Value | None:
        return self._editor.value(value.id) or self._own.get(value.id)

    def _maker_of(self, value: Value) -> Node | None:
        return self._editor.producer(value)

    def _current(self, node: Node) -> Node | None:
        return self._editor.current(node)

    def _graph_inputs(self) -> Sequence[Value]:
        return self._editor.inputs

    def _graph_outputs(self) -> Sequence[Value]:
        return self._editor.outputs

    def _mark(self, outputs: Sequence[Value]) -> None:
        self._check_at_top("output")
        if tuple(outputs) != self._editor.outputs:
            self._commit(Change("mark the outputs", outputs=outputs))

    def _update(self, node: Node, reason: str) -> None:
        if (b := self._here()) is not self:
            return b._update(node, reason)
        self._header = self._header.with_metadata()
        self._commit(Change(reason, update=[node]))
        return None

    # Editing

    def _check_at_top(self, method: str) -> None:
        if self._open_calls or self._inner is not None:
            raise WorkbenchError(f"b.{method} cannot be used inside a body; return its results.")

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
            news = [ABSENT if item is None else self._values_for([item])[0] for item in results]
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

    def _replace_value(self, target: Any, new: Value) -> Wire:
        """All that reads the target reads `new`, but for what `new` itself is made from."""
        old = (
            self._visible(target) if isinstance(target, Wire | Value) else self.node(target).output
        )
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

    def _output_named(self, value: Value, name: str) -> Wire:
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
