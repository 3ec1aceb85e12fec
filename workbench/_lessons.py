"""What the lessons keep out of sight: what they need from outside, and the exercises' checks."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import logging
import queue
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from IPython.core.getipython import get_ipython

from . import examples
from ._references import compare, from_torch
from .engine.builder.builder import Builder
from .engine.builder.handle import Handle
from .engine.checks.history import History
from .engine.ir.graph import Graph
from .engine.ir.types import Array
from .engine.optimize import optimize
from .engine.passes.catalogue import passes
from .engine.precision.sensitivity import Sensitivity
from .engine.support.errors import WorkbenchError, plural, printable, quote, raised, suggest
from .engine.support.numbers import number_text

Check = Callable[..., None]


def download(repository: str, file: str, seconds: float) -> str | None:
    """The path of a file from Hugging Face; or None, after saying why and what to do."""
    results: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
    # The hub's client retries for minutes, so it gets a thread that nothing has to wait for.
    threading.Thread(target=lambda: results.put(_fetch(repository, file)), daemon=True).start()
    try:
        result = results.get(timeout=seconds)
    except queue.Empty:
        why = f"The download has not finished in {seconds:g} s, and goes on in the background"
    else:
        if isinstance(result, str):
            return result
        why = f"The download failed ({type(result).__name__})"
        if isinstance(result, ImportError):
            why = "The download needs a package: %pip install huggingface_hub"
    print(f"{why}. Go on with the small model, or run this cell again later.")
    return None


def _fetch(repository: str, file: str) -> str | Exception:
    try:
        from huggingface_hub import hf_hub_download

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        with contextlib.suppress(OSError):  # an earlier download needs no answer from the hub
            return hf_hub_download(repository, file, local_files_only=True)
        return hf_hub_download(repository, file)
    except Exception as error:
        return error


def needs(*packages: str) -> None:
    """Until these are installed, each later cell says so in place of failing."""

    def advice() -> str:
        importlib.invalidate_caches()
        missing = " ".join(name for name in packages if not importlib.util.find_spec(name))
        return missing and f"This lesson needs more. Run `%pip install {missing}`, and start again."

    def guarded(lines: list[str]) -> list[str]:
        is_command = "".join(lines).lstrip().startswith(("%", "!"))
        return lines if is_command or not advice() else [f"print({advice()!r})\n"]

    if advice() and (shell := get_ipython()):
        print(advice())
        shell.input_transformers_cleanup.append(guarded)


def _feedback(check: Check) -> Check:
    """Prints one line, whatever the answer does. It is correct if the check raises nothing."""

    @functools.wraps(check)
    def report(*arguments: Any, **keywords: Any) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                check(*arguments, **keywords)
        except Exception as error:
            why = str(error) if isinstance(error, WorkbenchError) else f"It raised {raised(error)}"
            print("Not yet.", printable(" ".join(why.split()), 400))
        else:
            print("Correct.")

    return report


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise WorkbenchError(otherwise)


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _built(b: Builder, answer: object) -> Graph:
    _require(isinstance(answer, Handle), f"Return one value of the graph, not {answer!r}.")
    return b.build(answer)


def _require_result(
    graph: Graph, feeds: dict[str, Array], right: Array, rtol: float = 1e-4
) -> None:
    """Shows the first entry that is wrong, with enough digits to tell it from the right one."""
    (found,) = graph.run(feeds).values()
    given = " and ".join(f"{name} = {feed.tolist()}" for name, feed in feeds.items())
    shapes = f"the result has shape {list(found.shape)}, not {list(right.shape)}"
    _require(found.shape == right.shape, f"For {given}, {shapes}.")
    for at in np.argwhere(~np.isclose(found, right, rtol=rtol, atol=1e-6)).tolist():
        got, wanted = number_text(found[*at].item()), number_text(right[*at].item())
        raise WorkbenchError(f"For {given}, entry {at} is {got}, but should be {wanted}.")


@_feedback
def check_passes(names: Any) -> None:
    """Lesson 1: two passes that leave 7 ops."""
    names = _as_list(names)
    ops = optimize(examples.conv_net(), names, check=False).graph.ops
    _require(len(ops) == 7, f"That leaves {len(ops)} ops, not 7.")
    _require(len(names) == 2, f"Two of those {len(names)} passes are enough. Which?")


@_feedback
def check_distances(distances: Callable[..., object]) -> None:
    """Lesson 2: the table of squared distances."""
    b = Builder()
    graph = _built(b, distances(b, b.input("p", ["N", 2]), b.input("q", ["M", 2])))
    shape = graph.outputs[0].shape
    _require(shape is None or len(shape) == 2, f"The shape is {shape}, not ('N', 'M').")
    points = np.array([[1, 2], [-3, 1], [4, -2], [0, 5], [2, 2], [-1, -4], [7, 3]])
    for p, q in ((points[:3], points[3:]), (points[:2], points[1:2])):
        _require_result(graph, {"p": p, "q": q}, ((p[:, None] - q) ** 2).sum(axis=-1))


@_feedback
def check_slope(alpha: Any) -> None:
    """Lesson 3: a slope for which `fuse_leaky_relu` applies."""
    _require(isinstance(alpha, Real), f"alpha must be a number, not {alpha!r}.")
    b = Builder()
    x = b.input("x", [8])
    ops = optimize(b.build(b.Max(x * alpha, x)), ["fuse_leaky_relu"], check=False).graph.ops
    question = f'wb.explain(leaky({alpha}), "fuse_leaky_relu")'
    _require(ops == ["LeakyRelu"], f"The ops are still {ops}. Ask {question}.")


@_feedback
def check_rule(rule: Any) -> None:
    """Lesson 4: one op for the root of a square."""
    b, entries = Builder(), np.array([-3, 0, 0.5, -0.25, 2, -1000, 1000])
    x = b.input("x", [len(entries)])
    history = optimize(b.build(b.Sqrt(x * x)), [rule], check=False)
    _require(history.steps, "The rule left Sqrt(x * x) as it was. It must apply to every x.")
    _require_result(history.graph, {"x": entries}, abs(entries))
    ops = history.graph.ops
    _require(len(ops) == 1, f"The numbers are right, but {ops} is more than one op.")


@_feedback
def check_step(step: Callable[..., object]) -> None:
    """Lesson 5: a Scan's body for the largest value so far."""
    b = Builder()

    def body(largest: Handle, x: Handle) -> object:
        made = step(b, largest, x)
        is_pair = isinstance(made, tuple | list) and len(made) == 2
        _require(is_pair, "Return two values: the new carried value, and the output slice.")
        return made

    scan: Any = b.Scan(b.input("start", []), b.input("xs", ["T"]), body=body, num_scan_inputs=1)
    # Runs of falling entries show what is carried, and negative ones show a floor at 0.
    start, xs = np.array(-4), np.array([-6, -2, -3, 5, 2, 1, 3, 8, 4])
    right = np.maximum.accumulate(np.maximum(start, xs))
    _require_result(b.build(scan[1]), {"start": start, "xs": xs}, right)


