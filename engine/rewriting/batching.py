"""Rewrites beside a very wide node, held back to be made as one step.

Each step keeps a record of the nodes that it rewires. With a step for each input of a Sum, the time
and the history would grow with the square of their number.
"""

from __future__ import annotations

from ..editing.editor import Change, Editor
from ..editing.rewiring import is_too_many, is_wide
from ..ir.graph import Value
from ..ir.header import Header


class Batch:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._held: list[tuple[Change, list[object]]] = []

    def holds(self, change: Change) -> bool:
        """Take the change if it is beside a wide node, and can wait."""
        if not (self._is_beside_wide(change) and _only_replaces(change, self._editor.header)):
            return False
        if not self._is_ahead(change):
            return False
        self._held.append((change, self._footing(change)))
        return True

    def release(self) -> list[Change]:
        """Those that can be made together. The pass will propose the others again."""
        released, replaced, read = [], set[Value](), set[Value]()
        for change, footing in self._held:
            olds, reads = change.replace.keys(), _reads(change)
            clashes = any(v in replaced for v in (*olds, *reads)) or any(v in read for v in olds)
            if not clashes and footing == self._footing(change) and self._is_ahead(change):
                released.append(change)
                replaced.update(olds)
                read.update(reads)
        return released

    def _is_beside_wide(self, change: Change) -> bool:
        editor = self._editor
        for old, new in change.replace.items():
            if editor.is_output(old) and is_too_many(len(editor.signature.outputs)):
                return True
            beside = filter(
                None, (*editor.readers(old), editor.producer(old), editor.producer(new))
            )
            if any(map(is_wide, beside)):
                return True
        return False

    def _is_ahead(self, change: Change) -> bool:
        """Whether it reads only what comes before all that it replaces. Those make no cycle."""
        editor = self._editor
        olds, reads = (
            [editor.place(node) if (node := editor.producer(value)) else () for value in values]
            for values in (change.replace, _reads(change))
        )
        return not any(reads) or max(reads) < min(olds)

    def _footing(self, change: Change) -> list[object]:
        """The records that the change was worked out from."""
        values = (self._editor.value(value.id) for value in (*change.replace, *_reads(change)))
        return [self._editor.header, change.at and self._editor.current(change.at), *values]


def _only_replaces(change: Change, header: Header) -> bool:
    """Then it holds whatever else is done to the graph, while the values that it reads remain."""
    edits = change.remove, change.update, change.remove_weights, change.swap
    keeps_signature = all(part is None for part in (change.inputs, change.outputs, change.name))
    return change.sweep and not any(edits) and keeps_signature and change.header in (None, header)


def _reads(change: Change) -> set[Value]:
    """The values of the graph that the change builds on."""
    made = {*change.add_weights, *(value for node in change.add for value in node.outputs)}
    return {*change.replace.values(), *(v for node in change.add for v in node.reads)} - made
