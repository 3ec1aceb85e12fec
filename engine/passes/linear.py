"""Matrix products, with the biases, scales and transposes around them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..ir.types import Array
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..rewriting.rule import rule
from ..support.numbers import number_text
from .kit import (
    along_axis,
    as_factor,
    batchnorm_terms,
    broadcasts_into,
    cast_weight,
    dims_of,
    entries,
    floats,
    is_scalar_for,
    is_unshared,
    operand_orders,
    producer_if,
    require_float,
    require_one_use,
    require_unshared,
    rescaled,
    scalar,
    scaled,
    shifted,
    signs,
    size_of,
    sole_producer_if,
)

_MAX_HOPS = 5  # between a scale and the product whose weights take it

_Makers = Callable[..., Node | None]  # `sole_producer_if`, or `producer_if`


def _require_gemm(b: Rewrite, x: Handle, w: Handle) -> None:
    require_float(b, x)
    b.require(x.rank == w.rank == 2, f"Gemm takes only matrices, not {x.type} and {w.type}")
    b.require(b.opset >= 7, "Gemm broadcasts differently before opset 7")


def _with_bias(op: Any, x: Any, w: Any, c: Any) -> Any:
    y = op.any_of("MatMul", "Gemm")(x, w, name="product")
    return op.either(op.any_of("Add", "Sub")(y, c, name="add"), op.Sub(c, y, name="add"))


@rule(
    _with_bias,
    on_type_change="skip",
    example="""(float[4,2] x) => (float[4,3] y)
        <float[2,3] w = {1, 2, 3, 4, 5, 6}, float[3] bias = {1, 0, -1}>
        { m = MatMul(x, w)  y = Add(m, bias) }""",
)
def fuse_matmul_weight_bias(
    b: Rewrite, x: Handle, w: Handle, c: Handle, product: Node, add: Node
) -> Handle:
    """A product of matrices, and a value that is added or subtracted, are one Gemm."""
    _require_gemm(b, x, w)
    b.require(unwrap(c) is not product.output, "the product is on both sides")
    b.require(broadcasts_into(c, dims_of(product.output)), f"{c!r} may enlarge the result")
    alpha, beta = signs(add, c)
    if product.op == "Gemm":
        b.require(not c.is_constant, "fuse_linear_bias takes a constant into a Gemm")
        b.because("What is added becomes the Gemm's third input.")
        alpha_ = alpha * b.attribute(product, "alpha")
        return b.copy(product, [x, w, c], alpha=alpha_, beta=float(beta))
    b.because(f"Gemm is α·x·W + β·c, here with α = {alpha} and β = {beta}.")
    return b.Gemm(x, w, c, alpha=None if alpha > 0 else -1.0, beta=None if beta > 0 else -1.0)


def _layer(op: Any, x: Any, w: Any, bias: Any) -> Any:
    return op.any_of("Gemm", "Linear")(x, w, op.constant(bias), name="layer")


def _bias_of(b: Rewrite, layer: Node) -> Array:
    beta = b.attribute(layer, "beta") if layer.op == "Gemm" else 1
    return floats(layer.input(2)) * beta if beta else np.array(0.0)


def _with_weights(b: Rewrite, layer: Node, w: Any, bias: Array | None, **changes: Any) -> Any:
    """The Gemm, Linear or MatMul with another weight and bias."""
    x, old = layer.inputs[0], layer.input(2)
    inputs = [x, w]
    if bias is not None:
        most = max(entries(old).size if old else 1, size_of(layer.output, -1))
        b.require(bias.size <= most, "the new bias would be a whole matrix, and grow the file")
        if old and entries(old).size > size_of(layer.output, -1):  # a whole matrix
            require_unshared(b, old)
        inputs.append(b.weight(cast_weight(b, bias, x), old.name or "bias"))
    if layer.op == "Gemm":
        b.require(b.opset >= 7, "Gemm broadcasts differently before opset 7")
        return b.copy(layer, inputs, beta=None, **changes)
    return b.MatMul(*inputs) if layer.op == "MatMul" else b.Linear(*inputs)


@rule(
    lambda op, x, w, c, bias=None: shifted(op, _layer(op, x, w, bias), c),
    on_type_change="skip",
    example="""(float[4,2] x) => (float[4,2] y)
        <float[2,2] w = {1, 2, 3, 4}, float[2] bias = {1, 2}, float[2] c = {0.5, -1}>
        { g = Gemm(x, w, bias)  y = Sub(g, c) }""",
)
def fuse_linear_bias(b: Rewrite, x: Handle, w: Handle, c: Handle, layer: Node, add: Node) -> Any:
    """A constant that is added to a Gemm or Linear, or subtracted, goes into its bias."""
    require_float(b, x)
    sign, sign_of_c = signs(add, c)
    if layer.op == "Gemm":
        b.require(broadcasts_into(c, dims_of(layer.output)), f"{c!r} may enlarge the result")
        shift = floats(c)
    else:
        as_row = len(dims_of(x)) == 1 and c.rank == 2  # a vector plus a row is a row
        shift = along_axis(b, c, len(dims_of(x)) + as_row, -1, size_of(w, 0))
        shift = shift[None] if as_row else shift
    with np.errstate(all="ignore"):
        bias = sign * _bias_of(b, layer) + sign_of_c * shift
    if sign > 0:
        b.because(f"The bias becomes b {'+' if sign_of_c > 0 else '−'} c.")
        return _with_weights(b, layer, w, bias)
    b.because("c − (x·W + b) is −x·W + (c − b).")
    if layer.op == "Gemm":
        return _with_weights(b, layer, w, bias, alpha=-b.attribute(layer, "alpha"))
    return _with_weights(b, layer, scaled(b, w, np.array(-1)), bias)


def _scaled_weight(b: Rewrite, layer: Node, scale: Array) -> Handle:
    """The weight with which each output feature is `scale` times what it was."""
    w = layer.inputs[1]
    by_row = layer.op == "workbench.Linear" or layer.attributes.get("transB")
    return b.weight(scaled(b, w, scale[:, None] if by_row else scale), w.name)


def _product(op: Any, x: Any, w: Any, bias: Any) -> Any:
    w = op.constant(w)
    return op.either(_layer(op, x, w, bias), op.MatMul(x, w, name="layer"))


@rule(
    lambda op, x, w, c, bias=None: rescaled(op, _product(op, x, w, bias), c),
    lambda op, x, w, c, added: rescaled(
        op, op.MatMul(x, op.constant(w), name="layer") + op.constant(added), c
    ),
    on_type_change="skip",
)
def _scale_after(
    b: Rewrite, w: Handle, c: Handle, added: Handle | None, layer: Node, mul: Node
) -> Any:
    require_float(b, w)
    b.require(w.rank == 2, f"the weight {w!r} is not a matrix")
    rank, features = len(dims_of(layer.output)), size_of(layer.output, -1)
    scale = as_factor(mul, along_axis(b, c, rank, -1, features))
    sign = "·" if mul.op == "Mul" else "/"
    b.because(f"The weight becomes W{sign}c, and any bias b{sign}c.")
    with np.errstate(all="ignore"):
        bias = _bias_of(b, layer) * scale if layer.input(2) else None
        shift = along_axis(b, added, rank, -1, features) * scale if added else None
    result = _with_weights(b, layer, _scaled_weight(b, layer, scale), bias)
    return result if shift is None else result + cast_weight(b, shift, w)


@rule(
    lambda op, x, w, gamma, beta, mean, variance, bias=None: op.BatchNormalization(
        _product(op, x, w, bias), *map(op.constant, (gamma, beta, mean, variance)), name="norm"
    ),
    on_type_change="skip",
)
def _batchnorm_after(b: Rewrite, x: Handle, w: Handle, layer: Node, norm: Node) -> Any:
    _require_gemm(b, x, w)
    scale, shift = batchnorm_terms(b, norm, size_of(layer.output, -1))
    with np.errstate(all="ignore"):
        bias = _bias_of(b, layer) * scale + shift
    new_w = _scaled_weight(b, layer, scale)
    b.because("With σ = √(variance + ε), the weight becomes W·γ/σ and the bias (b − mean)·γ/σ + β.")
    if layer.op == "MatMul":
        return b.Gemm(x, new_w, cast_weight(b, bias, w))
    return _with_weights(b, layer, new_w, bias)


@rule(lambda op, x, y, s, t: (x * op.constant(s)) @ (y * op.constant(t)), on_type_change="skip")
def _scales_before(b: Rewrite, x: Handle, y: Handle, s: Handle, t: Handle) -> Handle:
    b.require(x.dtype in (np.float32, np.float64), "the two scales keep a narrow type in range")
    both = scalar(b, s, x) * scalar(b, t, y)
    b.require(
        1e-6 < abs(both) < 1e6,
        f"together they scale by {number_text(both)}, which may leave the range",
    )
    b.because(f"(x·s)·(y·t) is (x·st)·y, with st = {number_text(both)}.")
    return (x * both) @ y


class _Hop(NamedTuple):
    """A node that a scale can move up through, and the input that it is then on."""

    node: Node
    slot: int


def _layer_nodes(b: Rewrite, value: Value, makers: _Makers) -> list[Node]:
    """If `value` is x·W, perhaps with a bias added, and W may be changed in place: those nodes."""
    node = makers(b, value, "Add", "Gemm", "MatMul")
    if node is None:
        return []
    if node.op == "Add":
        biased = (_layer_nodes(b, x, makers) for x, c in operand_orders(node) if c.is_constant)
        return next(([*nodes, node] for nodes in biased if nodes), [])
    w = node.inputs[1]
    return [node] if w.is_constant and w.rank == 2 and is_unshared(b, w) else []


def _scalable_slots(node: Node) -> tuple[int, ...]:
    """Scaling one of these inputs scales the result. A product with weights ends the search."""
    if node.op != "MatMul":
        return (0,)
    return () if node.inputs[1].is_constant else (0, 1)


def _path_from_weights(
    b: Rewrite, value: Value, makers: _Makers = sole_producer_if, hops: int = _MAX_HOPS
) -> list[_Hop] | None:
    """The hops down to `value` from a product that absorbs a scale. None if there is none near."""
    if _layer_nodes(b, value, makers):
        return []
    node = makers(b, value, "MatMul", "Reshape", "Transpose")
    if node is None or not hops:
        return None
    for slot in _scalable_slots(node):
        if (path := _path_from_weights(b, node.inputs[slot], makers, hops - 1)) is not None:
            return [*path, _Hop(node, slot)]
    return None


def _refuse_shared_path(b: Rewrite, value: Value, scale: Node) -> None:
    """Where only a second reader keeps the scale from the weights, name it."""
    if not (path := _path_from_weights(b, value, producer_if)):
        return
    layer = _layer_nodes(b, path[0].node.inputs[path[0].slot], producer_if)
    for node, reader in pairwise([*layer, *(hop.node for hop in path), scale]):
        others = [other for other in b.readers(node.output) if other is not reader]
        if others and reader.op == "Reshape" and all(other.op == "Shape" for other in others):
            raise Miss(
                f"the scale cannot move up through {reader.label}, whose shape is computed from "
                "its input; remove_symbolic_reshape may make that a constant"
            )
        require_one_use(b, node, reader)


@node_pass("Mul", "Div")
def _move_scale_up(b: Rewrite, node: Node) -> Made:
    """A scale by one number can be done earlier: it moves up to the nearest weights."""
    x, c = node.inputs[::-1] if node.op == "Mul" and node.inputs[0].is_constant else node.inputs
    if x.dtype != np.float32 or not is_scalar_for(c, x) or not 1e-6 < abs(floats(c).item()) < 1e6:
        return None
    if not (path := _path_from_weights(b, x)):
        _refuse_shared_path(b, x, node)
        return None
    moved = b.copy(node, [path[0].node.inputs[path[0].slot], entries(c).reshape(())])
    for hop, slot in path:
        moved = b.copy(hop, [*hop.inputs[:slot], moved, *hop.inputs[slot + 1 :]])
    return moved


@graph_pass(
    example="""(float[4,2] x) => (float[4,2] y)
        <float[2,2] w = {1, 2, 3, 4}, float[2] bias = {1, 2}, float[2] scale = {0.5, -1}>
        { g = Gemm(x, w, bias)  y = Mul(g, scale) }"""
)
def fuse_linear_scale(editor: Editor) -> Iterator[Change | Miss]:
    """A scale per feature or a BatchNormalization after a matrix product goes into its weights."""
    yield from in_turn(editor, _move_scale_up, _scale_after, _batchnorm_after, _scales_before)


def _with_transposes(op: Any, x: Any, w: Any, bias: Any = None) -> Any:
    product = op.any_of("MatMul", "Gemm")
    left, right = op.Transpose(x, name="left"), op.Transpose(w, name="right")
    pairs = (left, right), (left, w), (x, right)
    return op.either(*(product(*pair, bias, name="product") for pair in pairs))


@rule(
    _with_transposes,
    on_type_change="skip",
    example="""(float[4,2] x, float[3,2] w) => (float[4,3] y)
        { t = Transpose(w)  y = MatMul(x, t) }""",
)
def fuse_transpose_matmul(
    b: Rewrite,
    x: Handle,
    w: Handle,
    bias: Any,
    product: Node,
    left: Node | None,
    right: Node | None,
) -> Any:
    """A Transpose of a matrix before a MatMul or Gemm becomes Gemm's transA or transB."""
    _require_gemm(b, x, w)
    flags = {}
    for name, transpose in (("transA", left), ("transB", right)):
        swaps = transpose is not None and b.attribute(transpose, "perm") != [0, 1]
        flags[name] = 1 if bool(product.attributes.get(name)) != swaps else None
    if product.op == "Gemm":
        return b.copy(product, [x, w, bias], **flags)
    b.require(b.opset >= 11, "a Gemm without a bias needs opset 11")
    return b.Gemm(x, w, **flags)


