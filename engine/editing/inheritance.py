"""What a rewrite's new nodes take over from those that it removes: annotations, scope, source."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from ..ir.graph import Node
from ..ir.metadata import ANNOTATION_PREFIX
from ..ir.scopes import ScopePath, scope_of, shared_scope
from ..ir.sources import exported_source, with_stack_trace_of
from ..ir.traits import PRODUCT_OPS

# Node metadata that outlives a rewrite: annotations, and the name scope that exporters record.
_INHERITED = (ANNOTATION_PREFIX, "namespace", "pkg.torch.onnx.name_scopes")


def heirs(
    added: Sequence[Node], gone: Sequence[Node], root: Node | None, fresh: Callable[[str], str]
) -> Iterator[Node]:
    """New records for the added nodes that inherit something. `fresh` gives unused names."""
    entries = {
        entry.key: entry.value
        for node in sorted(gone, key=lambda node: node.id == (root and root.id))  # it decides
        for entry in node.proto.metadata_props
        if entry.key.startswith(_INHERITED)
    }
    home, origin = _home(gone), _origin(gone, root)
    for node in added:
        heir = node
        if entries and not node.proto.metadata_props:
            heir = replace(node, proto=copy.deepcopy(node.proto))
            for key, value in entries.items():
                heir.proto.metadata_props.add(key=key, value=value)
        if origin and not exported_source(heir.proto):
            heir = replace(heir, proto=with_stack_trace_of(origin.proto, heir.proto))
        if home and root and home != scope_of(heir) == scope_of(root):
            lead, leaf = "/" * root.name.startswith("/"), node.op_type
            heir = replace(heir, name=fresh(lead + "/".join((*home, leaf))))
        if heir is not node:
            yield heir


def _home(gone: Sequence[Node]) -> ScopePath:
    """A fusion belongs where its products were. Its root may be a Reshape of the next layer, or
    one of three MatMuls that are merged."""
    scopes = [scope for node in gone if node.op in PRODUCT_OPS and (scope := scope_of(node))]
    return reduce(shared_scope, scopes) if scopes else ()


def _origin(gone: Sequence[Node], root: Node | None) -> Node | None:
    """The node whose source line suits the fusion best: a product, or else the root."""
    traced = [node for node in gone if exported_source(node.proto)]
    root_id = root and root.id
    return max(traced, key=lambda node: (node.op in PRODUCT_OPS, node.id == root_id), default=None)
