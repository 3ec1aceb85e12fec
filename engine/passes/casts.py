"""Casts: fewer of them, and later."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..editing.editor import Change, Editor
from ..ir.graph import Node, sorted_nodes
from ..ir.types import DType, is_float, is_integer
from ..rewriting.base import Miss, graph_pass
from ..rewriting.rewrite import Made, Operand, Rewrite, node_pass
from ..support.errors import plural, quote
from .foldable import folded
from .kit import FLOAT_BITS, can_hold, casts_to_own_type, filling_of, producer_if, sole_producer_if

_MOVABLE = ("Cast", "Transpose")


@node_pass(
    "Cast",
    "CastLike",
    lossy_with="lossy",
    example="""(int32[4] x) => (float[4] y) {
        wide = Cast<to = 7>(x)
        y = Cast<to = 1>(wide)
    }""",
)
def cast_optimization(b: Rewrite, node: Node, *, lossy: bool = False) -> Made:
    """Drop Casts that change no number: to the same type, twice the same, or by way of a wider one.

    A ConstantOfShape takes in its Cast.
    With `lossy=True` a Cast on the way to another goes even if it rounds, truncates or overflows,
    so the numbers may change. A Cast to bool stays.
    """
    x, wanted = node.inputs[0], node.output.dtype
    if wanted is None or b.opset < 6:
        return None
    if casts_to_own_type(node):
        b.because(f"{quote(x.name)} is {wanted} already.")
        return x
    if node.op == "CastLike":
        b.because(f"The type of {quote(node.inputs[1].name)} is known to be {wanted}.")
        return b.Cast(x, to=node.output.type.element, **node.attributes)
    if filled := sole_producer_if(b, x, "ConstantOfShape"):
        return _filled_in_type(b, node, filled, wanted)
    inner = producer_if(b, x, "Cast")
    obstacle = inner and _why_needed(inner, wanted, lossy)
    if inner and not obstacle:
        return _without_inner(b, node, inner, wanted)
    if twin := _earlier_twin(b, node):
        b.because(f"{twin.label} already casts {quote(x.name)} to {wanted}.")
        return twin.output
    if obstacle:
        raise Miss(obstacle)
    return None


def _filled_in_type(b: Rewrite, cast: Node, filled: Node, wanted: DType) -> Operand:
    b.require(wanted.kind in "iufb", f"runtimes do not fill with {wanted}")
    value = folded(cast, [filling_of(b, filled.output)], b.header)
    if value is None:
        raise Miss(f"runtimes may disagree on what its filling is as {wanted}")
    b.because(f"{filled.label} can fill with {wanted} in the first place.")
    return b.copy(filled, value=value.reshape(1))


def _without_inner(b: Rewrite, node: Node, inner: Node, wanted: DType) -> Operand:
    source, middle = inner.inputs[0], inner.output.dtype
    rounds = _why_needed(inner, wanted, lossy=False)
    how = "is skipped, and so is its rounding" if rounds else "changes nothing"
    b.because(f"From {source.dtype} to {wanted}, {middle} {how}.")
    return source if source.dtype == wanted else b.copy(node, [source])


def _earlier_twin(b: Rewrite, node: Node) -> Node | None:
    def is_twin(other: Node) -> bool:
        same = other.op == "Cast" and other.output.dtype == node.output.dtype
        same = same and (other.attributes, other.annotations) == (node.attributes, node.annotations)
        return same and b.editor.place(other) < b.editor.place(node)

    return next(filter(is_twin, b.readers(node.inputs[0])), None)


def _is_ordinary(dtype: DType | None) -> bool:
    """Strings and the 8-bit and 4-bit types have conversion rules of their own."""
    if dtype is None:
        return False
    return dtype.name in FLOAT_BITS or dtype.kind in "iub"


def _why_needed(inner: Node, last: DType, lossy: bool) -> str | None:
    first, middle = inner.inputs[0].dtype, inner.output.dtype
    if first is None or middle is None or not all(map(_is_ordinary, (first, middle, last))):
        return "only casts between bool, integers and floats of 16 bits or more are merged"
    if lossy and middle.kind != "b" and inner.output.type.data is None:
        return None
    integers = is_integer(first) and is_integer(middle) and is_integer(last)
    if integers and last.itemsize <= middle.itemsize:  # both keep the same low bits
        return None
    if is_integer(first) and middle.name in ("float32", "float64") and last == np.float16:
        return None  # an integer that these must round is infinite in float16 either way
    if not can_hold(middle, first):
        return f"{middle} cannot hold every {first}, so the first Cast changes numbers"
    if is_integer(first) and is_float(middle) and is_integer(last) and not can_hold(last, first):
        return f"an integer that {last} cannot hold wraps around, and a float does not"
    return None


@graph_pass(
    example="""(float[2,4] x) => (float[2,4] y, float16[2,4] z) {
        half = Cast<to = 10>(x)
        y = Relu(x)
        z = Neg(half)
    }""",
)
def topological_reorder(editor: Editor) -> Iterator[Change]:
    """Move each Cast and Transpose down to its first reader, so that its copy lives briefly."""
    nodes = editor.nodes()
    index = {node: place for place, node in enumerate(nodes)}
    for reader, backwards in _waiting_groups(editor, nodes):
        group, end = backwards[::-1], index[reader] if reader else len(nodes)
        if nodes[end - len(group) : end] != group:
            more = f" and {plural(len(group) - 1, 'other op')}" * (len(group) > 1)
            until = reader.label if reader else "the graph's outputs"
            yield Change(
                f"{group[0].label}{more} can wait until {until}.", reader, group, sweep=False
            )


def _waiting_groups(editor: Editor, nodes: list[Node]) -> list[tuple[Node | None, list[Node]]]:
    """Each other node, with the Casts and Transposes that can wait until it. All go backwards."""
    movable = [node for node in nodes if node.op in _MOVABLE]
    fixed = [node for node in nodes if node.op not in _MOVABLE]
    # Those that only the graph's outputs read go last: Transposes, and then Casts.
    last = sorted(movable, key=lambda n: (editor.reader_count(n.output) > 0, n.op == "Cast"))
    groups: list[tuple[Node | None, list[Node]]] = [(None, [])]
    for node in reversed(sorted_nodes(fixed + last)):  # so that none moves past its reader
        if node.op in _MOVABLE:
            groups[-1][1].append(node)
        else:
            groups.append((node, []))
    return groups
