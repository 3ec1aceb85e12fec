"""`grad`: walks a graph from its loss back to its weights, adding one rule's nodes at a time."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnx import NodeProto

from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..editing.step import Step, patch_step, remember
from ..executor.running import find_values
from ..files.loading import Source, load
from ..ir import dims
from ..ir.graph import Graph, Node, Value, needed_nodes
from ..ir.metadata import write_annotations
from ..ir.traits import is_opaque
from ..ir.types import is_float
from ..optimize import optimize
from ..support.errors import WorkbenchError
from ..support.progress import checkpoint
from . import elementwise, layout, linear, reductions, windows  # noqa: F401 (they fill RULES)
from .bodies import body_of
from .parameters import parameters
from .rules import RULES, Backward, Rule

Named = str | Value | Handle

# The first opset whose scatter ops can add, which the rules for Gather and MaxPool need.
_LOWEST_OPSET = 16


def grad(graph: Source, loss: Named, wrt: Named | Iterable[Named] | None = None) -> Graph:
    """The backward pass, as an ordinary graph with the same inputs.

    Its outputs are `loss`, then one gradient for each value in `wrt` (by default, the float
    weights, less an exporter's scalars), named like `w.grad`. Give values by name, or as the
    builder returned them.

    >>> b = wb.Builder()
    >>> w = b.weight(np.float32([1, 2]), "w")
    >>> loss = b.ReduceSum(w * w, keepdims=0)
    >>> wb.grad(b.build(loss), loss).run({})["w.grad"]
    array([2., 4.], dtype=float32)
    """
    forward = load(graph)
    if problems := forward.problems:
        raise WorkbenchError(f"There is no gradient for an invalid graph. {problems[0]}")
    if forward.opset < _LOWEST_OPSET:
        loss = find_values(forward, [loss])[0].name
        wrt = [value.name for value in find_variables(forward, wrt)]
        forward = optimize(forward, [], opset=_LOWEST_OPSET, check=False).graph
    walk = _Walk(forward, _find_loss(forward, loss), find_variables(forward, wrt))
    backward = walk.finish()
    remember(backward, walk.steps)
    return backward


def find_variables(graph: Graph, wrt: Named | Iterable[Named] | None) -> list[Value]:
    found = parameters(graph) if wrt is None else find_values(graph, wrt)
    if not found:
        raise WorkbenchError("There is nothing to differentiate by: name float values in `wrt`.")
    for value in found:
        if not is_float(value.dtype):
            raise WorkbenchError(f"Only floats have gradients, and `wrt` holds {value!r}.")
    return found


def _find_loss(graph: Graph, loss: Named) -> Value:
    (value,) = find_values(graph, [loss])
    if not is_float(value.dtype) or value.dims is None or dims.product(value.dims) != 1:
        hint = " Reduce it first, as with ReduceMean." if is_float(value.dtype) else ""
        raise WorkbenchError(f"The loss must be a single float, but it is {value!r}.{hint}")
    return value


class _Walk:
    def __init__(self, forward: Graph, loss: Value, variables: list[Value]) -> None:
        self.editor = Editor(forward)
        self.loss = loss
        self.variables = variables
        self.steps: list[Step] = []
        self.varying = set(variables)  # the floats that depend on a variable
        self.gradients: dict[Value, Value] = {}  # the sum so far, over each value's readers

    def finish(self) -> Graph:
        nodes = needed_nodes(self.editor.nodes(), [self.loss])
        b = self._unattached("loss")
        self._hand_back(
            b, [(self.loss, b.filled(1, b.wire(self.loss)))], "seed", "dloss/dloss = 1."
        )
        self._back_through(nodes)
        self._name_outputs()
        return self.editor.graph()

    def _back_through(self, nodes: Sequence[Node]) -> None:
        reached = []
        for node in nodes:
            if not self.varying.isdisjoint(node.reads):
                reached.append(node)
                self.varying.update(v for v in node.outputs if v.dtype is None or is_float(v.dtype))
        for node in reversed(reached):
            checkpoint()
            if any(value in self.gradients for value in node.outputs):
                if node.op in RULES and not is_opaque(node, self.editor.header):
                    self._apply(RULES[node.op], node)
                else:
                    self._through_body(node)

    def _apply(self, rule: Rule, node: Node) -> None:
        b = Backward(self.editor, node)
        found = [self.gradients.get(value) for value in node.outputs]
        gs = [None if g is None else b.wire(g) for g in found]
        if not rule.all_outputs and any(found[1:]):
            b.refuse("only its first output has one")
        inputs = [b.wire(value) if value else None for value in node.inputs]
        made = rule.build(b, gs if rule.all_outputs else gs[0], *inputs)
        pairs = [
            (value, b.sum_to(g, b.wire(value), b.dims_of(b.y)) if rule.broadcasts else g)
            for value, g in zip(node.inputs, made, strict=False)
            if g is not None and value and value in self.varying
        ]
        self._hand_back(b, pairs, node.op_type, f"{node.label}. {inspect.getdoc(rule.build)}")

    def _through_body(self, node: Node) -> None:
        """An op that is defined by other ops: compute those again, and go back through them."""
        b = Backward(self.editor, node)
        body = body_of(b)
        reason = f"{node.label} is made of other ops, whose values the rules need."
        self._record(node.op_type, Change(reason, add=body.nodes))
        pairs = zip(node.outputs, body.outputs, strict=False)
        seeds = [(end, b.wire(self.gradients[v])) for v, end in pairs if v in self.gradients]
        self._hand_back(b, seeds, node.op_type, f"{node.label} returns one value twice.")
        self._back_through(body.nodes)

    def _hand_back(
        self, b: Backward, pairs: Iterable[tuple[Value, Handle]], name: str, reason: str
    ) -> None:
        """Add each gradient to its value's sum, and keep only the nodes that those need."""
        sums = []
        for value, g in pairs:
            earlier = self.gradients.get(value)
            self.gradients[value] = unwrap(g if earlier is None else b.Add(earlier, g))
            sums.append(self.gradients[value])
        if (change := _needed(b.change(reason), sums)).add:
            self._record(name, change)

    def _name_outputs(self) -> None:
        b = self._unattached("outputs")
        named: dict[Value, Value] = {}
        for variable in self.variables:
            g = self.gradients.get(variable) or unwrap(b.filled(0, b.wire(variable)))
            if g in named or g.is_constant:  # each output must be a value of its own
                g = unwrap(b.Identity(g))
            name = self.editor.value_names.fresh(f"{variable.name}.grad")
            named[g] = Value(name, variable.type._replace(data=None))
        change = b.change("The outputs are the loss, then each gradient.")
        self._record("outputs", replace(change, swap=named, outputs=[self.loss, *named]))
        nodes = self.editor.nodes()
        needed = set(needed_nodes(nodes, self.editor.outputs))
        if unread := [node for node in nodes if node not in needed]:
            self._record("outputs", Change("Nothing reads these.", remove=unread), sweep=True)

    def _unattached(self, name: str) -> Backward:
        """For nodes that belong to no forward node."""
        return Backward(self.editor, Node(name, (), (), NodeProto()))

    def _record(self, name: str, change: Change, sweep: bool = False) -> None:
        before = self.editor.revision
        header = (change.header or self.editor.header).with_metadata()
        marked = replace(change, add=list(map(_in_backward_half, change.add)), header=header)
        patch = self.editor.change(marked, sweep=sweep)
        step = patch_step(f"grad {name}", change.reason, patch, before, self.editor.revision)
        self.steps.append(step)


def _needed(change: Change, wanted: Sequence[Value]) -> Change:
    """Rules give every input's gradient; most inputs need none."""
    nodes = needed_nodes(change.add, wanted)
    read = {*wanted, *(value for node in nodes for value in node.reads)}
    return replace(change, add=nodes, add_weights=[w for w in change.add_weights if w in read])


def _in_backward_half(node: Node) -> Node:
    proto = copy.deepcopy(node.proto)
    write_annotations(proto, {"phase": "backward"})
    return replace(node, proto=proto)
