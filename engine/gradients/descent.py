"""Stochastic gradient descent with momentum, on the embedded executor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..builder.literals import as_array
from ..editing.editor import Change, Editor
from ..executor.feeds import check_feeds
from ..ir.graph import Graph, Value
from ..ir.tensor import Tensor
from ..ir.types import Array
from ..support.errors import WorkbenchError, quote
from .backward import Named, find_variables, grad
from .parameters import parameters


class Descent:
    """The weights under training, and the backward graph that takes them as inputs."""

    def __init__(self, graph: Graph, loss: Named, wrt: Named | Iterable[Named] | None) -> None:
        self.graph = graph
        wanted = _trainable(graph) if wrt is None else wrt
        self.trained = list(dict.fromkeys(find_variables(graph, wanted)))
        for value in set(self.trained) - set(graph.weights):
            raise WorkbenchError(
                f"Only weights can be trained, and {quote(value.name)} is not one."
            )
        self.weights: dict[str, Array] = {v.name: np.array(v.array) for v in self.trained}
        self._speeds = {name: np.zeros_like(array) for name, array in self.weights.items()}
        self._backward = grad(_with_weights_as_inputs(graph, self.trained), loss, self.weights)
        self._steps = 0

    def step(self, batch: Mapping[str, Any], rate: float, momentum: float) -> float:
        """Move the weights once, and give the loss from before the move."""
        self._steps += 1
        feeds = {value.name: feed for value, feed in check_feeds(self.graph, batch).items()}
        loss, *gradients = self._backward.run(feeds | self.weights).values()
        with np.errstate(over="ignore", invalid="ignore"):
            for name, gradient in zip(self.weights, gradients, strict=True):
                self._speeds[name] = momentum * self._speeds[name] + gradient
                self.weights[name] -= rate * self._speeds[name]
        self._check_finite(float(loss.item()), rate)
        return float(loss.item())

    def result(self) -> Graph:
        editor = Editor(self.graph)
        new = {v: replace(v, tensor=Tensor.from_array(self.weights[v.name])) for v in self.trained}
        editor.change(Change(swap=new), sweep=False)
        return editor.graph()

    def _check_finite(self, loss: float, rate: float) -> None:
        broken = [name for name, array in self.weights.items() if not np.isfinite(array).all()]
        if broken or not math.isfinite(loss):
            what = f"The weight {quote(broken[0])}" if math.isfinite(loss) else f"The loss ({loss})"
            raise WorkbenchError(
                f"{what} is no longer finite at step {self._steps}. Try a rate below {rate}, or "
                "look for the first NaN with `graph.trace`."
            )


def batches(
    data: Mapping[str, Any], size: int | None, epochs: int, seed: int
) -> Iterator[dict[str, Array]]:
    """Shuffled rows of the data, or all of it each time when `size` is None."""
    if not isinstance(data, Mapping):
        raise WorkbenchError(f"The data is a dict of arrays by input name, not {quote(data)}.")
    arrays = {name: as_array(array) for name, array in data.items()}
    if size is None:
        yield from [arrays] * epochs
        return
    counts = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise WorkbenchError(
            f"For batches, the data needs one number of rows above 0, but it has {counts}."
        )
    rng = np.random.default_rng(seed)
    for _ in range(epochs):
        order = rng.permutation(max(counts.values()))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            yield {name: array[rows] if array.ndim else array for name, array in arrays.items()}


def _trainable(graph: Graph) -> list[Value]:
    """The parameters, less a batch norm's mean and variance: those are measured, not learnt."""
    norms = (node for node in graph.nodes if node.op == "BatchNormalization")
    statistics = {value for node in norms for value in node.inputs[3:]}
    return [value for value in parameters(graph) if value not in statistics]


def _with_weights_as_inputs(graph: Graph, weights: list[Value]) -> Graph:
    editor = Editor(graph)
    inputs = {weight: Value(weight.name, weight.type) for weight in weights}
    change = Change(remove_weights=weights, swap=inputs, inputs=[*graph.inputs, *inputs.values()])
    editor.change(change, sweep=False)
    return editor.graph()
