"""Small models for the tests of the file layer, made with onnx.helper alone."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

EXTENSIONS = (".onnx", ".json", ".textproto", ".onnxtxt")


def info(name, shape=(4,), element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def make_model(nodes, inputs, outputs, weights=None, opset=21, **fields):
    tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, tensors)
    fields.setdefault("ir_version", 10)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], **fields)


def parse_model(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "f": 1]>{text}')


def abc_model():
    """(A + B) * C."""
    nodes = [
        helper.make_node("Add", ["A", "B"], ["sum"], name="add"),
        helper.make_node("Mul", ["sum", "C"], ["y"], name="mul"),
    ]
    return make_model(nodes, [info("A"), info("B"), info("C")], [info("y")])


ABC_FEEDS = dict(zip("ABC", np.arange(1, 13, dtype=np.float32).reshape(3, 4), strict=True))


def weighted_model(size=5000, seed=0):
    """x + w + c + (b or -b), with weights at the top level, in a Constant and in subgraphs."""
    w, c, b = np.random.default_rng(seed).standard_normal((3, size), np.float32)

    def branch(op, name):
        node = helper.make_node(op, [name], [f"{name}_out"])
        weight = numpy_helper.from_array(b, name)
        return helper.make_graph([node], name, [], [info(f"{name}_out", [size])], [weight])

    branches = {"then_branch": branch("Identity", "b1"), "else_branch": branch("Neg", "b2")}
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(c, "c")),
        helper.make_node("If", ["flag"], ["b"], **branches),
        helper.make_node("Sum", ["x", "w", "c", "b"], ["y"]),
    ]
    weights = {"w": w, "flag": np.array(True)}
    return make_model(nodes, [info("x", [size])], [info("y", [size])], weights), w + c + b


def nested_ifs(depth):
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y0"])], "g0", [], [info("y0")])
    model = make_model([], [info("x"), info("flag", [], TensorProto.BOOL)], [])
    target = model.graph
    for level in range(depth, 0, -1):  # from the outside in, since protobuf won't copy deep ones
        target.output.append(info(f"y{level}"))
        node = target.node.add(op_type="If", input=["flag"], output=[f"y{level}"])
        node.attribute.append(helper.make_attribute("else_branch", graph))
        target = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        target.name = f"g{level}"
    target.CopyFrom(graph)
    return model


def saved(graph, folder, extension=".onnx"):
    path = folder / f"model{extension}"
    graph.save(path)
    return path


def model_with_everything():
    model = parse_model("""g (float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}, float[4] t> {
        t = f.Twice(x)   y = Sum(t, w, sparse) }
        <domain: "f", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }""")
    graph = model.graph
    values = numpy_helper.from_array(np.array([7], np.float32), "sparse")
    indices = numpy_helper.from_array(np.array([2]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    graph.quantization_annotation.add(tensor_name="t")
    model.training_info.add().algorithm.name = "step"
    parts = [model, graph, *graph.node, *graph.input, *graph.value_info, *graph.initializer]
    for part in (*parts, *model.functions):
        part.doc_string = "About it"
        part.metadata_props.add(key="k", value="v")
        part.MergeFromString(b"\xf8\x07\x2a")  # field 127, which ONNX does not define
    return model


def calling_functions(bodies):
    header = '<domain: "f", opset_import: ["": 21, "f": 1]>'
    functions = (f"{header} F{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies))
    return parse_model(f"g (float[4] x) => (float[4] y) {{ y = f.F0(x) }} {' '.join(functions)}")
