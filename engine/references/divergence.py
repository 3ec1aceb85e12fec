"""Where two eager runs of one module part."""

from __future__ import annotations

from itertools import takewhile

from ..ir.sources import SourceLine
from .eager import Call, EagerRun, Result, Stack

_SAME = 1e-5  # the relative error between two runs that take equivalent paths


def first_to_part(eager: EagerRun, other: EagerRun) -> Call | None:
    """The innermost call that gets the same in both, and gives something else."""
    for call in eager.calls:
        twin = other.calls_by_key.get(call.key)
        if twin and not _are_alike(call.returned, twin.returned):
            reads = eager.reads(call), other.reads(twin)
            if _are_alike(*([x for x in each if x.is_signal] for each in reads)):
                return call
    return None


def fork(call: Call, other: Call) -> Stack | None:
    """The last line that two calls of a module share, if they take other paths."""
    if call.path == other.path:
        return None
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(call.path, other.path, strict=False))
    lines = [step for step, _ in shared if isinstance(step, SourceLine)]
    return [*call.stack[:-1], lines[-1]] if lines else call.stack


def sizes_differ(first: EagerRun, second: EagerRun) -> bool:
    """Of their inputs."""
    one, other = ({x.sketch.shape for x in run.reads(run.top)} for run in (first, second))
    return one != other


def _are_alike(first: list[Result], second: list[Result]) -> bool:
    """Whether the shorter list's tensors are all in the other."""
    few, many = sorted((first, second), key=len)
    return all(any(x.sketch.distance(y.sketch) <= _SAME for y in many) for x in few)
