"""Adding to the end of a graph, at a cost that does not grow with the graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ..editing.editor import Editor
from ..editing.patch import Patch
from ..ir.graph import Node, Value
from ..ir.header import Header


class GrowingEditor(Editor):
    def append(
        self,
        header: Header,
        nodes: Sequence[Node] = (),
        weights: Sequence[Value] = (),
        inputs: Sequence[Value] = (),
        outputs: Sequence[Value] = (),
    ) -> Patch:
        """Add to the end. That can break nothing, so it skips the checks of `change`."""
        before = self.signature
        if inputs or outputs or header is not before.header:
            self.signature = before._replace(
                inputs=_extended(before.inputs, inputs),
                outputs=_extended(before.outputs, outputs),
                header=header,
            )
            self._inputs.update((value.id, value) for value in inputs)
            self._outputs.update(outputs)
        placed = tuple([(node, self._place_before(None)) for node in nodes])
        patch = Patch((), placed, (), tuple(weights), before, self.signature, ())
        self.apply(patch)
        self.revision = self.revision.then(patch)
        return patch


class _Prefix(Sequence[Value]):
    """What a list held at one time. Each step keeps its inputs and outputs, so they share one."""

    def __init__(self, shared: list[Value]) -> None:
        self.shared = shared  # only ever appended to
        self._length = len(shared)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Value]:
        return islice(self.shared, self._length)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


def _extended(values: Sequence[Value], more: Sequence[Value]) -> Sequence[Value]:
    if not more:
        return values
    if isinstance(values, _Prefix) and len(values) == len(values.shared):
        values.shared.extend(more)
        return _Prefix(values.shared)
    return _Prefix([*values, *more])
