"""Where runtimes give different results, so that a stored one would take sides."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import traits
from ..ir.attribute_reader import attributes_of
from ..ir.graph import Node
from ..ir.header import Header
from ..ir.types import Array, is_float, is_integer, limits_of
from ..shapes.call import registrar
from ..shapes.layout import is_disputed

# onnxruntime takes the integers of these through floats, so large ones round and saturate.
_THROUGH_FLOATS = traits.REDUCE_OPS - {"ReduceMax", "ReduceMin"} | {"Einsum", "Pow", "Shrink"}
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,9}(\.[0-9]{1,9})?")


class _Run(NamedTuple):
    """One run of a node's kernel."""

    node: Node
    attributes: dict[str, Any]
    given: Sequence[Any]
    made: Sequence[Any]

    @property
    def x(self) -> Array:
        return np.asarray(self.given[0])

    @property
    def y(self) -> Array:
        return np.asarray(self.made[0])

    def input(self, index: int) -> Any:
        return self.given[index] if index < len(self.given) else None


# Each gives the cases that are disputed and that this run is among.
_Cases = Callable[[_Run], Iterator[str]]
_CASES: dict[str, _Cases] = {}
_disputes = registrar(_CASES)


def disputed_case(
    node: Node, header: Header, given: Sequence[Any], made: Sequence[Any]
) -> str | None:
    """What runtimes disagree on, for this node with these inputs and results."""
    run = _Run(node, attributes_of(node, header), given, made)
    return next(
        (case for cases in (_CASES.get(node.op), _at_the_limits) if cases for case in cases(run)),
        None,
    )


def _floats(values: Sequence[Any]) -> list[Array]:
    return [x for x in values if isinstance(x, np.ndarray | np.generic) and is_float(x.dtype)]  # type: ignore[misc]


def _are_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(x).all() for x in arrays)


def _at_the_limits(run: _Run) -> Iterator[str]:
    op = run.node.op
    if op in traits.MOVING_OPS:
        return
    given, made = _floats(run.given), _floats(run.made)
    if op not in traits.ANY_FLOAT_OPS and not _are_finite([*given, *made]):
        if op not in traits.INFINITY_OPS:
            yield f"what {op} makes of NaN, infinity or an overflow"
        if any(np.isnan(x).any() for x in (*given, *made)):
            yield "how NaN compares"
    halves = [x for x in made if x.dtype == np.float16]
    reads_halves = {x.dtype.name for x in given} == {"float16"}
    if reads_halves and _are_finite(given) and any(np.isinf(x).any() for x in halves):
        yield "whether a result that is too large for float16 is kept as float32"
    if op in _THROUGH_FLOATS and run.x.dtype.kind in "iu" and not _stays_exact(run):
        yield f"how {op} rounds or overflows on large integers"


def _stays_exact(run: _Run) -> bool:
    """Whether a bound on every step of the arithmetic fits both the dtype and a float."""
    op, sizes = run.node.op, np.abs(run.x.astype(np.float64))
    if op == "Pow":
        exponent = np.abs(run.given[1].astype(np.float64))
        bound = np.maximum(sizes**exponent, np.maximum(sizes, exponent)).max(initial=0)
    elif op == "Einsum":
        bound = math.prod(np.abs(x.astype(np.float64)).sum() + 1 for x in run.given)
    elif op == "ReduceProd":
        bound = sizes.clip(1).prod()
    else:
        bound = (sizes ** (2 if op in ("ReduceL2", "ReduceSumSquare") else 1)).sum()
    return bool(bound < min(limits_of(run.x.dtype)[1], 2 ** (24 if op == "Shrink" else 53)))


@_disputes("Cast", "CastLike")
def _cast(run: _Run) -> Iterator[str]:
    x, to = run.x, run.node.output.dtype or run.y.dtype
    if x.dtype.kind == to.kind == "O":
        return
    if to.kind == "O" and x.dtype.kind not in "iu":
        yield "how a number is written"
    elif x.dtype.kind == "O":
        if to.name not in ("float32", "float64", "int64") or not all(
            _PLAIN_NUMBER.fullmatch(text) for text in x.flat
        ):
            yield "how this text is read as a number"
    elif is_float(x.dtype) and is_integer(to):
        numbers, (low, high) = x.astype(np.float64), limits_of(to)
        whole = np.rint(numbers) if to.isbuiltin == 2 else np.trunc(numbers)
        if not ((whole >= low) & (whole < float(high + 1))).all():
            yield f"a float that {to} cannot hold"
        if to.isbuiltin == 2 and (numbers % 1 == 0.5).any():
            yield f"how a half is rounded to {to}"
    elif is_float(to) and to.itemsize == 1:
        fits = (np.abs(x.astype(np.float64)) <= limits_of(to)[1]).all()
        if "e8m0" in to.name or not fits:
            yield f"a number that {to} cannot hold"


