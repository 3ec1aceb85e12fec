"""Computing ahead of time what does not depend on the inputs."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..builder.change_builder import ChangeBuilder
from ..editing.editor import Change, Editor
from ..executor.allowance import Allowance, Meter
from ..executor.running import evaluate
from ..ir.graph import Node, Value, inner_nodes
from ..ir.types import Array
from ..rewriting.base import Miss, graph_pass
from ..support.errors import WorkbenchError, plural
from .foldable import FoldingBinder, why_untested
from .kit import SMALL_BYTES, why_unrepeatable

# Bounds on the work of folding: a value that is only passed through, a chain of them, and a Loop.
_MAX_PASSING_BYTES = 64 << 20
_MAX_CHAIN = 32
_MAX_ITERATIONS = 1000
_RUNS = 2  # all the folding of one model may do the work of this many of the longest runs

_allowances: WeakKeyDictionary[Editor, Allowance] = WeakKeyDictionary()


@graph_pass(
    example="""(float[2] x) => (float[2] y) <float[2] w = {4, 9}> {
        root = Sqrt(w)
        y = Mul(x, root)
    }""",
)
def const_elimination(editor: Editor, *, keep_quantize: bool = False) -> Iterator[Change | Miss]:
    """Replace a node that reads only constants by its result.

    Only ops that are tested against onnxruntime are folded, and only where runtimes agree. Random
    ops, custom ops and DequantizeLinear (the weights would be floats again) stay, and so does a
    result that would make the file larger. An input with a default is not a constant.
    `keep_quantize=True` keeps each weight's QuantizeLinear too, as TensorRT needs.
    """
    # The nodes behind each value that is constant but too large to store. A reader of it may
    # still be folded, as in ReduceSum(ConstantOfShape(...)).
    unstored: dict[Value, list[Node]] = {}
    for node in editor.visit():
        if not _reads_only_constants(editor, node, unstored):
            continue
        if node.op == "Identity":  # its input can stand for it, with no copy
            if editor.can_forward(node.output, node.inputs[0]) and node.inputs[0] not in unstored:
                same = {node.output: node.inputs[0]}
                yield Change("Identity of a constant is that constant.", node, replace=same)
            continue
        if keep_quantize and _holds(editor, node, "QuantizeLinear"):
            yield Miss("keep_quantize keeps a weight's QuantizeLinear", node)
            continue
        chain = [*dict.fromkeys(n for value in node.reads for n in unstored.get(value, ())), node]
        try:
            yield _folded(editor, chain)
        except Miss as miss:
            if isinstance(miss, _TooLarge) and len(chain) < _MAX_CHAIN and _may_pass(node):
                unstored.update(dict.fromkeys(node.outputs, chain))
            yield Miss(miss.reason, node)


def _reads_only_constants(editor: Editor, node: Node, unstored: Container[Value]) -> bool:
    for value in node.reads:  # this rules out most nodes, so it comes first
        if value.tensor is None and value not in unstored:
            return False
    return node.op != "Constant" and not node.problem and any(map(editor.is_used, node.outputs))


class _TooLarge(Miss):
    pass


def _folded(editor: Editor, chain: list[Node]) -> Change:
    """Compute the chain, and store what its last node gives if the file has room for that."""
    node = chain[-1]
    if obstacle := _why_kept(editor, node):
        raise Miss(obstacle)
    room = SMALL_BYTES + _freed_bytes(editor, chain)
    _check_room(_result_bytes(node) or 0, room)
    results = _compute(editor, chain)
    wanted = {value: results[value] for value in node.outputs if editor.is_used(value)}
    for value, array in wanted.items():
        if not isinstance(array, np.ndarray) or value.type.container:
            raise Miss("its result is not a tensor, so it cannot be stored")
        if value.dtype is not None and value.dtype != array.dtype:
            raise Miss(f"computing it gave {array.dtype}, where {value.dtype} is expected")
    _check_room(sum(map(_stored_bytes, wanted.values())), room)
    b = ChangeBuilder(editor, node)
    weights = {value: b.weight(array, value.name) for value, array in wanted.items()}
    return b.change(f"{node.label} depends on no input, so its result is stored.", weights)


def _why_kept(editor: Editor, node: Node) -> str | None:
    if any(n.op in ("Loop", "Scan") or not _may_pass(n) for n in inner_nodes(node)):
        return "there is no telling how much work its body is"
    if _holds(editor, node, "DequantizeLinear"):
        return "folding DequantizeLinear would turn quantised weights back into floats"
    if node.op in ("Div", "Mod") and 0 in (node.input(1).type.data or ()):
        return "it divides an integer by zero"
    return why_unrepeatable(node, editor.header) or why_untested(node, editor.header)


def _holds(editor: Editor, node: Node, op: str) -> bool:
    """Whether the node is of this op, has one in a body, or may call a function that has."""
    nodes = [node, *inner_nodes(node)]
    functions = editor.header.functions
    if any(inner.function_key in functions for inner in nodes) and any(
        inner.op_type == op for function in functions.values() for inner in function.node
    ):
        return True
    return any(inner.op == op for inner in nodes)


def _compute(editor: Editor, chain: list[Node]) -> dict[Value, Any]:
    results: dict[Value, Any] = {}
    binder, meter = FoldingBinder(), Meter(_allowance_of(editor))
    try:
        for node in chain:
            given = [v.tensor.array(keep=False) if v.tensor else results[v] for v in node.reads]
            made = evaluate(
                node,
                given,
                editor.header,
                max_iterations=_MAX_ITERATIONS,
                binder=binder,
                meter=meter,
            )
            results.update(zip(node.outputs, made, strict=False))
    except (WorkbenchError, MemoryError) as error:
        raise Miss(binder.obstacle or f"it could not be computed: {error}") from None
    return results


def _allowance_of(editor: Editor) -> Allowance:
    """One for a model, through all its bodies and all the rounds of a pipeline."""
    while editor.host is not None:
        editor = editor.host[0]
    if editor not in _allowances:
        _allowances[editor] = Allowance([editor.revision.replay.start], _RUNS)
    return _allowances[editor]


def _check_room(needed: int, room: int) -> None:
    if needed > room:
        raise _TooLarge(f"storing its result of {plural(needed, 'byte')} would grow the file")


def _stored_bytes(array: Array) -> int:
    return sum(len(str(text)) for text in array.flat) if array.dtype.kind == "O" else array.nbytes


def _result_bytes(node: Node) -> int | None:
    total = 0
    for value in filter(None, node.outputs):
        if value.type.static_shape is None or value.dtype is None:
            return None
        total += math.prod(value.type.static_shape) * value.dtype.itemsize
    return total


def _may_pass(node: Node) -> bool:
    size = _result_bytes(node)
    return size is not None and size <= _MAX_PASSING_BYTES


def _freed_bytes(editor: Editor, chain: list[Node]) -> int:
    """The size of the constants that nothing needs once the last node of `chain` is folded."""
    going = {chain[-1].id}
    for node in reversed(chain[:-1]):
        if all(_goes_with(editor, value, going) for value in node.outputs):
            going.add(node.id)
    freed = 0
    for value in {value for node in chain if node.id in going for value in node.reads}:
        if value.tensor is None or editor.value(value.id) is None:  # an outer graph keeps it
            continue
        if _goes_with(editor, value, going):
            freed += value.tensor.nbytes
        elif value.tensor.nbytes > SMALL_BYTES and _is_cut_up(editor, value):
            freed += _result_bytes(chain[-1]) or 0
    return freed


def _goes_with(editor: Editor, value: Value, going: set[int]) -> bool:
    if editor.is_output(value) or editor.reader_count(value) > len(going):
        return False
    return all(reader.id in going for reader in editor.readers(value))


def _is_cut_up(editor: Editor, value: Value) -> bool:
    """Whether its readers all take parts of it, which together are no larger than it is."""
    assert value.tensor is not None
    total = 0
    for reader in editor.readers(value):
        size = _result_bytes(reader)
        if reader.op not in ("Slice", "Gather") or size is None:
            return False
        total += size if all(read.is_constant for read in reader.reads) else value.tensor.nbytes
    return total <= value.tensor.nbytes and not editor.is_output(value)
