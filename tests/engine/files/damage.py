"""Loads damaged files under a memory cap. A test runs it as a program, so a crash is seen."""

import faulthandler
import random
import resource
import sys
from collections import Counter
from pathlib import Path

import workbench as wb
from workbench.engine.files.loading import load_named

SPARE_MEMORY = 300 << 20
SECONDS_PER_FILE = 20


def damaged(data, rng):
    if rng.random() < 0.2:
        return data[: rng.randrange(len(data))]
    copy = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        copy[rng.randrange(len(copy))] ^= 1 << rng.randrange(8)
    return bytes(copy)


def outcome(data, name):
    faulthandler.dump_traceback_later(SECONDS_PER_FILE, exit=True)
    try:
        graph = load_named(data, name)
        repr((graph, graph.nodes, graph.problems))
        graph.to_onnx()
    except wb.WorkbenchError:
        return "refused"
    return "opened"


def main(rounds, *paths):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_MEMORY,) * 2)
    outcomes = Counter()
    for path in map(Path, paths):
        data, rng = path.read_bytes(), random.Random(path.name)
        print(path.name, outcome(data, path.name), flush=True)
        outcomes.update(outcome(damaged(data, rng), path.name) for _ in range(int(rounds)))
    print(outcomes["opened"], outcomes["refused"])


if __name__ == "__main__":
    main(*sys.argv[1:])
