"""The innermost call whose inputs the graph has, and whose outputs it has not."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..ir.graph import Node, Value
from ..ir.scopes import scope_of
from .eager import Call, EagerRun, Result, Stack, Weight
from .folds import Fold, norm_fold, took_in_a_factor
from .matching import Matching
from .weights import GraphWeights


class Suspect(NamedTuple):
    call: Call
    result: Result | None  # its first that is wrong; None if the graph does more than it
    node: Node | None
    lacking: list[Weight]  # its weights that the graph does not hold
    folded: Call | None = None  # the layer that it was folded with
    was_right: bool = False  # on the sample that agrees, and not just unneeded there

    @property
    def at(self) -> int:
        """How many results were made before the fault."""
        return self.result.number if self.result else self.call.end

    @property
    def stack(self) -> Stack:
        return self.result.stack if self.result else self.call.stack

    @property
    def makers(self) -> list[Call]:
        """The calls that made what the first wrong op reads."""
        return [x.call for x in (self.result.operands if self.result else ()) if x.call]


class Search:
    """`control` is of a sample on which the two agree. It shows what fusions have hidden."""

    def __init__(self, matching: Matching, control: Matching | None) -> None:
        self._matching, self._control, self._eager = matching, control, matching.eager
        self._weights = GraphWeights(matching.graph)
        self._wrong = set(matching.wrong_results)
        self._folds: dict[Result, Fold] = {}

    def suspect(self) -> Suspect:
        calls = list(self._innermost())
        # Where parallel layers were merged and one is wrong, only its weights may tell which.
        for call in calls:
            for result in self._wrong_in(call):
                if result.call is call and (lacking := self._lacking(result)):
                    return self._suspect(call, result)._replace(lacking=lacking)
        call = calls[0] if calls else self._eager.top
        first = next(iter(self._wrong_in(call)), None)
        return self._extra_work(call, first) or self._suspect(call, first)

    def _suspect(self, call: Call, result: Result | None) -> Suspect:
        fold = self._folds.get(result) if result else None
        partner = (fold.norm if result is fold.layer else fold.layer).call if fold else None
        was_right = any(map(self._twins_in_control, self._wrong_in(call)[:1]))
        was_right |= self._control is not None and _literals(self._eager, call) != _literals(
            self._control.eager, call
        )
        return Suspect(
            call,
            result,
            self.node_in(call),
            [],
            partner if partner is not call else None,
            was_right,
        )

    def node_in(self, call: Call) -> Node | None:
        """The first wrong node in the call's scope, or else of the graph."""
        nodes = self._matching.wrong_nodes
        working = filter(self._matching.does_work, nodes)
        return next(itertools.chain(self._nodes_in(call), working, nodes[-1:]), None)

    def _nodes_in(self, call: Call) -> Iterator[Node]:
        for node in filter(self._matching.does_work, self._matching.wrong_nodes):
            if call.holds(self._eager.call_at(scope_of(node), call.start)):
                yield node

    def _innermost(self) -> Iterator[Call]:
        found: list[Call] = []
        for call in self._eager.calls:
            if any(map(call.holds, found)) or not self._wrong.isdisjoint(self._eager.reads(call)):
                continue
            self._excuse_folded(call)
            wrong = self._wrong_in(call)
            if wrong and call.outer is not None and self._is_hidden(call, wrong):
                self._wrong.difference_update(wrong)
            elif wrong:
                found.append(call)
                yield call

    def _wrong_in(self, call: Call) -> list[Result]:
        return [r for r in self._eager.results[call.start : call.end] if r in self._wrong]

    def _excuse_folded(self, call: Call) -> None:
        for layer in (r for r in self._wrong_in(call) if r.call is call and r.weights):
            if fold := norm_fold(layer, self._matching, self._weights):
                self._folds[layer] = self._folds[fold.norm] = fold
            if (fold and fold.guilty is fold.norm) or took_in_a_factor(layer, self._matching):
                self._wrong.remove(layer)

    def _lacking(self, result: Result) -> list[Weight]:
        if fold := self._folds.get(result):
            return list(result.weights) if fold.guilty is result else []
        return [] if self._is_folded_in_control(result) else self._weights.lacking([result])

    def _is_folded_in_control(self, result: Result) -> bool:
        """An agreeing run speaks for the weights, if folding can explain why they are lacking.

        Otherwise it did not need them, as attention to one token does not need the query's.
        """
        if twins := self._twins_in_control(result):
            return result.folds_to is not None or all(value.is_constant for value in twins)
        is_scaled = any(each.literals for each in (result, *self._eager.readers[result]))
        return self._control is not None and is_scaled

    def _twins_in_control(self, result: Result) -> list[Value]:
        """What the graph has for the same op in the run that agrees."""
        if self._control is None or result.call is None:
            return []
        other = self._control.eager
        call = other.calls_by_key.get(result.call.key)
        made = other.results[call.start : call.end] if call else []
        same = made[result.number - result.call.start :][:1]
        return [value for each in same for value in self._control.twins[each]]

    def _is_hidden(self, call: Call, wrong: list[Result]) -> bool:
        """Whether the graph would lack the call's outputs even if it were right."""
        if any(self._lacking(result) for result in wrong if result.call is call):
            return False
        if self._control and (twin := self._in_control(call)):
            return not any(map(self._control.twins.get, twin.returned))
        if any(result.is_signal for result in wrong) or self._matching.record.failed:
            return False
        # Masks and tables of positions take many forms, so only one of the same shape can differ.
        return not any(self._counterparts(call, {each.sketch.shape for each in call.returned}))

    def _counterparts(self, call: Call, shapes: set[tuple[int, ...]]) -> Iterator[Node]:
        for node in self._matching.wrong_nodes:
            seen = self._matching.record.sketches.get(node.output)
            home = self._eager.call_at(scope_of(node), call.start)
            if seen and seen.shape in shapes and (home is None or call.holds(home)):
                yield node

    def _in_control(self, call: Call) -> Call | None:
        """The same call in the run that agrees, if it does the very same there."""
        if self._control is None:
            return None
        other = self._control.eager
        twin = other.calls_by_key.get(call.key)
        has_same_numbers = _literals(other, call) == _literals(self._eager, call)
        return twin if twin and twin.path == call.path and has_same_numbers else None

    def _extra_work(self, call: Call, first: Result | None) -> Suspect | None:
        """If the graph does more than a module, the next one gets other inputs unnoticed.

        Then a wrong node reads those inputs, and its scope is of an earlier or an outer call.
        """
        before = first.number if first else len(self._eager.results)
        operands = first.operands if first else call.returned
        readers = [
            node
            for x in operands
            if x.sketch.is_telling
            for node in self._matching.wrong_readers(x)
        ]
        homes = {node: self._eager.call_at(scope_of(node), before) for node in readers}
        is_begun = any(map(call.holds, homes.values())) or any(call.holds(x.call) for x in operands)
        is_later = not is_begun and any(self._nodes_in(call))
        for node, home in homes.items():
            if home is None or home is call:
                continue
            is_done = home.end <= before and all(map(self._matching.twins.get, home.returned))
            if is_done or (home.holds(call) and is_later):
                return Suspect(home, None, node, [])
        return None


def _literals(run: EagerRun, call: Call) -> list[tuple[float, ...]]:
    """The Python numbers that the call computes with, in this run."""
    same = run.calls_by_key.get(call.key)
    made = run.results[same.start : same.end] if same else []
    return [result.literals for result in made if result.literals]
