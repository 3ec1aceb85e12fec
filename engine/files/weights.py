"""Finding and checking the data of each tensor in a model that is being read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto

from ..ir.tensor import UNREADABLE, Buffer, SparseTensor, Tensor
from ..support.errors import WorkbenchError, quote
from .external_data import WeightsFolder
from .proto_stream import Tokens
from .validation import check_shape, check_size


class Weights:
    """Where a model's data is: in its protos, behind tokens, or in files beside it."""

    def __init__(self, model_path: Path | None) -> None:
        self.tokens: Tokens[Buffer] = Tokens()
        self.folder = WeightsFolder(model_path)
        self.unreadable: str | None = None  # why `embed` left a tensor without its data

    def open(self, proto: TensorProto) -> Tensor:
        tensor = Tensor(proto)
        check_shape(tensor)
        if proto.data_location == TensorProto.EXTERNAL:
            tensor = self.folder.open(proto)
            check_size(tensor, tensor.nbytes)
            return tensor
        if proto.HasField("segment"):
            raise WorkbenchError(f"Tensor {quote(proto.name)} is stored in segments, not whole.")
        raw = proto.raw_data
        tensor.stored = stored = self.tokens.find(raw)
        if stored is not None:
            proto.ClearField("raw_data")
        check_size(tensor, len(raw if stored is None else stored))
        return tensor

    def embed(self, message: Message) -> None:
        """Put their data into the tensors of a message that the graph keeps as a proto."""
        if isinstance(message, TensorProto):
            self._fill(self.open(message))
            return
        for part in _parts(message):
            self.embed(part)
        if isinstance(message, SparseTensorProto):
            check_shape(SparseTensor(message))

    def _fill(self, tensor: Tensor) -> None:
        try:
            if (raw := tensor.raw()) is not None:
                tensor.proto.raw_data = raw
        except WorkbenchError as error:  # the model still draws; whoever needs the data is told
            self.unreadable = str(error)
            tensor.proto.external_data.add(key=UNREADABLE, value=str(error))


def _parts(message: Message) -> Iterator[Message]:
    for field, value in message.ListFields():
        if field.message_type is not None:
            yield from (value,) if isinstance(value, Message) else value