@rule(
    lambda op, indices, depth, table, axis: op.MatMul(
        op.OneHot(indices, op.constant(depth), [0, 1], axis=axis), op.constant(table)
    ),
    on_type_change="skip",
    kind="lossy",
    example="""(int64[4] indices) => (float[4,2] y)
        <int64 depth = {3}, float[2] values = {0, 1}, float[3,2] table = {1, 2, 3, 4, 5, 6}>
        { h = OneHot(indices, depth, values)  y = MatMul(h, table) }""",
)
def fuse_onehot_matmul_to_gather(b: Rewrite, indices: Handle, table: Handle, axis: int) -> Handle:
    """A OneHot times a table is a Gather of its rows, as long as every index is in range.

    For an index out of range OneHot gives a row of zeros, and Gather fails.
    """
    b.require(axis in (-1, indices.rank), f"the OneHot is on axis {axis}, not the last")
    b.require(table.rank == 2, f"the table {table!r} is not a matrix")
    b.require(np.isfinite(entries(table)).all(), "0 times the table's inf or NaN is not 0")
    if indices.dtype not in (np.int32, np.int64):
        indices = b.Cast(indices, to="int64")
    b.because("A one-hot row times a table picks one row of it. Indices must be in range.")
    return b.Gather(table, indices)


@rule(
    lambda op, x, c: x / op.constant(c),
    on_type_change="skip",
    example="(float[2,4] x) => (float[2,4] y) <float c = {4}> { y = Div(x, c) }",
)
def divide_to_multiply(b: Rewrite, x: Handle, c: Handle) -> Handle:
    """Dividing floats by a constant is multiplying by its reciprocal."""
    require_float(b, c)
    b.require(not x.is_constant, "const_elimination computes this quotient with one rounding")
    require_unshared(b, c)
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / entries(c), c.dtype)
    b.require(
        (np.isfinite(inverse) & (np.abs(inverse) >= np.finfo(inverse.dtype).tiny)).all(),
        f"the reciprocal is too large or too small for {c.dtype}",
    )
    b.because("x / c is x · (1/c).")
    return x * inverse
