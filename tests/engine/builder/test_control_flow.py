import itertools

import numpy as np
import pytest

import workbench as wb
from tests.engine.builder.support import assert_computes, assert_refused, fed, floats

X = floats(3, 4)
BOOLS = (False, True)


def if_from_functions(b, c, x):
    return b.If(c, then_branch=lambda: x * 2, else_branch=lambda sub: sub.Relu(x))


def if_from_sub_builders(b, c, x):
    then, otherwise = b.subgraph("then"), b.subgraph("else")
    then.output(then.Identity(x) * 2)
    return b.If(c, then_branch=then, else_branch=otherwise.build(otherwise.Relu(x)))


def if_by_position(b, c, x):
    return b.If(c, lambda: x * 2, lambda: b.Relu(x))


@pytest.mark.parametrize("make", [if_from_functions, if_by_position, if_from_sub_builders])
def test_if(make):
    b = wb.Builder()
    y = make(b, b.input("c", [], "bool"), fed(b, x=X))
    assert y.shape == X.shape and b.build(y).ops == ["If"]
    for c, expected in ((True, X * 2), (False, X.clip(0))):
        assert_computes(b, y, {"c": np.array(c), "x": X}, expected)


def test_a_body_uses_outer_constants_and_may_return_anything():
    b = wb.Builder()
    x, k = fed(b, x=X), b.weight([2], "k")
    outputs = b.If(
        b.input("c", [], "bool"),
        then_branch=lambda: (b.TopK(x, k)[0], x, x, 1.0),
        else_branch=lambda: (x[:, :2], -x, b.weight(X), 2.0),
    )
    assert outputs[0].shape == (3, 2)
    assert_computes(b, outputs, {"x": X, "c": np.array(True)}, [-np.sort(-X)[:, :2], X, X, 1])
    assert_computes(b, outputs, {"x": X, "c": np.array(False)}, [X[:, :2], -X, X, 2])


@pytest.mark.parametrize("opset", [11, 24])
def test_loop_carries_and_stacks(opset):
    b = wb.Builder(opset=opset)
    x = fed(b, x=X)

    def body(i, going, total):
        assert (i.dtype, going.dtype, total.shape) == (np.int64, bool, (4,))
        total = total + x[i]
        return going, total, total

    total, sums = b.Loop(3, True, np.zeros(4, "f"), body=body)
    assert (total.shape, sums.shape) == ((4,), (3, 4))
    assert_computes(b, [total, sums], {"x": X}, [X.sum(0), X.cumsum(0)])


def test_a_while_loop_from_a_sub_builder_with_untyped_inputs():
    b = wb.Builder()
    body = b.subgraph()
    _, _, value = (body.input(name) for name in ("i", "going", "value"))
    doubled = value + value
    body.output(doubled < 100.0, doubled)
    y = b.Loop(None, True, b.input("x", []), body=body)
    assert (y.dtype, y.shape) == (np.float32, ())
    assert_computes(b, y, {"x": np.array(3, "f")}, 192)


def test_a_body_never_builds_on_a_size_that_the_loop_changes():
    b, seen = wb.Builder(), []

    def body(i, going, rows):
        seen.append(rows.shape)
        return going, b.Concat(rows, rows, axis=0)

    y = b.Loop(2, True, fed(b, x=X), body=body)
    assert seen[-1] == y.shape == (None, 4)
    assert_computes(b, y, {"x": X}, np.tile(X, (4, 1)))


def test_bodies_nest_and_hold_composites():
    b = wb.Builder()
    x = fed(b, x=X)

    def outer(i, going, total):
        def inner(j, going, total):
            entry = x[i, j]
            step = b.If(entry > 0, then_branch=lambda: b.Square(entry), else_branch=lambda: -entry)
            return going, total + step

        return going, b.Loop(4, True, total, body=inner)

    y = b.Loop(3, True, 0.0, body=outer)
    assert b.build(y).ops == ["Loop"]
    assert_computes(b, y, {"x": X}, np.where(X > 0, X * X, -X).sum())


