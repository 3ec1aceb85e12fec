"""Numpy kernels that users give to their own ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..ir.graph import Node, Value
from ..ir.schemas import RUNTIME_OPS, first_opsets, plain_domain
from ..ir.types import has_shape_of, shape_text
from ..support.errors import Unsupported, WorkbenchError, plural, printable, quote
from .feeds import read_only

F = TypeVar("F", bound=Callable[..., Any])

_KERNELS: dict[tuple[str | None, str], Callable[..., Any]] = {}


def kernel(op_type: str, domain: str | None = None) -> Callable[[F], F]:
    """A decorator that gives a custom op its numpy kernel, in `domain` or else in any domain.

    The function takes the node's inputs as read-only arrays and its attributes by name, and returns
    an array, or a tuple with one for each output. A later kernel for the same op replaces it.

    >>> @wb.kernel("Scale", domain="example")
    ... def scale(x, factor):
    ...     return x * factor
    >>> import onnx
    >>> g = wb.load(onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["example": 1]>
    ...     g (float[2] x) => (float[2] y) { y = example.Scale<factor = 3.0>(x) }'''))
    >>> g.run({"x": [1, 2]})["y"]
    array([3., 6.], dtype=float32)
    """
    if not isinstance(op_type, str) or not isinstance(domain, str | None):
        raise WorkbenchError('Name the op and its domain: @wb.kernel("MyOp", domain="my.domain").')
    if op_type in first_opsets(plain_domain(domain or "")):
        raise WorkbenchError(
            f"ONNX defines {op_type} itself. For a custom op of that name, give its own domain."
        )

    def register(function: F) -> F:
        if not callable(function):
            raise WorkbenchError(f"The kernel of {quote(op_type)} must be a function.")
        _KERNELS[None if domain is None else plain_domain(domain), op_type] = function
        return function

    return register


def find_custom(node: Node) -> Callable[..., Any] | None:
    names = ((node.domain, node.op_type), (None, node.op), (None, node.op_type))
    return next((_KERNELS[name] for name in names if name in _KERNELS), None)


def run_custom(node: Node, *inputs: Any) -> tuple[Any, ...]:
    """The kernel is looked up in each run, since a cell may give or change it at any time."""
    function = find_custom(node)
    if function is None:
        raise Unsupported(_no_kernel(node))
    try:
        result = function(*map(read_only, inputs), **node.attributes)
    except Exception as error:
        # Not `raised`: the node's failure joins the lines, and only then escapes and cuts them.
        raise WorkbenchError(f"its kernel raised {type(error).__name__}: {error}") from error
    several = isinstance(result, tuple) or (isinstance(result, list) and len(node.outputs) > 1)
    results = result if several else (result,)
    if len(results) != len(node.outputs):
        raise WorkbenchError(
            f"its kernel gave {plural(len(results), 'result')} for "
            f"{plural(len(node.outputs), 'output')}"
        )
    return tuple(map(_as_declared, results, node.outputs))


def _no_kernel(node: Node) -> str:
    if node.op in RUNTIME_OPS:
        return f'at this opset {node.op} is an op of onnxruntime\'s own; use backend="onnxruntime"'
    known = ', or use backend="onnxruntime"' if node.domain == "com.microsoft" else ""
    return (
        f"the custom op {printable(node.op)} has no kernel. Give it one with "
        f"@wb.kernel({quote(node.op_type)}, domain={quote(node.domain)}){known}"
    )


def _as_declared(result: Any, value: Value) -> Any:
    if not value or value.type.container:
        return result
    if result is None:
        raise WorkbenchError(f"its kernel gave None for the output {value!r}")
    array = np.array(result, value.dtype)  # a copy: the kernel may keep its array and change it
    if not has_shape_of(array, value.type):
        raise WorkbenchError(f"its kernel gave the shape {shape_text(array.shape)} for {value!r}")
    return array
