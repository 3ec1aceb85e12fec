"""Whether two blocks are repeats of each other, and how repeats differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..engine.ir.dims import numbers
from ..engine.ir.graph import Node
from ..engine.support.errors import listed, plural, printable
from .gist import Gist, short_op
from .groups import Group

_KINDS_REMEMBERED = 16
_SHARED_OPS = {True: 0.5, False: 0.7}  # of two blocks that are alike, with names and without


class _Makeup(NamedTuple):
    ops: Counter[str]  # the working ones
    sizes: tuple[int, ...]  # the known ones of what its last layer gives: they tell stages apart
    layers: frozenset[str]


class Likeness:
    """Gives blocks that are alike the same number."""

    def __init__(self, gist: Gist) -> None:
        self._gist = gist
        self._firsts: dict[str, list[_Makeup]] = {}

    def number(self, nodes: Sequence[Node], name: str = "") -> tuple[str, int]:
        """Only blocks of one `name` are compared, and a name makes up for some difference."""
        makeup, firsts = self._makeup(nodes, name), self._firsts.setdefault(name, [])
        recent = range(len(firsts))[: -_KINDS_REMEMBERED - 1 : -1]
        same = next((n for n in recent if firsts[n] == makeup), None)
        if same is None:
            same = next((n for n in recent if _is_alike(firsts[n], makeup, bool(name))), None)
        if same is None:
            same = len(firsts)
            firsts.append(makeup)
        return name, same

    def _makeup(self, nodes: Sequence[Node], name: str) -> _Makeup:
        roles, gist = self._gist.roles, self._gist
        working = [n for n in nodes if n not in roles.serving and not gist.is_glue(n)]
        layers = [node for node in working if gist.is_layer(node)]
        result = layers[-1].outputs[:1] if layers else ()
        return _Makeup(
            Counter([node.op for node in working]),
            tuple(size for value in result for size in numbers(value.dims) if size != 1),
            frozenset(() if name else (node.op for node in layers)),
        )


def _is_alike(one: _Makeup, other: _Makeup, is_named: bool) -> bool:
    return (one.layers, one.sizes) == (other.layers, other.sizes) and (
        one.ops & other.ops
    ).total() >= _SHARED_OPS[is_named] * (one.ops | other.ops).total()


def differences(blocks: Sequence[Group], gist: Gist) -> dict[int, str]:
    """How each block that is not like most of them differs, by its place."""
    traits = [_traits(block, gist) for block in blocks]
    # On a tie the later form wins, since it is the first block that does a model's odd jobs.
    usual = Counter(reversed(traits)).most_common(1)[0][0]
    return {i: "; ".join(_contrast(own, usual)) for i, own in enumerate(traits) if own != usual}


class _Traits(NamedTuple):
    working: tuple[tuple[str, int], ...]
    quiet: int
    weights: tuple[str, ...]
    attributes: tuple[tuple[str, bytes], ...]


def _traits(block: Group, gist: Gist) -> _Traits:
    roles = gist.roles
    working = [node for node in block.nodes if node not in roles.serving and not gist.is_glue(node)]
    layers = [node for node in working if gist.is_layer(node) and not node.bodies]
    weights = (value for node in layers for value in node.reads if roles.is_weight(value))
    attributes = (a for node in layers for a in node.proto.attribute)
    return _Traits(
        tuple(sorted(Counter([node.op for node in working]).items())),
        len(roles.quiet.intersection(block.nodes)),
        tuple(sorted(str(value.dims) for value in weights)),
        tuple(sorted({(a.name, a.SerializeToString()) for a in attributes})),
    )


def _contrast(own: _Traits, usual: _Traits) -> Iterator[str]:
    ops, usual_ops = Counter(dict(own.working)), Counter(dict(usual.working))
    for sign, some in (("+", ops - usual_ops), ("−", usual_ops - ops)):
        names = (f"{n} " * (n > 1) + short_op(op.rpartition(".")[2]) for op, n in some.items())
        if some:
            yield f"{sign} {listed(names, 2)}"
    if more := own.quiet - usual.quiet:
        yield f"{'+' if more > 0 else '−'} {plural(abs(more), 'shape or mask op')}"
    changed = {name for name, _ in {*own.attributes} ^ {*usual.attributes}}
    # Other ops bring their own attributes and weights, which is no news; a change of scale is.
    if changed := changed if ops == usual_ops else changed & {"strides"}:
        yield f"other {listed((printable(name, 20) for name in sorted(changed)), 2)}"
    elif own.weights != usual.weights and ops == usual_ops:
        yield "other sizes"
