"""PyTorch's own exporter, with its failures put in a sentence."""

from __future__ import annotations

import io
import re
import traceback
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from ..engine.files.loading import load
from ..engine.ir.graph import Graph
from ..engine.ir.sources import SourceLine, describe_stack, is_torchs, source_in
from ..engine.references.arguments import misfit, signature_of, spellings
from ..engine.references.nesting import leaves, with_leaves
from ..engine.support.errors import WorkbenchError, printable
from .module import as_tensor
from .state import Snapshot

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_HINTS = {
    "GuardOnDataDependentSymNode": (
        "Python decides on a tensor's entries. Use `torch.where` or `torch.cond`, or trace one "
        "side with `from_torch(..., dynamo=False)`."
    ),
}


def export(module: Any, inputs: Any, options: dict[str, Any]) -> Graph:
    is_dynamo = options.setdefault("dynamo", not isinstance(module, torch.jit.ScriptModule))
    if is_dynamo and find_spec("onnxscript") is None:
        raise WorkbenchError("PyTorch's exporter needs onnxscript: `pip install onnxscript`.")
    if "f" in options:
        raise WorkbenchError(
            "`from_torch` gives a graph and writes no file. Use the graph's `save`."
        )
    args, kwargs = _in_tensors(_call(module, inputs, options.pop("kwargs", None)), module)
    file = None if is_dynamo else io.BytesIO()
    try:
        with Snapshot(module).restoring():
            program = torch.onnx.export(
                module, args, file, kwargs=kwargs, **{"verbose": False} | options
            )
        model = program.model_proto if file is None else file.getvalue()
    except Exception as error:
        raise WorkbenchError(_in_a_sentence(error)) from error
    return load(model)


def _call(module: Any, inputs: Any, kwargs: Mapping[str, Any] | None) -> Any:
    """Read as `compare` reads its inputs."""
    if kwargs is not None:
        return tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,), dict(kwargs)
    signature, errors = signature_of(module.forward), []
    for args, keywords in spellings(inputs, signature, []):
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            errors.append(error)
        else:
            return args, keywords
    raise misfit(signature, errors[0])


def _in_tensors(call: Any, module: Any) -> Any:
    arrays = {path: x for path, x in leaves(call) if isinstance(x, np.ndarray)}
    return with_leaves(call, {path: as_tensor(x, module=module) for path, x in arrays.items()})


def _in_a_sentence(error: BaseException) -> str:
    """The exporter wraps the real error in pages of advice."""
    chain = list(_causes(error))
    root = chain[-1]
    first = next((line for line in _COLOUR.sub("", str(root)).splitlines() if line.strip()), "")
    frames = traceback.extract_tb(root.__traceback__)
    stack = [SourceLine(f.filename, f.lineno or 0, f.name, f.line or "") for f in frames]
    inside = [line for line in stack if line.function == "forward" and not is_torchs(line.path)]
    own = stack[stack.index(inside[0]) :] if inside else []
    hint = next((_HINTS[name] for e in chain if (name := type(e).__name__) in _HINTS), "")
    cause = f"{type(root).__name__}: {printable(first.strip(), 300).rstrip('.:')}"
    # After the capture the module is no longer running, but the exporter quotes the node's trace.
    place = describe_stack(own) or source_in(str(root))
    line = f" It failed at `{place}`." if place else ""
    return f"PyTorch could not export the module: {cause}.{f' {hint}' * bool(hint)}{line}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
