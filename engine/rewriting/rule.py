"""Rules: a pattern, and a function that builds what replaces it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..builder.arguments import NeedsLaterOpset
from ..builder.emitter import emitter_of
from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..support.errors import WorkbenchError, plural, printable, quote, suggest
from .base import Example, Kind, Miss, Pass, options_of, pass_of, summary_of
from .matcher import Match, Matcher, output_of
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
    what replaces the pattern's result, or a tuple if the pattern returns one. Unless `shared`, the
    rule applies only where nothing else reads the pattern's inner values.
    `kind` is "exact", or "lossy" if it may change numbers.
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
    roots = [_Root(results) for pattern in patterns for results in trace_pattern(pattern)]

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
    """A pattern, with what lets most nodes be passed over at a glance.

    Of several results, the one with the largest tree is looked for first.
    """

    def __init__(self, results: tuple[OpPattern, ...]) -> None:
        self.results = results
        self.pattern, *self._others = sorted(results, key=lambda result: -_size(result))
        pattern = self.pattern
        self.needs = _needed_ops(pattern)
        self.size = _size(pattern)
        self.parts = [part for result in results for part in parts(result)]
        numbered = (p for p in self.parts if isinstance(p, OpPattern) and p.output is not None)
        # Whether it replaces the values that it names, and not all the outputs of a node.
        self.names_values = len(results) > 1 or pattern.output is not None
        pinned = (*numbered, *(results if self.names_values else ()))
        self.start = Match(dict.fromkeys(part.key for part in pinned))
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

    def matches(self, editor: Editor, node: Node) -> Iterator[Match]:
        found = Matcher(editor).node(self.pattern, node, self.start)
        for other in self._others:
            found = _with_result(editor, found, other)
        if not self.names_values:
            return found
        # A node stays while another of its outputs is read, and must not match for ever.
        return (m for m in found if all(old := self.replaced(m)) and any(map(editor.is_used, old)))

    def replaced(self, match: Match) -> list[Value]:
        if not self.names_values:
            return list(match.nodes[0].outputs)
        return [output_of(match.bound[result.key], result) for result in self.results]


def _with_result(editor: Editor, matches: Iterable[Match], result: OpPattern) -> Iterator[Match]:
    """The matches, each with a further result: a node of the match, or one beside it."""
    for match in matches:
        if match.bound[result.key] is not None:
            yield match
            continue
        for node in _nearby(editor, match, _size(result)):
            if node.op in result.ops:
                yield from Matcher(editor).node(result, node, match)


def _nearby(editor: Editor, match: Match, steps: int) -> list[Node]:
    """The nodes that are at most so many steps after a value that the match reads or makes."""
    found: dict[Node, None] = {}
    values = [value for node in match.nodes for value in (*node.inputs, *node.outputs)]
    for _ in range(steps):
        readers = [r for value in values if value for r in editor.readers(value) if r not in found]
        found.update(dict.fromkeys(readers))
        values = [value for reader in readers for value in reader.outputs]
    return list(found)


def _size(pattern: OpPattern) -> int:
    return len({part.key for part in _fewest_nodes(pattern)})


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
        roots: list[_Root],
        build: Callable[..., Any],
        shared: bool,
        on_type_change: OnTypeChange,
    ) -> None:
        self.roots = sorted(roots, key=lambda root: -root.size)
        self.build = build
        self.shared = shared
        self.summary = summary_of(build) or build.__name__
        self.wanted = _wanted_names(build, roots)
        self.on_type_change = on_type_change
        # Where one pattern ends inside another, going backwards lets the larger one win.
        inner = {op for root in self.roots for op in root.below}
        self.backwards = self.roots[0].size > self.roots[-1].size and any(
            inner.intersection(root.pattern.ops) for root in roots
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
                for match in root.matches(editor, node):
                    try:
                        return match, self._rewrite(editor, root, match, options)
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
                root.pattern, node, root.start
            )
            if match.flaws and (len(match.nodes) > 1 or match.flaws[0].surprising)
        ]
        if not found:
            return None
        best = min(found, key=lambda match: (len(match.flaws), not match.flaws[0].surprising))
        reasons = dict.fromkeys(flaw.reason.replace(node.label, "it") for flaw in best.flaws)
        return best, Miss("; and ".join(reasons), node, best.nodes, len(best.flaws))

    def _rewrite(
        self, editor: Editor, root: _Root, match: Match, options: dict[str, Any]
    ) -> Change:
        old = root.replaced(match)
        if not self.shared:
            _require_no_outside_reader(editor, match.nodes, old)
        b = Rewrite(editor, match.nodes[0])
        given = {name: _wrapped(b, match.bound.get(name)) for name in self.wanted}
        new = _returned_values(b, old, self.build(b, **given, **options))
        _check_count(root, b.at, len(new))
        made = dict(zip(old, new, strict=True)) if root.names_values else new
        return b.finish(made, self.summary, self.on_type_change)


def _wanted_names(build: Callable[..., Any], roots: list[_Root]) -> list[str]:
    """The variables and nodes that the rule's function asks for."""
    named = (p for root in roots for p in root.parts if isinstance(p, Variable | OpPattern))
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


def _returned_values(b: Rewrite, old: list[Value], returned: Any) -> list[Value]:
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
    values = [unwrap(item) for item in items]
    if any(value and value in old for value in values):
        raise WorkbenchError("The rule returned the very value that it is to replace.")
    return values


def _check_count(root: _Root, node: Node, count: int) -> None:
    returned = f"The rule returned {plural(count, 'value')}"
    if root.names_values and count != len(root.results):
        raise WorkbenchError(f"{returned}, but its pattern returns {len(root.results)}.")
    if not root.names_values and count > len(node.outputs):
        has = plural(len(node.outputs), "output")
        raise WorkbenchError(f"{returned}, but {node.label} has {has}.")


def _require_no_outside_reader(editor: Editor, nodes: tuple[Node, ...], old: list[Value]) -> None:
    """Only these nodes may read each other's results, apart from those that are replaced."""
    inside = {node.id for node in nodes}
    for node in nodes[1:]:
        for value in node.outputs if node is not nodes[0] else ():
            if value in old:
                continue
            if editor.is_output(value):
                raise Miss(f"the output of {node.label} is also a graph output")
            for reader in editor.readers(value):
                if reader.id not in inside:
                    raise Miss(f"the output of {node.label} is also read by {reader.label}")
