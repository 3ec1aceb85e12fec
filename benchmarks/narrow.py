"""How many narrow faults the verdict finds with no inputs given, and its false alarms.

A fault counts as caught if the status is "differs", a wrong rule is the one blamed, and the verdict
either gives no inputs or gives some on which onnxruntime sees the models differ. onnxruntime also
confirms each fault on its witness, which the verdict never gets.
"""

from __future__ import annotations

import argparse
import functools
import random
import time
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto
from tqdm import tqdm

import workbench as wb

from .measure import onnxruntime_outputs, print_table
from .models import Feeds
from .narrow_controls import CONTROLS, control
from .narrow_generated import GENERATED
from .narrow_real import REAL
from .rewrites import Rewrite, apply, as_rule

ROUTES = ("compare", "rule", "pipeline")  # the last is the rule among the default passes
# The relative errors that confirm a fault, that refute a control, and that a verdict's inputs need.
_WITNESSED, _UNEQUAL, _SHOWN = 1e-3, 1e-4, 1e-5
_DRAWS = 8  # a later layer may hide a fault from its witness; then another is drawn
CAUGHT = ("inputs show it", "no input known")
_DIFFERS = (*CAUGHT, "inputs do not show it", "wrong blame")


class Case(NamedTuple):
    model: str
    kind: str
    variant: int | str
    route: str
    planter: Callable[..., Rewrite]  # of a generator and `argument`
    argument: int | str

    def __str__(self) -> str:
        return f"{self.model}/{self.kind}/{self.variant}/{self.route}"


