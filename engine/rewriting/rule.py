"""Rules: a pattern, and a function that builds what replaces it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ..builder.arguments import NeedsLaterOpset
from ..builder.emitter import emitter_of
from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..support.errors import WorkbenchError, plural, printable, quote, suggest
from .base import Example, Kind, Miss, Pass, options_of, pass_of, summary_of
from .matcher import Match, Matcher
from .pattern import OpPattern, Pattern, Variable, choices, parts, trace_pattern
from .rewrite import OnTypeChange, Operand, Rewrite


def rule(
    *patterns: Callable[..., Any],
    shared: bool = False,
    kind: Kind = "exact",
    example: Example = "",
    on_type_change: OnTypeChange = "raise",
) -> Callable[[Callable[..., Any]], Pass]:
    """Make a pass from a pattern, or several, and a function that builds their replacement.

    The function gets a builder, then, by name, the pattern's variables and named nodes. It returns
    what replaces the pattern's result. Unless `shared`, the rule applies only where nothing else
    reads the pattern's inner values. `kind` is "exact", or "lossy" if it may change numbers.
    A result of another shape or dtype is an error, or with `on_type_change="skip"` a near miss.

    >>> @wb.rule(lambda op, x: x * op.Sigmoid(x))
    ... def swish(b, x):
    ...     "x · sigmoid(x) is Swish."
    ...     return b.Swish(x)
    >>> b = wb.Builder()
    >>> x = b.input("x", [4])
    >>> wb.optimize(b.build(b.Sigmoid(x) * x), [swish]).graph.ops
    ['Swish']
    """
    if not patterns or _is_replacement(patterns[0]):
        raise WorkbenchError("A rule needs a pattern: @wb.rule(lambda op, x: x * op.Sigmoid(x)).")
    if kind not in ("exact", "lossy"):
        raise WorkbenchError(f"A rule's kind is 'exact' or 'lossy', not {quote(kind)}.")
    if on_type_change not in ("raise", "skip"):
        raise WorkbenchError(f"on_type_change is 'raise' or 'skip', not {quote(on_type_change)}.")
    roots = [root for pattern in patterns for root in trace_pattern(pattern)]

    def make_rule(build: Callable[..., Any]) -> Pass:
        if not inspect.isfunction(build):
            raise WorkbenchError(
                "Write @wb.rule(pattern) above a function that builds the replacement."
            )
        return pass_of(build, _Rule(roots, build, shared, on_type_change), example, kind=kind)

    return make_rule


def _is_replacement(given: object) -> bool:
    """A bare `@wb.rule` hands over the function below it, which starts with `b`."""
    is_named = inspect.isfunction(given) and given.__name__ != "<lambda>"
    return is_named and given.__code__.co_varnames[:1] == ("b",)  # type: ignore[attr-defined]


class _Root:
    """A pattern, with what lets most nodes be passed over at a glance."""

    def __init__(self, pattern: OpPattern) -> None:
        self.pattern = pattern
        self.needs = _needed_ops(pattern)
        self.size = len({id(part) for part in _fewest_nodes(pattern)})
        # One of the node's inputs must come from one of these ops. Empty if none need to.
        self.below = {
            op
            for operands in pattern.groupings
            for operand in operands
            for choice in choices(operand)
            if isinstance(choice, OpPattern) and self.size > 1
            for op in choice.ops
        }

    def may_fit(self, editor: Editor, node: Node) -> bool:
        if node.op not in self.pattern.ops:
            return False
        for value in node.inputs:
            if (maker := editor.producer(value)) is not None and maker.op in self.below:
                return True
        return not self.below


def _fewest_nodes(pattern: Pattern) -> list[OpPattern]:
    ways = (
        [choice, *(part for operand in choice.inputs for part in _fewest_nodes(operand))]
        if isinstance(choice, OpPattern)
        else []
        for choice in choices(pattern)
    )
    return min(ways, key=len)


def _needed_ops(pattern: Pattern) -> set[tuple[str, ...]]:
    """A graph that holds the pattern has an op from each of these groups."""
    ways = [
        {choice.ops}.union(*map(_needed_ops, choice.inputs))
        if isinstance(choice, OpPattern)
        else set()
        for choice in choices(pattern)
    ]
    return set.intersection(*ways)


class _Rule:
    def __init__(
        self,
        roots: list[OpPattern],
        build: Callable[..., Any],
        shared: bool,
        on_type_change: OnTypeChange,
    ) -> None:
        self.roots = sorted(map(_Root, roots), key=lambda root: -root.size)
        self.build = build
        self.shared = shared
        self.summary = summary_of(build) or build.__name__
        self.wanted = _wanted_names(build, roots)
        self.on_type_change = on_type_change
        # Where one pattern ends inside another, going backwards lets the larger one win.
        inner = {op for root in self.roots for op in root.below}
        self.backwards = self.roots[0].size > self.roots[-1].size and any(
            inner.intersection(root.ops) for root in roots
        )

    def __call__(self, editor: Editor, **options: Any) -> Iterator[Change | Miss]:
        explaining = editor.explaining
        roots = [root for root in self.roots if explaining or all(map(editor.has_any, root.needs))]
        ops = {op: None for root in roots for op in root.pattern.ops}
        nodes = editor.nodes(*ops) if ops else []
        told: set[int] = set()  # nodes inside a larger match, which speaks for them
        for found in reversed(nodes) if self.backwards else nodes:
            if (node := editor.current(found)) is None:
                continue
            outcome = self._attempt(editor, node, roots, options)
            if outcome is None and explaining:
                outcome = self._near_miss(editor, node)
            if outcome is not None:
                match, result = outcome
                if isinstance(result, Change) or node.id not in told:
                    yield result
                if explaining and self.backwards:
                    told.update(inner.id for inner in match.nodes)

    def _attempt(
        self, editor: Editor, node: Node, roots: list[_Root], options: dict[str, Any]
    ) -> tuple[Match, Change | Miss] | None:
        """The first match that its guards accept; else the first refusal."""
        refused = None
        for root in roots:
            if root.may_fit(editor, node):
                for match in Matcher(editor).node(root.pattern, node, Match({})):
                    try:
                        return match, self._rewrite(editor, match, options)
                    except (Miss, NeedsLaterOpset) as refusal:
                        refused = refused or (match, Miss(str(refusal), node, match.nodes))
        return refused

    def _near_miss(self, editor: Editor, node: Node) -> tuple[Match, Miss] | None:
        """The closest fit. The larger a pattern, the more may differ before it is mere chance."""
        found = [
            match
            for root in self.roots
            if node.op in root.pattern.ops
            for match in Matcher(editor, 1 + root.size // 7, root.size > 3).node(
                root.pattern, node, Match({})
            )
            if match.flaws and (len(match.nodes) > 1 or match.flaws[0].surprising)
        ]
        if not found:
            return None
        best = min(found, key=lambda match: (len(match.flaws), not match.flaws[0].surprising))
        reasons = dict.fromkeys(flaw.reason.replace(node.label, "it") for flaw in best.flaws)
        return best, Miss("; and ".join(reasons), node, best.nodes, len(best.flaws))

    def _rewrite(self, editor: Editor, match: Match, options: dict[str, Any]) -> Change:
        root = match.nodes[0]
        if not self.shared:
            _require_no_outside_reader(editor, match.nodes)
        b = Rewrite(editor, root)
        given = {name: _wrapped(b, match.bound.get(name)) for name in self.wanted}
        results = _returned_values(b, root, self.build(b, **given, **options))
        return b.finish(results, self.summary, self.on_type_change)


def _wanted_names(build: Callable[..., Any], roots: list[OpPattern]) -> list[str]:
    """The variables and nodes that the rule's function asks for."""
    named = (p for root in roots for p in parts(root) if isinstance(p, Variable | OpPattern))
    offered = list(dict.fromkeys(part.name for part in named if part.name))
    parameters = list(inspect.signature(build).parameters.values())
    if not parameters or (parameters[0].name in offered and parameters[0].name != "b"):
        raise WorkbenchError(f"The first parameter of {build.__name__} must be the builder, `b`.")
    if parameters[0].name in offered and parameters[-1].kind is parameters[-1].VAR_KEYWORD:
        raise WorkbenchError("The builder is called `b`, so give the pattern's b another name.")
    wanted = []
    for parameter in parameters[1:]:
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD:
            return offered
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise WorkbenchError(f"{build.__name__} must take {name} as a plain parameter.")
        if name in options_of(build) and name not in offered:
            continue
        if name not in offered or name in options_of(build):
            hint = suggest(name, set(offered) - {name}) or f" It has: {', '.join(offered)}."
            raise WorkbenchError(
                f"{build.__name__} asks for {quote(name)}, which is not a variable or a named "
                f"node of its pattern.{hint} Options go after a `*`, under names of their own."
            )
        wanted.append(name)
    return wanted


