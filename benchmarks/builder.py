"""Time for 10,000 builder calls, each with its shapes inferred, beside onnxscript's builder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.measure import best_time, print_table

CALLS = 10_000
KERNEL = np.ones((4, 4, 3, 3), np.float32)

# Each adds four ops. `op` has the ops as methods, and `weight` makes a weight of an array.
Block = Callable[[Any, Any, Callable[[Any], Any]], Any]


def elementwise(op: Any, x: Any, weight: Callable[[Any], Any]) -> Any:
    return op.Add(op.Mul(op.Sigmoid(op.Relu(x)), x), x)


def convolutions(op: Any, x: Any, weight: Callable[[Any], Any]) -> Any:
    y = op.Conv(x, weight(KERNEL), pads=[1, 1, 1, 1])
    return op.Transpose(op.Add(op.LeakyRelu(y, alpha=0.1), x), perm=[0, 1, 3, 2])


def literals(op: Any, x: Any, weight: Callable[[Any], Any]) -> Any:
    return op.Reshape(op.Reshape(op.Add(op.Mul(x, 0.5), 1.0), [-1, 256]), [-1, 4, 8, 8])


def ours(block: Block, calls: int) -> None:
    b = wb.Builder()
    x = b.input("x", ["N", 4, 8, 8])
    for _ in range(calls // 4):
        x = block(b, x, b.weight)
    assert b.build(x).outputs[0].shape[1:] == (4, 8, 8)


def peer(block: Block, calls: int) -> None:
    import onnx_ir as ir
    from onnxscript import GraphBuilder

    x = ir.val("x", ir.DataType.FLOAT, ["N", 4, 8, 8])
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 24})
    builder = GraphBuilder(graph)

    def weight(array: Any) -> Any:
        return builder.initializer(ir.tensor(array), f"w{len(graph.initializers)}")

    for _ in range(calls // 4):
        x = block(builder.op, x, weight)
    assert list(x.shape)[1:] == [4, 8, 8]


def row(block: Block) -> list[str]:
    mine, theirs = (best_time(lambda build=build: build(block, CALLS), 3) for build in (ours, peer))
    longer = best_time(lambda: ours(block, 10 * CALLS), 1)
    times = [f"{mine:.2f}", f"{theirs:.2f}", f"{theirs / mine:.1f}×", f"{longer / mine:.1f}×"]
    return [block.__name__, *times]


def main() -> None:
    columns = ["Ops", "Ours (s)", "onnxscript (s)", "Speed-up", "Our time for ten times the calls"]
    rows = map(row, (elementwise, convolutions, literals))
    print_table(f"{CALLS:,} builder calls", columns, rows)


if __name__ == "__main__":
    main()
