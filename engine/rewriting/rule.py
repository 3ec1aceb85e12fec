"""Rules: a pattern, and a function that builds what replaces it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ..builder.ops import NeedsLaterOpset
from ..builder.sketch import Sketch, unwrap
from ..builder.wire import Wire
from ..editor import Change, Editor
from ..graph import Node, Value
from ..shapes.retype import conflict
from .base import Kind, Miss, Pass, options_of, summary_of
from .matcher import Match, Matcher, attribute_of
from .pattern import OpPattern, Pattern, trace_pattern


class Rewrite(Sketch):
    """The `b` of a rule's function: every op as a method, and a view of the graph around it."""

    _reason = ""

    def require(self, condition: object, reason: str) -> None:
        """A guard. Where it fails the rule does not apply, and `explain` gives the reason."""
        if not condition:
            raise Miss(reason)

    def because(self, reason: str) -> None:
        """The reason that this step shows, in place of the rule's summary."""
        self._reason = reason

    def attribute(self, node: Node, name: str) -> Any:
        """An attribute or its default; or the constant input that it became in later opsets."""
        schema = self._header.schema(node.op_type, node.domain)
        for index, formal in enumerate(schema.inputs if schema else ()):
            if formal.name == name:
                value = node.input(index)
                self.require(not value or value.is_constant, f"its {name} is not a constant")
                return None if value.array is None else value.array.tolist()
        return attribute_of(node, name, self._header)

    def producer(self, value: Wire | Value) -> Node | None:
        return self._editor.producer(unwrap(value))

    def readers(self, value: Wire | Value) -> list[Node]:
        return self._editor.readers(unwrap(value))


def rule(
    *patterns: Callable[..., Pattern], shared: bool = False, kind: Kind = "exact", example: str = ""
) -> Callable[[Callable[..., Any]], Pass]:
    """Make a pass from patterns and a function that builds their replacement.

    The function gets a builder, then, by name, the pattern's variables and named nodes. It returns
    the value that replaces the root's output. Unless `shared`, the rule applies only where nothing
    else reads the pattern's inner values.
    """
    roots = [trace_pattern(pattern) for pattern in patterns]

    def make(build: Callable[..., Any]) -> Pass:
        sweep = _Rule([root for root in roots if isinstance(root, OpPattern)], build, shared)
        summary = summary_of(build) or build.__name__
        return Pass(build.__name__, summary, kind, options_of(build), (sweep,), _example=example)

    return make


class _Rule:
    def __init__(self, roots: list[OpPattern], build: Callable[..., Any], shared: bool) -> None:
        self.roots = roots
        self.build = build
        self.shared = shared
        self.wanted = [
            n for n in inspect.signature(build).parameters if n not in options_of(build)
        ][1:]
        self.ops = tuple({op: None for root in roots for op in root.ops})

    def __call__(self, editor: Editor, **options: Any) -> Iterator[Change | Miss]:
        for found in editor.nodes(*self.ops):
            node = editor.current(found)
            if node is not None and (result := self._try(editor, node, options)) is not None:
                yield result

    def _try(self, editor: Editor, node: Node, options: dict[str, Any]) -> Change | Miss | None:
        matcher, miss = Matcher(editor), None
        for root in self.roots:
            for match in matcher.node(root, node, Match({}, ())) if node.op in root.ops else ():
                try:
                    return self._rewrite(editor, match, options)
                except (Miss, NeedsLaterOpset) as refusal:
                    miss = miss or Miss(str(refusal), node)
        matched, reason = matcher.closest
        return miss or (Miss(reason, node) if matched > 1 else None)

    def _rewrite(self, editor: Editor, match: Match, options: dict[str, Any]) -> Change:
        root = match.nodes[0]
        if not self.shared:
            _require_no_outside_reader(editor, match)
        b = Rewrite(editor, root)
        given = {name: _wrapped(b, match.bound.get(name)) for name in self.wanted}
        made = self.build(b, **given, **options)
        news = [unwrap(v) for v in (made if isinstance(made, tuple | list) else [made])]
        b.require(
            not any(map(editor.is_used, root.outputs[len(news) :])), "its other outputs are read"
        )
        replace = {old: new for old, new in zip(root.outputs, news, strict=False) if old}
        for old, new in replace.items():
            b.require(not conflict(old.type, new.type), f"it would turn {old.type} into {new.type}")
            b.require(
                root.op != "Identity" or editor.can_forward(old, new), "it names a graph output"
            )
        return b.change(b._reason or summary_of(self.build) or self.build.__name__, replace)


def _wrapped(b: Rewrite, bound: Any) -> Any:
    if isinstance(bound, Value):
        return b.wire(bound) if bound else None
    return [_wrapped(b, value) for value in bound] if isinstance(bound, tuple) else bound


def _require_no_outside_reader(editor: Editor, match: Match) -> None:
    inside = {node.id for node in match.nodes}
    for node in match.nodes[1:]:
        for value in node.outputs:
            if editor.is_output(value):
                raise Miss(f"the output of {node.label} is also a graph output")
            for reader in editor.readers(value):
                if reader.id not in inside:
                    raise Miss(f"the output of {node.label} is also read by {reader.label}")
