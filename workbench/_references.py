"""`compare` for every kind of reference, and `from_torch`. Neither imports PyTorch unasked."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from .engine.checks.compare import checked_backends, compare_graphs
from .engine.checks.runs import Runner
from .engine.checks.verdict import Verdict
from .engine.executor.feed_files import read_recording
from .engine.files.loading import Source, load
from .engine.ir.graph import Graph
from .engine.references.arguments import input_sets, ways_to_call
from .engine.references.functions import compare_with_function
from .engine.references.recorded import compare_with_recording
from .engine.support.errors import WorkbenchError


def compare(
    a: Any,
    b: Source | None = None,
    inputs: Any = None,
    *,
    backends: Sequence[str] | None = None,
    tolerance: float | None = None,
) -> Verdict:
    """Whether the graph `b` gives the outputs of `a` and, if not, where they first differ.

    `a` is a graph, a PyTorch module, a function of the inputs, or the arrays that another runtime
    recorded (a dict or an .npz file, by value name). Both are run on `inputs` (a dict by name,
    perhaps partial, or a list of them; for a module or a function also a tuple of arguments) and
    on seeded samples. `backends` names one for each; without `b`, the graph `a` is run on numpy
    and on onnxruntime. Outputs count as the same up to a relative error of `tolerance`, or else up
    to rounding.

    >>> def model(alpha):
    ...     b = wb.Builder()
    ...     return b.build(b.Neg(b.Elu(b.input("x", ["N", 4]), alpha=alpha)))
    >>> wb.compare(model(1.0), model(1.001)).node.op_type
    'Elu'
    >>> wb.compare(lambda x: -np.where(x > 0, x, np.expm1(x)), model(1.0)).status
    'same'
    """
    if _is_reference(b):
        raise WorkbenchError("The module, function or recording comes first, and the graph second.")
    if not _is_reference(a):
        return compare_graphs(a, b, inputs, backends=backends, tolerance=tolerance)
    if b is None:
        hint = " `from_torch` exports one." * is_module(a)
        raise WorkbenchError(f"There is no graph to compare it with: give that second.{hint}")
    runner = Runner(load(b), checked_backends(backends or ("numpy", "numpy"))[1])
    if is_module(getattr(a, "__self__", a)):
        from ._torch.module import compare_with_torch

        return compare_with_torch(a, runner, inputs, tolerance)
    if callable(a):
        return compare_with_function(a, runner, inputs, tolerance)
    arrays = a if isinstance(a, Mapping) else read_recording(a)
    return compare_with_recording(arrays, runner, inputs, tolerance)


def from_torch(module: Any, args: Any, **options: Any) -> Graph:
    """Export a module with `torch.onnx.export`, which gets the `options`.

    `args` is an example: a tensor, a tuple of arguments, or a dict of them by keyword.

    >>> import torch
    >>> wb.from_torch(torch.nn.ReLU().eval(), (torch.ones(2),)).ops
    ['Relu']
    """
    if not is_module(module):
        raise WorkbenchError(
            f"`from_torch` takes a torch.nn.Module, not a {type(module).__name__}."
        )
    from ._torch.export import export

    return export(module, args, options)


def checked_export(
    module: Any, inputs: Any, tolerance: float | None
) -> tuple[Graph, Verdict, dict[str, Any]]:
    """A module's graph, the verdict on it, and the `inputs` by the graph's names."""
    if not (sets := input_sets(inputs)):
        raise WorkbenchError(
            "A module is exported from an example: give its arguments as `inputs`."
        )
    graph = from_torch(module, sets[0])
    feeds = ways_to_call(module.forward, sets[0], graph)[0].feeds
    named = {value.name: feeds[value.name] for value in graph.inputs if value.name in feeds}
    return graph, compare(module, graph, inputs, tolerance=tolerance), named


def is_module(item: object) -> bool:
    """Whoever holds one has imported PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(item, torch.nn.Module)


def is_recording(item: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(item, str | os.PathLike) and str(item).lower().endswith(".npz")


def _is_reference(item: object) -> bool:
    return callable(item) or isinstance(item, Mapping) or is_recording(item)
