"""Each fault is planted in a known module, and onnxruntime confirms that it alters the outputs."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.onnx import is_in_onnx_export as exporting

import workbench as wb
from benchmarks import export_faults, exports
from tests.exports.modules import Gate, around, normal, traced
from tests.judge import run_in_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore")

X = normal(3, 4)
WITH_DYNAMO = (
    "a branch on the batch",
    "len()",
    "left in training",
    "an op only on export",
    "scaled weights",
)
PLANTED = [(name, "TorchScript") for name in export_faults.FAULTS]
PLANTED += [(name, "dynamo") for name in WITH_DYNAMO]


@pytest.mark.parametrize(("name", "exporter"), PLANTED)
def test_a_planted_fault_is_named_with_its_cause(name, exporter):
    case = export_faults.real_case(name, exporter)
    verdict = wb.compare(case.model, case.exported, case.inputs)
    assert (verdict.status, verdict.module, verdict.cause) == ("differs", case.module, case.cause)
    assert "export_faults.py:" in str(verdict)


@pytest.mark.parametrize("kind", export_faults.HOSTS)
def test_a_clean_export_is_the_same_and_once_optimised_still_shows_a_fault(kind):
    model = export_faults.host(kind, 0)
    inputs = model.example(6)
    exported, _ = export_faults.export(model, inputs, "TorchScript")
    optimised = wb.optimize(exported, check=False).graph
    verdict = wb.compare(model, optimised, inputs)
    assert (verdict.status, verdict.module, verdict.caution) == ("same", None, "")
    name, layer = [
        (n, m) for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv1d)
    ][3]
    layer.weight.data[0] *= -1
    assert wb.compare(model, optimised, inputs).module == name


def test_a_frozen_branch_is_blamed_on_its_line_and_not_on_the_layer_that_it_chose():
    model = around(Gate())
    graph = traced(model, X)
    verdict = wb.compare(model, graph, X)
    assert (verdict.module, verdict.cause, verdict.node.name) == ("1", "branch", "/1/quiet/Gemm")
    assert "modules.py:" in str(verdict) and "if x.abs().mean() > 5:`" in str(verdict)
    expected = model(torch.from_numpy(verdict.inputs["in0"])).detach().numpy()
    (actual,) = run_in_onnxruntime(graph, verdict.inputs).values()
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert verdict.relative_error == pytest.approx(error, rel=1e-3) and error > 0.1
    assert wb.compare(model, graph, 100 * X).module == "1"


def test_names_are_not_needed():
    model = around(Gate())
    exported = traced(model, X).to_onnx()
    for node in exported.graph.node:
        node.name = ""
    assert wb.compare(model, exported, X).module == "1"


class Windowed(nn.Module):
    window = 2000

    def __init__(self):
        super().__init__()
        self.longest = self.window

    def forward(self, x):
        if x.shape[0] > self.longest:
            x = x[-self.longest :]
        return x.sum(0, keepdim=True)


class Padded(nn.Module):
    def forward(self, x):
        if x.shape[0] % 4:
            x = torch.cat([x, x.new_zeros(4 - x.shape[0] % 4, 4)])
        return x.reshape(-1, 4, 4).mean(1)


class Unrolled(nn.Module):
    def forward(self, x):
        state = x[:1]
        for i in range(1, x.shape[0]):
            state = torch.tanh(state + x[i : i + 1])
        return state


class Aliased(nn.Module):
    def forward(self, x):
        return nn.functional.gelu(x, approximate="tanh" if exporting() else "none")


class Noisy(nn.Module):
    def forward(self, x):
        return x * 0.9 if self.training else x


@pytest.mark.parametrize(
    ("kind", "cause", "line"),
    [
        (Windowed, "branch", "if x.shape[0] > self.longest:"),  # only the attribute says how long
        (Padded, "branch", "if x.shape[0] % 4:"),  # the graph cannot run the sizes that show it
        (Unrolled, "branch", "for i in range(1, x.shape[0]):"),
        (Aliased, "export", "exporting()"),
    ],
)
def test_a_fault_that_leaves_no_mark_in_the_graph(kind, cause, line):
    model, x = around(kind()), normal(8, 4)
    verdict = wb.compare(model, traced(model, x), x)
    assert (verdict.module, verdict.cause) == ("1", cause)
    assert line in str(verdict)


def test_a_mode_of_the_users_own_code():
    model = around(Noisy())
    graph = traced(model, X)
    verdict = wb.compare(model.train(), graph, X)
    assert (verdict.module, verdict.cause) == ("1", "training")


class Rare(nn.Module):
    def forward(self, x):
        return -x if (x[0, 0] - x[0, 1]).abs() < 1e-30 and x.std() > 0.1 else x


class Guarded(nn.Module):
    def forward(self, x):
        if torch.isnan(x).any():
            raise ValueError("NaN")
        return x


@pytest.mark.parametrize("seed", range(4))
def test_a_branch_whose_effect_saturates_on_large_inputs(seed):
    class Halving(nn.Module):
        def forward(self, x):
            return torch.tanh(x / 2 if x.abs().max() > 10 else x)

    model, x = nn.Sequential(nn.Linear(4, 4), Halving()).eval(), torch.ones(2, 4)
    model[0].weight.data = (0.5 + 0.1 * seed) * torch.eye(4) + 0.2
    verdict = wb.compare(model, traced(model, x, axes=()), x)
    assert (verdict.status, verdict.module, verdict.cause) == ("differs", "1", "branch")


def test_a_branch_that_no_sample_takes_is_not_called_the_same():
    verdict = wb.compare(model := nn.Sequential(Rare(), nn.Tanh()), traced(model, X), X)
    assert (verdict.status, verdict.module) == ("unchecked", "0")
    model = around(Guarded())
    assert wb.compare(model, traced(model, X), X).status == "same"


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("guilty", ["0", "1"])
def test_a_folded_layer_is_told_from_its_batch_norm(guilty, has_bias):
    def make():
        return nn.Sequential(nn.Conv1d(4, 6, 3, bias=has_bias), nn.BatchNorm1d(6), nn.ReLU())

    model, x = export_faults.host(make, 0), normal(2, 4, 5)
    graph = traced(model, x)
    assert "BatchNormalization" not in graph.ops
    model.get_submodule(guilty).weight.data *= 1.1
    verdict = wb.compare(model, graph, x)
    assert (verdict.module, verdict.cause) == (guilty, "weights")


def test_weights_that_one_token_does_not_need():
    model = export_faults.host(export_faults.Transformer, 0)
    graph = traced(model, inputs := model.example(6), axes=(0, 1))
    model.blocks[1].attention.key.weight.data *= 1.5
    verdict = wb.compare(model, graph, inputs)
    assert (verdict.module, verdict.cause) == ("blocks.1.attention.key", "weights")


def test_an_edit_to_the_graph_is_found_by_its_scope():
    model = around(nn.Sequential(nn.LeakyReLU(0.1), nn.Linear(4, 4)))
    exported = traced(model, X).to_onnx()
    next(node for node in exported.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.2
    verdict = wb.compare(model, exported, X)
    assert (verdict.module, verdict.cause, verdict.node.op_type) == ("1.0", None, "LeakyRelu")
    assert wb.compare(model, exported, X, tolerance=0.9).status == "same"


class Sampling(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def test_noise_on_purpose_cannot_be_compared():
    verdict = wb.compare(model := around(Sampling()), traced(model, X), X)
    assert (verdict.status, verdict.module) == ("unchecked", "1")


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def written_through_a_view(x):
    x = x + 1
    x[:, 0] = 0
    return x


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.softmax(-1).topk(2), (3, 6)),  # ties, once the softmax saturates
        (lambda x: nn.functional.interpolate(x, scale_factor=1.7, mode="linear"), (1, 2, 9)),
        (lambda x: torch.round(torch.tanh(x) * 50).sum(-1), (3, 300)),
        (lambda x: torch.log(x.abs()) + torch.sin(30 * x), (3, 4)),
        (written_through_a_view, (3, 4)),
    ],
)
def test_rounding_raises_no_alarm(function, shape):
    model, x = Calling(function), normal(*shape)
    assert wb.compare(model, traced(model, x, axes=range(len(shape))[::2]), x).status == "same"


def test_the_benchmark_counts_what_was_named():
    planted, misses = [export_faults.real_case("an op skipped on export", "dynamo")], []
    assert list(exports.fault_rows(planted, misses))[-1] == ["all", 1, 1, 1, 1, 1, 1, 0]
    assert misses == []