@_feedback
def check_float16(ops: Any) -> None:
    """Lesson 6: the ops of x / |x| that may run in float16."""
    b, ops, entries = Builder(), _as_list(ops), np.array([100, 200, 300, 400])
    x = b.input("x", [4])
    unit = b.build(x / b.Sqrt(b.ReduceSum(x * x)))
    _require(ops, f"Choose at least one of {unit.ops}.")
    for op in ops:
        _require(op in unit.ops, f"{quote(op)} is not one of the graph's ops, {unit.ops}.")
    to_half = passes.add_fp16_cast(select=lambda node: node.op_type in ops)
    mixed = optimize(unit, [to_half], check=False).graph
    _require_result(mixed, {"x": entries}, entries / np.linalg.norm(entries), rtol=2e-3)


@_feedback
def check_gradient(rule: Callable[..., object]) -> None:
    """Lesson 7: the rule for softplus."""
    b, x, g = Builder(), np.array([-2, -0.5, 0, 1, 3]), np.array([2, -3, 5, 0.5, -1])
    graph = _built(b, rule(b, b.input("g", g.shape), b.input("x", x.shape)))
    _require_result(graph, {"x": x, "g": g}, g / (1 + np.exp(-x)))


def check_for(history: History) -> Check:
    """Lesson 8: the check of which pass saved the most nodes in this history."""
    saved: Counter[str] = Counter()
    for step in history.steps:
        saved[step.name] += len(step.removed) - len(step.added)

    @_feedback
    def check(name: Any) -> None:
        _require(isinstance(name, str), f"Give a pass's name as a string, not {name!r}.")
        _require(name in saved, f"No step is named {quote(name)}.{suggest(name, saved)}")
        count = plural(saved[name], "node")
        _require(saved[name] == max(saved.values()), f"{name} saved {count}; another saved more.")

    return check


def check_layers_for(ranking: Sensitivity, tolerance: float) -> Check:
    """Lesson 9: the check of the fewest layers to restore for this error."""

    @_feedback
    def check(names: Any) -> None:
        rows = ranking.worst(_as_list(names))
        error, fewest = ranking.error_with(rows), len(ranking.worst(tolerance=tolerance))
        _require(error <= tolerance, f"The relative error is still {error:.2g}.")
        _require(len(rows) <= fewest, f"That is accurate, but {plural(fewest, 'layer')} would do.")

    return check


def check_mended_for(original: Any, example: tuple[Any, ...]) -> Check:
    """Lesson 10: the check of a module that does the same, and whose trace does too."""

    @_feedback
    def check(module: Any) -> None:
        graph = from_torch(module, example, dynamo=False)
        _require(compare(module, graph, example), "Its export still differs from it.")
        _require(compare(original, graph, example), "It exports, but computes something else.")

    return check
