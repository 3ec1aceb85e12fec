"""The weights that an op needs for its first input, in shapes that fit and ranges that run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...engine.ir.types import Array, Shape

FEATURES = 8  # what a new layer gives, until its weight is given another shape
_KERNEL = 3
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

# Ranges. A variance is drawn as a gain is, since a negative one gives NaN.
_GAIN, _SHIFT, _SLOPE = (0.5, 1.5), (-0.1, 0.1), (0.1, 0.3)


class NewWeight(NamedTuple):
    shape: Shape  # it may have sizes that are not numbers, which the user must then give
    between: tuple[float, float] = _SHIFT

    def draw(self, sizes: list[int], seed: int) -> Array:
        return np.random.default_rng(seed).uniform(*self.between, sizes)


class Layer(NamedTuple):
    op: str
    x: Shape
    attributes: Mapping[str, Any]
    w: Shape | None  # of the op's first weight, if that is settled


def _product(shape: Shape, inputs: object) -> NewWeight:
    """Within ±1/√inputs, so that the result is about as large as what goes in."""
    bound = 1 / math.sqrt(inputs if isinstance(inputs, int) and inputs > 0 else 100)
    return NewWeight(shape, (-bound, bound))


def _per_channel(layer: Layer) -> list[NewWeight]:
    ranges = [_GAIN, _SHIFT, _SHIFT, _GAIN][: 4 if layer.op == "BatchNormalization" else 2]
    return [NewWeight(layer.x[1:2] or (1,), between) for between in ranges]


def _last_axes(layer: Layer) -> list[NewWeight]:
    ranges = [_GAIN] if layer.op == "RMSNormalization" else [_GAIN, _SHIFT]
    return [NewWeight(layer.x[layer.attributes.get("axis", -1) :], between) for between in ranges]


def _slope(layer: Layer) -> list[NewWeight]:
    return [NewWeight((*layer.x[1:2], *[1] * (len(layer.x) - 2)), _SLOPE)]


def _convolution(layer: Layer) -> list[NewWeight]:
    group, (_, channels, *sizes) = layer.attributes.get("group", 1), layer.x
    fitting = [min(size, _KERNEL) if isinstance(size, int) else _KERNEL for size in sizes]
    kernel = layer.attributes.get("kernel_shape") or fitting
    each = channels // group if isinstance(channels, int) else channels
    made = max(FEATURES // group, 1)  # by each group
    inputs = each * math.prod(kernel) if isinstance(each, int) else None
    if layer.op == "Conv":
        w = layer.w or (made * group, each, *kernel)
        return [_product(w, inputs), NewWeight(w[:1])]
    w = layer.w or (channels, made, *kernel)
    return [_product(w, inputs), NewWeight((w[1] * group,))]


def _linear(layer: Layer) -> list[NewWeight]:
    inputs = layer.x[0 if layer.attributes.get("transA") else -1]
    by_row = layer.op == "Linear" or layer.attributes.get("transB")
    w = layer.w or ((FEATURES, inputs) if by_row else (inputs, FEATURES))
    bias = [NewWeight((w[0 if by_row else -1],))] * (layer.op != "MatMul")
    return [_product(w, inputs), *bias]


def _recurrent(layer: Layer) -> list[NewWeight]:
    hidden = layer.attributes.get("hidden_size", FEATURES)
    ways, rows = (
        1 + (layer.attributes.get("direction") == "bidirectional"),
        _GATES[layer.op] * hidden,
    )
    shapes = (ways, rows, layer.x[-1]), (ways, rows, hidden), (ways, 2 * rows)
    return [_product(shape, hidden) for shape in shapes]


_RECIPES: dict[str, Callable[[Layer], list[NewWeight]]] = {
    op: recipe
    for recipe, ops in {
        _per_channel: "BatchNormalization GroupNormalization InstanceNormalization",
        _last_axes: "LayerNormalization RMSNormalization",
        _slope: "PRelu",
        _convolution: "Conv ConvTranspose",
        _linear: "Gemm Linear MatMul",
        _recurrent: " ".join(_GATES),
    }.items()
    for op in ops.split()
}


def weights_for(layer: Layer) -> dict[int, NewWeight]:
    """By the number of the input. None for an op without weights, or a form that fits none."""
    try:
        return dict(enumerate(_RECIPES[layer.op](layer), 1))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # the preview says which
        return {}
