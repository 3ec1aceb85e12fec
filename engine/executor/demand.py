"""The memory and the work that a node will take on given inputs, found without running it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..costs import flops_of, work_of
from ..ir import traits
from ..ir.graph import ABSENT, Node, Value, constant
from ..ir.header import Header
from ..ir.tensor import TRACKED_ENTRIES
from ..ir.types import Array, Type, element_code, is_integer
from ..ir.windows import extent_of, reach_of
from ..shapes.infer import infer
from .kernels.convolution import FEWEST_COLUMNS
from .kernels.windows import WINDOW, slide

# Their results have no more entries than their first input.
_NO_LARGER = (
    traits.UNARY_OPS
    | traits.RESHAPING_OPS
    | traits.REDUCE_OPS
    | {"LayerNormalization", "Slice", "Softmax", "Split", "Transpose"}
)
_WINDOWED = traits.CONV_OPS | traits.POOL_OPS
# Python goes through their results entry by entry, as it does through strings.
_UNVECTORISED = frozenset({"Col2Im", "DeformConv", "MaxUnpool", "MelWeightMatrix", "STFT"})
_SLOW = 2000  # such an entry, in ordinary ones
_WITHOUT_BLAS = 40  # a FLOP on integers, in ordinary ones
_NODES_PER_STEP = 4  # of a kernel's own loop
_PER_PAIR = 20  # of boxes, in entries


class Demand(NamedTuple):
    bytes: int  # of its results, or of its scratch arrays if those are larger
    work: float


def bytes_in(value: Any) -> int:
    """What a result would take if it were copied, as a view of it may be."""
    if isinstance(value, list):
        return sum(map(bytes_in, value))
    if not isinstance(value, np.ndarray):
        return 0
    return value.nbytes + (sum(map(len, value.flat)) if value.dtype.kind == "O" else 0)


def plain_demand(node: Node, inputs: Sequence[Any]) -> Demand | None:
    """For the common ops whose results' sizes take no inference. None for the others."""
    op, x = node.op, inputs[0] if inputs else None
    if op in ("Shape", "Size"):
        return Demand(0, work_of(nodes=1))
    if type(x) is not np.ndarray or x.dtype.kind == "O":
        return None
    if op in _WORST_CASES:
        return _WORST_CASES[op](node, *inputs)
    if op in _NO_LARGER:
        entries = x.size
    elif op in traits.BROADCASTING_OPS:
        entries = _broadcast_entries(*[each.shape for each in inputs])
    elif op == "Concat":
        entries = sum(each.size for each in inputs)
    else:
        return None
    passes = len(inputs) if op in traits.VARIADIC_OPS else 2
    size = entries * (node.output.dtype or x.dtype).itemsize
    return Demand(size, work_of(1 + len(inputs) // 8, passes * entries))


@lru_cache(maxsize=256)
def _broadcast_entries(*shapes: tuple[int, ...]) -> int:
    return math.prod(np.broadcast_shapes(*set(shapes)))


def inferred_demand(
    node: Node, header: Header, inputs: Sequence[Any], by_entries: bool
) -> Demand | None:
    """From the inputs' shapes and, `by_entries`, the small ones' entries, if those settle it."""
    given = tuple(_stand_in(v, x, by_entries) for v, x in zip(node.inputs, inputs, strict=True))
    found = infer(node.proto, given, {}, header)
    shapes = [t.static_shape for t, value in zip(found.types, node.outputs, strict=True) if value]
    if found.problem or not shapes or None in shapes:
        return None
    typed = replace(node, inputs=given, outputs=tuple(Value("", type_) for type_ in found.types))
    made = sum(math.prod(shape or ()) for shape in shapes)
    scratch, steps = _scratch(typed, inputs)
    width = max((type_.dtype.itemsize for type_ in found.types if type_.dtype), default=4)
    texts = [x for x in inputs if isinstance(x, np.ndarray) and x.dtype.kind == "O"]
    width += sum(max(map(len, x.flat), default=0) for x in texts)
    entries = (2 * made + scratch) * (_SLOW if texts or node.op in _UNVECTORISED else 1)
    is_whole = node.op in ("Einsum", "Gemm", "MatMul") and is_integer(given[0].dtype)
    flops = flops_of(typed, header) * (_WITHOUT_BLAS if is_whole else 1)
    return Demand(max(made, scratch) * width, work_of(1 + steps, entries, flops))


def guessed_demand(inputs: Sequence[Any]) -> Demand:
    """For an op that picks, splits or joins: about what it is given."""
    size, count = bytes_in(list(inputs)), sum(len(x) for x in inputs if isinstance(x, list))
    return Demand(size, work_of(1 + count // 4, size // 2))


def is_small(x: Any) -> bool:
    """Whether its entries may be sizes, so that inference should see them."""
    return isinstance(x, np.ndarray) and x.size <= TRACKED_ENTRIES and x.dtype.kind != "O"


def _stand_in(value: Value, x: Any, by_entries: bool) -> Value:
    if not isinstance(x, np.ndarray):
        return ABSENT if x is None else Value("", Type(container=value.type.container))
    if by_entries and is_small(x):
        return constant("", x)
    return Value("", Type(element_code(x.dtype), x.shape))


def _scratch(node: Node, inputs: Sequence[Any]) -> tuple[int, int]:
    """The entries of the kernel's largest array of its own, and the turns of its Python loop."""
    if node.op in _WINDOWED:
        return _for_windows(node, inputs)
    if node.op == "ConvTranspose":
        return _for_spreading(node, inputs[0], inputs[1])
    if node.op == "Attention":  # the scores
        q, past = inputs[0], inputs[4] if node.input(4) else None
        keys = inputs[1].shape[-2] + (0 if past is None else past.shape[-2])
        heads = node.attributes.get("q_num_heads", 1) if q.ndim == 3 else 1
        return math.prod(q.shape[:-1]) * heads * keys, 0
    if node.op == "LRN":
        x, size = inputs[0], node.attributes["size"]
        return x.size // max(x.shape[1], 1) * (x.shape[1] + size), size
    if node.op in traits.RECURRENT_OPS:
        return 0, _NODES_PER_STEP * inputs[0].shape[node.attributes.get("layout", 0)]
    return 0, 0


def _for_windows(node: Node, inputs: Sequence[Array]) -> tuple[int, int]:
    """The padded input, which may be far larger than the result, and a convolution's patches."""
    window = {name: given for name, given in node.attributes.items() if name in WINDOW}
    if is_conv := node.op in traits.CONV_OPS:
        window["kernel_shape"] = inputs[3 if node.op == "QLinearConv" else 1].shape[2:]
    x = inputs[0]
    windows = slide(x.shape[2:], **window)
    padded = math.prod(x.shape[:2]) * math.prod(w.size + sum(w.padding) for w in windows)
    taps, places = math.prod(w.taps for w in windows), [w.places for w in windows]
    if not is_conv:
        return padded, taps
    columns = min(math.prod(places), max(2 * FEWEST_COLUMNS, math.prod(places[1:])))
    return max(padded, x.shape[1] * taps * columns), 0


def _for_spreading(node: Node, x: Array, w: Array) -> tuple[int, int]:
    """A copy of the kernel for each input entry, and the result before it is cropped."""
    ones, given = [1] * (x.ndim - 2), node.attributes
    strides, planes = given.get("strides", ones), len(x) * w.shape[1] * given.get("group", 1)
    axes = zip(x.shape[2:], w.shape[2:], strides, given.get("dilations", ones), strict=True)
    full = math.prod(reach_of(n, extent_of(k, d), s) + s for n, k, s, d in axes)
    taps = math.prod(w.shape[2:])
    return planes * max(full, taps * math.prod(x.shape[2:])), taps + math.prod(strides)


def _for_suppression(
    node: Node, boxes: Array, scores: Array, most: Array | None = None, *limits: Array | None
) -> Demand:
    """Each box that is kept is compared with all those that are left in its class."""
    lowest = limits[1] if len(limits) > 1 else None
    left = (scores > (-np.inf if lowest is None else lowest.item())).sum(-1)
    kept = np.minimum(left, 0 if most is None else max(most.item(), 0))
    compared = int((kept * (left - kept / 2)).sum())
    return Demand(boxes.nbytes, work_of(left.size + int(kept.sum()), _PER_PAIR * compared))


def _for_regions(node: Node, x: Array, regions: Array, *_: Array) -> Demand:
    """RoiAlign takes more samples of a larger region, however far it lies outside the image."""
    given = node.attributes
    height, width = given.get("output_height", 1), given.get("output_width", 1)
    spans = np.nan_to_num(abs(regions[:, 2:] - regions[:, :2]).astype(float), posinf=0)
    spans = spans * abs(given.get("spatial_scale", 1.0)) / (width, height)
    samples = int(given.get("sampling_ratio", 0) * spans.size or np.ceil(spans).sum())
    plane = x.shape[1] * height * max(width, x.shape[3])
    size = (len(regions) * x.shape[1] * height * width + plane) * x.itemsize
    return Demand(size, work_of(_NODES_PER_STEP * samples, plane * samples))


def _for_parts(node: Node, x: Array, split: Array | None = None) -> Demand:
    """A sequence's parts are handled one by one, here and wherever they go."""
    length = x.shape[node.attributes.get("axis", 0)]
    parts = length if split is None else split.size if split.ndim else length // int(split)
    return Demand(x.nbytes, work_of(1 + parts, x.size))


# How many results these give, or how long they work, hangs on their inputs' entries.
_WORST_CASES: dict[str, Callable[..., Demand]] = {
    "NonMaxSuppression": _for_suppression,
    "RoiAlign": _for_regions,
    "SplitToSequence": _for_parts,
}