def test_scan_with_every_axis_and_direction():
    b, array = wb.Builder(), floats(2, 3, 4)
    x, outputs, expected = fed(b, x=array), [], []
    for source, target, back_in, back_out in itertools.product(
        (0, 1, -1), (0, 2, -2), BOOLS, BOOLS
    ):
        steps = np.moveaxis(array, source, 0)[:: -1 if back_in else 1]
        outputs += b.Scan(
            np.zeros(steps.shape[1:], "f"),
            x,
            body=lambda total, row: (total + row, total * row),
            scan_input_axes=[source],
            scan_output_axes=[target],
            scan_input_directions=[back_in],
            scan_output_directions=[back_out],
        )
        products = ((steps.cumsum(0) - steps) * steps)[:: -1 if back_out else 1]
        expected += [steps.sum(0), np.moveaxis(products, 0, target)]
    assert [y.shape for y in outputs] == [array.shape for array in expected]
    assert_computes(b, outputs, {"x": array}, expected)


def test_sequence_map():
    b = wb.Builder()
    rows = b.SplitToSequence(fed(b, x=X))
    y = b.ConcatFromSequence(b.SequenceMap(rows, body=lambda row: row * 2), axis=0)
    assert_computes(b, y, {"x": X}, X * 2)


def test_mistakes_in_bodies():
    b, leaked = wb.Builder(), []
    x, c = fed(b, x=X, c=np.array(True))

    def branch(then, otherwise=lambda: x, condition=c):
        return lambda: b.If(condition, then_branch=then, else_branch=otherwise)

    assert_refused(b, branch(lambda: x @ x), "If(c: bool[])", "MatMul(x: float32[3,4]")
    assert_refused(b, branch(lambda: (x, x)), "number of outputs")
    assert_refused(b, branch(lambda: x > 0), "bool and float32")
    assert_refused(b, branch(lambda: None), "must return")
    assert_refused(b, branch(lambda p, q: x), "must take 0 values")
    assert_refused(b, branch(x), "must be a function")
    assert_refused(b, branch(lambda: x, None), "else_branch")
    assert_refused(b, branch(lambda: x, condition=x), "single bool")
    assert_refused(b, branch(lambda: b.input("z", [1])), "parameters")
    assert_refused(b, branch(b.undo), "inside a body")
    assert_refused(b, lambda: b.Loop(3, c, x, body=lambda v: v), "must take 3 values")
    assert_refused(b, lambda: b.Loop(3, c, x, body=lambda i, go, v: (v, v)), "condition")
    assert_refused(b, lambda: b.Loop(3, c, x, body=lambda i, go, v: (go, v > 0)), "carried")
    assert_refused(b, lambda: b.Scan(x, x, body=lambda s, r: s), "num_scan_inputs")
    assert_refused(b, lambda: b.Scan(x, body=lambda r: r, scan_input_axes=[2]), "out of range")
    body = b.subgraph()
    body.output(body.input("row") @ floats(5, 5))
    assert_refused(b, lambda: b.Scan(x, body=body), "in body, MatMul", "4 columns")
    branch(lambda: leaked.append(-x) or leaked[0])()
    assert_refused(b, lambda: b.Relu(leaked[0]), "not a value of this graph")
    assert_refused(b, lambda: x + leaked[0], "finished")


def test_an_error_of_pythons_own_in_a_body_leaves_the_builder_whole():
    b = wb.Builder()
    x = fed(b, x=X)
    with pytest.raises(ZeroDivisionError):
        b.If(True, then_branch=lambda: -x * (1 / 0), else_branch=lambda: x)
    assert b.build(-x).ops == ["Neg"] and len(b.nodes) == 1


