"""What is checked of a model before any work is done on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import FunctionProto, ModelProto, NodeProto, TensorProto

from ..ir.header import FunctionKey, function_key
from ..ir.tensor import Tensor
from ..ir.types import DTYPES, element_name, shape_text
from ..support.errors import WorkbenchError, plural, quote
from ..support.limits import MAX_INLINED_NODES, MAX_NESTING, check_rank, too_deep
from ..support.ordering import in_running_order

_FREE_TEXT = ("doc_string", "producer_name", "producer_version")
# Types whose entries are packed into bytes even where a tensor lists them as numbers.
LISTED_AS_BYTES = {code for code in DTYPES if element_name(code).endswith(("t4", "t2", "e2m1fn"))}


def check_names(encoded: bytes) -> None:
    """Refuse text that is not UTF-8, which protobuf would hand us as bytes in place of a str."""
    try:
        _strict_model().FromString(encoded)
    except DecodeError:
        raise WorkbenchError(
            "The model is damaged: a name in it is not UTF-8 text, as ONNX requires."
        ) from None


@cache
def _strict_model() -> type[Message]:
    """ModelProto under the rules of proto3, whose parser checks every string at full speed."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    for message in file.message_type:
        for field in message.field:
            if field.name in _FREE_TEXT:
                field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def check_shape(tensor: Tensor) -> None:
    name, shape = tensor.proto.name, tensor.shape
    check_rank(name, len(shape))
    if shape and min(shape) < 0:
        raise WorkbenchError(f"Tensor {quote(name)} has a negative size: {shape_text(shape)}.")


def check_size(tensor: Tensor, raw_size: int) -> None:
    """Compare what a tensor declares with what it holds, without decoding it."""
    proto = tensor.proto
    code = proto.data_type
    if proto.HasField("raw_data") or tensor.stored is not None:
        if code == TensorProto.STRING:
            raise WorkbenchError(f"String tensor {quote(proto.name)} cannot hold raw data.")
        unit, found, needed = "byte", raw_size, tensor.nbytes
    else:
        unit, needed = "value", _listed_count(tensor)
        found = len(getattr(proto, onnx.helper.tensor_dtype_to_field(code)))
    if found != needed:
        raise WorkbenchError(
            f"The size of tensor {quote(proto.name)} disagrees with its data: "
            f"{element_name(code)}{shape_text(tensor.shape)} takes {plural(needed, unit)}, "
            f"but it holds {found:,}."
        )


def _listed_count(tensor: Tensor) -> int:
    """How many numbers a tensor takes when they are listed, and not given as raw data."""
    if tensor.proto.data_type in LISTED_AS_BYTES:
        return tensor.nbytes
    return tensor.size * (2 if tensor.dtype.kind == "c" else 1)


def check_functions(model: ModelProto) -> None:
    """Refuse functions that call themselves, nest too deep, or multiply as they are inlined."""
    functions: dict[FunctionKey, FunctionProto] = {}
    for function in model.functions:
        if functions.setdefault(function_key(function), function) != function:
            raise WorkbenchError(f"The model defines the function {quote(function.name)} twice.")
    if not functions:
        return
    nodes = {key: list(_function_nodes(function)) for key, function in functions.items()}
    callees_first = in_running_order(
        list(functions),
        reads=lambda key: (called for called, _ in nodes[key]),
        makes=lambda key: (key,),
        label=lambda key: f"function {quote(key[1])} calls itself, so it",
    )
    inlined: dict[FunctionKey, tuple[int, int]] = {}
    for key in callees_first:
        inlined[key] = _inlined(nodes[key], inlined)
    _inlined([node for node in _nodes(model.graph.node, 0) if node[0] in inlined], inlined)


def _function_nodes(function: FunctionProto) -> Iterator[tuple[FunctionKey, int]]:
    yield from _nodes(function.node, 0)
    for default in function.attribute_proto:
        yield from _nodes(default.g.node, 1)


def _nodes(nodes: Iterable[NodeProto], depth: int) -> Iterator[tuple[FunctionKey, int]]:
    """What each node calls, and in how many subgraphs it lies."""
    for node in nodes:
        yield function_key(node), depth
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g.node, depth + 1)


def _inlined(
    nodes: list[tuple[FunctionKey, int]], known: dict[FunctionKey, tuple[int, int]]
) -> tuple[int, int]:
    """The count and the depth of these nodes once every call is inlined."""
    count = deepest = 0
    for key, depth in nodes:
        inner_count, inner_depth = known.get(key, (0, -1))
        count += 1 + inner_count
        deepest = max(deepest, depth + 1 + inner_depth)
    if deepest > MAX_NESTING:
        raise too_deep()
    if count > MAX_INLINED_NODES:
        raise WorkbenchError(
            f"The model's functions expand to over {MAX_INLINED_NODES:,} nodes, which is the limit."
        )
    return count, deepest
