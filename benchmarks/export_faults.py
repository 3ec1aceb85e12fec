"""Small PyTorch models, with a fault of the kind that exports have planted in one module."""

from __future__ import annotations

import copy
import dataclasses
import io
import itertools
import logging
import math
import random
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional
from torch.utils import _pytree as pytree

from .measure import onnxruntime_outputs

WIDTH, BATCH, LENGTH = 16, 2, 6
EXPORTERS = ("TorchScript", "dynamo")


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Any, mask: Any) -> Any:
        q, k, v = (self._heads(layer(x)) for layer in (self.query, self.key, self.value))
        scores = q @ k.transpose(2, 3) / math.sqrt(WIDTH / 2)
        scores = scores.masked_fill(mask[:, None, None, :] == 0, -1e9)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))

    def _heads(self, x: Any) -> Any:
        return x.reshape(x.shape[0], x.shape[1], 2, WIDTH // 2).transpose(1, 2)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attention, self.norm2 = (
            nn.LayerNorm(WIDTH),
            Attention(),
            nn.LayerNorm(WIDTH),
        )
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
        self.drop = nn.Dropout(0.2)

    def forward(self, x: Any, mask: Any) -> Any:
        x = x + self.drop(self.attention(self.norm1(x), mask))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(8, WIDTH), nn.Linear(WIDTH, 5)
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, x: Any, mask: Any) -> Any:
        x = self.embed(x)
        for block in self.blocks:
            x = block(x, mask)
        return {"logits": self.head(x), "hidden": x}

    def example(self, length: int) -> tuple[Any, ...]:
        mask = torch.ones(BATCH, length, dtype=torch.int64)
        mask[-1, -1] = 0
        return torch.randn(BATCH, length, 8), mask


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = (
            nn.Conv1d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm1d(WIDTH),
        )
        self.conv2, self.bn2 = (
            nn.Conv1d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm1d(WIDTH),
        )
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Any) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x
        return self.relu(y)


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(8, WIDTH, 1), nn.SiLU())
        self.stages = nn.Sequential(Residual(), Residual())
        self.drop, self.head = nn.Dropout(0.3), nn.Linear(WIDTH, 5)

    def forward(self, x: Any) -> Any:
        return self.head(self.drop(self.stages(self.stem(x.transpose(1, 2))).mean(2)))

    def example(self, length: int) -> tuple[Any, ...]:
        return (torch.randn(BATCH, length, 8),)


class Gated(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Any) -> Any:
        return self.norm(x + self.down(functional.silu(self.gate(x)) * self.up(x)))


