"""What a folded group's card says, and an open group's box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..engine.costs import count_parameters
from ..engine.ir.graph import Node, is_constant
from ..engine.support.errors import listed, plural, printable
from .cards import Box, Card, Picker, Row
from .gist import phrase
from .groups import Group, Repeat, Run, Scope, Shapes
from .markup import short_count
from .outline import Outline
from .series import pattern

_DIFFERENCES_SHOWN = 2
_LONGEST_TITLE = 44


class _Facts(NamedTuple):
    """They take a walk over the group's nodes, so they are kept."""

    name: str
    work: str
    ops: int
    parameters: int
    is_quiet: bool


_facts: WeakKeyDictionary[Group, _Facts] = WeakKeyDictionary()


def group_card(group: Group, outline: Outline, result: str = "") -> Card:
    """`result` is the type that comes out of it."""
    facts = _facts_of(group, outline)
    name = facts.name
    is_news = name and not facts.is_quiet and facts.work.lower() not in name.lower()
    rows = [Row(facts.work)] if is_news else []
    rows += map(Row, _notes(group))
    if isinstance(group, Scope) and group.part:
        rows.append(Row("part {} of {}".format(*group.part)))
    size = f"{short_count(facts.parameters)} params" * (facts.parameters > 0)
    return Card(
        "scope",
        printable(_title(group, outline), _LONGEST_TITLE),
        plural(facts.ops, "op"),
        rows,
        [Row(size, result)] if (size or result) and not isinstance(group, Shapes) else [],
        printable(group.key),
        "quiet" if facts.is_quiet else "backward" if is_backward(group) else "scope",
        scope=group.key,
        nodes=group.all_nodes,
        group=group,
    )


def others_card(blocks: Sequence[Group]) -> Card:
    """For the blocks of an open repeat that are not shown. It opens the first of them."""
    ends = [_block_name(block) for block in dict.fromkeys((blocks[0], blocks[-1]))]
    title = " … ".join(ends) if all(ends) else f"{len(blocks):,} more"
    nodes = [node for block in blocks for node in block.all_nodes]
    key = blocks[0].key
    tooltip = plural(len(blocks), "more block")
    return Card("scope", title, "", [], [], tooltip, "others", scope=key, nodes=nodes)


def group_box(group: Group, outline: Outline, block: int | None) -> Box:
    """`block` is the one that a repeat shows."""
    title = _name(group, outline) or _title(group, outline)  # a name takes less to find
    box = Box(printable(title, 48), group.key, notes=_notes(group), group=group)
    if isinstance(group, Repeat) and block is not None:
        box.picker = Picker(group, block, block_label(group, block))
    return box


def block_label(repeat: Repeat, number: int) -> str:
    return _block_name(repeat.blocks[number]) or f"block {number + 1}"


def is_backward(group: Group) -> bool:
    """Whether the group is in the half of a gradient graph that computes the gradients."""
    ends = group.nodes[0], group.nodes[-1]
    return "backward" in group.path and all(n.annotations.get("phase") == "backward" for n in ends)


def _name(group: Group, outline: Outline) -> str:
    """What the model's authors called it; nothing if they did not."""
    own = group.path[len(group.outer) :]
    if isinstance(group, Repeat):
        steps = filter(None, (*own, _repeat_name(group)))
        return f"{'/'.join(steps) or 'block'} × {len(group.blocks):,}" * group.is_named
    if isinstance(group, Run):
        return _run_name(group, outline)
    return "/".join(own) if isinstance(group, Scope) else ""


def _run_name(run: Run, outline: Outline) -> str:
    """By the scopes in it, if those do most of its work."""
    names: dict[str, None] = {}
    weight = 0
    for leaf in run.leaves:
        if isinstance(leaf, Scope):
            names[leaf.name], weight = None, weight + leaf.weight
        elif isinstance(leaf, Node) and leaf in outline.own_scopes:
            names[outline.own_scopes[leaf][0]], weight = None, weight + outline.gist.weight([leaf])
    if not names or 2 * weight < run.weight:
        return ""
    first, last = next(iter(names)), next(reversed(names))
    return ", ".join(names) if len(names) <= 2 else f"{first} … {last}"


def _repeat_name(repeat: Repeat) -> str:
    """'layers' for layers.0 and layers.1. If a block has several scopes, those with most work."""
    columns = zip(*(_scopes_in(block) for block in repeat.blocks), strict=False)
    heaviest = sorted(columns, key=lambda column: -column[0].weight)
    names = (pattern([scope.name for scope in column]) for column in heaviest)
    return listed(filter(None, (name.removesuffix("*").rstrip("._-") for name in names)), 2)


def _scopes_in(block: Group) -> list[Scope]:
    return [block] if isinstance(block, Scope) else block.scopes


def _block_name(block: Group) -> str:
    return printable(block.name, 24)


def _title(group: Group, outline: Outline) -> str:
    """Its name, or else what it does."""
    facts = _facts_of(group, outline)
    times = f"{len(group.blocks):,} × " if isinstance(group, Repeat) else ""
    return facts.name or times + facts.work


def _notes(group: Group) -> list[str]:
    """How a repeat's blocks differ. Those that differ in one way share a line."""
    if not isinstance(group, Repeat):
        return []
    ways: dict[str, list[int]] = {}
    for number, how in group.differences.items():
        ways.setdefault(how, []).append(number)
    lines = [
        f"{listed((block_label(group, n) for n in numbers), 2)}: {how}"
        for how, numbers in list(ways.items())[:_DIFFERENCES_SHOWN]
    ]
    rest = sum(map(len, list(ways.values())[_DIFFERENCES_SHOWN:]))
    return lines + [f"and {rest:,} more that differ"] * bool(rest)


def _count(nodes: Sequence[Node]) -> int:
    return sum(not is_constant(node) for node in nodes)


def _facts_of(group: Group, outline: Outline) -> _Facts:
    if group not in _facts:
        gist = outline.gist
        # Any block tells what a repeat does, and the last is seldom the odd one.
        telling = group.blocks[-1] if isinstance(group, Repeat) else group
        is_quiet = gist.roles.serving.issuperset(group.nodes)
        makes_weights = is_quiet and gist.roles.quiet.isdisjoint(group.nodes)
        _facts[group] = _Facts(
            _name(group, outline),
            "weights" if makes_weights else phrase(gist.words(telling.nodes)),
            len(group.nodes) if group.all_nodes is group.nodes else _count(group.all_nodes),
            count_parameters(group.reads),
            is_quiet,
        )
    return _facts[group]
