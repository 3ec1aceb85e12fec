"""Questions that several passes ask about a node or a constant."""

from __future__ import annotations

from ..executor.randomness import is_random
from ..ir.graph import Node, Value
from ..ir.header import Header
from ..shapes.functions import function_body

# Each entry of their result depends on the same entry of their first input, and on no other.
UNARY_OPS = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""".split()  # noqa: SIM905
)


def is_opaque(node: Node, header: Header) -> bool:
    """True for a custom op: nothing is known of what it does."""
    return (
        header.schema(node.op_type, node.domain) is None
        and node.function_key not in header.functions
    )


def why_unrepeatable(node: Node, header: Header) -> str | None:
    """Why two runs of the node on the same inputs might differ. None if they cannot."""
    if is_random(node) or (node.op == "Dropout" and is_training_dropout(node, header)):
        return f"{node.label} draws new random numbers in each run"
    inner = list(node.bodies.values())
    if node.domain or header.functions:
        if is_opaque(node, header):
            return f"{node.label} is a custom op, which may do anything"
        inner += filter(None, [function_body(node, header)])
    reasons = (why_unrepeatable(n, body.header) for body in inner for n in body.nodes)
    return next(filter(None, reasons), None)


def is_training_dropout(node: Node, header: Header) -> bool:
    return not node.attributes.get("is_test") if header.opset < 7 else is_random(node)


def casts_to_own_type(node: Node) -> bool:
    if node.op not in ("Cast", "CastLike") or node.output.dtype is None:
        return False
    # A saturating cast to float8 turns infinities into numbers, even from float8.
    return node.inputs[0].dtype == node.output.dtype and "e5m2" not in node.output.dtype.name


def is_filled_with(value: Value, number: float) -> bool:
    """Whether `value` is a constant whose entries are all exactly `number`."""
    if value.tensor is None or value.dtype is None or value.dtype.kind == "O":
        return False
    array = value.tensor.array(keep=False)
    return bool(array.size and array.flat[0] == number and (array == number).all())


def same_shape(a: Value, b: Value) -> bool:
    """True only when the two have one shape in every run."""
    return a.dims is not None and a.dims == b.dims


def given_ints(node: Node, name: str) -> list[int] | None:
    """An attribute that became the second input in later opsets, if its numbers are known."""
    return known_ints(node.input(1)) if node.input(1) else node.attributes.get(name)


def known_ints(value: Value) -> list[int] | None:
    """The entries of a small integer tensor, if they are the same numbers in every run."""
    numbers = [entry for entry in value.type.data or () if isinstance(entry, int)]
    return numbers if value.type.data is not None and len(numbers) == len(value.type.data) else None
