"""Selectors: inputs of one integer or bool, which the graph tests in order to choose a branch."""

from __future__ import annotations

from collections.abc import Iterator

from ..ir.graph import Graph, Value
from ..ir.traits import COMPARISON_OPS
from ..ir.types import is_integer, limits_of
from .uses import INDEX_SLOTS, SIZE_SLOTS, Flow, Use

_LARGEST_COUNT = 64  # for a selector that also sets a size or a trip count


def find_selectors(graph: Graph, flow: Flow) -> dict[Value, list[int]]:
    """Each selector, with the values that are tested for and then some that fail the tests."""
    deciding = flow.reaching({"If": (0,)})
    single = (
        v for v in graph.inputs if v in deciding and set(v.dims or ()) <= {1} and not v.default
    )
    found = {value: _choices(value, list(flow.uses(value)), deciding) for value in single}
    return {value: choices for value, choices in found.items() if choices}


def pick(seed: int, turn: int, count: int) -> int:
    """Each turn makes every choice in `count` seeds, and two neighbours all pairs in its square."""
    return (seed + seed // count * turn) % count


def _choices(value: Value, uses: list[Use], deciding: set[Value]) -> list[int]:
    if value.dtype == bool:
        return [1, 0]
    if value.dtype is None or not is_integer(value.dtype):
        return []
    if any(use.is_among(INDEX_SLOTS) for use in uses):
        return []
    tests = [test for use in uses if use.node.output in deciding for test in _tests(use)]
    tested = [number for number, _ in tests]
    low, high = limits_of(value.dtype)
    if any(use.is_among(SIZE_SLOTS) for use in uses):
        low, high, tested = 1, _LARGEST_COUNT, [*tested, *[2, 3] * bool(tests)]
    beside = [n + step for n, is_equality in tests if not is_equality for step in (1, -1)]
    equal = [number for number, is_equality in tests if is_equality]
    # Half the lowest is likely to be a rate or a width too, which its neighbour is not.
    other = [min(equal) // 2 if min(equal) > 0 else max(equal) + 1] if equal else []
    return [n for n in dict.fromkeys([*tested, *beside, *other]) if low <= n <= high]


def _tests(use: Use) -> Iterator[tuple[int, bool]]:
    """The number that this reader tests for, and whether it asks for that very number."""
    node = use.node
    if node.op == "Cast" and node.output.dtype == bool:
        yield -use.offset, True
    elif node.op in COMPARISON_OPS and (other := node.input(1 - use.slot)):
        numbers = other.type.ints
        if numbers is None and other.tensor and other.tensor.size == 1:
            entry = other.tensor.array().item()
            numbers = [int(entry)] if isinstance(entry, float) and abs(entry) < 2**62 else None
        yield from ((number - use.offset, node.op == "Equal") for number in numbers or ())