def test_nesting_has_a_limit():
    b = wb.Builder()
    x = fed(b, x=X)

    def endless():
        return b.If(True, then_branch=endless, else_branch=lambda: x)

    assert_refused(b, endless, "over 30 deep")


def parts(array, axis, size, reverse=False):
    return np.split(array, array.shape[axis] // size, axis)[:: -1 if reverse else 1]


@pytest.mark.parametrize("op", ["Concat", "Add", "Mul"])
def test_iterate_in_either_direction(op):
    b, feeds = wb.Builder(), {"even": np.arange(0, 8, 2, "f"), "odd": np.arange(1, 8, 2, "f")}
    even, odd = fed(b, **feeds)
    compute = {"Concat": np.append, "Add": np.add, "Mul": np.multiply}[op]
    outputs, expected = [], []
    for first, second, out in itertools.product(BOOLS, repeat=3):
        outputs.append(
            b.iterate(
                lambda p, q: getattr(b, op)(p, q, **({"axis": 0} if op == "Concat" else {})),
                b.sliced(even, reverse=first),
                b.sliced(odd, 0, -1, 0, -1, 1) if second else b.sliced(odd, 0, 0, -1, 1, 1),
                outputs=[b.concatenated(0, reverse=out)],
            )
        )
        made = map(compute, parts(feeds["even"], 0, 1, first), parts(feeds["odd"], 0, 1, second))
        expected.append(np.concatenate(list(made)[:: -1 if out else 1]))
    if op == "Concat":
        assert expected[0].tolist() == list(range(8))
        assert expected[1].tolist() == [6, 7, 4, 5, 2, 3, 0, 1]
    assert_computes(b, outputs, feeds, expected)


@pytest.mark.parametrize(("back_in", "back_out"), list(itertools.product(BOOLS, BOOLS)))
def test_iterate_as_an_rnn(back_in, back_out):
    b, feeds = wb.Builder(), {"data": floats(8, 16, 32), "state": floats(8, 24, 1)}
    U, W, V = floats(1, 24, 24) / 5, floats(1, 24, 32) / 5, floats(1, 64, 24)
    data, state = fed(b, **feeds)

    def cell(x, h):
        h = b.Tanh(U @ h + W @ b.Transpose(x, perm=[0, 2, 1]))
        return h, V @ h

    outputs = b.iterate(
        cell,
        b.sliced(data, axis=1, reverse=back_in),
        b.carried(state),
        outputs=[b.last(0), b.concatenated(1, axis=1, reverse=back_out)],
    )
    assert [y.shape for y in outputs] == [(8, 24, 1), (8, 1024, 1)]
    h, ys = feeds["state"], []
    for x in parts(feeds["data"], 1, 1, back_in):
        h = np.tanh(U @ h + W @ x.transpose(0, 2, 1))
        ys.append(V @ h)
    assert_computes(b, outputs, feeds, [h, np.concatenate(ys[:: -1 if back_out else 1], 1)])


@pytest.mark.parametrize(("end", "length"), [(39, 40), (-1, 40), (38, 38), (-2, 38)])
def test_iterate_in_parts_of_two_with_body_inputs_of_unknown_rank(end, length):
    b = wb.Builder()
    feeds = {"X": floats(32, 40, 10), "Y": floats(32, 40, 10, seed=1), "M": floats(32, 2, 10)}
    x, y, m = fed(b, **feeds)
    body = b.subgraph()
    xi, yi, mi = (body.input(name, None) for name in ("xi", "yi", "mi"))
    body.output((xi + yi) * mi)
    sliced = [b.sliced(value, axis=1, start=0, end=end, stride=2, part_size=2) for value in (x, y)]
    wanted = [b.last(0), b.concatenated(0, axis=1)]
    outputs = b.iterate(body, *sliced, b.invariant(m), outputs=wanted, name="loop")
    assert [value.shape for value in outputs] == [(32, 2, 10), (32, length, 10)]
    inner = [node for node in b.node("loop").bodies["body"].nodes if node.output.dtype == "f"]
    assert {node.output.shape for node in inner} == {(32, 2, 10)}
    whole = ((feeds["X"] + feeds["Y"]) * np.tile(feeds["M"], (1, 20, 1)))[:, :length]
    assert_computes(b, outputs, feeds, [whole[:, -2:], whole])
    assert b.node("loop").iteration == {
        "inputs": [
            *[{"kind": "sliced", "axis": 1, "start": 0, "end": end, "stride": 2, "part_size": 2}]
            * 2,
            {"kind": "invariant"},
        ],
        "outputs": wanted,
    }


def test_iterate_as_a_relu_rnn():
    b, feeds = wb.Builder(), {"x": floats(32, 40, 10), "h": floats(32, 1, 64)}
    weights = floats(64, 64) / 10, floats(10, 64), floats(64)
    x, start = fed(b, **feeds)
    outputs = b.iterate(
        lambda x, h, WH, WX, bias: b.Relu(h @ WH + x @ WX + bias),
        *(b.sliced(x, axis=1), b.carried(start), *map(b.weight, weights)),
        outputs=[b.last(), b.concatenated(axis=1)],
    )
    states = [feeds["h"]]
    for part in parts(feeds["x"], 1, 1):
        states.append((states[-1] @ weights[0] + part @ weights[1] + weights[2]).clip(0))
    assert_computes(b, outputs, feeds, [states[-1], np.concatenate(states[1:], 1)])


def test_iterate_as_an_lstm_with_two_carried_states():
    def cell(x, h, c, W, R, sigmoid, tanh):
        gates = x[:, 0] @ W + h @ R
        i, o, f, g = (gates[:, k * 6 : k * 6 + 6] for k in range(4))
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return c, sigmoid(o) * tanh(c)

    b, feeds = (
        wb.Builder(),
        {"x": floats(32, 10, 8), "h": floats(32, 6), "c": floats(32, 6, seed=1)},
    )
    W, R = floats(8, 24), floats(6, 24)
    x, h, c = fed(b, **feeds)
    outputs = b.iterate(
        lambda *values: cell(*values, b.Sigmoid, b.Tanh),
        inputs=[b.sliced(x, axis=1), b.carried(h, 1), b.carried(c, 0), b.weight(W), b.weight(R)],
    )
    h, c = feeds["h"], feeds["c"]
    for part in parts(feeds["x"], 1, 1):
        c, h = cell(part, h, c, W, R, lambda v: 1 / (1 + np.exp(-v)), np.tanh)
    assert_computes(b, outputs, feeds, [c, h])


@pytest.mark.parametrize(
    ("shape", "opset"), [([2, 9], 9), ([2, 9], 24), (["N", "T"], 13), (None, 24)]
)
def test_iterate_with_any_start_stride_and_part(shape, opset):
    b, array = wb.Builder(opset=opset), floats(2, 9)
    x = b.input("x", shape)
    cases = [
        ({"start": 1, "stride": 3}, [1, 4, 7]),
        ({"stride": 2, "part_size": 3, "end": -3}, [0, 1, 2, 2, 3, 4, 4, 5, 6]),
        ({"part_size": 2, "reverse": True}, [7, 8, 5, 6, 3, 4, 1, 2]),
        ({"start": 6, "end": 2, "stride": -2}, [6, 4, 2]),
        ({"start": 3, "end": 1}, [3, 2, 1]),
    ]
    wanted = [b.concatenated(axis=-1), b.last()]
    outputs, expected = [], []
    for how, taken in cases:
        outputs += b.iterate(lambda part: -part, b.sliced(x, -1, **how), outputs=wanted)
        expected += [-array[:, taken], -array[:, taken[-how.get("part_size", 1) :]]]
    assert_computes(b, outputs, {"x": array}, expected)


def test_iterate_keeps_a_named_length_and_can_just_count():
    b = wb.Builder()
    x = b.input("x", ["T", 4])
    same = b.iterate(lambda row: row, b.sliced(x), outputs=[b.concatenated()])
    eightfold = b.iterate(lambda value: value * 2, b.carried(x), count=3)
    assert same.shape == eightfold.shape == ("T", 4)
    assert_computes(b, [same, eightfold], {"x": X}, [X, 8 * X])


def test_mistakes_in_iterate():
    b = wb.Builder()
    x = fed(b, x=X)

    def attempt(*inputs, **keywords):
        return lambda: b.iterate(lambda *values: -values[0], *inputs, **keywords)

    assert_refused(b, attempt(x), "iterate(x: float32[3,4])", "sliced input, or count=")
    assert_refused(b, attempt(b.sliced(x), b.sliced(x, axis=1)), "[3, 4] parts")
    assert_refused(b, attempt(b.sliced(x, axis=2)), "out of range")
    assert_refused(b, attempt(b.sliced(x, end=3)), "from -3 to 2")
    assert_refused(b, attempt(b.sliced(x, part_size=4)), "no part of 4")
    assert_refused(b, attempt(b.sliced(x), outputs=[b.last(1)]), "no output 1")
    assert_refused(b, attempt(b.sliced(x), outputs=[0]), "b.last(...)")
    assert_refused(b, attempt(b.sliced(x), outputs=[b.concatenated(axis=2)]), "out of range")
    assert_refused(b, attempt(b.sliced(x, part_size=10**12)), "no part of")
    assert_refused(b, attempt({"kind": "sliced"}), "b.sliced(...)")
    assert_refused(b, lambda: b.sliced(x, stride=0), "stride")
    assert_refused(b, lambda: b.sliced(x, axis=None), "integer")


def test_iterate_in_long_parts():
    b = wb.Builder()
    x = fed(b, x=floats(500))
    y = b.iterate(b.Neg, b.sliced(x, part_size=200, reverse=True), outputs=[b.concatenated()])
    assert y.shape == (400,)
    assert_computes(b, y, {"x": floats(500)}, -np.append(floats(500)[300:], floats(500)[100:300]))


def test_a_body_may_return_its_inputs_outer_values_constants_and_repeats():
    b, row = wb.Builder(), X[0]
    x, start = fed(b, x=X, start=row)
    outputs = b.Scan(
        *(start, start, start, x),
        body=lambda p, q, r, part: (part, p, r, part, part, q, start, b.weight(row)),
        num_scan_inputs=1,
    )
    tiled = np.tile(row, (3, 1))
    expected = [X[2], X[1], row, X, X, np.stack([row, row, X[0]]), tiled, tiled]
    outputs += b.Loop(3, True, start, -start, body=lambda i, go, p, q: (go, q, p, p, i, start))
    expected += [-row, row, np.stack([row, -row, row]), [0, 1, 2], tiled]
    outputs += b.Scan(start, x, body=lambda h, part: (new := h + part, new), num_scan_inputs=1)
    expected += [row + X.sum(0), row + X.cumsum(0)]
    assert_computes(b, outputs, {"x": X, "start": row}, expected)


@pytest.mark.parametrize(("start", "end"), [(0, -1), (1, -2), (-4, -2), (-5, 4), (-1, 0), (4, -6)])
def test_bounds_from_either_end_of_a_symbolic_axis(start, end):
    rows, stride = floats(7, 2), 1 if start % 7 < end % 7 else -1
    b = wb.Builder()
    sliced = b.sliced(b.input("x", ["T", 2]), start=start, end=end, stride=stride)
    y = b.iterate(lambda row: -row, sliced, outputs=[b.concatenated(0)])
    assert_computes(b, y, {"x": rows}, -rows[np.arange(start % 7, end % 7 + stride, stride)])
    if (start, end) == (0, -1):
        assert b.build(y).ops[:3] == ["Shape", "Gather", "Loop"]
