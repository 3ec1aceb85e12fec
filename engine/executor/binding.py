"""Choosing the kernel for a node, with the node's attributes filled in."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from ..ir.graph import Node
from ..ir.header import Header
from ..ir.problems import check_opset
from ..ir.schemas import default_attributes
from .custom import run_custom
from .kernels.table import CHECKED_OPSET, find_kernel
from .reference import reference_kernel

# These attributes have no bearing on what a kernel computes.
_IGNORED = frozenset({"consumed_inputs", "seed"})
_CACHED_ATTRIBUTE_BYTES = 1024


class Bound(NamedTuple):
    call: Callable[..., Any]  # takes the node's inputs
    parameters: frozenset[str] = frozenset()
    trusted: bool = False  # its results have the right dtypes as they come
    enters_bodies: bool = False  # a generator: see kernels/control.py


def bind(node: Node, header: Header) -> Bound:
    """Networks repeat themselves, so most nodes cost one look-up."""
    check_opset(header.opset)
    if header.schema(node.op_type, node.domain) is None:
        return Bound(partial(run_custom, node))
    attributes = b"".join([attribute.SerializeToString() for attribute in node.proto.attribute])
    if node.bodies or len(attributes) > _CACHED_ATTRIBUTE_BYTES:
        return _bind(node, header)
    present = tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))
    key = node.op, header.opsets[node.domain], attributes, present, _element(node)
    return _bind_once(key, node, header)


def _element(node: Node) -> int:
    return node.output.type.element if node.outputs else 0


@cached(LRUCache(4096), key=lambda key, node, header: key, lock=threading.Lock())
def _bind_once(key: Hashable, node: Node, header: Header) -> Bound:
    return _bind(node, header)


def _bind(node: Node, header: Header) -> Bound:
    opset = header.opsets[node.domain]
    kernel, schema = find_kernel(node.op, opset), header.schema(node.op_type, node.domain)
    if (
        kernel is None
        or schema is None
        or (schema.since_version > CHECKED_OPSET and not node.bodies)
    ):
        return Bound(reference_kernel(node, header))
    defaults, given = default_attributes(node.op_type, node.domain, opset), node.attributes
    for name in given.keys() - kernel.parameters - _IGNORED:
        if name not in defaults or given[name] != defaults[name]:  # the kernel would overlook it
            return Bound(reference_kernel(node, header))
    outputs = len(node.outputs)
    while outputs > 1 and not node.outputs[outputs - 1] and node.op != "Split":
        outputs -= 1
    offered = {"opset": opset, "outputs": outputs, "bodies": node.bodies, "gives": _element(node)}
    keywords = {k: v for k, v in (defaults | given | offered).items() if k in kernel.parameters}
    call = partial(kernel.function, **keywords) if keywords else kernel.function
    return Bound(call, kernel.parameters, True, inspect.isgeneratorfunction(kernel.function))
