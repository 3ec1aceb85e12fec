"""A rewrite of one node, written once and applied in two ways: by onnx alone, or as a `wb.rule`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

import workbench as wb

from .models import Feeds

# change(op, same, *inputs) gives what replaces a node. `op.Relu(x)` makes a node, and
# `same(*inputs, **attributes)` makes the old one again.
Change = Callable[..., Any]
Edit = Callable[[Any, Any], Any]  # edit(op, value)


class Rewrite(NamedTuple):
    model: ModelProto
    change: Change
    inputs: Feeds  # a fault's witness; for a control, inputs on which the model runs
    target: str = "t"  # the output of the node to replace


def on_input(edit: Edit, slot: int = 0) -> Change:
    return lambda op, same, *xs: same(*xs[:slot], edit(op, xs[slot]), *xs[slot + 1 :])


def keep_input(slot: int = 0) -> Change:
    return lambda op, same, *xs: xs[slot]


def with_attributes(**attributes: Any) -> Change:
    return lambda op, same, *xs: same(*xs, **attributes)


def parse(signature: str, body: str, **constants: Any) -> ModelProto:
    """A model from ONNX's text syntax, less what its outputs do not need."""
    header = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} generated {signature} {{ {body} }}")
    model.graph.initializer.extend(_tensor(value, name) for name, value in constants.items())
    return _tidy(model)


def walk(graph: GraphProto) -> Iterator[tuple[GraphProto, NodeProto]]:
    """Every node, in bodies too, with the graph that holds it."""
    for node in graph.node:
        yield graph, node
        for attribute in node.attribute:
            yield from walk(attribute.g)


def apply(rewrite: Rewrite) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(rewrite.model)
    graph, node = _find(model.graph, rewrite.target)
    op = _Emitter(graph)

    def same(*inputs: Any, **attributes: Any) -> str:
        old = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        return getattr(op, node.op_type)(*inputs, domain=node.domain, **old | attributes)

    result = rewrite.change(op, same, *node.input)
    if not op.made:
        op.Identity(result)
    op.made[-1].output[0] = rewrite.target
    index = list(graph.node).index(node)
    del graph.node[index]
    for made in reversed(op.made):
        graph.node.insert(index, made)
    return _tidy(model)


def as_rule(rewrite: Rewrite) -> Any:
    """A user's rule that rewrites the target, once. It knows the target by its node's name."""
    _, target = _find(rewrite.model.graph, rewrite.target)
    op_type, done = f"{target.domain}.{target.op_type}".lstrip("."), []

    @wb.rule(lambda op, *inputs: op.any_of(op_type)(*inputs, name="node"))
    def users_rule(b: Any, inputs: Any, node: Any) -> Any:
        """A rewrite that looks harmless."""
        b.require(node.name == target.name and not done, "it is another node")
        done.append(node)
        return rewrite.change(b, lambda *xs, **changed: b.copy(node, xs, **changed), *inputs)

    return users_rule


class _Emitter:
    """What a change uses of a rule's builder, on names and protos."""

    def __init__(self, graph: GraphProto) -> None:
        self.graph, self.made = graph, []

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        def emit(*inputs: Any, **attributes: Any) -> str:
            names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
            output = f"new{len(self.made)}"
            self.made.append(helper.make_node(op_type, names, [output], **attributes))
            return output

        return emit

    def producer(self, name: str) -> SimpleNamespace:
        return SimpleNamespace(inputs=_find(self.graph, name)[1].input)

    def _constant(self, value: Any) -> str:
        self.graph.initializer.append(_tensor(value, f"constant{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name


def _tensor(value: Any, name: str) -> onnx.TensorProto:
    array = np.asarray(value)
    return numpy_helper.from_array(array.astype("f") if array.dtype == float else array, name)


def _find(graph: GraphProto, output: str) -> tuple[GraphProto, NodeProto]:
    return next(found for found in walk(graph) if output in found[1].output)


def _tidy(model: ModelProto) -> ModelProto:
    """Name the nameless nodes, and drop the nodes and weights that nothing reads."""
    graph, read = model.graph, {port.name for port in model.graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[index]
            continue
        for each in (node, *(inner for a in node.attribute for _, inner in walk(a.g))):
            each.name = each.name or f"{each.op_type}_{each.output[0]}"
            read.update(each.input)
    for index, weight in reversed(list(enumerate(graph.initializer))):
        if weight.name not in read:
            del graph.initializer[index]
    return model