class TwoTowers(nn.Module):
    """Its inputs are nested, and its towers run side by side."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.sounds = nn.Embedding(20, WIDTH), nn.Linear(8, WIDTH)
        self.towers = nn.ModuleDict({"text": Gated(), "audio": Gated()})
        self.drop, self.shared = nn.Dropout(0.1), nn.Linear(WIDTH, WIDTH)

    def forward(self, pair: tuple[Any, Any]) -> Any:
        text = self.shared(self.towers["text"](self.words(pair[1])))
        audio = self.shared(self.drop(self.towers["audio"](self.sounds(pair[0]))))
        return text * audio, (text.mean(1), None)

    def example(self, length: int) -> tuple[Any, ...]:
        return ((torch.randn(BATCH, length, 8), torch.randint(20, (BATCH, length))),)


HOSTS = Transformer, ConvNet, TwoTowers


def host(kind: Any, seed: int) -> Any:
    """As if trained: no norm is left at its neutral start."""
    torch.manual_seed(seed)
    model = kind().eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor)
    return model


# Each of these ends a module's `forward`, and gets its result. The export's example has a length
# of 6, and results of about unit size.


def _halved_if_large(y: Any) -> Any:
    if y.abs().max() > 20:
        y = y / 2
    return y


def _doubled_if_positive(y: Any) -> Any:
    if y.flatten()[0] > 0:
        return y * 2
    return torch.tanh(y)


def _clipped_if_long(y: Any) -> Any:
    if y.numel() > 40 * BATCH * 32:
        y = y.clamp(-0.1, 0.1)
    return y


def _centred_if_batched(y: Any) -> Any:
    if y.shape[0] > 1:
        y = y - 0.5 * y.mean(0, keepdim=True)
    return y


def _over_its_batch(y: Any) -> Any:
    return y / len(y)


def _over_its_root(y: Any) -> Any:
    return y * (8 / math.sqrt(int(y.numel())))


def _through_a_fixed_shape(y: Any) -> Any:
    return y.flatten().sin().reshape([int(size) for size in y.shape])


def _over_its_peak(y: Any) -> Any:
    return y / y.abs().max().item()


def _clipped_for_export(y: Any) -> Any:
    if torch.onnx.is_in_onnx_export():
        y = y.clamp(-0.3, 0.3)
    return y


def _approximated_for_export(y: Any) -> Any:
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        return y * torch.sigmoid(1.702 * y)
    return functional.gelu(y)


def _skipped_for_export(y: Any) -> Any:
    return y if torch.onnx.is_in_onnx_export() else y.roll(1, -1)


def _always_dropping(y: Any) -> Any:
    return functional.dropout(y, 0.3)


class Fault(NamedTuple):
    cause: str  # as `verdict.cause` should have it
    ending: Callable[[Any], Any] | None = None
    exporters: tuple[str, ...] = EXPORTERS  # dynamo refuses to freeze data
    hosts: tuple[type, ...] = (nn.Module,)  # the modules that it can be planted in
    before: Callable[[Any], Any] | None = None  # done to the module before the export
    after: Callable[[Any], Any] | None = None  # and after it


def _noisy(module: Any) -> None:
    module.weight.data += 0.05 * torch.randn_like(module.weight)


def _one_row(module: Any) -> None:
    module.weight.data[1] += 0.5


_WEIGHTED = nn.Linear, nn.Conv1d, nn.Embedding, nn.LayerNorm, nn.BatchNorm1d
_MODAL = nn.Dropout, nn.BatchNorm1d
_TRACED = EXPORTERS[:1]

FAULTS = {
    "a branch on magnitude": Fault("branch", _halved_if_large, _TRACED),
    "a branch on a sign": Fault("branch", _doubled_if_positive, _TRACED),
    "a branch on length": Fault("branch", _clipped_if_long),
    "a branch on the batch": Fault("branch", _centred_if_batched),
    "len()": Fault("size", _over_its_batch),
    "a size through math": Fault("size", _over_its_root),
    "a fixed shape": Fault("size", _through_a_fixed_shape),
    "item()": Fault("number", _over_its_peak, _TRACED),
    "left in training": Fault("training", hosts=_MODAL, after=nn.Module.train),
    "exported in training": Fault(
        "training", hosts=_MODAL, before=nn.Module.train, after=nn.Module.eval
    ),
    "dropout that ignores eval()": Fault("training", _always_dropping),
    "an op only on export": Fault("export", _clipped_for_export),
    "another op on export": Fault("export", _approximated_for_export),
    "an op skipped on export": Fault("export", _skipped_for_export),
    "noisy weights": Fault("weights", hosts=_WEIGHTED, after=_noisy),
    "scaled weights": Fault("weights", hosts=_WEIGHTED, after=lambda m: m.weight.data.mul_(1.02)),
    "one row of weights": Fault("weights", hosts=_WEIGHTED, after=_one_row),
    "other statistics": Fault(
        "weights", hosts=(nn.BatchNorm1d,), after=lambda m: m.running_mean.add_(0.2)
    ),
}


@dataclasses.dataclass
class Case:
    title: str
    model: Any
    exported: Any  # a ModelProto
    program: Any  # the dynamo exporter's ONNXProgram
    inputs: tuple[Any, ...]
    module: str
    cause: str


def with_ending(module: Any, ending: Callable[[Any], Any]) -> None:
    class Planted(type(module)):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return ending(super().forward(*args, **kwargs))

    Planted.__name__ = type(module).__name__
    module.__class__ = Planted


def export(model: Any, args: tuple[Any, ...], exporter: str) -> tuple[Any, Any]:
    """With the batch and the length left free, and each module in the mode that it is in."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        if exporter == "dynamo":
            free = pytree.tree_map(lambda _: dict.fromkeys((0, 1), torch.export.Dim.AUTO), args)
            program = torch.onnx.export(model, args, dynamic_shapes=free, verbose=False)
            return program.model_proto, program
        names = [f"input{i}" for i in range(len(pytree.tree_leaves(args)))]
        axes, file = {name: {0: "batch", 1: "length"} for name in names}, io.BytesIO()
        is_training = any(module.training for module in model.modules())
        mode = {
            "training": torch.onnx.TrainingMode.PRESERVE,
            "do_constant_folding": not is_training,
        }
        torch.onnx.export(
            model, args, file, dynamo=False, input_names=names, dynamic_axes=axes, **mode
        )
        return onnx.load_from_string(file.getvalue()), None


