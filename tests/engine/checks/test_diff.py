import random

import numpy as np
import onnx
import pytest

import workbench as wb
from benchmarks.faults import score_generated
from benchmarks.planting import disguise, generated
from tests.judge import parse


def graph(body, weights=""):
    return parse(f"g (float[2,2] x, float[2,2] z) => (float[2,2] y) {weights} {{ {body} }}")


def made(found):
    nodes = (found.added, found.removed, found.changed)
    return tuple([node.output.name for node in some] for some in nodes)


@pytest.mark.parametrize("seed", range(5))
def test_names_and_order_are_no_difference(seed):
    other = generated(seed)
    disguise(other.graph, random.Random(seed))
    found = wb.diff(generated(seed), other)
    assert (made(found), bool(found), str(found)) == (([], [], []), False, "No differences.")


@pytest.mark.parametrize(
    ("before", "after", "expected", "words"),
    [
        ("a = Relu(x) y = Neg(a)", "b = Tanh(x) y = Neg(b)", ([], [], ["b"]), "was Relu"),
        ("a = Elu(x) y = Neg(a)", "b = Elu<alpha=0.1>(x) y = Neg(b)", ([], [], ["b"]), "1.0 → 0.1"),
        ("a = Elu(x) y = Neg(a)", "b = Elu<alpha=1.0>(x) y = Neg(b)", ([], [], []), "No diff"),
        ("a = Sub(x, z) y = Neg(a)", "b = Sub(z, x) y = Neg(b)", ([], [], ["b"]), "swapped"),
        ("a = Relu(x) y = Neg(a)", "b = Relu(z) y = Neg(b)", ([], [], ["b"]), "'x' → 'z'"),
        ("a = Relu(x) y = Neg(a)", "y = Neg(x)", ([], ["a"], []), "- Relu"),
        ("y = Neg(x)", "b = Relu(x) y = Neg(b)", (["b"], [], []), "+ Relu"),
        ("a = Relu(x) y = Neg(a)", "y = Neg(z)", ([], ["a"], ["y"]), "input 0"),
        ("s = Sigmoid(x) y = Mul(x, s)", "y = Elu(x)", (["y"], ["s", "y"], []), "2 removed"),
    ],
)
def test_each_kind_of_change(before, after, expected, words):
    found = wb.diff(graph(before), graph(after))
    assert made(found) == expected
    assert words in str(found)


def test_a_constant_node_is_a_weight():
    stored = graph("a = Mul(x, w) y = Neg(a)", "<float w = {2}>")
    same, other = (
        graph(f"c = Constant<value_float={c}>() b = Mul(x, c) y = Neg(b)") for c in (2.0, 3.0)
    )
    assert not wb.diff(stored, same)
    assert made(wb.diff(stored, other)) == ([], [], ["b"])
    assert "2. → 3." in str(wb.diff(stored, other))


def blocks(count, edits):
    lines, last = [], "x"
    for i in range(count):
        block = f"a{i} = Elu({last}) b{i} = Tanh(a{i}) c{i} = Add(b{i}, {last})"
        lines.append(block.replace(*edits.get(i, ("", ""))))
        last = f"c{i}"
    return graph(f"{' '.join(lines)} y = Neg({last})")


def test_several_changes_among_identical_blocks():
    edits = {100: ("Elu", "Elu<alpha=2.0>"), 400: ("Tanh", "Erf"), 700: ("Add(b700", "Add(a700")}
    edits[550] = ("b550 = Tanh(a550)", "n = Neg(a550) b550 = Tanh(n)")
    found = wb.diff(blocks(1000, {}), blocks(1000, edits))
    assert made(found) == (["n"], [], ["a100", "b400", "c700"])


def test_a_change_in_a_body_is_that_node_alone():
    def branching(op, read):
        return parse(f"""g (float[2] x, bool c) => (float[2] y) {{ r = Relu(x) y = If<
            then_branch = t () => (float[2] a) {{ n = {op}(r) a = Add(n, x) }},
            else_branch = e () => (float[2] b) {{ b = Neg({read}) }}>(c) }}""")

    assert made(wb.diff(branching("Neg", "x"), branching("Abs", "x"))) == ([], [], ["n"])
    assert made(wb.diff(branching("Neg", "x"), branching("Neg", "r"))) == ([], [], ["b"])


def test_a_change_in_a_function_is_its_call():
    def calling(body):
        return parse(f"""<ir_version: 10, opset_import: ["": 18, "my": 1]>
            g (float[2] x) => (float[2] y) {{ r = my.F(x) y = Neg(r) }}
            <domain: "my", opset_import: ["": 18]> F (a) => (b) {{ {body} }}""")

    assert not wb.diff(calling("t = Tanh(a) b = Sub(a, t)"), calling("u = Tanh(a) b = Sub(a, u)"))
    found = wb.diff(calling("t = Tanh(a) b = Sub(a, t)"), calling("t = Tanh(a) b = Sub(t, a)"))
    assert made(found) == ([], [], ["r"])


def test_the_interface_is_noted():
    ports = "g (float[{}] x) => (float[2] {}, float[2] {}) {{ {} = Relu(x) {} = Neg(x) }}"
    before = parse(ports.format(2, *"abab"))
    assert "'a' is now called 'c'" in str(
        renamed := wb.diff(before, parse(ports.format(2, *"cbcb")))
    )
    assert not renamed
    assert wb.diff(before, parse(ports.format("N", *"abab")))
    assert wb.diff(before, parse(ports.format(2, *"abba")))


def test_a_missing_weights_file_is_said_and_the_rest_compared(tmp_path):
    def model(op):
        b = wb.Builder()
        product = b.MatMul(b.input("x", [2, 32]), b.weight(np.ones((32, 32), np.float32), "w"))
        return b.build(getattr(b, op)(product)).to_onnx()

    onnx.save(model("Relu"), tmp_path / "a.onnx", save_as_external_data=True, location="a.data")
    (tmp_path / "a.data").unlink()
    found = wb.diff(tmp_path / "a.onnx", model("Tanh"))
    assert [node.op_type for node in found.changed] == ["Tanh"]
    assert "could not be read" in str(found)


def test_planted_faults_are_found_and_named():
    counts = score_generated(range(20))
    assert counts["exact"] == counts["planted"] == 20
    assert counts["named"] == counts["caught"] == counts["altering"] >= 10


def test_a_fusion_is_removed_and_added_nodes_and_no_changed_ones():
    block = wb.examples.transformer_block()
    fused = wb.optimize(block, ["fuse_layernorm_or_instancenorm"], check=False).graph
    found = wb.diff(block.to_onnx(), fused.to_onnx())
    assert ([node.op_type for node in found.added], found.changed) == (
        ["LayerNormalization"] * 2,
        (),
    )


def test_swapped_operands_whose_branches_start_alike():
    branches = "p = Neg(x) q = Neg(x) a = Add(z, p) b = Add(x, q)"
    before, after = (graph(f"{branches} y = Sub({order})") for order in ("a, b", "b, a"))
    assert made(wb.diff(before, after)) == ([], [], ["y"])
