import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.builder.support import assert_computes, assert_refused, fed, floats
from tests.judge import assert_valid

X, Y = floats(2, 3, 4), floats(2, 3, 4, seed=1)


def interleaved(arrays, axis):
    shape = list(arrays[0].shape)
    shape[axis] *= len(arrays)
    result = np.empty(shape, "f")
    for offset, array in enumerate(arrays):
        np.moveaxis(result, axis, 0)[offset :: len(arrays)] = np.moveaxis(array, axis, 0)
    return result


@pytest.mark.parametrize(
    ("opset", "shape"),
    [(7, X.shape), (10, X.shape), (24, X.shape), (13, ["N", 3, "W"]), (24, None)],
)
def test_square_stack_linear_and_interleave(opset, shape):
    b, W, bias = wb.Builder(opset=opset), floats(5, 4), floats(5)
    x, y = b.input("x", shape), b.input("y", shape)
    cases = [(b.Square(x), X**2), (b.Linear(x, W, bias), X @ W.T + bias), (b.Linear(x, W), X @ W.T)]
    cases += [(b.Stack(x, y, x, axis=a), np.stack([X, Y, X], a)) for a in (0, 2, 3, -1, -4)]
    cases += [(b.Interleave([x, y], axis=a), interleaved([X, Y], a)) for a in (0, 1, 2, -1, -2)]
    outputs, expected = zip(*cases, strict=True)
    assert b.build(*outputs).ops == ["Square", *["Linear"] * 2, *["Stack"] * 5, *["Interleave"] * 5]
    if shape == X.shape:
        assert [y.shape for y in outputs] == [array.shape for array in expected]
    assert_computes(b, outputs, {"x": X, "y": Y}, expected)


@pytest.mark.parametrize("shape", [(4,), (2, 4), (2, 1, 3, 4)])
def test_linear_at_any_rank(shape):
    b = wb.Builder()
    y = b.Linear(fed(b, x=floats(*shape)), W=floats(5, 4), b=floats(5))
    assert b.node(y).op == "workbench.Linear"
    assert_computes(b, y, {"x": floats(*shape)}, floats(*shape) @ floats(5, 4).T + floats(5))


def test_composites_at_opset_6():
    b = wb.Builder(opset=6)
    graph = b.build(b.L1Loss(b.Linear(fed(b, x=X), floats(5, 4), floats(5)), name="y"))
    assert_valid(graph)
    expected = np.abs(X @ floats(5, 4).T + floats(5)).mean()
    np.testing.assert_allclose(graph.run({"x": X})["y"], expected, rtol=1e-5)


@pytest.mark.parametrize("opset", [7, 24])
def test_subsample_takes_whole_strides_only(opset):
    b, array = wb.Builder(opset=opset), floats(10, 9, 8, 7)
    x = fed(b, x=array)
    outputs = b.Subsample(x, strides=[2, 3, 4, 5]), b.Subsample(x, [1, 1, 1, 9])
    assert outputs[0].shape == (5, 3, 2, 1)
    assert_computes(b, outputs, {"x": array}, [array[::2, ::3, ::4, :5:5], array[..., :0]])


def random_index(rng, shape):
    """A numpy index, and the same as StridedSlice's arguments."""
    kinds = list(rng.choice(["slice", "slice", "shrink_axis"], rng.integers(1, len(shape) + 1)))
    for extra in ("new_axis", "new_axis", "ellipsis"):
        if rng.random() < 0.4:
            kinds.insert(rng.integers(len(kinds) + 1), extra)
    begin, end = rng.integers(-7, 8, (2, len(kinds)))
    begin = np.where(np.array(kinds) == "shrink_axis", rng.integers(-2, 2), begin)
    strides = rng.choice([-2, -1, 1, 1, 2, 3], len(kinds))
    no_begin, no_end = rng.random((2, len(kinds))) < 0.5
    key = tuple(
        {"new_axis": None, "ellipsis": ..., "shrink_axis": begin[i]}.get(
            kind,
            slice(None if no_begin[i] else begin[i], None if no_end[i] else end[i], strides[i]),
        )
        for i, kind in enumerate(kinds)
    )
    masks = {
        f"{k}_mask": [kind == k for kind in kinds] for k in ("new_axis", "shrink_axis", "ellipsis")
    }
    return key, (begin, end, strides), masks | {"begin_mask": no_begin, "end_mask": no_end}