def plant(name: str, exporter: str, seed: int) -> Case:
    """In a host and a module that the seed picks."""
    fault, pick = FAULTS[name], random.Random(f"{name} {exporter} {seed}")
    models = [host(kind, seed) for kind in HOSTS]
    model = pick.choice([m for m in models if any(isinstance(x, fault.hosts) for x in m.modules())])
    places = [(n, m) for n, m in model.named_modules() if n and isinstance(m, fault.hosts)]
    place, module = pick.choice(
        [p for p in places if not isinstance(p[1], nn.ModuleList | nn.ModuleDict)]
    )
    if fault.ending:
        with_ending(module, fault.ending)
    if fault.before:
        fault.before(module)
    inputs = model.example(LENGTH)
    exported, program = export(model, inputs, exporter)
    if fault.after:
        fault.after(module)
    if exporter == "dynamo" and fault.cause == "size":
        # It fixes the input's size, so only the user's own inputs can have another.
        inputs = pytree.tree_map(lambda x: torch.cat([x, x[:1]]), inputs)
    title = f"{name}, {exporter}, in {type(model).__name__}.{place}"
    return Case(title, model, exported, program, inputs, place, fault.cause)


def is_real(case: Case) -> bool:
    """Whether onnxruntime and PyTorch part on some input. An exporter may undo what was planted."""
    long, other = case.model.example(300), case.model.example(LENGTH)
    scaled = (pytree.tree_map(partial(_scaled, by=by), other) for by in (-1, 1, 100))
    for args in (case.inputs, pytree.tree_map(lambda x: x[:1], other), long, *scaled):
        with torch.no_grad():
            results = pytree.tree_leaves(copy.deepcopy(case.model)(*args))
        expected = [x.numpy() for x in results if x is not None]
        fed = zip(case.exported.graph.input, pytree.tree_leaves(args), strict=True)
        actual = onnxruntime_outputs(case.exported, {port.name: x.numpy() for port, x in fed})
        if actual is None or any(map(_differs, expected, actual)):
            return True
    return False


def _scaled(x: Any, by: float) -> Any:
    return x * by if x.is_floating_point() else x


def _differs(expected: Any, actual: Any) -> bool:
    if expected.shape != actual.shape:
        return True
    return bool(np.linalg.norm(actual - expected) > 1e-3 * np.linalg.norm(expected))


def real_case(name: str, exporter: str, seed: int = 0) -> Case | None:
    """The first of a few places in which the fault alters the outputs."""
    planted = (plant(name, exporter, 100 * seed + attempt) for attempt in range(4))
    return next(filter(is_real, planted), None)


def cases(count: int, seed: int = 0) -> Iterator[Case]:
    """Each fault under each exporter in turn, and then again in other places."""
    pairs = [(name, exporter) for name, fault in FAULTS.items() for exporter in fault.exporters]
    random.Random(seed).shuffle(pairs)
    found = (real_case(*pair, turn) for turn in itertools.count(10 * seed) for pair in pairs)
    return itertools.islice(filter(None, found), count)