@_disputes("Div", "Mod")
def _divide(run: _Run) -> Iterator[str]:
    x, divisor = run.x, run.given[1]
    if x.dtype.kind == "i" and ((x == limits_of(x.dtype)[0]) & (divisor == -1)).any():
        yield "dividing the lowest integer by -1"


@_disputes("ReduceLogSum", "ReduceLogSumExp")
def _logarithm(run: _Run) -> Iterator[str]:
    if is_integer(run.x.dtype):
        yield "how the logarithm of an integer is rounded"


@_disputes("QuantizeLinear")
def _quantise(run: _Run) -> Iterator[str]:
    largest, scales = np.abs(run.x.astype(np.float64)), np.abs(run.given[1].astype(np.float64))
    if largest.max(initial=0) >= 2**30 * scales.min(initial=np.inf):
        yield "quantising a number that is far out of range"


@_disputes("Unique")
def _unique(run: _Run) -> Iterator[str]:
    if not run.x.size:
        yield "what is unique in an empty tensor"


@_disputes("BitShift")
def _shift(run: _Run) -> Iterator[str]:
    if ((run.given[1] < 0) | (run.given[1] >= 8 * run.x.itemsize)).any():
        yield "a shift by the type's whole width"


@_disputes("Slice")
def _slice(run: _Run) -> Iterator[str]:
    if run.input(4) is not None and any(map(is_disputed, *(run.given[i].tolist() for i in (2, 4)))):
        yield "a backward Slice with a huge end"


@_disputes("Squeeze")
def _squeeze(run: _Run) -> Iterator[str]:
    if run.input(1) is not None and not run.input(1).size:
        yield "the shape of its result"


@_disputes("NonZero")
def _non_zero(run: _Run) -> Iterator[str]:
    if not run.x.ndim:
        yield "NonZero of a scalar"


@_disputes("TopK")
def _top_k(run: _Run) -> Iterator[str]:
    if not run.attributes.get("sorted", 1):
        yield "the order of an unsorted TopK"


@_disputes("Dropout")
def _dropout(run: _Run) -> Iterator[str]:
    if any(run.node.outputs[1:]):
        yield "the mask of a Dropout that is not training"


@_disputes("BatchNormalization")
def _batch_normalisation(run: _Run) -> Iterator[str]:
    if any(run.node.outputs[1:]) or run.attributes.get("training_mode"):
        yield "the statistics of a BatchNormalization in training"


@_disputes("InstanceNormalization", "LayerNormalization", "LpNormalization", "RMSNormalization")
def _normalisation(run: _Run) -> Iterator[str]:
    if np.square(run.x.astype(np.float64)).sum() > np.finfo(np.float32).max:
        yield "normalising numbers whose squares overflow"


@_disputes("Gather")
def _gather(run: _Run) -> Iterator[str]:
    if run.x.dtype.kind == "O" and run.attributes["axis"] not in (-1, run.x.ndim - 1):
        yield "gathering whole rows of strings"


@_disputes("MatMulInteger")
def _integer_product(run: _Run) -> Iterator[str]:
    if not run.x.size:
        yield "a product of empty integer matrices"


@_disputes(*traits.POOL_OPS, "Conv", "ConvTranspose")
def _window(run: _Run) -> Iterator[str]:
    given = run.attributes
    if run.node.op != "Conv" and run.node.output.type.static_shape is None:
        yield "the shape of its result"  # their shape rules leave a size open only then
    if given["auto_pad"].startswith("SAME"):
        kernel = given.get("kernel_shape") or run.given[1].shape[2:]
        if any(
            stride > size for stride, size in zip(given.get("strides", ()), kernel, strict=False)
        ):
            yield "the padding for a stride that is longer than the kernel"
        if set(given.get("dilations", ())) - {1}:
            yield "the padding for a dilated kernel"


@_disputes("Resize", "Upsample")
def _resize(run: _Run) -> Iterator[str]:
    given, x = run.attributes, run.x
    if given["mode"] != "nearest" and x.dtype.kind in "iu":
        yield "how to round resized integers"
    if given.get("coordinate_transformation_mode", "").startswith("tf_") or given.get("antialias"):
        yield "the edges of a cropped or antialiased Resize"
    if given.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        yield "the scales of a Resize that keeps its aspect ratio"
    scales = given.get("scales", run.input(2 if "nearest_mode" in given else 1))
    sizes = [x.shape[axis] for axis in given.get("axes") or range(x.ndim)]
    is_scaled = scales is not None and len(scales)
    if is_scaled and (np.multiply(sizes, scales, dtype=np.float32) % 1).any():
        yield "a scale that gives no whole size"
