"""The forms that inputs and outputs take, and what is left of the module afterwards."""

import copy
import dataclasses
import pickle
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from tests.exports.modules import Gate, around, normal, traced

pytestmark = pytest.mark.filterwarnings("ignore")

A, B = normal(3, 4), normal(3, 4).flip(0)


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, a, unused=None, b=None):
        return {"sum": self.left(a) + self.right(b), "none": None, "rest": [a - b]}


@pytest.fixture(scope="module")
def two():
    model = Two().eval()
    return model, traced(model, (A, None, B), axes=())


@pytest.mark.parametrize(
    "inputs",
    [
        (A, None, B),
        [A, None, B],
        {"b": B, "a": A},
        (A, {"b": B}),
        ((A,), {"b": B}),
        {"a": A.double().numpy(), "b": B.numpy()},
        [(A, None, B), {"a": B, "b": A}],
        (A.clone().requires_grad_(), None, B),
    ],
)
def test_inputs_in_each_usual_form(two, inputs):
    model, graph = two
    assert wb.compare(model, graph, inputs).status == "same"
    other = copy.deepcopy(model)
    other.right.bias.data += 1
    assert wb.compare(other, graph, inputs).module == "right"


def test_inputs_by_the_graphs_names_or_none_at_all():
    graph = traced(model := around(nn.Tanh()), A)
    for inputs in ({"in0": A.tolist()}, {"in0": A}, A.numpy(), None):
        assert wb.compare(model, graph, inputs).status == "same"


def test_an_argument_that_the_exporter_dropped_and_a_python_number():
    class Scaled(nn.Module):
        def forward(self, unused, x, by):
            return x * by

    model, inputs = Scaled(), (B, A, 3)
    graph = traced(model, inputs, axes=())
    assert len(graph.inputs) == 2 and wb.compare(model, graph, inputs).status == "same"


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    pair: Pair
    extra: dict


@dataclasses.dataclass
class Answer:
    scores: torch.Tensor
    parts: tuple


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.two = Two()

    def forward(self, batch, *, gain):
        result = self.two(batch.pair.first, b=batch.pair.second * batch.extra["mask"])
        return Answer(result["sum"] * gain, (None, *result["rest"]))


def test_dataclasses_and_keywords_through_dynamo():
    torch.export.register_dataclass(Batch, serialized_type_name="tests.Batch")
    torch.export.register_dataclass(Answer, serialized_type_name="tests.Answer")
    model, inputs = Nested().eval(), {"gain": B + 1, "batch": Batch(Pair(A, B), {"mask": A > 0})}
    graph = wb.from_torch(model, inputs, input_names=["p", "q", "r", "s"])
    assert wb.compare(model, graph, inputs).status == "same"
    model.two.left.weight.data[0, 0] += 1
    assert wb.compare(model, graph, inputs).module == "two.left"


def test_a_graph_that_keeps_one_of_the_outputs(two):
    class Keep(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, a, b):
            return self.inner(a, b=b)["sum"]

    model = copy.deepcopy(two[0])
    graph = traced(Keep(model), (A, B))
    assert wb.compare(model, graph, {"a": A, "b": B}).status == "same"
    model.left.weight.data *= 2
    verdict = wb.compare(model, graph, {"a": A, "b": B})
    assert (verdict.module, verdict.node.name) == ("left", "/inner/left/Gemm")


def test_a_method_a_scripted_child_and_a_function_of_tensors():
    model = around(nn.Linear(4, 4))
    graph = traced(model, A)
    model[1] = torch.jit.script(model[1])
    assert wb.compare(lambda x: model(x), graph, (A,)).status == "same"
    model[1].weight.data += 1
    assert wb.compare(model, graph, A).module == wb.compare(model.forward, graph, A).module == "1"


def test_a_size_that_the_graph_fixed():
    model = around(nn.Tanh())
    verdict = wb.compare(model, traced(model, A, axes=()), normal(5, 4))
    assert (verdict.status, verdict.module, verdict.cause) == ("differs", "", "size")


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.layer = nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4)
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.calls += 1
        self.seen.append(x)
        self.last = x
        self.layer.weight.data.clamp_(-0.1, 0.1)
        return self.layer(self.drop(self.norm(x.mul_(2))))


def test_the_module_and_all_around_it_are_left_as_found():
    model, x = Restless(), A.clone()
    model.drop.eval()
    before, state = copy.deepcopy(model), torch.get_rng_state()
    flag, tracer = torch.onnx.is_in_onnx_export, sys.gettrace()
    verdict = wb.compare(model, traced(model, x.clone()), x)
    assert (verdict.module, verdict.cause) == ("norm", "training")
    assert (model.calls, model.seen, hasattr(model, "last")) == (0, [], False)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert all(map(torch.equal, model.state_dict().values(), before.state_dict().values()))
    assert torch.equal(x, A) and torch.equal(state, torch.get_rng_state())
    assert not torch.nn.modules.module._global_forward_hooks and torch.is_grad_enabled()
    assert (torch.onnx.is_in_onnx_export, sys.gettrace()) == (flag, tracer)
    assert pickle.loads(pickle.dumps(verdict)).module == "norm"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m, g: wb.compare(m), "from_torch"),
        (lambda m, g: wb.compare(g, m), "comes first"),
        (lambda m, g: wb.compare(m, g, (A, B, A)), "do not fit the parameters"),
        (lambda m, g: wb.compare(m, g, normal(3, 5)), "On your inputs, PyTorch fails with Runtime"),
        (lambda m, g: wb.from_torch(len, A), "takes a torch.nn.Module"),
        (lambda m, g: wb.from_torch(m, (A, B)), "do not fit the parameters"),
        (lambda m, g: wb.from_torch(m, A, f="x.onnx"), "writes no file"),
        (lambda m, g: wb.from_torch(m, normal(3, 5), dynamo=False), "mat1 and mat2 shapes"),
        (lambda m, g: wb.Workbench(m), "`inputs`"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    model = around(nn.Tanh())
    with pytest.raises(wb.WorkbenchError, match=words):
        call(model, traced(model, A))


def test_a_failed_export_is_one_line_with_the_users_own():
    with pytest.raises(wb.WorkbenchError, match=r"torch\.where.*if x\.abs\(\)\.mean") as caught:
        wb.from_torch(around(Gate()), A)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 600


def test_each_exporter_leaves_the_users_line(tmp_path):
    model = Two().eval()
    graphs = wb.from_torch(model, {"a": A, "b": B}), traced(model, (A, None, B), (), verbose=True)
    for graph in graphs:
        wb.optimize(graph, check=False).graph.save(tmp_path / "two.onnx")
        sources = [node.source for node in wb.load(tmp_path / "two.onnx").nodes]
        line = Two.forward.__code__.co_firstlineno + 1
        assert sources and all(source.startswith(f"test_calling.py:{line}") for source in sources)


def test_the_widget_opens_a_module_at_its_fault():
    class Clipped(nn.Module):
        def forward(self, x):
            return x.clamp(min=0) if torch.compiler.is_exporting() else x

    bench = wb.Workbench(around(Clipped()), inputs=(A,))
    verdict = bench.history.verdict
    assert (verdict.module, verdict.cause) == ("1", "export") and bench.selection is verdict.node
    session = bench._screen.session
    assert np.array_equal(*session.run.given.values(), A) and session.checks.cautions()
    bench.close()


def test_pytorch_is_not_imported_unasked():
    code = (
        "import sys, workbench as wb; g = wb.examples.arithmetic(); wb.compare(g, g); "
        "wb.compare(lambda A, B, C: (A + B) * C, g); wb.Workbench(g); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
