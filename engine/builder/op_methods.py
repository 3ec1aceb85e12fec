"""Which ops a graph can use, and the method for each."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import onnx

from ..ir.header import Header
from ..ir.schemas import ML_DOMAIN, NEWEST_OPSET, first_opsets
from ..ir.traits import BINARY_OPS
from ..support.errors import WorkbenchError, quote, suggest
from . import composites  # noqa: F401 (it fills BUILT_IN)
from .arguments import NeedsLaterOpset
from .broadcasting import call_with_mode
from .calls import call_op
from .emitter import Emitter, emitter_of
from .forms import OpForm, schema_form
from .function import BUILT_IN, DEFINED


# Both are AttributeErrors too, so that `hasattr` and tab completion work.
class NoSuchOp(WorkbenchError, AttributeError):
    pass


class NoSuchOpYet(NeedsLaterOpset, AttributeError):
    pass


@cache
def ml_version(opset: int) -> int:
    """The newest version of the ai.onnx.ml ops that was released along with this opset."""
    rows = onnx.helper.VERSION_TABLE
    return max((row[3] for row in rows if row[2] <= opset), default=1)


def _standard_form(op_type: str, opset: int, ml: int | None) -> OpForm | None:
    return _usable(op_type, "", opset) or _usable(op_type, ML_DOMAIN, ml or ml_version(opset))


def _usable(op_type: str, domain: str, version: int) -> OpForm | None:
    form = schema_form(op_type, domain, version)
    return None if form is None or form.deprecated else form


def op_forms(header: Header) -> dict[str, OpForm]:
    """Every op that a builder with this header has as a method, by name."""
    found = {name: op.form for name, op in (DEFINED | BUILT_IN).items()}
    for name in (*first_opsets(ML_DOMAIN), *first_opsets()):
        if form := _standard_form(name, header.opset, header.opsets.get(ML_DOMAIN)):
            found[name] = form
    return dict(sorted(found.items()))


def method_for(op_type: str, header: Header) -> Callable[..., Any]:
    method = _standard_method(op_type, header.opset, header.opsets.get(ML_DOMAIN))
    if method is not None:
        return method
    composite = BUILT_IN.get(op_type) or DEFINED.get(op_type)
    if composite is None:
        raise _missing(op_type, header)
    return composite.method


@cache
def _standard_method(op_type: str, opset: int, ml: int | None) -> Callable[..., Any] | None:
    form = _standard_form(op_type, opset, ml)
    if form is None:
        return None
    has_modes = op_type in BINARY_OPS

    def add_ml_op(b: Emitter, form: OpForm, *arguments: Any) -> Any:
        b.header = b.header.with_domain(ML_DOMAIN, ml or ml_version(opset))
        return call_op(b, form, *arguments)

    def method(self: Any, /, *inputs: Any, **keywords: Any) -> Any:
        if has_modes and ("broadcast" in keywords or "axis" in keywords):
            return emitter_of(self).atomically(call_with_mode, form, inputs, keywords)
        return emitter_of(self).atomically(
            add_ml_op if form.domain else call_op, form, inputs, keywords
        )

    return form.describe(method)


def _missing(op_type: str, header: Header) -> WorkbenchError:
    for domain, opset in (("", header.opset), (ML_DOMAIN, header.opsets.get(ML_DOMAIN))):
        first = first_opsets(domain).get(op_type)
        if first is None:
            continue
        now, label = ml_version(header.opset) if opset is None else opset, f"{domain} opset".strip()
        usable = (v for v in range(now, NEWEST_OPSET + 1) if _usable(op_type, domain, v))
        if (needed := next(usable, None)) is None:
            return NoSuchOp(
                f"{op_type} is deprecated at {label} {now}; use "
                f"{_SUCCESSORS.get(op_type, 'TreeEnsemble')}, or an earlier opset."
            )
        return NoSuchOpYet(
            f"{op_type} needs {label} {needed} or later, and this graph is at {label} {now}."
        )
    known = [*first_opsets(), *first_opsets(ML_DOMAIN), *BUILT_IN, *DEFINED, *_METHODS]
    hint = suggest(op_type, known) or " For an op of your own, see wb.function and b.custom."
    return NoSuchOp(f"There is no op {quote(op_type)}.{hint}")


_SUCCESSORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_METHODS = ("input", "weight", "output", "build", "scope", "custom", "iterate", "subgraph")
