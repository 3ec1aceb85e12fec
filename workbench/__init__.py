"""Graph Workbench: build, draw, rewrite and check ONNX graphs.

The names in `__all__` are the whole public API. The modules below this one are private.
"""

import typing as _typing

from . import backend, examples
from ._references import compare, from_torch
from ._training import train
from .engine.builder.builder import Builder
from .engine.builder.function import function
from .engine.checks.diff import diff
from .engine.checks.shrink import shrink
from .engine.checks.verdict import Verdict
from .engine.editing.step import Step
from .engine.executor.custom import kernel
from .engine.explain import explain
from .engine.files.loading import load
from .engine.gradients.backward import grad
from .engine.ir.graph import Graph
from .engine.optimize import optimize
from .engine.passes.catalogue import passes
from .engine.precision.mixed import mixed_precision
from .engine.precision.sensitivity import sensitivity
from .engine.profiling.profile import profile
from .engine.rewriting.external import external
from .engine.rewriting.rule import rule
from .engine.support import display as _display
from .engine.support.errors import WorkbenchError
from .engine.surgery.cutting import extract
from .engine.surgery.joining import join
from .renderers import cells as _cells
from .renderers.picture import draw

__all__ = [
    "Builder",
    "Graph",
    "Step",
    "Verdict",
    "Workbench",
    "WorkbenchError",
    "backend",
    "compare",
    "diff",
    "draw",
    "examples",
    "explain",
    "external",
    "extract",
    "from_torch",
    "function",
    "grad",
    "join",
    "kernel",
    "load",
    "mixed_precision",
    "optimize",
    "passes",
    "profile",
    "rule",
    "sensitivity",
    "shrink",
    "train",
]

_display.set_renderer(_cells.bundle)

if _typing.TYPE_CHECKING:
    from ._widget.workbench import Workbench
else:

    def __getattr__(name: str) -> object:
        """The widget libraries take a while to load, and a script never needs them."""
        if name != "Workbench":
            raise AttributeError(f"module 'workbench' has no attribute {name!r}")
        from ._widget.workbench import Workbench

        return Workbench


def __dir__() -> list[str]:
    return __all__
