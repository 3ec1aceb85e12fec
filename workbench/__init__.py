"""Graph Workbench: build, draw, rewrite and check ONNX graphs."""

import importlib
from typing import Any

from .engine import display as _display
from .engine.errors import WorkbenchError
from .engine.files.loading import load
from .engine.graph import Graph

_HOMES = {
    "Builder": "engine.builder.builder",
    "function": "engine.builder.function",
    "kernel": "engine.executor.custom",
    "optimize": "engine.optimize",
    "History": "engine.history",
    "Step": "engine.history",
    "rule": "engine.rewriting.rule",
    "explain": "engine.rewriting.explain",
    "passes": "engine.passes.catalogue",
    "external": "engine.rewriting.external",
    "Verdict": "engine.checks.verdict",
    "compare": "engine.checks.compare",
    "diff": "engine.checks.diff",
    "shrink": "engine.checks.shrink",
    "draw": "renderers.picture",
    "grad": "engine.gradients.backward",
    "train": "_training",
    "Workbench": "_widget.workbench",
}


def __getattr__(name: str) -> Any:
    if name in ("backend", "examples"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


_display.set_renderer(
    lambda shown: importlib.import_module(".renderers.cells", __name__).bundle(shown)
)

__all__ = ["Graph", "WorkbenchError", "load"]
