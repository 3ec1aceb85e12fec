"""The editor, through which every change to a graph goes."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnx import NodeProto

from ..ir.graph import Graph, Node, Value, all_values, new_id, rewired, sorted_nodes
from ..ir.header import Header
from ..ir.tensor import SparseTensor
from ..shapes.infer import retyped
from ..shapes.refinement import refined, with_type
from ..support.errors import WorkbenchError, quote
from ..support.names import Names
from .inheritance import heirs
from .patch import IndexedGraph, Patch, Place, Placed, Signature
from .revision import Revision
from .rewiring import Rewiring, is_wide

_IDENTITY = NodeProto(op_type="Identity", input=["input"], output=["output"])

_later = itertools.count().__next__


@dataclass(frozen=True)
class Change:
    """A change that someone asks for. The editor works out the rest, and records a Patch."""

    reason: str = ""
    at: Node | None = None  # where it happens; added nodes go before it, or else at the end
    add: Sequence[Node] = ()  # a node that is already there is moved
    remove: Sequence[Node] = ()
    update: Sequence[Node] = ()  # new records for nodes that keep their id, place and outputs
    add_weights: Sequence[Value] = ()
    remove_weights: Sequence[Value] = ()
    # Readers of each old value read the new one (added nodes apart). A value made by this change,
    # or one that becomes a graph output, takes over the old one's name.
    replace: Mapping[Value, Value] = field(default_factory=dict)
    # New records for values (renamed, retyped), swapped in wherever they are made or read.
    swap: Mapping[Value, Value] = field(default_factory=dict)
    inputs: Sequence[Value] | None = None
    outputs: Sequence[Value] | None = None
    header: Header | None = None
    name: str | None = None
    sweep: bool = True  # whether what it leaves unread goes too
    same_values: bool | None = None  # for a pass's change, if not as its kind says: see `change`


class Editor(IndexedGraph):
    """Edits one graph, or one body of a graph (see `open_body`)."""

    def __init__(self, graph: Graph, host: tuple[Editor, Node, str] | None = None) -> None:
        super().__init__(graph)
        self.host = host
        # Whether anyone will read the reasons of near misses.
        self.explaining: bool = host is not None and host[0].explaining
        self.revision: Revision = Revision.of(graph, host and (host[0].revision, host[1], host[2]))
        self._end = len(graph.nodes)
        self._stale: set[int] = set()  # nodes whose inputs changed type since they were inferred
        self._was: dict[int, Placed | None] = {}  # how the patch in hand found what it touches
        self._weights_were: dict[int, Value | None] = {}
        self._unread: list[Value] = []
        # What the index already shows, and `_settle` has yet to put into the records.
        self._rewirings: dict[int, Rewiring] = {}  # by node id
        self._output_rewiring: Rewiring | None = None
        if host is not None:
            self.signature = self.signature._replace(header=host[0].header)

    @cached_property
    def value_names(self) -> Names:
        """The names in use anywhere in the model, bodies included."""
        if self.host is not None:
            return self.host[0].value_names
        return Names(v.name for v in all_values(self.graph()))

    @cached_property
    def node_names(self) -> Names:
        return Names(node.name for node in self.nodes())

    def graph(self) -> Graph:
        if self.revision.patch is None:
            return self.revision.replay.start
        return super().graph()

    def change(
        self, *changes: Change, sweep: bool = True, same_values: bool = True, inherit: bool = False
    ) -> Patch:
        """Make the changes whole, as one patch, or not at all. None may build on another.

        With `sweep`, what they leave unread goes too. Without `same_values`, nothing that was known
        of a replaced value is kept, and all that follows from it is retyped at once. With
        `inherit`, new nodes get the annotations and the scope of those that go.
        """
        replaced: list[tuple[Value, Value]] = []
        unlisted = self.outputs if any(c.outputs is not None for c in changes) else ()
        with self._recording(replaced):
            for change in changes:
                self._edit(change)
            replaced += self._replace_all(changes, same_values)
            self._settle()
            if sweep and all(change.sweep for change in changes):
                made = (value for c in changes for node in c.add for value in node.outputs)
                self._sweep([*(old for c in changes for old in c.replace), *made, *unlisted])
            for change in changes:
                if inherit and change.add:
                    self._inherit(change, is_alone=len(changes) == 1)
            self._check_touched()
            if not same_values:
                self._retype(same_values=False)
        assert self.revision.patch is not None
        return self.revision.patch

    def retype(self) -> bool:
        """Pass on what earlier changes taught about types. False if there was nothing."""
        if not self._stale:
            return False
        with self._recording([]):
            self._retype(same_values=True)
        return True

    def go_back(self, revision: Revision) -> None:
        """Undo every patch since `revision`."""
        while self.revision is not revision and self.revision.patch and self.revision.previous:
            self.apply(self.revision.patch.inverse())
            self.revision = self.revision.previous

    def open_body(self, node: Node, name: str) -> Editor:
        """An editor for a body. Leave this editor alone until `close_body`."""
        return Editor(node.bodies[name], (self, node, name))

    def close_body(self, body: Editor) -> None:
        if body.host is not None and body.revision.patch is not None:
            _, node, name = body.host
            edited = replace(node, bodies={**node.bodies, name: body.graph()})
            self.change(Change(update=[edited], header=body.header))

    def can_forward(self, old: Value, new: Value) -> bool:
        """Whether `new` can replace `old` without an Identity to carry an output's name."""
        return not self.is_output(old) or self._can_be_renamed(new)

    # Recording

    @contextmanager
    def _recording(self, replaced: list[tuple[Value, Value]]) -> Iterator[None]:
        self._was, self._weights_were, self._unread = {}, {}, []
        signature = self.signature
        try:
            yield
        except BaseException:
            self._settle()
            self.apply(self._net_patch(signature, ()).inverse())
            raise
        self.revision = self.revision.then(self._net_patch(signature, tuple(replaced)))

    def _net_patch(self, signature: Signature, replaced: tuple[tuple[Value, Value], ...]) -> Patch:
        nodes = [(was, self._placed.get(key)) for key, was in self._was.items()]
        weights = [(was, self._weights.get(key)) for key, was in self._weights_were.items()]
        return Patch(
            tuple(was for was, now in nodes if was and was != now),
            tuple(now for was, now in nodes if now and was != now),
            tuple(was for was, now in weights if was and was != now),
            tuple(now for was, now in weights if now and was != now),
            signature,
            self.signature,
            replaced,
        )

    def _set_node(self, node: Node, place: Place | None = None) -> None:
        was = self._take(node.id) if node.id in self._placed else None
        self._was.setdefault(node.id, was)
        self._put(node, place or (was[1] if was else self._place_before(None)))

    def _drop_node(self, node: Node) -> None:
        self._was.setdefault(node.id, self._take(node.id))

    def _set_weight(self, value: Value) -> None:
        self._weights_were.setdefault(value.id, self._weights.get(value.id))
        self._weights[value.id] = value

    def _drop_weight(self, value: Value) -> None:
        self._weights_were.setdefault(value.id, self._weights.pop(value.id))

    def _rewire(self, node: Node, old: Value, new: Value) -> None:
        node = self._placed[node.id][0]
        if is_wide(node):
            self._rewirings.setdefault(node.id, Rewiring()).add(old, new)
            self.relink(node, old, new)
        else:
            self._set_node(rewired(node, {old: new}))

    def _settle_node(self, node_id: int) -> Node:
        if (rewiring := self._rewirings.pop(node_id, None)) is not None:
            self._set_node(rewired(self._placed[node_id][0], rewiring.mapping()))
        return self._placed[node_id][0]

    def _settle(self) -> None:
        for node_id in list(self._rewirings):
            self._settle_node(node_id)
        if self._output_rewiring is not None:
            mapping, self._output_rewiring = self._output_rewiring.mapping(), None
            outputs = tuple(mapping.get(value, value) for value in self.outputs)
            self._set_signature(self.signature._replace(outputs=outputs))

    def _place_before(self, place: Place | None) -> Place:
        if place is None:
            self._end += 1
            return (self._end,)
        return (*place[:-1], place[-1] - 1, _later())

    # Editing

    def _edit(self, change: Change) -> None:
        anchor = None if change.at is None else self.place(change.at)
        for node in change.remove:
            self._drop_node(node)
        for value in change.remove_weights:
            self._drop_weight(value)
        for value in change.add_weights:
            self._set_weight(value)
        for node in change.update:
            self._set_node(node)
            self._stale.add(node.id)
        for node in change.add:
            self._set_node(node, self._place_before(anchor))
        name, inputs, outputs, header = self.signature
        signature = Signature(
            name if change.name is None else change.name,
            inputs if change.inputs is None else tuple(change.inputs),
            outputs if change.outputs is None else tuple(change.outputs),
            change.header or header,
        )
        if signature != self.signature:
            self._set_signature(signature)
        for old, new in change.swap.items():
            self._swap(old, new)

    def _replace_all(
        self, changes: Sequence[Change], same_values: bool
    ) -> Iterator[tuple[Value, Value]]:
        latest: dict[Value, Value] = {}  # a replacement may give a value a new record
        for change in changes:
            added = {node.id for node in change.add} | {value.id for value in change.add_weights}
            unmade = {value for node in change.remove for value in node.outputs}
            for old, new in change.replace.items():
                pairs = self._replace(old, latest.get(new, new), added, unmade, same_values)
                latest.update(pairs)
                yield from pairs

    def _replace(
        self, old: Value, new: Value, added: set[int], unmade: set[Value], same_values: bool
    ) -> list[tuple[Value, Value]]:
        """Gives (value, the record that now stands for it), for `old` and perhaps for `new`."""
        readers = [node for node in self.readers(old) if node.id not in added]
        maker = self.producer(new)
        is_new = (maker or new).id in added
        is_inner = old.id in self._producers or old in unmade
        needs_name = self.is_output(old) and old.id not in self._inputs
        if not needs_name and not (is_new and is_inner and self._can_be_renamed(new)):
            self._redirect(old, new, readers)
            return [(old, new)]
        type_ = refined(old.type, new.type) if same_values else new.type
        heir = with_type(old, type_)
        if not self._can_be_renamed(new):
            heir = replace(heir, tensor=None, id=new_id())
            self._retire(old, heir, readers)
            self._set_node(Node("", (new,), (heir,), _IDENTITY))
            return [(old, heir)]
        if heir.tensor is not new.tensor:
            heir = replace(heir, tensor=new.tensor)
        self._retire(old, heir, readers)
        self._swap(new, heir)
        return [(old, heir), (new, heir)]

    def _can_be_renamed(self, value: Value) -> bool:
        """Inputs, outputs and outer values are known by their names elsewhere."""
        is_own = value.id in self._producers or value.id in self._weights
        # onnxruntime would hand out a sparse constant as it is stored.
        return is_own and not self.is_output(value) and not isinstance(value.tensor, SparseTensor)

    def _retire(self, old: Value, heir: Value, readers: list[Node]) -> None:
        """Hand `old`'s readers, name and id to `heir`. What still needs `old` gets a new one."""
        kept = {node.id for node in readers}
        others = [node for node in self.readers(old) if node.id not in kept]
        maker = self.producer(old)
        retired = Value(self.value_names.fresh(old.name), old.type, old.tensor)
        for node in (*others, *([maker] if maker else [])):
            self._rewire(node, old, retired)
        if old.id in self._weights:
            self._drop_weight(old)
            self._set_weight(retired)
        self._unread.append(retired)
        if heir is not old:
            self._redirect(old, heir, readers)

    def _redirect(self, old: Value, new: Value, readers: Iterable[Node]) -> None:
        learnt = old.type != new.type or old.tensor is not new.tensor
        for node in readers:
            self._rewire(node, old, new)
            if learnt:
                self._stale.add(node.id)
        if old in self._outputs:
            self._output_rewiring = self._output_rewiring or Rewiring()
            self._output_rewiring.add(old, new)
            self._outputs.remove(old)
            self._outputs.add(new)

    def _swap(self, old: Value, new: Value) -> None:
        if (maker := self.producer(old)) is not None:
            self._rewire(maker, old, new)
        elif old.id in self._weights:
            self._drop_weight(old)
            self._set_weight(new)
        elif old.id in self._inputs:
            self._settle()
            inputs = tuple(new if value is old else value for value in self.inputs)
            self._set_signature(self.signature._replace(inputs=inputs))
        self._redirect(old, new, self.readers(old))

    def _sweep(self, suspects: list[Value]) -> None:
        """Remove what this patch has left unread, and then what only that read."""
        suspects += self._unread
        suspects += [v for was in self._was.values() if was for v in was[0].reads]
        suspects += [self._weights[key] for key in self._weights_were if key in self._weights]
        while suspects:
            value = suspects.pop()
            if self.is_used(value):
                continue
            maker = self.producer(value)
            if maker is not None and not any(map(self.is_used, maker.outputs)):
                self._drop_node(maker)
                suspects += maker.reads
            elif self._weights.get(value.id) is value:
                self._drop_weight(value)

    def _inherit(self, change: Change, is_alone: bool) -> None:
        """Among other changes, only the root is known to have gone because of this one."""
        keys = self._was if is_alone else [change.at.id] if change.at else []
        gone = [was[0] for key in keys if (was := self._was.get(key)) and key not in self._placed]
        current = filter(None, map(self.current, change.add))
        added = [node for node in current if self._was[node.id] is None]
        for heir in heirs(added, gone, change.at, lambda name: self.node_names.fresh(name)):
            self._set_node(heir)

    def _retype(self, same_values: bool) -> None:
        queue: list[tuple[Place, int]] = []
        queued: set[int] = set()
        while self._stale or queue:
            for node_id in self._stale:
                if node_id in self._placed and node_id not in queued:
                    heapq.heappush(queue, (self._placed[node_id][1], node_id))
                    queued.add(node_id)
            self._stale = set()
            if queue:
                node = self._settle_node(heapq.heappop(queue)[1])
                new = retyped(node, self.header, same_values)
                if new is not node:
                    self._set_node(new)
                for old_value, new_value in zip(node.outputs, new.outputs, strict=True):
                    if new_value is not old_value:
                        self._redirect(old_value, new_value, self.readers(old_value))
        self._settle()

    # Checking

    def _check_touched(self) -> None:
        """Nothing that is read may have gone, and each node must still follow what it reads."""
        in_order = True
        for node_id, was in list(self._was.items()):
            for value in was[0].outputs if was else ():
                self._check_defined(value)
            if node_id in self._placed:
                node, place = self._placed[node_id]
                makers = [self._producers.get(value.id) for value in node.reads]
                in_order &= all(self._placed[m.id][1] < place for m in makers if m)
                if was is None or was[1] != place or was[0].outputs != node.outputs:
                    readers = (r for value in node.outputs for r in self._readers.get(value, ()))
                    in_order &= all(place < self._placed[reader][1] for reader in readers)
        for value in filter(None, self._weights_were.values()):
            self._check_defined(value)
        if not in_order:
            self._reorder()

    def _check_defined(self, value: Value) -> None:
        is_read = value in self._readers or value in self._outputs
        if is_read and self.value(value.id) is not value:
            reader = next((node.label for node in self.readers(value)), "the graph's outputs")
            raise WorkbenchError(f"The value {quote(value.name)} is still needed by {reader}.")

    def _reorder(self) -> None:
        nodes = self.nodes()
        places = [self.place(node) for node in nodes]
        for node, was_here, place in zip(sorted_nodes(nodes), nodes, places, strict=True):
            if node is not was_here:
                self._set_node(node, place)
