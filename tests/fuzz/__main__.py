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


def show(seed):
    model = generate(seed).model
    print(onnx.printer.to_text(model))
    for step in wb.optimize(model, check=False).steps:
        print(step)
    trial(seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000, help="graphs that run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, metavar="SEED")
    arguments = parser.parse_args()
    if arguments.show is not None:
        return show(arguments.show)
    judged, wrong, rewritten = 0, 0, Counter()
    for seed in itertools.count(arguments.first):
        try:
            fired = trial(seed)
        except Wrong as error:
            fired, wrong = set(), wrong + 1
            print(error, flush=True)
        judged += fired is not None
        rewritten.update(fired or ())
        if judged >= arguments.count:
            break
    print(f"{judged:,} graphs, {wrong:,} wrong, seeds {arguments.first} to {seed}.")
    print("Graphs that each pass changed:", {p.name: rewritten[p.name] for p in wb.passes})
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
