"""The groups of ops, against ONNX's definitions and onnxruntime."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import node_cases, run_in_onnxruntime
from tests.versions import needs
from workbench.engine.ir import traits

GROUPS = {name: ops for name, ops in vars(traits).items() if name.endswith("_OPS")}
STANDARD = {f"{op.domain}.{op.name}".lstrip(".") for op in onnx.defs.get_all_schemas()}


@needs(opset=29)
@pytest.mark.parametrize("name", [*GROUPS, "FLOPS_PER_ENTRY"])
def test_a_group_holds_only_ops_that_onnx_defines(name):
    assert set(getattr(traits, name)) - STANDARD == set()


@pytest.mark.parametrize("op", sorted(traits.BINARY_OPS - {"BitShift", "StringConcat"}))
def test_an_op_is_commutative_just_if_its_operands_may_be_swapped(op):
    dtype = "bool" if op in ("And", "Or", "Xor") else "int32"
    b = wb.Builder(opset=18)
    x, y = b.input("x", [3], dtype), b.input("y", [3], dtype)
    graph = b.build(getattr(b, op)(x, y), getattr(b, op)(y, x))
    numbers = ([1, 0, 1], [0, 0, 1]) if dtype == "bool" else ([2, 7, 3], [5, 3, 3])
    feeds = {name: np.array(given, dtype) for name, given in zip("xy", numbers, strict=True)}
    straight, swapped = run_in_onnxruntime(graph, feeds).values()
    assert np.array_equal(straight, swapped) == (op in traits.COMMUTATIVE_OPS)


@pytest.mark.xdist_group("node cases")
def test_an_op_that_moves_data_gives_only_entries_of_its_first_input():
    seen = set()
    for case in node_cases():
        (first, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        if not others and first.op_type in traits.MOVING_OPS and isinstance(inputs[0], np.ndarray):
            seen.add(first.op_type)
            assert all(np.isin(output, inputs[0]).all() for output in outputs), case.name
    assert seen == traits.MOVING_OPS
