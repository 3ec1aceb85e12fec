"""Ifs that the graph itself decides."""

from __future__ import annotations

import heapq

from ..editing.editor import Editor
from ..ir.graph import Graph, Node, Value, needed_nodes
from ..ir.traits import CONV_OPS, MATMUL_OPS, POOL_OPS, RECURRENT_OPS
from ..ir.types import Type
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..shapes.what_if import WhatIf
from ..support.errors import quote
from .inlining import Inliner

_MOST_FOLLOWED = 64  # of the nodes after an If
# Runtimes refuse these where ONNX does. Others they may run anyway, as a reduction of a scalar.
_STRICT_OPS = CONV_OPS | POOL_OPS | RECURRENT_OPS | MATMUL_OPS | {"ConvTranspose", "Transpose"}


@node_pass(
    "If",
    example="""(float[4] x) => (float[4] y) <bool training = {0}> {
        y = If(training) <
            then_branch = noisy () => (float[4] a) { a = Sin(x) },
            else_branch = plain () => (float[4] b) { b = Relu(x) }
        >
    }""",
)
def inline_constant_if(b: Rewrite, node: Node) -> Made:
    """An If whose condition is known, if only from shapes, is replaced by the branch it takes.

    It is also known where one branch gives a rank that a later op refuses, since no run that ends
    well takes that branch. PyTorch writes such an If for `squeeze` on a dynamic axis.
    """
    if condition := node.inputs[0].type.ints:
        taken = "then_branch" if condition[0] else "else_branch"
        b.because(f"The condition of {node.label} is always {'true' if condition[0] else 'false'}.")
    else:
        taken = _only_possible_branch(b, node)
    return Inliner(b).inline(node.bodies[taken])


def _only_possible_branch(b: Rewrite, node: Node) -> str:
    ranks = [[value.rank for value in body.outputs] for body in node.bodies.values()]
    if len(ranks) == 2 and ranks[0] != ranks[1]:
        refusers = {name: _refuser(b.editor, node, body) for name, body in node.bodies.items()}
        possible = [name for name, refuser in refusers.items() if refuser is None]
        for name, refuser in refusers.items():
            if refuser is not None and len(possible) == 1:
                b.because(f"After the {name} of {node.label}, {refuser.label} would fail.")
                return possible[0]
    raise Miss(f"its condition {quote(node.inputs[0].name)} is known only at run time")


def _refuser(editor: Editor, node: Node, branch: Graph) -> Node | None:
    """A node that always runs, and does not fit its inputs when this branch is taken."""
    what_if = WhatIf(editor.header)
    types: dict[Value, Type] = {}
    waiting = [(editor.place(node), node.id, node)]
    seen = {node.id}
    while waiting and len(seen) <= _MOST_FOLLOWED:
        current = heapq.heappop(waiting)[2]
        if current is node:
            found, fits = tuple(value.type for value in branch.outputs), True
        else:
            found, fits = what_if.outcome(
                current, tuple(types.get(v, v.type) for v in current.reads)
            )
        if not fits and not current.bodies:  # in a body, the misfit may be in a branch not taken
            is_sure = current.op in _STRICT_OPS and not current.problem
            return current if is_sure and _is_needed(editor, current) else None
        for value, type_ in zip(current.outputs, found, strict=False):
            if value and type_ != value.type:
                types[value] = type_
                for reader in editor.readers(value):
                    if reader.id not in seen:
                        seen.add(reader.id)
                        heapq.heappush(waiting, (editor.place(reader), reader.id, reader))
    return None


def _is_needed(editor: Editor, node: Node) -> bool:
    """A runtime may skip a node that no output depends on."""
    return node in needed_nodes(editor.nodes(), editor.outputs)
