"""Running a PyTorch module on a sample."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ..engine.checks.runs import Runner
from ..engine.checks.verdict import Verdict
from ..engine.ir.types import is_float
from ..engine.references.arguments import Arguments
from ..engine.references.eager import EagerRun, WhatIf
from ..engine.references.modules import compare_with_module
from ..engine.references.nesting import as_numpy, is_array, leaves, with_leaves
from .export_flags import answering
from .recorder import Recorder
from .state import Snapshot


def compare_with_torch(
    module: Any, runner: Runner, inputs: Any, tolerance: float | None
) -> Verdict:
    eager = TorchModule(module)
    with eager.snapshot.restoring():
        return compare_with_module(eager, runner, inputs, tolerance)


class TorchModule:
    """A module, or one of its methods. Each run starts from the state in which it was found."""

    def __init__(self, function: Any) -> None:
        self._function, self._module = function, getattr(function, "__self__", function)
        self.forward = function.forward if function is self._module else function
        self.snapshot = Snapshot(self._module)
        self._spaces: dict[int, dict[str, Any]] = {}  # the globals of its code, as they are met

    def run(
        self, arguments: Arguments, feeds: Mapping[str, Any], what_if: WhatIf | None = None
    ) -> EagerRun:
        recorder = Recorder(self._module, what_if, self._spaces)
        exporter, mode = (what_if.exporter, what_if.training) if what_if else (None, None)
        asked = partial(recorder.decide, "export", answer=False)
        with (
            self.snapshot.restoring(is_last=False),
            _plainly(),
            answering(exporter, asked, list(self._spaces.values())),
        ):
            torch.default_generator.manual_seed(0)
            if mode is not None:
                self._module.get_submodule(mode[0]).train(mode[1])
            args, kwargs = arguments.filled(feeds, partial(as_tensor, module=self._module))
            run = recorder.watch(self._function, args, kwargs)
            run.returned = _detached(run.returned)
        return run


def as_tensor(array: Any, like: Any = None, module: Any = None) -> Any:
    """Of the type and on the device of the user's tensor, or else of the module's parameters."""
    array = np.array(array, np.float32 if array.dtype.isbuiltin == 2 else None)  # as bfloat16 is
    tensor = torch.from_numpy(array)
    if isinstance(like, torch.Tensor):
        return tensor.to(like.device, like.dtype)
    floats = (p for p in (module.parameters() if module else ()) if p.is_floating_point())
    if (parameter := next(floats, None)) is None:
        return tensor
    return tensor.to(parameter.device, parameter.dtype if is_float(array.dtype) else None)


def _detached(returned: Any) -> Any:
    """A result may be a buffer, which is about to be restored."""
    arrays = {path: as_numpy(leaf) for path, leaf in leaves(returned) if is_array(leaf)}
    return with_leaves(returned, arrays) if arrays else returned


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    """As an exporter sees it: no gradients, no compiler, and no fused path in a transformer."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.no_grad())
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        yield
