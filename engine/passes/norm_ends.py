"""What a normalisation op can do by itself: compute in float32, and scale and shift its result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Node
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Rewrite
from ..rewriting.rule import rule
from .kit import dims_of, entries, filling_of

_NORMS = ("LayerNormalization", "RMSNormalization")


@rule(
    lambda op, x, scale, bias=None: op.Cast(
        op.any_of(*_NORMS)(op.Cast(x, to="float32"), scale, bias, stash_type=1, name="norm"),
        to="float16",
    ),
    on_type_change="skip",
)
def _between_casts(b: Rewrite, x: Handle, scale: Handle, bias: Handle | None, norm: Node) -> Any:
    b.require(x.dtype == np.float16, f"{x!r} is not float16")
    b.because(f"{norm.label} computes in float32 by itself, whatever its input is.")
    return b.copy(norm, [x, *(_in_float16(b, t) for t in (scale, bias) if t)], outputs=1)


def _in_float16(b: Rewrite, term: Handle) -> Handle:
    maker = b.producer(term)
    if maker and maker.op == "Cast" and maker.inputs[0].dtype == np.float16:
        return b.wire(maker.inputs[0])
    if maker and maker.op == "Expand":
        return b.copy(maker, [_in_float16(b, b.wire(maker.inputs[0])), maker.inputs[1]])
    with np.errstate(over="ignore"):
        narrow = entries(term).astype(np.float16)
    b.require(np.array_equal(narrow, entries(term)), f"float16 cannot hold {term!r} exactly")
    return b.weight(narrow, term.name)


@rule(
    lambda op, x, ones, gamma: op.any_of(*_NORMS)(x, ones, name="norm") * op.constant(gamma),
    on_type_change="skip",
)
def _scale_after(b: Rewrite, x: Handle, ones: Handle, gamma: Handle, norm: Node) -> Any:
    b.require(filling_of(b, unwrap(ones)) == 1, f"{norm.label} has a scale already")
    _require_one_for_each(b, gamma, norm)
    b.because(f"{gamma!r} is the scale that {norm.label} lacked.")
    return b.copy(norm, [x, gamma], outputs=1)


@rule(
    lambda op, x, gamma, beta: op.LayerNormalization(x, gamma, name="norm") + op.constant(beta),
    on_type_change="skip",
)
def _shift_after(b: Rewrite, x: Handle, gamma: Handle, beta: Handle, norm: Node) -> Any:
    _require_one_for_each(b, beta, norm)
    b.because(f"{beta!r} is the bias that {norm.label} lacked.")
    return b.copy(norm, [x, gamma, beta], outputs=1)


def _require_one_for_each(b: Rewrite, term: Handle, norm: Node) -> None:
    x = norm.inputs[0]
    b.require(
        term.dtype == x.dtype and term.dims == dims_of(x)[b.attribute(norm, "axis") :],
        f"{term!r} does not have the type of x and the shape of the normalised axes",
    )


@graph_pass(
    example="""(float16[2,2] x) => (float16[2,2] y) <float[2] scale = {2, 0.5}> {
        wide = Cast<to = 1>(x)
        normal = LayerNormalization(wide, scale)
        y = Cast<to = 10>(normal)
    }"""
)
def fuse_into_norm(editor: Editor) -> Iterator[Change | Miss]:
    """A layer or RMS norm takes in the Casts to float32 and back, and a scale or bias it lacks."""
    yield from in_turn(editor, _between_casts, _scale_after, _shift_after)
