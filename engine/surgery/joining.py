"""Two models as one, in which the first feeds the second."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..editing.calls import with_functions_renamed
from ..editing.cloning import Cloner
from ..files.loading import Source, load
from ..ir.graph import Graph, Node, Value, all_nodes, all_values
from ..ir.header import FunctionKey, Header, function_key, nested_protos
from ..ir.schemas import COMPOSITE_DOMAIN, find_schema
from ..passes.opset_upgrade import upgraded
from ..shapes.infer import retype_graph
from ..shapes.refinement import conflict
from ..shapes.runtime_ops import is_only_declared
from ..support.errors import WorkbenchError, listed, quote, suggest
from ..support.names import Names
from .sizes import narrowed, new_axis_names, with_axes_renamed

Links = Mapping[Any, Any]


class Joined(NamedTuple):
    graph: Graph
    # By name, each input of the second: the first's value that feeds it, or else its new name.
    sources: dict[str, str]
    new_names: dict[str, str]
    kept: list[str]  # the first's outputs that are still outputs. They come first


def join(first: Source, second: Source, links: Links) -> Graph:
    """One graph in which outputs of `first` feed inputs of `second`, as `links` maps their names.

    Its inputs and outputs are the unlinked ones, those of `first` before those of `second`. Inputs
    with one name and type become one. Other names and functions that clash are renamed, and the
    graph at the lower opset is upgraded.

    >>> b = wb.Builder()
    >>> graph = b.build({"y": b.Relu(b.input("x", [4]))})
    >>> twice = wb.join(graph, graph, {"y": "x"})
    >>> twice.ops, twice.inputs, twice.outputs
    (['Relu', 'Relu'], (x: float32[4],), (y: float32[4],))
    """
    return joined(load(first), load(second), links).graph


def joined(first: Graph, second: Graph, links: Links) -> Joined:
    opset = max(first.opset, second.opset)
    first, second = (upgraded(graph, opset) if graph.opset else graph for graph in (first, second))
    second = with_functions_renamed(second, _new_keys(first.header, second.header))
    first = narrowed(first, _linked(first, second, links))
    linked = _linked(first, second, links)
    sources = _shared_inputs(first, second) | linked
    kept = [value for value in first.outputs if value not in linked.values()]
    header = _header_for(first, second)
    copier = _Copier(first, second, sources, kept, header)
    later = retype_graph(copier.rest, {value: value for value in sources.values()}, header)
    _require_fit(second, later)
    graph = replace(
        first,
        inputs=first.inputs + later.inputs,
        outputs=tuple(dict.fromkeys((*kept, *later.outputs))),
        nodes=first.nodes + later.nodes,
        weights=first.weights + later.weights,
        header=header,
    )
    return Joined(
        _with_renamed(graph, copier.displaced),
        {port.name: source.name for port, source in sources.items()},
        {port.name: copier.find(port).name for port in second.inputs if port not in sources},
        [value.name for value in kept],
    )


# Links


def _linked(first: Graph, second: Graph, links: Links) -> dict[Value, Value]:
    """For each linked input of the second graph, its source."""
    if not isinstance(links, Mapping):
        raise WorkbenchError(
            "`links` is a dict from outputs of the first graph to inputs of the second, "
            f"not {quote(links)}."
        )
    linked: dict[Value, Value] = {}
    for name, targets in links.items():
        source = _port(name, first.outputs, "first graph has no output", first.inputs)
        for target in targets if isinstance(targets, list | tuple) else [targets]:
            port = _port(target, second.inputs, "second graph has no input")
            if port in linked:
                raise WorkbenchError(f"The input {quote(port.name)} is linked twice.")
            if conflict(source.type, port.type):
                raise WorkbenchError(f"The output {source!r} cannot feed the input {port!r}.")
            linked[port] = source
    return linked


def _port(wanted: Any, ports: Sequence[Value], lack: str, others: Sequence[Value] = ()) -> Value:
    name = str(getattr(wanted, "name", wanted))
    if found := next((value for value in (*ports, *others) if value.name == name), None):
        return found
    names = [value.name for value in ports]
    hint = suggest(name, names) or f" It has {listed(map(quote, names), 6) or 'none'}."
    raise WorkbenchError(f"The {lack} {quote(name)}.{hint}")


def _shared_inputs(first: Graph, second: Graph) -> dict[Value, Value]:
    """Both halves of a cut model may read its mask. Inputs with two defaults are two inputs."""
    by_name = {value.name: value for value in first.inputs}
    pairs = ((port, by_name[port.name]) for port in second.inputs if port.name in by_name)
    return {a: b for a, b in pairs if (str(a.type), a.default) == (str(b.type), b.default)}


def _require_fit(second: Graph, later: Graph) -> None:
    if (problems := [p for p in later.problems if p.kind != "name"]) and not second.problems:
        raise WorkbenchError(
            f"The second graph does not fit what the first gives it. {problems[0]}"
        )


# Names


class _Copier(Cloner):
    """The second graph with ids and names of its own. Its inputs and outputs keep their names where
    the first has them only inside: those values of the first are `displaced`."""

    def __init__(
        self,
        first: Graph,
        second: Graph,
        sources: Mapping[Value, Value],
        kept: Sequence[Value],
        header: Header,
    ) -> None:
        self._ports = {*second.inputs, *second.outputs}
        claimed = {value.name for value in self._ports if value not in sources}
        self._free = claimed - {value.name for value in (*first.inputs, *kept)}
        self._names = Names([*claimed, *(value.name for value in all_values(first))])
        super().__init__(header, self._names.fresh, sources)
        self._node_names = Names(node.name for node in all_nodes(first))
        self._axis_names = new_axis_names(first, second, sources)
        self.displaced = {
            value: replace(value, name=self._names.fresh(value.name))
            for value in all_values(first)
            if value.name in self._free
        }
        self.rest = self.graph(self._without_shared(first, second, sources, kept))

    def _without_shared(
        self, first: Graph, second: Graph, sources: Mapping[Value, Value], kept: Sequence[Value]
    ) -> Graph:
        """A weight that both halves of a cut model hold is stored once."""
        stored = {value.tensor: value for value in first.weights if value not in kept}
        twins = {
            v: stored[v.tensor]
            for v in second.weights
            if v.tensor in stored and v not in self._ports
        }
        self.stands_for |= twins
        inputs = tuple(value for value in second.inputs if value not in sources)
        return replace(
            second, inputs=inputs, weights=tuple(v for v in second.weights if v not in twins)
        )

    def node(self, node: Node, name: str) -> Node:
        return super().node(node, name and self._node_names.fresh(name))

    def with_outputs(self, copy: Node) -> Node:
        """The sizes that the file declared were named after its own inputs."""
        keeps = is_only_declared(copy, self.header)
        outputs = (
            self.value(v) if keeps or v in self._ports else self.value(v, info=None)
            for v in copy.outputs
        )
        return replace(copy, outputs=tuple(outputs))

    def value(self, value: Value, **changes: Any) -> Value:
        copy = super().value(value, **with_axes_renamed(value, self._axis_names) | changes)
        if value in self._ports and value.name in self._free:
            copy = self.stands_for[value] = replace(copy, name=value.name)
        return copy


def _with_renamed(graph: Graph, renamed: Mapping[Value, Value]) -> Graph:
    def each(values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(renamed.get(value, value) for value in values)

    def renamed_node(node: Node) -> Node:
        bodies = {name: _with_renamed(body, renamed) for name, body in node.bodies.items()}
        return replace(node, inputs=each(node.inputs), outputs=each(node.outputs), bodies=bodies)

    if not renamed:
        return graph
    sides = {side: each(getattr(graph, side)) for side in ("inputs", "outputs", "weights")}
    return replace(graph, nodes=tuple(map(renamed_node, graph.nodes)), **sides)  # type: ignore[arg-type]


# Functions, opsets and metadata


def _new_keys(first: Header, second: Header) -> dict[FunctionKey, FunctionKey]:
    """For each function that differs from the first's of its name, or calls one that does."""
    shared = [key for key in second.functions if key in first.functions]
    clashing = {key for key in shared if first.functions[key] != second.functions[key]}
    while callers := {
        key
        for key in set(shared) - clashing
        if not clashing.isdisjoint(map(function_key, nested_protos(second.functions[key].node)))
    }:
        clashing |= callers
    keys = (*first.functions, *second.functions)
    names, overloads = Names(key[1] for key in keys), Names(key[2] for key in keys)
    return {
        # A composite is known by its name.
        key: (*key[:2], overloads.fresh(key[2] or "joined"))
        if key[0] == COMPOSITE_DOMAIN
        else (key[0], names.fresh(key[1]), key[2])
        for key in sorted(clashing)
    }


