import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of, reasons, rewritten
from tests.judge import assert_valid, parse, run_in_onnxruntime
from workbench.engine.ir.graph import all_nodes


def branch(condition, then, otherwise, name="y"):
    return (
        f"{name} = If({condition}) <then_branch = t () => (float[] {name}t) {{ {then} }}, "
        f"else_branch = e () => (float[] {name}e) {{ {otherwise} }}>"
    )


def loop(body, count="#3", results="y", given="float[2] next", starts="x", carried="float[2] h"):
    return (
        f"{results} = Loop({count}, #True, {starts}) <body = step (int64 i, bool more, {carried})"
        f" => (bool again, {given}) {{ {body} }}>"
    )


def every_op(graph):
    return [node.op_type for node in all_nodes(graph) if node.op != "Constant"]


def test_nested_ifs_on_shapes_are_inlined():
    inner = branch("flat", "ut = Sin(x)", "ue = Cos(x)", "u")
    outer = branch("wide", f"flat = Equal(width, #1) {inner} yt = Abs(u)", "ye = Neg(x)")
    body = f"s = Shape(x) width = Gather(s, #1) wide = Greater(width, #2) {outer}"
    assert every_op(rewritten(model_of("float[N,4] x", body))) == ["Cos", "Abs"]


def test_an_if_on_a_dynamic_size_stays():
    body = "s = Shape(x) n = Gather(s, #0) c = Equal(n, #1)" + branch(
        "c", "yt = Sin(x)", "ye = Cos(x)"
    )
    model = model_of("float[N,4] x", body)
    assert "If" in rewritten(model).ops
    assert "only at run time" in reasons(model, "inline_constant_if")


def test_a_branch_may_give_an_outer_value_or_a_constant():
    body = branch("c", "yt = Add(x, #0.0)", "ye = Add(#[1.0, 2.0], #1.0)")
    graph = rewritten(model_of("float[2] x, bool c", body))
    assert "Add" not in every_op(graph)


def test_names_inside_an_inlined_branch_may_be_used_again_later():
    first = branch("#True", "tmp = Sin(x) ut = Abs(tmp)", "ue = Neg(x)", "u")
    model = model_of("float[2] x", f"{first} tmp = Cos(x) y = Add(u, tmp)")
    assert rewritten(model, "inline_constant_if").ops == ["Sin", "Abs", "Cos", "Add"]


def test_a_value_that_never_changes_is_no_longer_carried():
    body = loop(
        "again = Identity(more) same = Identity(g) e = Exp(g) next = Mul(h, e)",
        "n", "z, y", "float[2] same, float[2] next", "w, x", "float[2] g, float[2] h",
    )  # fmt: skip
    model = model_of("float[2] x, float[2] w, int64 n", body, "y, z")
    graph = rewritten(model, "loop_invariant_elimination")
    (host,) = (node for node in graph.nodes if node.bodies)
    assert (len(host.inputs), host.bodies["body"].ops) == (3, ["Identity", "Mul"])


def test_what_may_fail_stays_in_a_loop_that_may_not_run():
    body = "again = Identity(more) e = Gather(x, at) next = Mul(h, e)"
    model = model_of("float[2] x, int64 at, int64 n", loop(body, "n"))
    assert wb.optimize(model, check=False).graph.ops == ["Loop"]
    assert "may not run at all" in reasons(model, "loop_invariant_elimination")
    model = model_of("float[2] x, int64 at", loop(body))
    assert wb.optimize(model, check=False).graph.ops == ["Gather", "Loop"]


def test_random_ops_stay_in_their_loop():
    model = model_of(
        "float[2] x", loop("again = Identity(more) e = RandomNormalLike(x) next = Add(h, e)")
    )
    for passes in (None, ["unroll_loop"]):
        assert wb.optimize(model, passes, check=False).graph.ops == ["Loop"]


@pytest.mark.parametrize(
    ("count", "condition", "turns"),
    [("#3", "Identity(more)", 3), ("#9", "Less(i, #1)", 2), ('""', "Less(i, #3)", 4)],
)
def test_unrolling_a_loop_with_stacked_results(count, condition, turns):
    body = f"again = {condition} f = Cast<to = 1>(i) next = Add(h, f) row = Sin(next)"
    model = model_of("float[2] x", loop(body, count, "y, z", "float[2] next, float[2] row"), "y, z")
    graph = rewritten(model, "unroll_loop")
    assert (graph.ops.count("Sin"), graph.outputs[1].shape) == (turns, (turns, 2))


