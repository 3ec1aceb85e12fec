import numpy as np
import pytest

import workbench as wb
from tests.engine.builder.support import assert_refused, floats
from tests.judge import assert_valid
from tests.versions import require

SHAPES = {"x": [1, 2, 56, 56], "w": [4, 2, 3, 3], "v": [10], "m": [2, 3], "s": [3, 1, 4]}

# Each line of code, with words that its message must hold.
MISTAKES = {
    "b.Relu()": ["Relu()", "takes 1 input", "given 0"],
    "b.Relu(v, v)": ["Relu(v: float32[10], v: float32[10])", "given 2"],
    "b.Conv(x)": ["2 to 3 inputs (X, W, B)"],
    "b.Conv(x, None, v)": ["input W is needed"],
    "b.Sum()": ["at least 1 input"],
    "b.Relu(v, X=v)": ["given twice"],
    "b.RNN(s, floats(1, 5, 4), floats(1, 5, 5), hidden_size=5, outputs=3)": ["2 outputs", "for 3"],
    "b.Relu(v, outputs=0)": ["outputs is '0'"],
    "b.Split(v)": ["outputs="],
    "b.Split(v, split=[3, 3])": ["add up to the 10"],
    "b.Relu(wb.Builder().input('v', [10]))": ["'v' is not a value of this graph"],
    "v + wb.Builder().input('other', [10])": ["'other' is not a value of this graph"],
    "b.Relu(object())": ["not a value of this graph"],
    "b.Add(v, [[1], [1, 2]])": ["rows differ"],
    "b.Rellu(v)": ["Did you mean 'Relu'?"],
    "b.relu(v)": ["Did you mean 'Relu'?"],
    "b.Conv(x, w, stride=[1, 1])": ["no attribute 'stride'", "Did you mean 'strides'?"],
    "b.Relu('vv')": ["no value named 'vv'", "Did you mean 'v'?"],
    "b.value('mm')": ["Did you mean 'm'?"],
    "b.Expm1(v)": ["needs opset", "at opset 24"],
    "b.Upsample(x, [1, 1, 2, 2])": ["deprecated", "Resize"],
    "b.Concat(v, v)": ["needs the attribute axis"],
    "b.Softmax(v, axis='last')": ["axis is 'last'", "one integer"],
    "b.Softmax(v, axis=0.5)": ["one integer"],
    "b.Softmax(v, axis=2**70)": ["axis"],
    "b.Cast(v, to='int33')": ["Did you mean 'int32'?"],
    "b.Pad(v, [1, 1], mode='mirror')": ["constant, reflect, edge"],
    "b.Pad(v, [1, 2, 3])": ["pads has 3 entries, but needs 2"],
    "b.Conv(x, w, strides=[1])": ["strides has 1 entries, but needs 2"],
    "b.Conv(x, w, dilations=[1, 1, 1])": ["dilations has 3 entries, but needs 2"],
    "b.Conv(x, w, pads=[1, 1])": ["pads has 2 entries, but needs 4"],
    "b.Conv(x, w, strides=[0, 1])": ["at least 1"],
    "b.Conv(x, w, kernel_shape=[5, 5])": ["kernel_shape [5,5]", "[3,3]"],
    "b.Conv(x, floats(4, 2, 64, 64))": ["float32[1,2,56,56]", "64", "56", "-7"],
    "b.Conv(x, floats(4, 3, 3, 3))": ["2 channels", "expects 3"],
    "b.Conv(x, w, floats(5))": ["bias", "[4]"],
    "b.Conv(x, w, group=3)": ["group"],
    "b.ConvTranspose(x, w)": ["2 channels", "expects 4"],
    "b.ConvTranspose(x, floats(2, 4, 3, 3), strides=[2])": ["needs 2"],
    "b.MaxPool(x, kernel_shape=[64, 64])": ["-7"],
    "b.AveragePool(x, kernel_shape=[2])": ["kernel_shape has 1 entries"],
    "b.MaxPool(x, kernel_shape=[2, 2], pads=[2, 0, 0, 0])": ["smaller than the kernel"],
    "b.GlobalAveragePool(m)": ["spatial axes"],
    "b.BatchNormalization(x, v, v, v, v)": ["one entry per channel"],
    "b.GroupNormalization(x, floats(2), floats(2), num_groups=3)": ["num_groups"],
    "b.LSTM(s, floats(1, 20, 3), floats(1, 20, 5), hidden_size=5)": ["W has", "[1,20,4]"],
    "b.GRU(s, floats(1, 15, 4), floats(1, 15, 5), hidden_size=4)": ["hidden_size"],
    "v + m": ["Add(v: float32[10], m: float32[2,3])", "don't broadcast"],
    "b.Reshape(m, [4, 2])": ["6 elements", "[4,2]"],
    "b.Concat(m, floats(3, 3), axis=1)": ["axis 0 has sizes [2, 3]"],
    "m @ m": ["3 columns", "2 rows"],
    "b.Gemm(m, m, v, transB=1)": ["C has shape [10]"],
    "b.Softmax(m, axis=2)": ["axis 2 is out of range", "-2 to 1"],
    "b.ReduceSum(m, axes=[-3])": ["out of range"],
    "b.Transpose(m, perm=[0, 0])": ["each axis"],
    "b.ConstantOfShape([2], value=[1, 2])": ["single number"],
    "b.Clip(v, v)": ["min must be a single number"],
    "b.Einsum(m, m, equation='ij,jk')": ["'j' stands for both 3 and 2"],
    "v + [m, m]": ["b.Stack"],
    "b.TopK(v, 11)": ["k is 11"],
    "v * i": ["mixes float32 and int32", "Cast"],
    "b.And(v, v)": ["float32", "bool"],
    "b.Sqrt(i)": ["int32", "Cast"],
    "i + 2.5": ["'2.5' does not fit int32"],
    "i + 2**40": ["does not fit int32"],
    "b.weight([-1], dtype='uint8')": ["does not fit uint8"],
    "v + 1e60": ["does not fit float32"],
    "b.Reshape(m, [1.5, 4])": ["does not fit int64"],
    "b.input('y')": ["no type"],
    "b.input('y', [2], None)": ["no type"],
    "b.input('y', [-3])": ["'-3' is no size"],
    "b.input('y', 3)": ["A shape is a list"],
    "b.input('y', [2], default=[1.0, 2.0, 3.0])": ["float32[3]", "float32[2]"],
    "b.input(7, [2])": ["must be a string"],
    "b.weight(None)": ["array"],
    "b.Relu(v, device=-1)": ["device"],
    "b.Pad(m, [[0, 0], [1, 1]])": ["pads has shape [2,2]", "flat list", "before each axis"],
    "b.Reshape(m, [[3, 2]])": ["shape has shape [1,2]", "flat list"],
    "b.Slice(m, [[0]], [[1]])": ["starts has shape [1,1]"],
    "b.Unsqueeze(m, [[0]])": ["axes has shape [1,1]"],
    "b.ReduceSum(m, [[0]])": ["axes has shape [1,1]"],
    "b.Resize(m, sizes=[[4, 6]])": ["sizes has shape [1,2]"],
    "b.Pad(v, [1, 1], [1, 2])": ["constant_value", "single number"],
    "b.CumSum(m, [0, 1])": ["axis", "single number"],
    "b.Trilu(m, [0, 1])": ["k has shape [2]", "single number"],
    "b.Mod(v, 2)": ["fmod=1"],
    "b.ScatterND(m, [[0]], floats(1, 2))": ["updates has shape [1,2], but needs [1,3]"],
    "b.ScatterND(v, [[0, 0]], floats(1))": ["2 entries", "1 axes"],
    "b.SoftmaxCrossEntropyLoss(m, [0, 1, 2])": ["target has shape [3], but needs [2]"],
    "b.NegativeLogLikelihoodLoss(m, [0, 1], v)": ["one entry per class"],
    "b.QuantizeLinear(m, [0.1, 0.2])": ["scale has shape [2], but needs [3]"],
    "b.ReverseSequence(m, [1, 2])": ["sequence_lens has shape [2], but needs [3]"],
    "b.input('y', floats(1)[0])": ["A shape is a list"],
    "b.input('y', [floats(2)])": ["is no size"],
    "b.Split(v, outputs=floats(2))": ["does not declare an output"],
    "b.LeakyRelu(v, alpha=10**400)": ["LeakyRelu", "fits an ONNX dtype"],
    "b.Add(v, v, broadcast='none', metadata=3)": ["metadata must be a dict"],
    "m[[[0], [0, 1]]]": ["rows differ"],
    "b.rename([v, m], 'y')": ["not a value"],
    "b.replace(v, floats(10))": ["Only a weight"],
    "b.build({'y': [v, m]})": ["not a value"],
    "b.build()": ["outputs"],
    "b.build(3)": ["not a value"],
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_refused_on_its_line(line):
    if "Expm1" in line:
        require(opset=29)
    b = wb.Builder()
    names = {name: b.input(name, shape) for name, shape in SHAPES.items()}
    names |= {"i": b.input("i", [10], "int32"), "b": b, "wb": wb, "floats": floats}
    assert_refused(b, lambda: eval(line, names), *MISTAKES[line])


def test_a_refused_call_takes_no_names():
    b = wb.Builder()
    x = b.input("x", [2])
    assert_refused(b, lambda: b.Add(x, [1, 2, 3], name="sum"))
    assert_refused(b, lambda: b.If(True, then_branch=lambda: x + 1, else_branch=lambda: x @ [1]))
    y = b.Add(x + 1, x, name="sum")
    assert [node.output.name for node in b.build(y).nodes] == ["const", "Add", "sum"]


def test_what_needs_a_later_opset_names_it():
    b = wb.Builder(opset=11)
    x = b.input("x", [2])
    assert_refused(b, lambda: b.Gelu(x), "opset 20", "opset 11")
    assert_refused(b, lambda: b.Reshape(x, [2], allowzero=1), "opset 14", "opset 11")
    assert_refused(b, lambda: b.Unsqueeze(x, [0]), "give axes by name")
    assert_refused(b, lambda: b.Pad(x, [1, 1], mode="wrap"), "opset 19")


@pytest.mark.parametrize("opset", [5, 1000, "new", 9.5])
def test_an_unknown_opset_is_refused(opset):
    with pytest.raises(wb.WorkbenchError, match="from 6 to"):
        wb.Builder(opset=opset)


def test_a_draft_keeps_mixed_dtypes_and_lists_them():
    b = wb.Builder(strict=False)
    x = b.input("x", [2])
    both, product = b.And(x, x), x * b.weight(np.array([1, 2], np.int32))
    assert (both.shape, product.shape) == ((2,), (2,))
    assert [problem.node.op for problem in b.problems] == ["And", "Mul"]
    assert b.build(both, product).problems == b.problems
    assert_refused(b, lambda: x + [1, 2, 3], "don't broadcast")  # noqa: RUF005
    with pytest.raises(wb.WorkbenchError, match="draft"):
        b.build(product).to_onnx()


def test_a_draft_keeps_duplicate_names_only_where_they_were_given():
    b = wb.Builder(strict=False)
    x = b.input("x", [2])
    first, second = b.Relu(b.Relu(x)), b.Neg(b.Neg(x, name="n"), name="n")
    branches = {key: lambda: b.Abs(x, name="x") for key in ("then_branch", "else_branch")}
    graph = b.build(first, second, b.If(True, **branches))
    assert [node.name for node in graph.nodes if node.name] == ["Relu", "Relu/1", "n", "n", "If"]
    assert [body.outputs[0].name for body in graph.nodes[-1].bodies.values()] == ["x", "x"]
    assert len(graph.problems) == 4


def test_a_draft_without_problems_is_an_ordinary_graph():
    b = wb.Builder(strict=False)
    assert_valid(b.build(b.input("x", [2]) + np.ones(2)))