def _wrapped(b: Rewrite, bound: Any) -> Any:
    if isinstance(bound, Value):
        return b.wire(bound) if bound else None
    return [_wrapped(b, value) for value in bound] if isinstance(bound, tuple) else bound


def _returned_values(b: Rewrite, root: Node, returned: Any) -> list[Value]:
    items = list(returned) if isinstance(returned, tuple | list) and returned else [returned]
    for item in items:
        if item is None:
            raise WorkbenchError(
                "The rule returned nothing. Return the value that replaces the pattern's result, "
                "or pass over this place with `b.require(condition, reason)`."
            )
        if not isinstance(item, Operand):
            raise WorkbenchError(
                f"The rule returned {printable(repr(item), 60)}, which is not a value of the "
                "graph. `b.weight(array)` makes one of an array."
            )
        if isinstance(item, Handle) and item.emitter is not emitter_of(b):
            raise WorkbenchError("The rule returned a value that was not made with its own `b`.")
    if len(items) > len(root.outputs):
        raise WorkbenchError(
            f"The rule returned {len(items)} values, but {root.label} has "
            f"{plural(len(root.outputs), 'output')}."
        )
    values = [unwrap(item) for item in items]
    if any(value and value in root.outputs for value in values):
        raise WorkbenchError("The rule returned the very value that it is to replace.")
    return values


def _require_no_outside_reader(editor: Editor, nodes: tuple[Node, ...]) -> None:
    """Only these nodes may read each other's results, the first node's apart."""
    inside = {node.id for node in nodes}
    for node in nodes[1:]:
        for value in node.outputs:
            if editor.is_output(value):
                raise Miss(f"the output of {node.label} is also a graph output")
            for reader in editor.readers(value):
                if reader.id not in inside:
                    raise Miss(f"the output of {node.label} is also read by {reader.label}")
