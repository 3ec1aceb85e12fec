"""Why a module and its graph part.

Where it can, this shows the cause by experiment: the module is run again in the other mode, as if
it were being exported, or with one branch taken the other way. If the graph has what it then gives,
that was the cause. Otherwise the run is set beside one on which the two agree.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..checks.verdict import Cause
from ..ir.graph import Node
from ..ir.traits import is_random
from ..support.errors import listed, quote
from .divergence import first_to_part, fork, sizes_differ
from .eager import Call, Decision, EagerRun, Stack, WhatIf
from .matching import Matching
from .suspects import Suspect

EXPORTERS = ("dynamo", "TorchScript")
_FLIPS = 8
_SIZED_OPS = frozenset({"Expand", "Reshape", "Split", "Squeeze", "Tile"})

_LEFT_TRAINING = "It is in training mode, and the graph is not. Call `.eval()` on the module first."
_EXPORTED_TRAINING = "It was exported in training mode. Call `.eval()`, and export it again."
_ALWAYS_DROPS = "Its dropout stays in training mode after `.eval()`. Pass `training=self.training`."
_DATA_BRANCH = (
    "Tracing froze a branch on the data: here it is {}, and the graph always takes it as {}. "
    "`torch.where` keeps both sides."
)
_PATH = (
    "Tracing froze a branch or a loop: the module takes another path here than on the inputs "
    "that agree, and the graph holds only that one."
)
_PATH_BY_SIZE = " If a size decides it, export each case apart, or use `torch.cond`."
_EXPORT_PATH = "It asks `{}()`, and takes another path on export than when it runs eagerly."
_WEIGHTS = (
    "The graph holds other weights than {}. Export it again, or load the checkpoint that was "
    "exported."
)
_NUMBER = (
    "`{}` takes numbers out of a tensor, and tracing froze them at those of its example. Keep "
    "them in a tensor."
)
_SIZE = (
    "Tracing froze a size at that of its example. `int()`, `len()`, `range()` and `math` turn a "
    "size into a constant."
)

Rerun = Callable[[WhatIf], EagerRun | None]


class Finding(NamedTuple):
    call: Call
    stack: Stack
    cause: Cause | None = None
    text: str = ""  # whole sentences


def find_cause(
    suspect: Suspect, matching: Matching, control: EagerRun | None, rerun: Rerun
) -> Finding:
    experiments = _Experiments(suspect, matching, rerun)
    findings = itertools.chain(
        experiments.with_modes(),
        experiments.with_branches(),
        experiments.as_if_exporting(),
        _from_random_ops(suspect),
        _from_weights(suspect),
        _from_paths(suspect, matching.eager, control) if control else (),
        _from_numbers(suspect, matching.eager),
        _from_sizes(suspect, matching, control),
    )
    return next(findings, Finding(suspect.call, suspect.stack, None, _fold_text(suspect)))


class _Experiments:
    def __init__(self, suspect: Suspect, matching: Matching, rerun: Rerun) -> None:
        self._suspect, self._matching, self._rerun = suspect, matching, rerun
        self._eager = matching.eager

    def with_modes(self) -> Iterator[Finding]:
        call = self._suspect.call
        near = [call, *self._suspect.makers[:1], call.outer or call, self._eager.top]
        modes = [("", False)] * any(each.is_training for each in self._eager.calls)
        modes += [(each.name, not each.is_training) for each in near]
        for name, is_training in dict.fromkeys(modes):
            other = self._rerun(WhatIf(training=(name, is_training)))
            if other and (guilty := self._confirmed(other, first_to_part(self._eager, other))):
                text = _EXPORTED_TRAINING if is_training else _LEFT_TRAINING
                yield Finding(guilty, self._line_in(guilty, other), "training", text)

    def with_branches(self) -> Iterator[Finding]:
        """The nearest before the fault first."""
        at = self._suspect.at
        numbered = [pair for pair in enumerate(self._eager.decisions) if pair[1].kind == "branch"]
        numbered.sort(key=lambda pair: (pair[1].at > at, abs(pair[1].at - at)))
        for number, decision in numbered[:_FLIPS]:
            other = self._rerun(WhatIf(flipped=number))
            if other and self._confirmed(other, decision.call):
                text = _DATA_BRANCH.format(decision.answer, not decision.answer)
                yield Finding(decision.call, decision.stack, "branch", text)

    def as_if_exporting(self) -> Iterator[Finding]:
        is_asked = any(decision.kind == "export" for decision in self._eager.decisions)
        for exporter in EXPORTERS if is_asked else ():
            other = self._rerun(WhatIf(exporter=exporter))
            guilty = other and self._confirmed(other, first_to_part(self._eager, other))
            if guilty and (asked := _last_before(guilty, self._eager, "export")):
                text = _EXPORT_PATH.format(asked.question)
                yield Finding(asked.call, asked.stack, "export", text)

    def _confirmed(self, other: EagerRun, call: Call | None) -> Call | None:
        """The call, if the graph has something new that it gives, or that follows from it."""
        changed = call and other.calls_by_key.get(call.key)
        if changed is None:
            return None
        matching = self._matching
        for result in (*changed.returned, *other.results[changed.end :]):
            for value in set(matching.record.find(result.sketch)) - matching.found:
                if result.sketch.is_telling or value in matching.graph.outputs:
                    return call
        return None

    def _line_in(self, call: Call, other: EagerRun) -> Stack:
        twin = other.calls_by_key[call.key]
        made = self._eager.results[call.start : call.end]
        return fork(call, twin) or (made[-1].stack if made else call.stack)


def _from_random_ops(suspect: Suspect) -> Iterator[Finding]:
    """No experiment can repeat what a dropout drew."""
    call, result, node = suspect[:3]
    if node is not None and node.op == "Dropout" and is_random(node):
        text = _EXPORTED_TRAINING if call.is_training or not result else _ALWAYS_DROPS
        yield Finding(call, suspect.stack, "training", text)
    elif result is not None and "dropout" in result.op:
        text = _LEFT_TRAINING if call.is_training else _ALWAYS_DROPS
        yield Finding(call, result.stack, "training", text)


def _from_paths(suspect: Suspect, eager: EagerRun, control: EagerRun) -> Iterator[Finding]:
    """A call that the agreeing run lacks is not in the graph: its caller chose it."""
    others = control.calls_by_key
    call = next(call for call in suspect.call.outwards() if call.key in others)
    for each in (call, *(maker for maker in suspect.makers if maker.key in others)):
        if line := fork(each, others[each.key]):
            text = _PATH + _PATH_BY_SIZE * sizes_differ(eager, control)
            yield Finding(each, line, "branch", text)


def _from_weights(suspect: Suspect) -> Iterator[Finding]:
    if suspect.lacking:
        names = listed((quote(weight.name) for weight in suspect.lacking), 4)
        text = f"{_WEIGHTS.format(names)} {_fold_text(suspect)}"
        yield Finding(suspect.call, suspect.stack, "weights", text.strip())


def _from_numbers(suspect: Suspect, eager: EagerRun) -> Iterator[Finding]:
    """The module's own, or one that its caller took just before."""
    call, at = suspect.call, suspect.at
    taken = [decision for decision in eager.decisions if decision.kind == "number"]
    own = [decision for decision in taken if decision.call is call]
    before = [d for d in taken if d.call is call.outer and 0 <= call.start - d.at <= 1]
    if taken := [decision for decision in own if decision.at <= at] or own[:1] or before:
        text = _NUMBER.format(taken[-1].question)
        yield Finding(taken[-1].call, taken[-1].stack, "number", text)


def _from_sizes(
    suspect: Suspect, matching: Matching, control: EagerRun | None
) -> Iterator[Finding]:
    failed = matching.record.failed
    if (control and suspect.was_right and sizes_differ(matching.eager, control)) or _has_fixed_size(
        failed
    ):
        yield Finding(suspect.call, suspect.stack, "size", _SIZE)


def _has_fixed_size(node: Node | None) -> bool:
    return node is not None and (node.op in _SIZED_OPS or any(v.is_constant for v in node.inputs))


def _last_before(call: Call, eager: EagerRun, kind: str) -> Decision | None:
    """The call's own decision, or else that of the nearest call in it or around it."""
    taken = [d for d in eager.decisions if d.kind == kind and d.at <= call.end]
    inner = [decision for decision in taken if call.holds(decision.call)]
    for each in call.outwards():
        if own := [decision for decision in taken if decision.call is each] or inner:
            return own[-1]
    return taken[-1] if taken else None


def _fold_text(suspect: Suspect) -> str:
    if suspect.folded is None:
        return ""
    return f"The exporter folded it with {suspect.folded.label}, which may be at fault instead."
