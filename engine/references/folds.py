"""Layers whose weights took in what followed them: a batch norm, or a constant factor.

The graph then has neither the layer's weights nor its result, though both may be right.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..checks.tolerance import relative_error, roundoff, widened
from ..ir.types import Array
from .eager import Result
from .matching import Matching
from .nesting import as_numpy
from .weights import GraphWeights

_NEAR = 1e-5


class Fold(NamedTuple):
    layer: Result
    norm: Result
    guilty: Result | None  # the one whose weights the folded ones do not come from


def norm_fold(layer: Result, matching: Matching, weights: GraphWeights) -> Fold | None:
    """If a batch norm alone reads the layer, and the graph has no node for it."""
    readers = matching.eager.readers[layer]
    kernels = [weight.tensor for weight in layer.weights if weight.tensor.ndim > 1]
    if len(readers) != 1 or len(kernels) != 1 or (folded := readers[0].folds_to) is None:
        return None
    nodes = (node for operand in layer.operands for node in matching.wrong_readers(operand))
    after = (reader for node in nodes for reader in matching.index.readers(node.output))
    if any(node.op == "BatchNormalization" for node in after):
        return None
    (scale, bias), norm, kernel = folded, readers[0], as_numpy(kernels[0])
    for own in (as_numpy(weight.tensor) for weight in layer.weights):
        bias = bias + own * scale if own.shape == scale.shape else bias
    factors = next(_channel_factors(kernel, len(scale), weights), None)
    if factors is None:
        return Fold(layer, norm, layer)
    if bias.any() and not any(_is_near(bias, x.ravel()) for x in weights.of_size(bias.size)):
        return Fold(layer, norm, norm)
    if _is_near(scale, factors.astype(kernel.dtype)):
        return Fold(layer, norm, None)
    # A norm's scale is in its bias too. Where that is 0, most channels speak for the layer.
    ratios = factors[scale != 0] / scale[scale != 0]
    is_layers = bias.any() or np.median(np.abs(ratios / np.median(ratios) - 1)) < _NEAR
    return Fold(layer, norm, layer if is_layers else norm)


def took_in_a_factor(layer: Result, matching: Matching) -> bool:
    """Whether the graph has its result times a number that the module applies later."""
    around = (layer.call and layer.call.outer) or matching.eager.top
    later = matching.eager.results[layer.number : around.end]
    numbers = np.abs([float(x) for result in later for x in result.literals if x not in (0, 1)])
    known = np.concatenate([numbers**power for power in (1, -1, 0.5, -0.5)])
    factors = matching.record.factors(layer.sketch)
    return any(np.isclose(factor, known, rtol=1e-3, atol=0).any() for factor in factors)


def _channel_factors(kernel: Array, channels: int, weights: GraphWeights) -> Iterator[Array]:
    """For each weight of the graph that is `kernel` with its channels scaled, by how much."""
    kernel = widened(kernel).astype(np.float64)
    axes = [axis for axis in (0, 1) if kernel.shape[axis] == channels]
    forms = (form for x in weights.of_size(kernel.size) for form in (x, x.T))
    for held in (form for form in forms if form.shape == kernel.shape):
        for axis in axes:
            a, b = (np.moveaxis(x, axis, 0).reshape(channels, -1) for x in (kernel, held))
            factors = (a * b).sum(1) / np.maximum((a * a).sum(1), 1e-300)
            if _is_near(a * factors[:, None], b):
                yield factors


def _is_near(expected: Array, actual: Array) -> bool:
    return relative_error(expected, actual) <= max(4 * roundoff(actual.dtype), _NEAR)
