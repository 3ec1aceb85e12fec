"""What a pass is: something that looks at an editor and yields the changes it wants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..editor import Change, Editor
from ..errors import WorkbenchError, quote, suggest
from ..graph import Graph, Node

Kind = Literal["exact", "lossy", "interface"]


class Miss(Exception):
    """A place where a pass nearly applied, and why it did not."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.node = node


# Called as sweep(editor, **options). The driver applies each Change before it asks for the next,
# so take records afresh after a yield: `editor.current(node)`.
Sweep = Callable[..., Iterator[Change | Miss]]


@dataclass(frozen=True, eq=False, repr=False)
class Pass:
    name: str
    summary: str
    kind: Kind = "exact"
    options: Mapping[str, Any] = field(default_factory=dict)
    _sweeps: tuple[Sweep, ...] = ()
    _whole: Callable[[Graph], Graph] | None = None  # instead of sweeps: exchanges the whole graph
    _example: str = ""  # a small graph that it changes, in ONNX's text syntax
    _in_bodies: bool = True

    def __call__(self, **options: Any) -> Pass:
        """This pass with other options."""
        for name in options.keys() - self.options.keys():
            hint = suggest(name, self.options) or f" It has: {', '.join(self.options) or 'none'}."
            raise WorkbenchError(f"{self.name} has no option {quote(name)}.{hint}")
        return replace(self, options={**self.options, **options})

    def _proposals(self, editor: Editor) -> Iterator[Change | Miss]:
        for sweep in self._sweeps:
            yield from sweep(editor, **self.options)

    def __repr__(self) -> str:
        return f"<Pass {self.name}: {self.summary}>"


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """A pass's options are its function's keyword-only parameters."""
    return dict(function.__kwdefaults__ or {})


def summary_of(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())


def graph_pass(*, example: str, kind: Kind = "exact") -> Callable[[Sweep], Pass]:
    """Make a pass of a generator of changes. Its docstring's first paragraph is the summary."""

    def make(sweep: Sweep) -> Pass:
        return Pass(
            sweep.__name__,
            summary_of(sweep),
            kind,
            options_of(sweep),
            (sweep,),
            _example=example,
            _in_bodies=kind != "interface",
        )

    return make


def combine(name: str, summary: str, *parts: Pass, example: str, kind: Kind = "exact") -> Pass:
    """One pass of several rules. Each is handed the options that it has."""

    def with_own_options(part: Pass) -> Sweep:
        return lambda editor, **options: part(**{k: options[k] for k in part.options})._proposals(
            editor
        )

    options = {key: value for part in parts for key, value in part.options.items()}
    return Pass(name, summary, kind, options, tuple(map(with_own_options, parts)), _example=example)
