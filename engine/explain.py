"""Why a pass did not apply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeGuard

from .editing.editor import Change, Editor
from .files.loading import Source, load
from .ir.graph import Graph, Node, all_nodes
from .ir.problems import check_opset
from .passes.catalogue import find_pass, passes
from .rewriting.base import Miss, Pass
from .rewriting.driver import Driver, PassFailed, count_rewrites
from .shapes.constraints import separate_sizes, split_names
from .support.errors import WorkbenchError, listed, plural, printable, quote, raised
from .support.progress import checkpoint

_MISSES_SHOWN = 40


class NearMiss(NamedTuple):
    node: Node | None
    reason: str
    name: str  # of the pass

    def __repr__(self) -> str:
        where = "" if self.node is None else f"{self.node.label}: "
        return f"{where}{printable(self.reason, 600)}"


class Explanation(list[NearMiss]):
    """A list of near misses that prints as a few sentences."""

    def __init__(
        self, name: str, misses: Iterable[NearMiss], matches: Iterable[Node], split: Iterable[str]
    ) -> None:
        super().__init__(misses)
        self.name = name
        self.matches = list(matches)  # the nodes at which the pass does apply
        self._split = sorted(split)  # without a word on these, "[N] may not be [N]" would puzzle

    def __repr__(self) -> str:
        applies = f"in {plural(len(self.matches), 'place')}" if self.matches else "nowhere"
        if not self:
            return f"{printable(self.name)} applies {applies}, and has no near miss."
        lines = [f"{printable(self.name)} applies {applies}, and nearly does here:"]
        lines += [f"- {miss}" for miss in self[:_MISSES_SHOWN]]
        if len(self) > _MISSES_SHOWN:
            lines.append(f"and in {plural(len(self) - _MISSES_SHOWN, 'more place')}.")
        if self._split:
            names = listed(map(quote, self._split), 4)
            lines.append(f"Axes named {names} may differ in size, since no op ties them together.")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        printer.text(repr(self))  # type: ignore[attr-defined]


def explain(graph: Source, pass_: str | Pass) -> Explanation:
    """List where a pass nearly applies. Each near miss has a `.node` and a `.reason`.

    >>> b = wb.Builder()
    >>> x = b.input("x", [4])
    >>> misses = wb.explain(b.build(b.Max(x * 1.3, x)), "fuse_leaky_relu")
    >>> misses[0].node.op_type, "1.3" in misses[0].reason
    ('Max', True)
    """
    chosen, loaded = find_pass(pass_), load(graph)
    check_opset(loaded.opset)
    if chosen.whole is not None:
        raise WorkbenchError(
            f"{printable(chosen.name)} exchanges the whole graph, so it has no near misses. "
            "Run it, and look at its step."
        )
    separated = separate_sizes(loaded)
    found = list(_dry_run(chosen, Editor(separated)))
    own = {node.id: node for node in all_nodes(loaded)}  # the caller's records, not retyped ones
    matches = {p.at.id: own.get(p.at.id, p.at) for p in found if isinstance(p, Change) and p.at}
    misses = (
        NearMiss(miss.node and own.get(miss.node.id, miss.node), miss.reason, chosen.name)
        for miss in _nearest_at_each_node([miss for miss in found if isinstance(miss, Miss)])
        if miss.node is None or miss.node.id not in matches
    )
    return Explanation(chosen.name, dict.fromkeys(misses), matches.values(), split_names(loaded))


def _nearest_at_each_node(misses: list[Miss]) -> list[Miss]:
    """A pass of several parts may miss in several ways at one node."""
    fewest = {miss.node: miss.flaws for miss in sorted(misses, key=lambda miss: -miss.flaws)}
    return [miss for miss in misses if miss.flaws == fewest[miss.node]]


def why_not(graph: Graph, node: Node, among: Iterable[Pass] = passes) -> list[NearMiss]:
    """For each pass that does not apply at `node`, its nearest miss there; the nearest first.

    The node may be the root of a pattern, or inside it. A user's pass that fails gives its error.
    """
    driver, tried = Driver(graph), [pass_ for pass_ in among if pass_.whole is None]
    editor = Editor(driver.editor.graph())
    found = [(p.name, miss) for p in tried if (miss := _nearest(p, node, editor, driver))]
    found.sort(key=lambda named: _distance(named[1], node))
    telling = [named for named in found if not _may_be_chance(named[1], node)]
    if telling or (found and count_rewrites(graph, [p for p in tried if p.kind == "exact"], node)):
        found = telling
    return [NearMiss(miss.node, miss.reason, name) for name, miss in found]


def _nearest(pass_: Pass, node: Node, editor: Editor, driver: Driver) -> Miss | None:
    try:
        if is_own(pass_):
            driver.count(pass_, node)  # some faults show only once a rewrite is made
        misses = [miss for miss in _dry_run(pass_, editor) if _involves(miss, node)]
        if not misses or driver.count(pass_, node):
            return None
    except WorkbenchError as error:
        reason = error.sentence if isinstance(error, PassFailed) else str(error)
        # One of ours needs options, or the graph is beyond it.
        return Miss(reason, flaws=-1) if is_own(pass_) else None
    return min(misses, key=lambda miss: _distance(miss, node))


def _may_be_chance(miss: Miss, node: Node) -> bool:
    """Two ops that do not quite fit, of which `node` is not the root: worth a word if all fails."""
    return miss.flaws > 0 and len(miss.nodes) <= 2 and _distance(miss, node)[1]


def is_own(pass_: Pass) -> bool:
    """Whether it is a user's, and not one of the catalogue."""
    return not any(pass_.sweep is ours.sweep and pass_.name == ours.name for ours in passes)


def _involves(proposal: Change | Miss, node: Node) -> TypeGuard[Miss]:
    nodes = (proposal.node, *proposal.nodes) if isinstance(proposal, Miss) else ()
    return any(other is not None and other.id == node.id for other in nodes)


def _distance(miss: Miss, node: Node) -> tuple[int, bool, int]:
    return miss.flaws, miss.node is None or miss.node.id != node.id, -len(miss.nodes)


def _dry_run(pass_: Pass, editor: Editor) -> Iterator[Change | Miss]:
    editor.explaining = True
    try:
        for proposal in pass_.proposals(editor):
            checkpoint()
            yield proposal
    except WorkbenchError:
        raise
    except Exception as error:
        raise WorkbenchError(f"The pass {printable(pass_.name)} raised {raised(error)}") from error
    for node in editor.hosts() if pass_.in_bodies else ():
        for name in node.bodies:
            yield from _dry_run(pass_, editor.open_body(node, name))
