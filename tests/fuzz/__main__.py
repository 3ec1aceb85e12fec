"""Optimise many random graphs: `python -m tests.fuzz 20000`. `--show SEED` prints one."""

import argparse
import itertools
import sys
from collections import Counter

import onnx

import tests.conftest  # noqa: F401  (it turns onnxruntime's telemetry off)
import workbench as wb
from tests.fuzz.generator import generate
from tests.fuzz.trial import Wrong, trial


def show(seed, check):
    model = generate(seed).model
    print(onnx.printer.to_text(model))
    for step in wb.optimize(model, check=False).steps:
        print(step)
    if (outcome := trial(seed, check)) and check:
        print(outcome.verdict)


def run(first, count, check):
    judged, wrong, apart, rewritten, statuses = 0, 0, 0, Counter(), Counter()
    for seed in itertools.count(first):
        try:
            outcome = trial(seed, check)
        except Wrong as error:
            outcome, judged, wrong = None, judged + 1, wrong + 1
            print(error, flush=True)
        if outcome is not None:
            judged, apart = judged + 1, apart + outcome.is_apart
            rewritten.update(outcome.fired)
        if outcome is not None and check:
            statuses[outcome.verdict.status] += 1
            if not outcome.verdict:
                print(f"seed {seed}, {outcome.verdict.status}: {outcome.verdict}", flush=True)
        if judged >= count:
            break
    print(f"{judged:,} graphs, {wrong:,} wrong, seeds {first} to {seed}.")
    print(f"{apart:,} of them also ran with two sizes for one name.")
    if check:
        alarms, unchecked = statuses["differs"], statuses["unchecked"]
        print(f"False alarms: {alarms:,} ({alarms / judged:.3%}). Unchecked: {unchecked:,}.")
    print("Graphs that each pass changed:", {p.name: rewritten[p.name] for p in wb.passes})
    return 1 if wrong else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000, help="graphs that run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--check", action="store_true", help="count the verdict's false alarms")
    arguments = parser.parse_args()
    if arguments.show is not None:
        return show(arguments.show, arguments.check)
    return run(arguments.first, arguments.count, arguments.check)


if __name__ == "__main__":
    sys.exit(main())
