"""What differs between two revisions of a graph, whose nodes are paired by id.

A node that is on both sides may have been edited. How much of an edit counts depends on who asks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..ir.graph import Node, Value


def only_in(
    nodes: Iterable[Node], others: Iterable[Node], differ: Callable[[Node, Node], object]
) -> list[Node]:
    """Those of `nodes` that have no twin among `others`, or that `differ` from theirs."""
    twins = {node.id: node for node in others}
    return [n for n in nodes if (t := twins.get(n.id)) is not n and (t is None or differ(n, t))]


def is_redefined(old: Node, new: Node) -> bool:
    """Whether its op or its attributes were set anew."""
    return old.proto is not new.proto


def is_edited(old: Node, new: Node) -> bool:
    """Whether anything was done to it. A node that only learnt more of its types is the same."""
    return is_redefined(old, new) or _wiring(old) != _wiring(new)


def _wiring(node: Node) -> object:
    inputs = [(value.id, value.tensor) for value in node.inputs]
    return inputs, [value.id for value in node.outputs], dict(node.bodies)


def what_changed(old: Node, new: Node) -> str:
    """The edits that a person would notice, in words. Being rewired is none."""
    if old.op != new.op:
        return f"was {old.op_type}"
    found = []
    if is_redefined(old, new) and old.proto.attribute != new.proto.attribute:
        found.append("attributes")
    if len(old.inputs) != len(new.inputs):
        found.append("inputs")
    elif any(map(_is_other_weight, old.inputs, new.inputs)):
        found.append("weights")
    if [value.dtype for value in old.outputs] != [value.dtype for value in new.outputs]:
        found.append("outputs")
    return f"other {' and '.join(found)}" if found else ""


def _is_other_weight(old: Value, new: Value) -> bool:
    """Merging equal constants is no change to their readers. Large ones are not read to tell."""
    if old.tensor is None or new.tensor is None or old.tensor is new.tensor:
        return False
    if old.tensor.is_external or new.tensor.is_external or old.type != new.type:
        return True
    return old.tensor.array(keep=False).tobytes() != new.tensor.array(keep=False).tobytes()