@pytest.mark.parametrize(
    ("count", "condition", "reason"),
    [
        ("n", "Identity(more)", "trip count"),
        ("#3", "Less(i, n)", "stop early"),
        ("#99", "Identity(more)", "max_iterations"),
    ],
)
def test_loops_that_cannot_be_unrolled(count, condition, reason):
    model = model_of("float[2] x, int64 n", loop(f"again = {condition} next = Sin(h)", count))
    assert rewritten(model, "unroll_loop").ops == ["Loop"]
    assert reason in reasons(model, "unroll_loop")


def test_unrolling_a_backward_scan():
    body = """y, z = Scan(x, rows) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = step (float[2] h, float[2] r) => (float[2] next, float[2] out) {
            twice = Add(h, h) next = Sub(twice, r) out = Sin(next)
        }>"""
    graph = rewritten(model_of("float[2] x, float[2,3] rows", body, "y, z"), "unroll_loop")
    assert graph.ops.count("Sin") == 3


def test_nested_functions_with_attributes_are_inlined_and_dropped():
    functions = """
        <domain: "local", opset_import: ["": 18]>
        Leak <a> (v) => (r) { r = LeakyRelu<alpha: float = @a>(v) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice (v) => (r) { t = local.Leak<a = 0.5>(v) r = local.Leak<a = 0.25>(t) }"""
    model = model_of("float[N] x", "t = local.Twice(x) y = local.Twice(t)", functions=functions)
    graph = rewritten(model, "inline_functions")
    assert graph.ops == ["LeakyRelu"] * 4
    assert not graph.to_onnx().functions


@pytest.mark.parametrize(
    ("split", "ops"),
    [
        ("SplitToSequence<axis = 1>(x, #2)", ["Split"]),
        ("SplitToSequence<axis = 1>(x, #[4, 1])", ["Split"]),
        ("SplitToSequence<axis = 1, keepdims = 0>(x)", ["Split", "Squeeze", "Squeeze"]),
        ("SplitToSequence(x)", ["SplitToSequence", "SequenceAt", "SequenceAt"]),
        ("SequenceConstruct(x, x)", ["Identity", "Identity"]),
    ],
)
def test_sequences(split, ops):
    model = model_of(
        "float[N,5] x", f"s = {split} y = SequenceAt(s, #0) z = SequenceAt(s, #-1)", "y, z"
    )
    assert rewritten(model, "split_to_sequence_elimination").ops == ops


def test_no_pass_leans_on_the_rank_of_parts_that_runtimes_dispute():
    model = parse("""g (float[2] x) => (float[1] y) <int64 one = {1}, float[1] k = {1}> {
        parts = SplitToSequence<keepdims = 0>(x, one)
        part = SequenceAt(parts, one)
        scaled = Mul(part, k)
        y = Neg(scaled)
    }""")
    y = run_in_onnxruntime(wb.optimize(model).graph, {"x": np.float32([2, 3])})["y"]
    assert y.tolist() == [-3]


def test_a_hoisted_node_is_both_removed_and_added():
    hoist = wb.passes.loop_invariant_elimination
    (step,) = wb.optimize(hoist.example, [hoist], check=False).steps
    assert [node.op for node in (*step.removed, *step.added)] == ["Sigmoid", "Sigmoid"]


def test_casts_that_cancel_are_not_both_put_before_a_loop():
    body = (
        "again = Identity(more) wide = Cast<to = 11>(x) back = Cast<to = 1>(wide) "
        "next = Add(h, back) row = Sin(next)"
    )
    model = model_of("float[2] x", loop(body, "#3", "y, z", "float[2] next, float[2] row"), "y, z")
    assert rewritten(model, "loop_invariant_elimination").ops == ["Cast", "Loop"]


def test_a_body_inside_an_unrolled_loop_is_copied_for_each_iteration():
    graph = parse("""g (float[2] x, bool c) => (float[2] y) <int64 count = {2}, bool go = {1}> {
        y = Loop(count, go, x) <
        body = step (int64 i, bool more, float[2] h) => (bool on, float[2] r) {
            on = Identity(more)
            r = If(c) <
                then_branch = twice () => (float[2] a) <float two = {2}> { a = Mul(h, two) },
                else_branch = minus () => (float[2] b) { b = Sub(h, x) }
            >
        }>
    }""")
    result = wb.optimize(graph, ["unroll_loop"]).graph
    assert result.ops.count("If") == 2
    assert_valid(result)
    for c, expected in ((True, [4, 12]), (False, [-1, -3])):
        feeds = {"x": np.float32([1, 3]), "c": np.array(c)}
        assert run_in_onnxruntime(result, feeds)["y"].tolist() == expected
