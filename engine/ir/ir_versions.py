"""The lowest IR version that holds a graph. An old runtime refuses any later one."""

from __future__ import annotations

from onnx import IR_VERSION

from .graph import Graph, all_nodes, all_values
from .header import IR_WITH_METADATA, ir_version_of_function, ir_version_of_opsets
from .metadata import has_own_metadata

# The number of the last element type that each IR version brought: bfloat16, the float8 types,
# int4, float4, float8e8m0 and int2. An older onnx has no names for the last ones.
_LAST_ELEMENTS = {4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}
_WITH_DEVICES = 11


def lowest_ir_version(graph: Graph) -> int:
    """Other tools' notes on nodes do not count, since a reader skips a field that it lacks."""
    header, nodes = graph.header, list(all_nodes(graph))
    needs = [
        ir_version_of_opsets(header.opsets),
        *map(ir_version_of_function, header.functions.values()),
    ]
    element = max((value.type.element for value in all_values(graph)), default=0)
    fitting = (version for version, last in _LAST_ELEMENTS.items() if element <= last)
    needs.append(min(fitting, default=IR_VERSION))
    if any(has_own_metadata(node.proto) for node in nodes):
        needs.append(IR_WITH_METADATA)
    if any(node.proto.device_configurations for node in nodes):
        needs.append(_WITH_DEVICES)
    return max(needs)