def test_strided_slice_is_numpys_indexing():
    b, rng, array = wb.Builder(), np.random.default_rng(0), floats(2, 4, 5, 3)
    x = fed(b, x=array)
    cases = [random_index(rng, array.shape) for _ in range(40)]
    outputs = [b.StridedSlice(x, *bounds, **masks) for _, bounds, masks in cases]
    expected = [array[key] for key, _, _ in cases]
    assert [y.shape for y in outputs] == [array.shape for array in expected]
    assert_computes(b, outputs, {"x": array}, expected)


def test_strided_slice_with_bit_masks_and_bounds_known_at_run_time():
    b = wb.Builder()
    feeds = {"x": X, "begin": np.array([1, 9, 1], "int32"), "end": np.array([0, 2, 3], "int32")}
    y = b.StridedSlice(*fed(b, **feeds), begin_mask=0b010, shrink_axis_mask=0b001)
    assert b.node(y).attributes == {"begin_mask": [0, 1], "shrink_axis_mask": [1]}
    assert_computes(b, y, feeds, X[1, :2, 1:3])


@pytest.mark.parametrize(("pad_value", "opset"), [(0, 24), (1, 24), (1, 9)])
def test_binary_conv_counts_agreeing_bits(pad_value, opset):
    b, bits, kernel = wb.Builder(opset=opset), floats(1, 3, 8, 7) > 0, floats(4, 3, 2, 3) > 0
    x = fed(b, x=bits.astype("f"))
    settings = {"strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
    y = b.BinaryConv(x, b.weight(kernel), **settings, pad_value=pad_value)
    padded = np.pad(bits, [(0, 0), (0, 0), (1, 2), (0, 1)], constant_values=pad_value)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 5), (2, 3))[:, :, ::2, ..., ::2]
    agreeing = (windows[:, None] == kernel[None, :, :, None, None]).sum((2, 5, 6))
    assert_computes(b, y, {"x": bits.astype("f")}, 2 * agreeing - kernel[0].size)


@pytest.mark.parametrize("opset", [11, 24])
@pytest.mark.parametrize(
    ("reduction", "reduce"), [("mean", np.mean), ("Sum", np.sum), ("none", None), (None, None)]
)
def test_losses(reduction, reduce, opset):
    b, array = wb.Builder(opset=opset), floats(10, 2, 3)
    feeds = {
        "x": array,
        "p": np.abs(array) + 0.1,
        "first": np.array([[0, 9, 4], [2, 2, 7]], "int32"),
    }
    feeds["last"] = np.arange(20).reshape(10, 2) % 3
    x, p, first, last = fed(b, **feeds)
    outputs = [
        b.IdentityLoss(x, reduction=reduction),
        b.L1Loss(x, scale=0.1, reduction=reduction),
        b.NllLoss(p, first, axis=0, reduction=reduction),
        b.NllLoss(p, last, reduction=reduction),
    ]
    expected = [array, 0.1 * np.abs(array)]
    expected.append(-np.log(np.take_along_axis(feeds["p"], feeds["first"][None], 0))[0])
    expected.append(-np.log(np.take_along_axis(feeds["p"], feeds["last"][..., None], 2))[..., 0])
    shapes = [()] * 4 if reduce else [(10, 2, 3), (10, 2, 3), (2, 3), (10, 2)]
    assert [y.shape for y in outputs] == shapes
    assert_computes(b, outputs, feeds, list(map(reduce or np.asarray, expected)))


