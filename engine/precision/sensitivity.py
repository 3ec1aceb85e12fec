"""`sensitivity`: which layers of a quantised model cost the most accuracy."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from ..checks.accuracy import error_text
from ..checks.error_bound import checked_tolerance
from ..checks.interface import interface_changes
from ..checks.locate import Locator
from ..checks.regions import same_node
from ..checks.runs import Runner
from ..checks.trial import Trial
from ..costs import file_bytes
from ..files.loading import Source, load
from ..ir import traits
from ..ir.graph import Graph, Node
from ..passes.opset_upgrade import upgraded
from ..sampling.sampler import Inputs, given_feeds
from ..support.display import Drawn
from ..support.errors import WorkbenchError, bytes_text, listed, plural, quote, suggest
from ..support.progress import report
from ..support.progress_bar import shown_progress
from .layers import Layer, Layers
from .reruns import Reruns
from .restoring import restored
from .survey import NO_INPUTS, samples_for

_EXACT = 1e-3  # the error that may remain when every layer is restored
_SLIGHT = 0.8  # a layer that leaves more than this share of the error is no main cause

Wanted = int | Iterable["Row | Node | str"] | None


class Row(NamedTuple):
    node: Node  # of the original
    relative_error: float  # of the outputs, once this layer alone is restored
    added_bytes: int  # to the model, by restoring it


class Sensitivity(Drawn, Sequence[Row]):
    """A row for each quantised layer, the most harmful first.

    `relative_error` is that of the approximate model as it is. `wb.draw` takes this as `color_by`.
    """

    def __init__(self, original: Graph, approximate: Graph, inputs: Inputs) -> None:
        self.original, self.approximate = original, approximate
        given = given_feeds(original, inputs)
        old, new = _at_one_opset(original, approximate)
        runner = Runner(old)
        self._trials = [Trial(runner, sample) for sample in samples_for(old, given)]
        self._reruns, self._size = Reruns(self._trials, new), file_bytes(new)
        try:
            self.relative_error = self._reruns.error(new)
        except WorkbenchError as error:
            raise WorkbenchError(f"The approximate model cannot be run. {error}") from error
        with np.errstate(all="ignore"):
            self._found = Layers(Locator(self._trials[0], Runner(new)))
        self._layers = dict(self._measured())
        self._rows = sorted(self._layers, key=lambda row: row.relative_error)
        self._order = sorted(self._rows, key=self._is_too_dear)  # in which they are restored
        self.notes = tuple(self._notes(bool(given)))

    def restore(self, count: Wanted = None, *, tolerance: float | None = None) -> Graph:
        """The approximate model, with its worst `count` layers as they are in the original.

        `count` may also list layers, as rows, nodes or names. With `tolerance`, the fewest of the
        worst layers are restored that bring the relative error down to it. A layer that would
        more than double the model for a small gain, such as a vocabulary, comes last.
        """
        rows = self.worst(count, tolerance=tolerance)
        return self._restored(rows) if rows else self.approximate

    def names(self, count: Wanted = None, *, tolerance: float | None = None) -> list[str]:
        """The layers that `restore` would take, as a list for onnxruntime's `nodes_to_exclude`."""
        rows = self.worst(count, tolerance=tolerance)
        return [name for row in rows for name in _names(self._layers[row])]

    def worst(self, count: Wanted = None, *, tolerance: float | None = None) -> list[Row]:
        """The rows of the layers that `restore` would take."""
        if (count is None) == (tolerance is None):
            raise WorkbenchError("Give a count of layers or a `tolerance`, and not both.")
        if tolerance is not None:
            return self._order[: self._count_for(checked_tolerance(tolerance))]
        if isinstance(count, numbers.Integral) and not isinstance(count, bool) and int(count) >= 0:
            return self._order[: int(count)]
        if not isinstance(count, Iterable):
            raise WorkbenchError(
                f"A count of layers is a whole number from 0 up, not {quote(count)}. "
                "For an error, write `tolerance=`."
            )
        return list(dict.fromkeys(map(self._row, [count] if isinstance(count, str) else count)))

    def error_with(self, rows: Iterable[Row]) -> float:
        """The relative error of the outputs when these layers are restored together."""
        return self._reruns.error(self._restored(rows))

    def gains(self) -> dict[Node, float]:
        """By how much restoring each layer lowers the error."""
        whole = self.relative_error
        return {r.node: whole - r.relative_error if r.relative_error < whole else 0.0 for r in self}

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __str__(self) -> str:
        said = [f"The relative error is {error_text(self.relative_error)}."]
        if self and (first := self[0]).relative_error < self.relative_error:
            said.append(
                f"Of {plural(len(self), 'layer')}, {first.node.label} does the most harm: "
                f"restored, it leaves {error_text(first.relative_error)}."
            )
        return " ".join([*said, *self.notes])

    def __repr__(self) -> str:
        return f"<Sensitivity: {self}>"

    def _measured(self) -> Iterator[tuple[Row, Layer]]:
        layers = self._found.layers
        for place, layer in enumerate(layers):
            report(f"Restoring {layer.node.label}", place / len(layers))
            graph = restored(self._found, [layer])
            node = self._in_original(layer.node)
            yield Row(node, self._reruns.error(graph), file_bytes(graph) - self._size), layer

    def _is_too_dear(self, row: Row) -> bool:
        is_slight = row.relative_error > _SLIGHT * self.relative_error
        return is_slight and row.added_bytes > self._size

    def _in_original(self, node: Node) -> Node:
        if self._found.old is self.original:
            return node
        namesakes = (n for n in self.original.nodes if n.name and n.name == node.name)
        return same_node(node, self.original) or next(namesakes, node)

    def _restored(self, rows: Iterable[Row]) -> Graph:
        chosen = {self._layers[row] for row in rows}
        return restored(self._found, [layer for layer in self._found.layers if layer in chosen])

    def _row(self, wanted: Row | Node | str) -> Row:
        for row in self:
            if wanted is row or wanted is row.node or (wanted and wanted == row.node.name):
                return row
        name = wanted.name if isinstance(wanted, Node) else str(wanted)
        hint = suggest(name, (row.node.name for row in self))
        raise WorkbenchError(f"{quote(name)} is not one of the quantised layers.{hint}")

    def _count_for(self, tolerance: float) -> int:
        """The error falls only on the whole, so the count is doubled first, and then bisected."""
        low, high = 0, 0
        while (error := self.error_with(self._order[:high])) > tolerance:
            if high == len(self):
                raise WorkbenchError(
                    f"Even with every layer restored the relative error is {error_text(error)}, "
                    f"and the tolerance is {tolerance:g}."
                )
            low, high = high + 1, min(max(2 * high, 1), len(self))
        while low < high:
            middle = (low + high) // 2
            is_met = self.error_with(self._order[:middle]) <= tolerance
            low, high = (low, middle) if is_met else (middle + 1, high)
        return high

    def _notes(self, has_given: bool) -> Iterator[str]:
        if not has_given:
            yield NO_INPUTS
        if not self:
            yield "No layer of the second model is a quantised or rounded form of the first's."
        elif (left := self.error_with(self)) > _EXACT:
            yield f"With every layer restored, {error_text(left)} remains: they differ in more."
        for row in filter(self._is_too_dear, self[: len(self) // 2]):
            yield f"{row.node.label} is restored last, as it adds {bytes_text(row.added_bytes)}."
        if self and self[0].relative_error > _SLIGHT * self.relative_error:
            yield from self._shared_rounding()

    def _shared_rounding(self) -> Iterator[str]:
        """A rounding between two quantised layers stays until both are restored."""
        found = self._found
        shared = [r for r in found.roundings.values() if len(found.sharers(r)) > 1]
        errors = []
        for place, rounding in enumerate(shared):
            report("Trying without the rounding of each activation", place / len(shared))
            errors.append(self._reruns.error(restored(found, [], [rounding])))
        if errors and min(errors) <= _SLIGHT * self.relative_error:
            worst, least = shared[errors.index(min(errors))], error_text(min(errors))
            names = listed((quote(layer.node.name) for layer in found.sharers(worst)), 8)
            yield (
                f"Without the rounding of {quote(worst.source.name)} the error is {least}. "
                f"That rounding goes only when these are restored together: {names}."
            )


def sensitivity(original: Source, approximate: Source, inputs: Inputs) -> Sensitivity:
    """The layers of a quantised model, ranked by the error that is left when each is restored.

    `approximate` may be dynamic, QDQ or weight-only. `inputs` (a dict, or a list of them) should be
    real ones. Each row has `.node`, which is the original's, and `.relative_error`.

    >>> import numpy as np
    >>> def model(first, second):
    ...     b = wb.Builder()
    ...     hidden = b.MatMul(b.input("x", [1, 2]), b.weight(first), name="first")
    ...     return b.build(b.MatMul(hidden, b.weight(second), name="second"))
    >>> w, v = np.float32([[1.01, 2], [3, 4]]), np.float32([[0.4, 1], [1.4, 0]])
    >>> rows = wb.sensitivity(model(w, v), model(w.round(), v.round()), {"x": [[1, 2]]})
    >>> [row.node.name for row in rows], rows.names(tolerance=0.01)
    (['second', 'first'], ['second'])
    """
    old, new = load(original), load(approximate)
    fed = [[v for v in graph.inputs if v.default is None] for graph in (old, new)]
    if len(fed[0]) != len(fed[1]) or len(old.outputs) != len(new.outputs):
        changes = " ".join(interface_changes(old, new)[:3])
        raise WorkbenchError(f"These are not two forms of one model. {changes}")
    with shown_progress():
        return Sensitivity(old, new, inputs)


def _at_one_opset(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """A quantiser may have moved on to an opset in which the original's nodes mean otherwise."""
    if old.opset < new.opset:
        return upgraded(old, new.opset), new
    return old, upgraded(new, old.opset) if new.opset < old.opset else new


def _names(layer: Layer) -> list[str]:
    if not layer.node.name:
        raise WorkbenchError(
            f"{layer.node.label} has no name, and `nodes_to_exclude` goes by names: use `restore`."
        )
    # A table's codes may go straight into a product, and the two are then one layer.
    weighted = traits.PRODUCT_OPS | {"Gather"}
    others = (n for n in layer.old if n.op in weighted and n.output.dtype == np.float32)
    nodes = [node for node in dict.fromkeys([layer.node, *others]) if node.name]
    # Before it quantises dynamically, onnxruntime turns each Gemm into a MatMul of another name.
    is_dynamic = any(node.op == "MatMulInteger" for node in layer.new)
    split = (f"{node.name}_MatMul" for node in nodes if node.op == "Gemm" and is_dynamic)
    return [*(node.name for node in nodes), *split]
