"""Seeded random models: a few motifs in a row, then the hazards that trip optimisers up."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.fuzz import cleanup_motifs, decoder_motifs, fusion_motifs, neighbour_motifs
from tests.fuzz.draft import Draft

ENTRYWISE = fusion_motifs.ENTRYWISE + cleanup_motifs.ENTRYWISE + neighbour_motifs.ENTRYWISE
MOTIFS = ENTRYWISE + fusion_motifs.OTHERS + cleanup_motifs.OTHERS
MOTIFS += decoder_motifs.OTHERS + neighbour_motifs.OTHERS


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: list  # one for each of two sizes of the symbolic dimensions
    apart: list  # pairs of feeds in which axes of one name differ; see `_feeds_apart`


def generate(seed):
    """The case of this seed; None if its motifs came to nothing. It may not run, either."""
    d = Draft(seed)
    entrywise = d.chance(0.2)
    for _ in range(d.one_of(1, 2, 2, 3, 4)):
        try:
            result = d.one_of(*(ENTRYWISE if entrywise else MOTIFS))(d)
        except (wb.WorkbenchError, TypeError, IndexError, ValueError, ZeroDivisionError):
            continue  # the motif does not fit this opset, dtype or shape
        if result.rank is not None:
            d.results.append(result)
    if not d.results:
        return None
    outputs = [x for x in d.results[:-1] if d.chance(0.4)] + d.results[-1:]
    graph = d.builder.build(*{x.name: x for x in outputs}.values())
    model = graph.to_onnx()
    del model.graph.value_info[:]
    _expose_inner_values(d, model, graph)
    for output in model.graph.output:  # the sizes that we inferred are no part of the case
        for dim in output.type.tensor_type.shape.dim:
            dim.Clear()
    entrywise &= "MaxPool" not in graph.ops  # onnxruntime's turns NaN and -inf into numbers
    axes = _named_axes(model)
    feeds = [_feeds(d, model, _by_name(axes, n, s), entrywise) for n, s in (_sizes(d), (3, 5))]
    apart = list(_feeds_apart(d, model, axes, entrywise))
    _vary_weights(d, model, feeds)
    if d.chance(0.25):
        _move_into_body(d, model, feeds)
    if d.chance(0.1):
        for dim in (dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim):
            dim.ClearField("dim_param")
    if d.chance(0.25):  # as many exporters do
        model = onnx.shape_inference.infer_shapes(model)
    return Case(model, feeds, [[feeds[1] | feed for feed in pair] for pair in apart])


def _sizes(d):
    return d.one_of(1, 2), d.one_of(1, 2, 4)


def _named_axes(model):
    shapes = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
    axes = ((x, axis, dim) for x, shape in shapes.items() for axis, dim in enumerate(shape))
    return {(x, axis): dim.dim_param for x, axis, dim in axes if dim.dim_param in ("N", "S")}


def _by_name(axes, n, s):
    return {axis: {"N": n, "S": s}[name] for axis, name in axes.items()}


def _feeds_apart(d, model, axes, with_specials):
    """Pairs of feeds that give some axes of one name another size: first a larger one, then 1.

    Passes may take two axes of one name as equal if they meet in a broadcast. If the first feed
    runs they do not meet, and so the second is fair too.
    """
    groups = [[axis for axis in axes if axes[axis] == name] for name in "NS"]
    splits = {
        tuple(sorted(d.shuffled(group)[: d.random.randrange(1, len(group))]))
        for group in groups * 4
        if len(group) > 1
    }
    for some in sorted(splits):
        all_sizes = (_by_name(axes, 4, 5) | dict.fromkeys(some, size) for size in (7, 1))
        yield [_feeds(d, model, sizes, with_specials) for sizes in all_sizes]


def _feeds(d, model, sizes, with_specials):
    feeds = {}
    for x in model.graph.input:
        tensor = x.type.tensor_type
        shape = [sizes.get((x.name, i), dim.dim_value) for i, dim in enumerate(tensor.shape.dim)]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        array = np.array(d.numbers.normal(0, 2, shape))
        if dtype.kind == "f":
            # onnxruntime runs some float16 nodes as float32, which clips infinity otherwise.
            specials = [0, np.nan, np.inf, -np.inf] if with_specials and dtype != "f2" else [0]
            array = np.where(
                d.numbers.random(shape) < 0.1, d.numbers.choice(specials, shape), array
            )
        else:
            array = {"b": array > 0, "u": np.abs(array) * 20}.get(dtype.kind, array * 3)
        feeds[x.name] = np.asarray(array).astype(dtype)
    return feeds


def _expose_inner_values(d, model, graph):
    """A value in the middle of a pattern is also an output, or has another reader."""
    updated = [v for n in graph.nodes if n.attributes.get("training_mode") for v in n.inputs[3:]]
    inner = [n.output for n in graph.nodes if n.output not in (*graph.outputs, *updated)]
    inner = [v for v in inner if v and v.rank is not None and v.dtype is not None]
    for value in d.shuffled(inner)[: d.one_of(0, 0, 0, 1, 2)]:
        name, dtype, rank = value.name, value.dtype, value.rank
        if d.chance():
            op = d.one_of("Transpose", "Shape")
            name = f"{name}/read"
            model.graph.node.append(helper.make_node(op, [value.name], [name]))
            dtype, rank = (np.dtype("int64"), 1) if op == "Shape" else (dtype, rank)
        element = helper.np_dtype_to_tensor_dtype(dtype)
        model.graph.output.append(helper.make_tensor_value_info(name, element, [None] * rank))


def _vary_weights(d, model, feeds):
    """Weights become Constant nodes, or inputs that the second feed overrides."""
    graph = model.graph
    if d.chance(0.25):
        nodes = [helper.make_node("Constant", [], [w.name], value=w) for w in graph.initializer]
        nodes += list(graph.node)
        del graph.initializer[:], graph.node[:]
        graph.node.extend(nodes)
    elif graph.initializer and d.chance(0.2):
        weight = d.one_of(*graph.initializer)
        array = numpy_helper.to_array(weight)
        graph.input.append(
            helper.make_tensor_value_info(weight.name, weight.data_type, array.shape)
        )
        if array.dtype.kind == "f":
            feeds[1][weight.name] = np.asarray(array + 0.5, array.dtype)


def _move_into_body(d, model, feeds):
    """The last nodes move into an If or a Loop, where they read the rest from outside."""
    graph = model.graph
    cut = d.one_of(0, d.random.randrange(len(graph.node) + 1))
    nodes = list(graph.node[cut:])
    made = {name for node in nodes for name in node.output}
    outputs = [output for output in graph.output if output.name in made]
    if not outputs:
        return
    body = helper.make_graph(nodes, "body", [], outputs)
    del graph.node[cut:]
    for output in outputs:
        output.name += "/outer"
    names = [output.name for output in outputs]
    if d.chance():
        _add_if(d, graph, body, names, feeds)
    elif d.opset >= 11 and d.chance():
        _add_loop(d, graph, body, names, feeds, _carry(graph, body))
    else:
        _add_loop(d, graph, body, names, feeds, [])
        for output in outputs:
            output.type.tensor_type.shape.dim.add()


def _control(d, graph, feeds, name, values):
    """A constant or an input that steers the If or the Loop."""
    first = np.array(values[0])
    if d.chance(0.7):
        graph.initializer.append(numpy_helper.from_array(first, name))
    else:
        element = helper.np_dtype_to_tensor_dtype(first.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, []))
        for feed, value in zip(feeds, values, strict=True):
            feed[name] = np.array(value)
    return name


def _add_if(d, graph, body, names, feeds):
    other = onnx.GraphProto()
    other.CopyFrom(body)
    first = other.output[0]
    op = "Transpose" if d.opset >= 11 else "Identity"  # before that, the shapes must agree
    other.node.append(helper.make_node(op, [first.name], ["flipped"]))
    first.name = "flipped"
    test = _control(d, graph, feeds, "test", d.shuffled([True, False]))
    graph.node.append(helper.make_node("If", [test], names, then_branch=body, else_branch=other))


def _carry(graph, body):
    """An input for each of the body's results, and a weight to start it from."""
    inputs = []
    for output in body.output:
        tensor = output.type.tensor_type
        dtype, rank = helper.tensor_dtype_to_np_dtype(tensor.elem_type), len(tensor.shape.dim)
        inputs.append(helper.make_value_info(f"{output.name}/before", output.type))
        start = numpy_helper.from_array(np.ones([1] * rank, dtype), f"{inputs[-1].name}/start")
        graph.initializer.append(start)
    return inputs


