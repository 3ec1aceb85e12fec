"""The result of a check."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from ..editing.pickling import Pickled
from ..editing.step import Step
from ..ir.graph import Node
from ..ir.sources import exported_source
from ..support.display import Drawn
from .accuracy import Accuracy

Status = Literal["same", "differs", "unchecked"]
Cause = Literal["branch", "size", "number", "training", "export", "weights"]


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Drawn, Pickled):
    """Whether two graphs computed the same. It is true only if its status is "same".

    status          "same", "differs", or "unchecked" when nothing could be told
    step            the first rewrite that made them differ
    node            the first node that differs, in the newer graph: `step.after` if there is a step
    inputs          feeds that show the difference
    errors          (node, relative error) along the newer graph, where a node has a counterpart
    relative_error  ‖new − old‖ / ‖old‖ of the final graph's worst output; None if it did not run
    module          against PyTorch, the guilty submodule's name; '' for the whole module
    cause           and why, if known: "branch", "size", "number", "training", "export", "weights"
    outputs         by name: .relative_error, .max_difference, .cosine and .top_agreement

    After lossy work, `node` and `step` are those that do the most damage.

    >>> b = wb.Builder()
    >>> x = b.input("x", [8])
    >>> verdict = wb.compare(b.build(b.Relu(x)), b.build(b.Abs(x)))
    >>> verdict.status, verdict.node.op_type, bool(verdict)
    ('differs', 'Abs', False)
    """

    status: Status
    finding: str  # whole sentences, as are the notes
    step: Step | None = None
    node: Node | None = None
    inputs: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()
    largest: float | None = None  # the largest difference between two entries of the outputs
    measure: Callable[[], Sequence[tuple[Node, float]]] | None = None  # it may run both graphs
    plotted: bool = False  # whether a cell shows the errors
    measure_outputs: Callable[[], Mapping[str, Accuracy]] | None = None  # it may run both graphs
    is_lossy: bool = False  # whether `node` does the damage, and need not be the first to differ
    tolerance: float | None = None  # the one that it was judged by
    caution: str = ""  # a sentence on what went wrong although the status is "same"
    module: str | None = None
    cause: Cause | None = None

    @property
    def is_about_error(self) -> bool:
        """Whether the size of the error is the point, and not just that there is one."""
        return self.is_lossy or self.tolerance is not None

    @property
    def remarks(self) -> tuple[str, ...]:
        """The notes, and the line that the node was exported from."""
        source = self.node and self.module is None and exported_source(self.node.proto)
        return (*self.notes, f"That node comes from `{source}`.") if source else self.notes

    @cached_property
    def errors(self) -> tuple[tuple[Node, float], ...]:
        return tuple(self.measure()) if self.measure else ()

    @cached_property
    def outputs(self) -> dict[str, Accuracy]:
        return dict(self.measure_outputs()) if self.measure_outputs else {}

    @property
    def relative_error(self) -> float | None:
        return max((output.relative_error for output in self.outputs.values()), default=None)

    def __getstate__(self) -> dict[str, Any]:
        """The errors are measured now, since the runners cannot go to another process."""
        errors, outputs = partial(tuple, self.errors), self.outputs.copy
        return vars(self) | {"measure": self.measure and errors, "measure_outputs": outputs}

    def __bool__(self) -> bool:
        return self.status == "same"

    def __str__(self) -> str:
        return " ".join(filter(None, (self.finding, self.caution, *self.remarks)))

    def __repr__(self) -> str:
        return f"<Verdict {self.status}: {self}>"
