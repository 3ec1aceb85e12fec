"""What a pass is: something that looks at an editor and yields the changes it wants."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import onnx.parser

from ..editing.editor import Change, Editor
from ..editing.step import OwnCheck
from ..files.loading import load
from ..ir.graph import Graph, Node
from ..support.errors import WorkbenchError, printable, quote, suggest

Kind = Literal["exact", "lossy", "interface"]

# A small graph in ONNX's text syntax, or a function that builds it. The text may leave out the
# graph's name, and the header, which then says opset 24.
Example: TypeAlias = str | Callable[[], Graph]


class Miss(Exception):
    """A place where a pass nearly applied, and why it did not."""

    def __init__(
        self, reason: str, node: Node | None = None, nodes: Sequence[Node] = (), flaws: int = 0
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.node = node
        self.nodes = nodes  # the other nodes that had matched
        self.flaws = flaws  # in the pattern's fit. With none, it fitted and a guard refused


# Called as sweep(editor, **options). The driver may apply each Change before it asks for the next,
# so take records afresh after a yield: `editor.current(node)`. `explain` applies none.
Sweep = Callable[..., Iterator[Change | Miss]]


@dataclass(frozen=True, eq=False, repr=False)
class Pass:
    """A rewrite that `optimize` can run. Calling it gives the same pass with other options."""

    name: str
    summary: str
    kind: Kind = "exact"
    options: Mapping[str, Any] = field(default_factory=dict)
    sweep: Sweep | None = None
    whole: Callable[..., Graph] | None = None  # instead of a sweep: exchanges the whole graph
    details: str = ""  # what its docstring says after the summary
    in_bodies: bool = True
    example_source: Example = ""
    example_options: Mapping[str, Any] = field(default_factory=dict)  # what the example needs
    lossy_with: str = ""  # the option that makes an exact pass lossy
    check_options: Callable[..., None] | None = None  # as check(graph, **options), before a run
    check: OwnCheck | None = None  # for its step

    def __post_init__(self) -> None:
        """`help` shows an object's own docstring where it has one, and else its class's."""
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        parts = f"{self.name}({options})", self.summary, self.details, f"Its kind is {self.kind}."
        object.__setattr__(self, "__doc__", "\n\n".join(filter(None, parts)))

    def __call__(self, *values: Any, **options: Any) -> Pass:
        has = f" It has: {', '.join(self.options) or 'none'}."
        if len(values) > len(self.options) or any(isinstance(v, Graph) for v in values):
            raise WorkbenchError(
                f"Calling {self.name} sets its options.{has} "
                "To run it, use optimize(graph, [the pass])."
            )
        for name in options.keys() - self.options.keys():
            hint = suggest(name, self.options) or has
            raise WorkbenchError(f"{self.name} has no option {quote(name)}.{hint}")
        chosen = {**self.options, **dict(zip(self.options, values, strict=False)), **options}
        if self.lossy_with:
            kind: Kind = "lossy" if chosen[self.lossy_with] else "exact"
            return replace(self, options=chosen, kind=kind)
        return replace(self, options=chosen)

    @cached_property
    def example(self) -> Graph | None:
        """A small graph that this pass changes. Every pass of the catalogue has one."""
        if not isinstance(self.example_source, str):
            return self.example_source()
        return parse_example(self.example_source) if self.example_source else None

    @property
    def for_example(self) -> Pass:
        """This pass with the options under which it changes its example."""
        return self(**self.example_options) if self.example_options else self

    def proposals(self, editor: Editor) -> Iterator[Change | Miss]:
        return self.sweep(editor, **self.options) if self.sweep else iter(())

    def __repr__(self) -> str:
        return f"<Pass {printable(self.name)}: {printable(self.summary, 300)}>"


def parse_example(text: str) -> Graph:
    header, graph = re.fullmatch(r"\s*(<.*?>)?\s*(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    header = header or '<ir_version: 10, opset_import: ["": 24]>'
    return load(onnx.parser.parse_model(f"{header} {'example' * graph.startswith('(')} {graph}"))


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """A pass's options are its function's keyword-only parameters."""
    return dict(getattr(function, "__kwdefaults__", None) or {})


def summary_of(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


def pass_of(
    function: Callable[..., Any], sweep: Sweep | None, example: Example, **fields: Any
) -> Pass:
    """The pass that runs `sweep`, with the name, docstring and options of `function`."""
    fields.setdefault("in_bodies", fields.get("kind") != "interface")
    fields["details"] = (inspect.getdoc(function) or "").partition("\n\n")[2]
    name, summary, options = function.__name__, summary_of(function), options_of(function)
    return Pass(name, summary, options=options, sweep=sweep, example_source=example, **fields)


def graph_pass(*, example: Example, **fields: Any) -> Callable[[Sweep], Pass]:
    """Make a pass of a generator of changes. Its docstring's first paragraph is the summary.

    `fields` are those of `Pass`: kind, in_bodies, example_options, lossy_with and check_options.
    """
    return lambda sweep: pass_of(sweep, sweep, example, **fields)


def whole_pass(*, example: Example, **fields: Any) -> Callable[[Callable[..., Graph]], Pass]:
    """Make a pass of a function from a graph to a graph, for work that is valid only once done."""
    return lambda function: pass_of(function, None, example, whole=function, **fields)


def in_turn(editor: Editor, *parts: Pass) -> Iterator[Change | Miss]:
    """What each of several small passes proposes, for a `graph_pass` that is made of them."""
    for part in parts:
        yield from part.proposals(editor)
