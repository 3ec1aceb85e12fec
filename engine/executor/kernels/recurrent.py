"""RNN, GRU and LSTM. Only the product with the state is made step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir.types import Array
from ...support.progress import checkpoint
from . import activations as nonlinear
from .linear import matmul
from .table import implements, in_float32

_Function = Callable[[Array], Array]
_State = tuple[Array, ...]

# Each with the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "elu": (nonlinear.elu, (1.0,)),
    "hardsigmoid": (nonlinear.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (nonlinear.leaky_relu, (0.01,)),
    "relu": (nonlinear.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "sigmoid": (nonlinear.sigmoid, ()),
    "softplus": (nonlinear.softplus, ()),
    "softsign": (nonlinear.softsign, ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (nonlinear.thresholded_relu, (1.0,)),
}


class _Cell(NamedTuple):
    """What one direction works with."""

    r: Array  # [hidden, gates * hidden]
    bias: Array  # of the product with `r`
    functions: Sequence[_Function]
    clip: _Function
    peepholes: Array | None


def _rnn_step(cell: _Cell, x: Array, h: Array) -> _State:
    return (cell.functions[0](cell.clip(x + h @ cell.r + cell.bias)),)


def _gru_step(cell: _Cell, x: Array, h: Array, linear_before_reset: int = 0) -> _State:
    (f, g), size = cell.functions, h.shape[1]
    first, last = slice(2 * size), slice(2 * size, None)
    fed = h @ cell.r + cell.bias if linear_before_reset else h @ cell.r[:, first] + cell.bias[first]
    gates = f(cell.clip(x[:, first] + fed[:, first]))
    update, reset = gates[:, :size], gates[:, size:]
    if linear_before_reset:
        recalled = reset * fed[:, last]
    else:
        recalled = (reset * h) @ cell.r[:, last] + cell.bias[last]
    return ((1 - update) * g(cell.clip(x[:, last] + recalled)) + update * h,)


def _lstm_step(cell: _Cell, x: Array, h: Array, c: Array, input_forget: int = 0) -> _State:
    f, g, squash = cell.functions
    gates = (x + h @ cell.r + cell.bias).reshape(len(h), 4, h.shape[1]).swapaxes(0, 1)
    if cell.peepholes is not None:
        peep_in, peep_out, peep_forget = cell.peepholes.reshape(3, -1)
        gates[0] += peep_in * c
        gates[2] += peep_forget * c
    admit, emit, keep = f(cell.clip(gates[:3]))
    c = (1 - admit if input_forget else keep) * c + admit * g(cell.clip(gates[3]))
    if cell.peepholes is not None:
        emit = f(cell.clip(gates[1] + peep_out * c))
    return emit * squash(c), c


def _recurrent(
    step: Callable[..., _State], usual: Sequence[str], states: int = 1
) -> Callable[..., Any]:
    @in_float32
    def kernel(
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        first_h: Array | None = None,
        first_c: Array | None = None,
        peepholes: Array | None = None,
        *,
        direction: str = "forward",
        layout: int = 0,
        clip: float | None = None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        hidden_size: int = 0,
        output_sequence: int = 0,
        **options: int,
    ) -> tuple[Array, ...]:
        functions = list(_functions(activations or usual, activation_alpha, activation_beta)) * 2
        x = x.swapaxes(0, 1) if layout else x
        shape = (len(w), x.shape[1], r.shape[2])
        firsts = [
            np.zeros(shape, x.dtype) if s is None else s.swapaxes(0, 1) if layout else s
            for s in (first_h, first_c)[:states]
        ]
        biases = np.zeros((len(w), 2 * w.shape[1]), x.dtype) if bias is None else bias
        y, lasts = np.zeros((len(x), *shape), x.dtype), np.empty((states, *shape), x.dtype)
        for side in range(len(w)):
            w_bias, r_bias = biases[side].reshape(2, -1)
            cell = _Cell(
                r[side].T,
                r_bias,
                functions[side * len(usual) :][: len(usual)],
                (lambda a: a) if clip is None else (lambda a: a.clip(-clip, clip)),
                None if peepholes is None else peepholes[side],
            )
            times = range(len(x))[:: -1 if side or direction == "reverse" else 1]
            fed, state = matmul(x, w[side].T) + w_bias, tuple(s[side] for s in firsts)
            advance = partial(step, cell, **options)
            lasts[:, side] = _unroll(advance, fed, state, times, lengths, y[:, side])
        return (y.transpose(2, 0, 1, 3), *lasts.swapaxes(1, 2)) if layout else (y, *lasts)

    return kernel


def _unroll(
    step: Callable[..., _State],
    x: Array,
    state: _State,
    times: range,
    lengths: Array | None,
    y: Array,
) -> _State:
    """Fill `y` and return the last state. Past its length, a sequence keeps its state."""
    if lengths is not None and ((lengths < 0) | (lengths > len(x))).any():
        raise ValueError(f"its sequence_lens must lie between 0 and {len(x)}")
    shortest = len(x) if lengths is None else lengths.min(initial=len(x))
    for time in times:
        checkpoint()
        new = step(x[time], *state)
        if lengths is None or time < shortest:
            state, y[time] = new, new[0]
        else:
            going = (time < lengths)[:, None]
            state = tuple(np.where(going, a, b) for a, b in zip(new, state, strict=True))
            y[time] = np.where(going, new[0], 0)
    if lengths is not None and shortest == 0:  # an empty sequence gives zeros, as in onnxruntime
        state = tuple(np.where(lengths[:, None] > 0, part, 0) for part in state)
    return state


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[_Function]:
    """Each function that takes an alpha or a beta takes the next one."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"it has no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = zip(given, defaults, strict=False)
        yield partial(function, **{key: next(given[key], usual) for key, usual in parameters})


implements("RNN")(_recurrent(_rnn_step, ["tanh"]))
implements("GRU", also=["linear_before_reset"])(_recurrent(_gru_step, ["sigmoid", "tanh"]))
implements("LSTM", also=["input_forget"])(_recurrent(_lstm_step, ["sigmoid", "tanh", "tanh"], 2))