def test_mistakes_with_the_built_in_composites():
    b = wb.Builder()
    x = fed(b, x=X)
    assert_refused(b, lambda: b.Square(x, x), "Square(x: float32[2,3,4], x", "too many")
    assert_refused(b, lambda: b.Stack(), "at least 1")
    assert_refused(b, lambda: b.Stack(x, floats(2, 3)), "same shape")
    assert_refused(b, lambda: b.Stack(x, axis=4), "-4 to 3")
    assert_refused(b, lambda: b.Stack(x, axes=1), "Did you mean 'axis'?")
    assert_refused(b, lambda: b.Interleave(x, x, axis="last"), "one integer")
    assert_refused(b, lambda: b.Linear(x, floats(4, 5)), "4 features", "expects 5")
    assert_refused(b, lambda: b.Linear(x, None), "input W is needed")
    assert_refused(b, lambda: b.Linear(x, floats(5, 4), floats(7, 1, 1, 5)), "b must broadcast")
    assert_refused(b, lambda: b.Subsample(x, [2, 2]), "each axis")
    assert_refused(b, lambda: b.StridedSlice(x, [0], [1, 1]), "one known length")
    assert_refused(b, lambda: b.L1Loss(x, reduction="max"), "mean, sum, none")
    assert_refused(b, lambda: b.NllLoss(x, [0, 1]), "[2,3]")
    assert_refused(b, lambda: b.NllLoss(x, x), "integers")


@wb.function
def Gate(b, x, bias=None, slope=1.0):
    """x · sigmoid(slope · x + bias)."""
    return x * b.Sigmoid(slope * x if bias is None else slope * x + bias)


def gate(x, bias=0, slope=1):
    return x / (1 + np.exp(-slope * x - bias))


def test_a_function_is_one_node_with_its_attributes():
    b = wb.Builder()
    x, y = fed(b, x=X, y=Y)
    outputs = [Gate(x), Gate(y, name="second", device=1), b.Gate(x, y), Gate(b, x, slope=2.0)]
    graph = b.build(*outputs)
    assert graph.ops == ["Gate"] * 4 and graph.nodes[1].name == "second"
    assert graph.nodes[3].attributes == {"slope": 2.0} and "sigmoid" in b.Gate.__doc__
    functions = graph.to_onnx().functions
    assert [(f.domain, f.name) for f in functions] == [("workbench", "Gate")] * 3
    assert_computes(b, outputs, {"x": X, "y": Y}, [gate(X), gate(Y), gate(X, Y), gate(X, 0, 2)])


def test_functions_nest_capture_and_give_several_outputs():
    b = wb.Builder()
    x, w = fed(b, x=X), b.weight(Y, "w")

    @wb.function(name="Block")
    def block(value, *, flip):
        scaled = Gate(value * w) + b.weight(floats(4))
        return b.If(flip, then_branch=lambda: -scaled, else_branch=lambda: scaled), value, value

    outputs = block(x, flip=True)
    assert b.build(*outputs).ops == ["Block"] and b.weights == [w]
    assert_computes(b, outputs, {"x": X}, [-gate(X * Y) - floats(4), X, X])


def test_a_custom_op_in_a_function_keeps_its_declared_type():
    b = wb.Builder()
    y = wb.function(lambda b, x: -b.custom("Opaque", x, outputs=[("int32", [7])]))(fed(b, x=X))
    assert str(y.type) == "int32[7]"


def test_a_namesake_does_not_pass_for_a_built_in_composite():
    b = wb.Builder()
    x = fed(b, x=X)
    mine = wb.function(lambda x: x + 1, name="Square")(x)
    assert b.node(mine).op != b.node(b.Square(x)).op
    assert_computes(b, mine, {"x": X}, X + 1)


def test_mistakes_with_functions():
    b = wb.Builder()
    x = fed(b, x=X)
    assert_refused(b, lambda: Gate(x, floats(7)), "Gate(x: float32[2,3,4]", "don't broadcast")
    assert_refused(b, lambda: Gate(x, slop=2.0), "Did you mean 'slope'?")
    assert_refused(b, lambda: Gate(X), "needs a value")
    assert_refused(b, lambda: wb.function(lambda x: None)(x), "must return")
    assert_refused(b, lambda: wb.function(3), "takes a function")
    endless = wb.function(lambda x: endless(x))
    assert_refused(b, lambda: endless(x), "over 30 deep")


