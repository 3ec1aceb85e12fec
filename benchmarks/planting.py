"""Seeded faults for ONNX models, and generated models to plant them in. Only onnx is used."""

from __future__ import annotations

import graphlib
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper

_OTHER_OP = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Max": "Min",
    "Erf": "Tanh",
    "Relu": "Abs",
    "Tanh": "Sigmoid",
    "Sigmoid": "Tanh",
    "Sqrt": "Abs",
    "Neg": "Identity",
    "Softmax": "LogSoftmax",
    "ReduceMean": "ReduceMax",
    "LeakyRelu": "Elu",
    "Exp": "Softplus",
}
_ORDERED = ("Sub", "Div", "Concat", "MatMul", "Less", "Add")
_DROPPED = {*_OTHER_OP, "BatchNormalization", "LayerNormalization", "Transpose", "Pow"}


class Fault(NamedTuple):
    kind: str
    model: ModelProto
    original_name: str  # of the planted node, in the model without the fault
    names: set[str]  # what it is now called; for a dropped node, what its readers are


def plant(source: ModelProto, kind: str, seed: int) -> Fault | None:
    """A copy with one fault, new inner names and shuffled nodes. `source` names every node."""
    model, rng = ModelProto(), random.Random(seed)
    model.CopyFrom(source)
    graph = model.graph
    for index in rng.sample(range(len(graph.node)), len(graph.node)):
        node = graph.node[index]
        name, made = node.name, set(node.output)
        readers = {other.name for other in graph.node if made.intersection(other.input)}
        if node.op_type != "Constant" and KINDS[kind](graph, node, rng):
            renamed = disguise(graph, rng)
            names = readers if kind == "node dropped" else {name}
            return Fault(kind, model, name, {renamed[old] for old in names})
    return None


def name_nodes(model: ModelProto) -> ModelProto:
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.name or node.op_type}#{index}"
    return model


def disguise(graph: GraphProto, rng: random.Random) -> dict[str, str]:
    """Give inner values one another's names, as optimisers do. Gives the nodes' new names."""
    fixed = {"", *(port.name for port in (*graph.input, *graph.output))}
    inner = [tensor.name for tensor in graph.initializer]
    inner = [
        name for name in (*inner, *(o for n in graph.node for o in n.output)) if name not in fixed
    ]
    values = dict(zip(inner, rng.sample(inner, len(inner)), strict=True))
    for tensor in graph.initializer:
        tensor.name = values.get(tensor.name, tensor.name)
    nodes = rng.sample(list(graph.node), len(graph.node))
    names = {node.name: f"n{index}" for index, node in enumerate(nodes)}
    for node in nodes:
        node.name = names[node.name]
        node.input[:] = [values.get(name, name) for name in node.input]
        node.output[:] = [values.get(name, name) for name in node.output]
    ordered = _in_some_running_order(nodes)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(ordered)
    return names


def _in_some_running_order(nodes: list[NodeProto]) -> list[NodeProto]:
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        i: {maker[name] for name in node.input if name in maker} for i, node in enumerate(nodes)
    }
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _constant(graph: GraphProto, name: str) -> np.ndarray | None:
    tensors = [tensor for tensor in graph.initializer if tensor.name == name]
    makers = (node for node in graph.node if node.op_type == "Constant" and name in node.output)
    tensors += [node.attribute[0].t for node in makers if node.attribute[0].name == "value"]
    return numpy_helper.to_array(tensors[0]) if tensors else None


def _scale_weight(graph: GraphProto, node: NodeProto, rng: random.Random) -> bool:
    for slot in rng.sample(range(len(node.input)), len(node.input)):
        array = _constant(graph, node.input[slot])
        if (
            array is None
            or array.dtype != np.float32
            or not np.any(np.isfinite(array) & (array != 0))
        ):
            continue
        node.input[slot] = "scaled copy"  # other nodes may share the weight
        scaled = array * np.float32(rng.choice([0.5, 0.9, 0.99]))
        graph.initializer.append(numpy_helper.from_array(np.asarray(scaled), "scaled copy"))
        return True
    return False


def _change_attribute(graph: GraphProto, node: NodeProto, rng: random.Random) -> bool:
    for attribute in rng.sample(list(node.attribute), len(node.attribute)):
        if attribute.type == AttributeProto.FLOAT and attribute.name != "momentum":
            attribute.f = attribute.f * 2 + 0.05
        elif attribute.name == "axis" and node.op_type == "Softmax":
            attribute.i = 0 if attribute.i else 1
        elif attribute.name == "transB":
            attribute.i = 1 - attribute.i
        elif attribute.name == "perm" and len(attribute.ints) > 1:
            attribute.ints[-2:] = [attribute.ints[-1], attribute.ints[-2]]
        elif attribute.name == "pads" and attribute.ints[0]:
            attribute.ints[0] -= 1
            attribute.ints[len(attribute.ints) // 2] += 1
        else:
            continue
        return True
    return False


def _swap_op(graph: GraphProto, node: NodeProto, rng: random.Random) -> bool:
    other = _OTHER_OP.get(node.op_type)
    node.op_type = other or node.op_type
    return other is not None


def _swap_operands(graph: GraphProto, node: NodeProto, rng: random.Random) -> bool:
    if node.op_type not in _ORDERED or len(set(node.input[:2])) < 2:
        return False
    first, second = (_constant(graph, name) for name in node.input[:2])
    if first is not None and np.array_equal(first, second):
        return False
    node.input[:2] = [node.input[1], node.input[0]]
    return True


def _drop_node(graph: GraphProto, node: NodeProto, rng: random.Random) -> bool:
    if node.op_type not in _DROPPED or any(port.name in node.output for port in graph.output):
        return False
    for other in graph.node:
        other.input[:] = [node.input[0] if name == node.output[0] else name for name in other.input]
    graph.node.remove(node)
    return True


KINDS: dict[str, Callable[[GraphProto, NodeProto, random.Random], bool]] = {
    "weight scaled": _scale_weight,
    "attribute changed": _change_attribute,
    "op swapped": _swap_op,
    "operands swapped": _swap_operands,
    "node dropped": _drop_node,
}


def generated(seed: int, size: int = 60) -> ModelProto:
    """A network of `size` nodes on [N,8,8], with branches, shared weights and repeated ops."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    weights = [numbers.normal(0, 0.35, (8, 8)).astype(np.float32) for _ in range(size // 6 + 1)]
    settings: dict[str, dict[str, object]] = {
        **{op: {} for op in ("Relu", "Tanh", "Sigmoid", "Neg", "Erf")},
        "LeakyRelu": {"alpha": 0.2},
        "Softmax": {"axis": -1},
        "Transpose": {"perm": [0, 2, 1]},
    }
    nodes, values = [], ["x"]
    for index in range(size):
        op = rng.choice(
            [*settings, "MatMul", "MatMul", "MatMul", "Add", "Add", "Sub", "Sub", "Mul"]
        )
        inputs = [values[-1]]
        if op not in settings:
            skip = op != "MatMul" and index > 1 and rng.random() < 0.75
            inputs.append(rng.choice(values[-8:-1]) if skip else f"w{rng.randrange(len(weights))}")
        values.append("y" if index == size - 1 else f"v{index}")
        nodes.append(helper.make_node(op, inputs, values[-1:], **settings.get(op, {})))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 8, 8]) for name in "xy"
    )
    tensors = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(weights)]
    graph = helper.make_graph(nodes, "generated", [x], [y], tensors)
    opsets = [helper.make_opsetid("", 18)]
    return name_nodes(helper.make_model(graph, ir_version=10, opset_imports=opsets))
