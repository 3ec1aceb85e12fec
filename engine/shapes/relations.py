"""What each op asks of the sizes of its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from ..ir import dims
from ..ir.dims import Dim, MaybeDim
from ..ir.graph import Node
from ..ir.traits import BROADCASTING_OPS, MATMUL_OPS, RECURRENT_OPS
from ..ir.types import Type
from .call import Call, Dims, Misfit, Unknown, axis_in, registrar

# "equal": the op fails unless they are. "broadcast": or unless one of them is 1. "expand": the
# same, but the sizes do not meet as two operands. "usual": they are equal in any ordinary run.
Kind = Literal["equal", "broadcast", "expand", "usual"]


class Relation(NamedTuple):
    kind: Kind
    left: Dim
    right: Dim


_Found = Iterator[tuple[Kind, MaybeDim, MaybeDim]]
_RULES: dict[str, Callable[[Call], _Found]] = {}
_relates = registrar(_RULES)


def relations_of(node: Node, types: Sequence[Type | None], opset: int) -> list[Relation]:
    """The relations among the sizes of the node's inputs, given their types, that could fail."""
    found: list[Relation] = []
    if node.op not in _RULES or node.problem:
        return found
    with suppress(Unknown, Misfit, LookupError, ValueError):  # a rank is unknown, or wrong
        for kind, left, right in _RULES[node.op](Call(node.proto, types, opset)):
            if left is None or right is None or left == right:
                continue
            if kind == "equal" or 1 not in (left, right):
                found.append(Relation(kind, left, right))
    return found


def _pairs(kind: Kind, left: Iterable[MaybeDim], right: Iterable[MaybeDim]) -> _Found:
    return ((kind, a, b) for a, b in zip(left, right, strict=False))


def _from_end(kind: Kind, *shapes: Dims) -> _Found:
    for a, b in itertools.combinations(dict.fromkeys(map(tuple, shapes)), 2):
        yield from _pairs(kind, reversed(a), reversed(b))


def _shape(call: Call, index: int) -> Dims:
    """No axes for an input that is left out, or whose rank is unknown."""
    return call.type(index).dims or ()


def _shapes(call: Call) -> list[Dims]:
    return [type_.dims for type_ in call.types if type_ and type_.dims]


@_relates(*BROADCASTING_OPS, "PRelu", "LayerNormalization", "RMSNormalization")
def _broadcast(call: Call) -> _Found:
    if call.opset >= 7 or not (call.attributes.get("broadcast") or call.op == "PRelu"):
        yield from _from_end("broadcast", *_shapes(call))


@_relates("Expand")
def _expand(call: Call) -> _Found:
    return _from_end("expand", call.dims(), call.entries(1))


@_relates(*MATMUL_OPS)
def _matmul(call: Call) -> _Found:
    a, b = call.dims(0), call.dims(3 if call.op == "QLinearMatMul" else 1)
    yield "equal", a[-1], b[-2:][0]
    yield from _from_end("broadcast", a[:-2], b[:-2])


@_relates("Gemm")
def _gemm(call: Call) -> _Found:
    rows, left = call.dims(0)[:: -1 if call.attributes["transA"] else 1]
    right, columns = call.dims(1)[:: -1 if call.attributes["transB"] else 1]
    yield "equal", left, right
    yield from _from_end("broadcast", _shape(call, 2), [rows, columns])


@_relates("Einsum")
def _einsum(call: Call) -> _Found:
    terms = call.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    letters: dict[str, list[Dims]] = {}
    for index, term in enumerate(terms):
        shape, (head, _, tail) = call.dims(index), term.partition("...")
        end = len(shape) - len(tail)
        letters.setdefault("...", []).append(shape[len(head) : end])
        for letter, size in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            letters.setdefault(letter, []).append([size])
    for shapes in letters.values():
        yield from _from_end("broadcast", *shapes)


@_relates("Concat")
def _concat(call: Call) -> _Found:
    first, *others = _shapes(call)
    joined = axis_in(call.attributes.get("axis", 1), len(first))
    for other in others:
        yield from (r for axis, r in enumerate(_pairs("equal", first, other)) if axis != joined)