def cases() -> Iterator[Case]:
    for kind, (planter, count) in GENERATED.items():
        for i in range(count):  # each third variant meets each route
            yield Case("generated", kind, i, ROUTES[(i + i // 3) % 3], planter, i)
    for i, name in enumerate(CONTROLS):
        for route in ("compare", ROUTES[1 + i % 2]):
            yield Case("generated", "control", name, route, control, name)
    for model, faults in REAL.items():
        for i, (kind, planter, *first) in enumerate(faults):
            yield Case(model, kind, i, ROUTES[i % 3], functools.partial(planter, *first), model)


def _apart(old: np.ndarray, new: np.ndarray, tolerance: float) -> bool:
    if old.shape != new.shape or old.dtype.kind != "f":
        return not np.array_equal(old, new)
    # The median, so that one huge entry does not hide the others.
    sizes = np.abs(old[np.isfinite(old) & (old != 0)])
    typical = np.median(sizes) if sizes.size else 0
    return not np.allclose(new, old, tolerance, tolerance * typical, equal_nan=True)


def _differ(old: list[np.ndarray], new: list[np.ndarray], tolerance: float) -> bool:
    return any(_apart(a, b, tolerance) for a, b in zip(old, new, strict=True))


def _shows(given: Feeds, original: ModelProto, changed: Sequence[ModelProto]) -> bool:
    """Whether the original runs on these inputs, and each changed model fails or disagrees."""
    old = onnxruntime_outputs(original, given)
    results = (onnxruntime_outputs(model, given) for model in changed)
    return old is not None and all(new is None or _differ(old, new, _SHOWN) for new in results)


def plant(case: Case, seed: int = 0) -> tuple[Rewrite, ModelProto]:
    """A rewrite and its result, once onnxruntime agrees that it is a fault, or a control."""
    rng = np.random.default_rng([seed, *str(case).encode()])
    for _ in range(_DRAWS):
        rewrite = case.planter(rng, case.argument)
        changed = apply(rewrite)
        if _confirmed(case, rewrite, changed):
            return rewrite, changed
    raise RuntimeError(f"onnxruntime does not confirm {case}.")


def _confirmed(case: Case, rewrite: Rewrite, changed: ModelProto) -> bool:
    old, new = (onnxruntime_outputs(model, rewrite.inputs) for model in (rewrite.model, changed))
    if old is None or new is None:
        raise RuntimeError(f"onnxruntime cannot run {case}.")
    if case.kind == "control":
        return not _differ(old, new, _UNEQUAL)
    return _differ(old, new, _WITNESSED)


def _optimize(rewrite: Rewrite, others: list[Any], place: int) -> tuple[Any, str]:
    """The history with the rule at `place`, or first if the passes before it take its node."""
    rule = as_rule(rewrite)
    history = wb.optimize(rewrite.model, [*others[:place], rule, *others[place:]])
    if any(step.name == rule.name for step in history.steps):
        return history, rule.name
    if not place:
        raise RuntimeError(f"The rule did not apply to {rewrite.target}.")
    return _optimize(rewrite, others, 0)


def outcome(case: Case, seed: int = 0) -> str:
    """One of `_DIFFERS` for a fault that gives "differs", and otherwise the status."""
    rewrite, planted = plant(case, seed)
    # Inputs must show the fault by itself too, or the other passes' rounding could stand in for it.
    changed = [planted]
    if case.route == "compare":
        verdict, blamed = wb.compare(rewrite.model, planted), True
    else:
        others = list(wb.passes.default) if case.route == "pipeline" else []
        place = random.Random(f"{seed} {case}").randint(0, len(others))
        history, name = _optimize(rewrite, others, place)
        verdict = history.verdict
        blamed = verdict.step is not None and verdict.step.name == name
        changed.append(history.graph.to_onnx())
        if not _confirmed(case, rewrite, changed[-1]):
            raise RuntimeError(f"onnxruntime does not confirm {case} as a rule.")
    if verdict.status != "differs" or case.kind == "control":
        return verdict.status
    if not blamed:
        return "wrong blame"
    if verdict.inputs is None:
        return "no input known"
    shown = _shows(verdict.inputs, rewrite.model, changed)
    return "inputs show it" if shown else "inputs do not show it"


def _outcome_or_error(case: Case, seed: int) -> str:
    """An error counts against the case, and the others still run."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "differs" warns
            return outcome(case, seed)
    except Exception as error:
        traceback.print_exc()
        return f"raised {type(error).__name__}"


def _row(name: str, counts: Counter[str]) -> list[object]:
    totals = (sum(counts[each] for each in group) for group in (_DIFFERS, CAUGHT))
    shares = (f"{total} ({total / counts.total():.0%})" for total in totals)
    return [name, counts.total(), *shares, *(counts[each] for each in _DIFFERS)]


def _report_faults(faults: dict[Case, str]) -> None:
    for column in ("kind", "model", "route"):
        groups: dict[str, Counter[str]] = defaultdict(Counter)
        for case, found in faults.items():
            groups[getattr(case, column)][found] += 1
        groups["all"] = Counter(faults.values())
        print_table(
            f"Narrow faults by {column}",
            (column, "planted", "differs", "caught", *_DIFFERS),
            (_row(name, counts) for name, counts in groups.items()),
        )
    missed = [(case, found) for case, found in faults.items() if found not in CAUGHT]
    print_table(f"Missed: {len(missed)} of {len(faults)}", ("fault", "outcome"), missed)


def _report_controls(controls: dict[Case, str]) -> None:
    others = [(case, found) for case, found in controls.items() if found != "same"]
    alarms = sum(found == "differs" for _, found in others)
    title = f"Controls: {len(others)} of {len(controls)} not the same, {alarms} false alarms"
    print_table(title, ("control", "status"), others)


def select(filters: Sequence[str]) -> list[Case]:
    """The cases that pass every filter: parts of a name, with commas between alternatives."""

    def passes(case: Case, part: str) -> bool:
        groups = [
            "generated" if case.model == "generated" else "real",
            "control" if case.kind == "control" else "fault",
        ]
        return part in groups or f"/{part}/" in f"/{case}/"

    choices = [each.split(",") for each in filters]
    return [c for c in cases() if all(any(passes(c, part) for part in each) for each in choices)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.narrow", description=__doc__)
    parser.add_argument(
        "filters",
        nargs="*",
        help="generated, real, fault, control, or parts of a name (model/kind/variant/route). "
        "A case must pass every filter, and a comma means 'or': real band,far_clip",
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed draws other numbers")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    options = parser.parse_args(arguments)
    if not (chosen := select(options.filters)):
        parser.error("no case passes these filters; --list alone prints every name")
    if options.list:
        print(*chosen, sep="\n")
        return
    start = time.process_time()
    results = {case: _outcome_or_error(case, options.seed) for case in tqdm(chosen, disable=None)}
    if faults := {case: found for case, found in results.items() if case.kind != "control"}:
        _report_faults(faults)
    if controls := {case: found for case, found in results.items() if case.kind == "control"}:
        _report_controls(controls)
    print(f"\n{len(chosen)} cases took {time.process_time() - start:.0f} s of CPU time.")


if __name__ == "__main__":
    main()