def _header_for(first: Graph, second: Graph) -> Header:
    ours, theirs = first.header.without_training(), second.header.without_training()
    opsets = {**ours.opsets, **theirs.opsets}
    for domain in ours.opsets.keys() & theirs.opsets.keys():
        opsets[domain] = max(ours.opsets[domain], theirs.opsets[domain])
        for graph in (first, second):
            _require_same_ops(graph, domain, opsets[domain])
    header = replace(
        ours,
        opsets=opsets,
        proto=_with_metadata_of(ours.proto, theirs.proto),
        draft=ours.draft or theirs.draft,
        weights_apart=ours.weights_apart or theirs.weights_apart,
        unreadable=ours.unreadable or theirs.unreadable,
    )
    for function in theirs.functions.values():
        header = header.with_function(function)
    return header.at_least(theirs.ir_version)


def _require_same_ops(graph: Graph, domain: str, version: int) -> None:
    own = graph.header.opsets[domain]
    for node in all_nodes(graph) if own != version else ():
        if node.domain == domain and node.function_key not in graph.header.functions:
            schema = find_schema(node.op_type, domain, own)
            if schema is None or schema is not find_schema(node.op_type, domain, version):
                raise WorkbenchError(
                    f"The graphs import versions {own} and {version} of {quote(domain)}, "
                    f"and {node.label} may mean something else in the later one."
                )


def _with_metadata_of(ours: Any, theirs: Any) -> Any:
    """Where both models have a key, the first's entry stands."""
    if ours is None or theirs is None:
        return theirs if ours is None else ours
    merged, keys = copy.deepcopy(ours), {entry.key for entry in ours.metadata_props}
    merged.metadata_props.extend(e for e in theirs.metadata_props if e.key not in keys)
    return merged
