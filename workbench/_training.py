"""`train`: gradient descent, with a loss curve that grows in the notebook as it runs."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from .engine.files.loading import Source, load
from .engine.gradients.backward import Named
from .engine.gradients.descent import Descent, batches
from .engine.ir.graph import Graph
from .engine.support.errors import WorkbenchError
from .renderers.loss_curve import loss_curve

_SECONDS_BETWEEN_DRAWINGS = 0.25


def train(
    graph: Source,
    loss: Named,
    data: Mapping[str, Any],
    *,
    rate: float = 0.05,
    momentum: float = 0.9,
    epochs: int = 10,
    batch_size: int | None = None,
    wrt: Named | Iterable[Named] | None = None,
    seed: int = 0,
    on_step: Callable[[float], object] | None = None,
) -> Graph:
    """The graph with its weights trained to lower `loss`. For demos: plain SGD with momentum.

    `data` holds an array for each input. With `batch_size`, each epoch takes its rows in batches,
    shuffled by `seed`; without, each epoch is one step on all of it. `on_step` is given each loss.
    A loss that stops being finite raises a WorkbenchError.

    >>> b = wb.Builder()
    >>> x, y = b.input("x", ["N"]), b.input("y", ["N"])
    >>> loss = b.ReduceMean((x * b.weight(np.float32(0), "w") - y) ** 2, keepdims=0)
    >>> trained = wb.train(b.build(loss), loss, {"x": [1, 2], "y": [3, 6]}, epochs=200)
    >>> round(float(trained.weights[0].array), 2)
    3.0
    """
    _check_settings(rate, momentum, epochs, batch_size, seed)
    if on_step is not None and not callable(on_step):
        raise WorkbenchError(f"`on_step` must be a function, not {on_step!r}.")
    descent, curve = Descent(load(graph), loss, wrt), _LiveCurve()
    try:
        for batch in batches(data, batch_size, epochs, seed):
            curve.add(descent.step(batch, float(rate), float(momentum)))
            if on_step is not None:
                on_step(curve.losses[-1])
    finally:
        curve.draw()
    return descent.result()


def _check_settings(
    rate: object, momentum: object, epochs: object, batch_size: object, seed: object
) -> None:
    if seed is not None and (not isinstance(seed, Integral) or int(seed) < 0):
        raise WorkbenchError(f"`seed` must be a whole number from 0 up, not {seed!r}.")
    if not isinstance(rate, Real) or not float(rate) > 0:
        raise WorkbenchError(f"`rate` must be a number above 0, not {rate!r}.")
    if not isinstance(momentum, Real) or not 0 <= float(momentum) < 1:
        raise WorkbenchError(f"`momentum` must be at least 0 and below 1, not {momentum!r}.")
    counts = {"epochs": epochs, "batch_size": 1 if batch_size is None else batch_size}
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise WorkbenchError(f"`{name}` must be a whole number above 0, not {count!r}.")


class _LiveCurve:
    """One notebook output that is redrawn in place. Outside a notebook it shows nothing."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self._drawn_at = 0.0
        self._output: Any = None

    def add(self, loss: float) -> None:
        self.losses.append(loss)
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS:
            self.draw()

    def draw(self) -> None:
        self._drawn_at = time.monotonic()
        ipython = sys.modules.get("IPython")
        if not self.losses or ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
            return
        if self._output is None:
            self._output = ipython.display.display(
                loss_curve(self.losses), raw=True, display_id=True
            )
        else:
            self._output.update(loss_curve(self.losses), raw=True)