def _add_loop(d, graph, body, names, feeds, carried):
    """The results are carried or else scanned, beside a total and a condition that may end it."""
    scalar = helper.make_tensor_value_info
    kinds = {"turn": TensorProto.INT64, "going": TensorProto.BOOL, "total": TensorProto.INT64}
    body.input.extend(scalar(name, kind, []) for name, kind in kinds.items())
    body.input.extend(carried)
    go_on = d.one_of(("Identity", ["going"]), ("Identity", ["going"]), ("Less", ["turn", "start"]))
    body.node.append(helper.make_node(*go_on, ["go_on"]))
    body.node.append(helper.make_node("Add", ["total", d.one_of("turn", "start")], ["sum"]))
    scanned = list(body.output)
    del body.output[:]
    body.output.extend(
        [scalar("go_on", TensorProto.BOOL, []), scalar("sum", TensorProto.INT64, [])]
    )
    body.output.extend(scanned)
    inputs = [
        _control(d, graph, feeds, "turns", d.shuffled([1, 3])),
        _control(d, graph, feeds, "go", [True, True]),
        _control(d, graph, feeds, "start", [1, 0]),
        *(f"{value.name}/start" for value in carried),
    ]
    graph.node.append(helper.make_node("Loop", inputs, ["last", *names], body=body))
    graph.output.append(scalar("last", TensorProto.INT64, []))
