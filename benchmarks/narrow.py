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
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto
from tqdm import tqdm

import workbench as wb

from .measure import onnxruntime_outputs, print_table
from .models import Feeds
from .narrow_controls import CONTROLS, control
from .narrow_faults import GENERATED, REAL
from .rewrites import Rewrite, apply, as_rule

ROUTES = ("compare", "rule", "pipeline")  # the last is the rule among the default passes
_SHOWN, _WITNESSED = 1e-4, 1e-3  # the relative errors that count as a difference
_DRAWS = 8  # a later layer may hide a fault from its witness; then another is drawn
_OUTCOMES = ("inputs show it", "no input known", "inputs do not show it", "wrong blame")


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


def _shows(given: Feeds, original: ModelProto, changed: ModelProto) -> bool:
    """Whether the original runs on these inputs, and the changed model fails or disagrees."""
    old, new = (onnxruntime_outputs(model, given) for model in (original, changed))
    return old is not None and (new is None or _differ(old, new, _SHOWN))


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
        return not _differ(old, new, _SHOWN)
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
    """One of `_OUTCOMES` for a fault that gives "differs", and otherwise the status."""
    rewrite, changed = plant(case, seed)
    if case.route == "compare":
        verdict, blamed = wb.compare(rewrite.model, changed), True
    else:
        others = list(wb.passes.default) if case.route == "pipeline" else []
        place = random.Random(f"{seed} {case}").randint(0, len(others))
        history, name = _optimize(rewrite, others, place)
        verdict, changed = history.verdict, history.graph.to_onnx()
        blamed = verdict.step is not None and verdict.step.name == name
        if not _confirmed(case, rewrite, changed):
            raise RuntimeError(f"onnxruntime does not confirm {case} as a rule.")
    if verdict.status != "differs" or case.kind == "control":
        return verdict.status
    if not blamed:
        return "wrong blame"
    if verdict.inputs is None:
        return "no input known"
    shown = _shows(verdict.inputs, rewrite.model, changed)
    return "inputs show it" if shown else "inputs do not show it"


def _row(name: str, counts: Counter[str]) -> list[object]:
    caught = sum(counts[good] for good in _OUTCOMES[:2])
    share = f"{caught} ({caught / counts.total():.0%})"
    return [name, counts.total(), share, *(counts[each] for each in _OUTCOMES)]


def _report(results: dict[Case, str]) -> None:
    faults = {case: found for case, found in results.items() if case.kind != "control"}
    for column in ("kind", "model", "route") if faults else ():
        groups: dict[str, Counter[str]] = defaultdict(Counter)
        for case, found in faults.items():
            groups[getattr(case, column)][found] += 1
        groups["all"] = Counter(faults.values())
        rows = (_row(name, counts) for name, counts in groups.items())
        print_table(f"Narrow faults by {column}", (column, "planted", "caught", *_OUTCOMES), rows)
    missed = [(case, found) for case, found in faults.items() if found not in _OUTCOMES[:2]]
    print_table(f"Missed: {len(missed)} of {len(faults)}", ("fault", "outcome"), missed)
    controls = [(case, found) for case, found in results.items() if case not in faults]
    alarms = [(case, found) for case, found in controls if found != "same"]
    print_table(f"False alarms: {len(alarms)} of {len(controls)}", ("control", "status"), alarms)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.narrow", description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=[*GENERATED, "control"])
    parser.add_argument("--models", nargs="+", choices=["generated", *REAL])
    parser.add_argument("--seed", type=int, default=0, help="another seed draws other numbers")
    options = parser.parse_args()
    chosen = [case for case in cases() if case.kind in (options.kinds or [case.kind])]
    chosen = [case for case in chosen if case.model in (options.models or [case.model])]
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # each "differs" warns
        _report({case: outcome(case, options.seed) for case in tqdm(chosen, disable=None)})
    print(f"\n{len(chosen)} cases took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