@_relates("Split")
def _split(call: Call) -> _Found:
    parts = call.attributes.get("split") or call.entries(1)
    yield "equal", call.dims()[call.attributes.get("axis", 0)], dims.total(parts)


@_relates("Squeeze")
def _squeeze(call: Call) -> _Found:
    return (("equal", call.dims()[axis], 1) for axis in call.ints("axes") or ())


@_relates("Reshape")
def _reshape(call: Call) -> _Found:
    old, wanted = call.dims(), call.entries(1)
    if -1 in wanted:
        return
    if call.attributes.get("allowzero"):
        yield "equal", dims.product(old), dims.product(wanted)
    else:  # a computed size may be 0, and then copies an axis
        new = (old[axis] if size == 0 else size for axis, size in enumerate(wanted))
        yield "usual", dims.product(old), dims.product(new)


@_relates("Conv", "ConvInteger")
def _conv(call: Call) -> _Found:
    yield "equal", call.dims(0)[1], dims.mul(call.dims(1)[1], call.attributes["group"])


@_relates("BatchNormalization", "InstanceNormalization")
def _per_channel(call: Call) -> _Found:
    for index in range(1, len(call.types)):
        yield from _pairs("equal", call.dims()[1:2], _shape(call, index))


@_relates(*RECURRENT_OPS)
def _recurrent(call: Call) -> _Found:
    axis = 0 if call.attributes.get("layout") else 1
    x = call.dims()
    yield from _pairs("equal", x[2:], _shape(call, 1)[2:])
    for sizes in (_shape(call, 4), _shape(call, 5)[axis:], _shape(call, 6)[axis:]):
        yield from _pairs("equal", [x[axis]], sizes)


@_relates("Attention")
def _attention(call: Call) -> _Found:
    q, k, v = map(call.dims, range(3))
    past_k, past_v = _shape(call, 4), _shape(call, 5)
    for other in (k, v, past_k, past_v):
        yield from _pairs("equal", q[:1], other)
    yield "equal", k[-2], v[-2]
    yield from _pairs("equal", past_k[2:3], past_v[2:3])
    mask = _shape(call, 3)
    yield from _from_end("broadcast", mask[:-1], [q[0], None, q[-2]])
    # A shorter mask is padded.
    yield from _pairs("usual", mask[-1:], [dims.total([k[-2], *past_k[2:3]])])


@_relates("RotaryEmbedding")
def _rotary(call: Call) -> _Found:
    x = call.dims()
    return _pairs("usual", [x[0], x[-2]], call.dims(3 if call.has(3) else 1))


@_relates("Scatter", "ScatterElements")
def _scatter_elements(call: Call) -> _Found:
    return _pairs("equal", call.dims(1), call.dims(2))


@_relates("ScatterND")
def _scatter_rows(call: Call) -> _Found:
    *leading, depth = call.dims(1)
    rest = _shape(call, 0)[depth:] if isinstance(depth, int) else ()
    return _pairs("equal", [*leading, *rest], call.dims(2))


@_relates("GatherND")
def _gather_rows(call: Call) -> _Found:
    return _pairs("usual", call.dims(0)[: call.attributes.get("batch_dims", 0)], call.dims(1))


@_relates("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _labelled(call: Call) -> _Found:
    batch, classes, *rest = call.dims()
    yield from _pairs("equal", [batch, *rest], call.dims(1))
    yield from _pairs("equal", [classes], _shape(call, 2))


@_relates("ReverseSequence")
def _sequence_lengths(call: Call) -> _Found:
    return _pairs("equal", [call.dims()[call.attributes["batch_axis"]]], call.dims(1))


@_relates("Scan")
def _scan(call: Call) -> _Found:
    count = call.attributes["num_scan_inputs"]
    axes = call.attributes.get("scan_input_axes", [0] * count)
    first = len(call.types) - count
    lengths = [call.dims(first + index)[axis] for index, axis in enumerate(axes)]
    return _pairs("equal", lengths, lengths[1:])