def test_a_custom_op_with_no_inputs_runs_once_it_has_a_kernel():
    b = wb.Builder()
    attributes = {"backend": "cpu", "language": "text", "source": "hello"}
    declared = [("float32", [2, 3]), (np.int8, (4, 5))]
    outputs = b.custom("Passthrough", domain="test.builder", outputs=declared, **attributes)
    assert [str(y.type) for y in outputs] == ["float32[2,3]", "int8[4,5]"]
    graph = wb.load(b.build(b.Relu(outputs[0], name="y"), outputs[1]).to_onnx())
    assert_valid(graph)
    assert graph.nodes[0].attributes == attributes and graph.nodes[0].output.shape == (2, 3)
    assert wb.optimize(graph).graph.ops == ["Passthrough", "Relu"]
    with pytest.raises(wb.WorkbenchError, match="no kernel"):
        graph.run({})

    @wb.kernel("Passthrough", domain="test.builder")
    def passthrough(backend, language, source):
        return np.full((2, 3), len(source)), np.zeros((4, 5))

    assert graph.run({})["y"].tolist() == [[5] * 3] * 2


def test_a_custom_op_with_attributes_of_each_kind():
    b = wb.Builder()
    attributes = {"output_dim": 8, "spatial_scale": 0.0625, "mode": "bilinear_deformable"}
    inputs = b.input("features", [1, 72, 63, 38]), b.input("rois", ["R", 5])
    y = b.custom(
        "vision.DeformablePSROIPooling",
        *inputs,
        version=2,
        outputs={"pooled": ("float32", ["R", 8, 3, 3])},
        attributes={"name": "clashes with a keyword"},
        **attributes,
    )
    model = b.build(y).to_onnx()
    assert_valid(model)
    (node,) = wb.load(model).nodes
    assert (node.domain, node.output.name, y.shape) == ("vision", "pooled", ("R", 8, 3, 3))
    assert node.attributes == {**attributes, "name": "clashes with a keyword"}
    assert onnx.helper.make_opsetid("vision", 2) in model.opset_import
    assert_refused(b, lambda: b.custom("Op", y), "declare its outputs")
    assert_refused(b, lambda: b.custom("Op", outputs=[3.5]), "(dtype, shape)")
    assert_refused(b, lambda: b.custom("Op", outputs=[y], how={}), "how")
    assert_refused(b, lambda: b.custom("vision.Op", outputs=[y], version=1), "version 2")


@pytest.mark.parametrize("name", ["Add", "Gather", "Constant"])
def test_a_name_that_onnxruntime_misreads_is_refused(name):
    with pytest.raises(wb.WorkbenchError, match=f"My{name}"):
        wb.function(lambda x: x + 1, name=name)


def test_another_standard_name_is_safe():
    b = wb.Builder()
    y = wb.function(lambda x: x + 1, name="Relu")(fed(b, x=X))
    assert_computes(b, y, {"x": X}, X + 1)


def test_a_function_must_be_written_in_python():
    with pytest.raises(wb.WorkbenchError, match="written in Python"):
        wb.function(max)


def test_numpy_numbers_serve_as_masks_versions_and_shapes():
    b = wb.Builder()
    x = fed(b, x=X)
    y = b.StridedSlice(x, [1, 1], [2, 2], begin_mask=np.int64(2))
    assert_computes(b, y, {"x": X}, X[1:2, :2])
    declared = [(np.int8, np.array([4, 5]))]
    assert b.custom("Op", inputs=x, version=np.int64(2), outputs=declared).shape == (4, 5)


def test_subsample_keeps_a_symbolic_size():
    b = wb.Builder()
    y = b.Subsample(b.input("x", ["N", 3]), [3, 2])
    assert y.shape == ("N//3", 1)
    for rows in (2, 3, 7):
        x = floats(rows, 3)
        assert_computes(b, y, {"x": x}, x[: rows // 3 * 3 : 3, :1])
