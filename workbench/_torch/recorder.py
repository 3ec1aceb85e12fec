"""Watching one eager run: hooks tell which module is running, and a function mode sees each op."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.modules import module as hooks
from torch.utils.weak import WeakIdKeyDictionary

from ..engine.ir.sources import SourceLine, is_torchs, is_users
from ..engine.references.eager import Call, Decision, EagerRun, Result, Weight, WhatIf
from ..engine.references.nesting import as_numpy, leaves
from ..engine.references.sketches import sketch
from .frames import first_line, frames_below, line_of, named_numbers, tracing_lines

# Ops that take a tensor's entries out to Python, where no exporter follows.
_NUMBER_OPS = frozenset(
    {"item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__"}
)
_BRANCH_OPS = frozenset({"__bool__", "is_nonzero", "equal", "allclose", "__contains__"})
# Ops that read only the shape or the type of their first operand, or of their others.
_LIKE_FIRST, _LIKE_OTHERS = (
    ("_like", "new_"),
    ("type_as", "expand_as", "view_as", "reshape_as", "to"),
)
_PICKING_OPS = frozenset(
    ["__getitem__", "chunk", "gather", "index_select", "narrow", "select", "split", "unbind"]
)
_ARITHMETIC_OPS = "add", "sub", "mul", "div", "pow"
_MOST_DECISIONS = 100_000  # a loop whose end was flipped may never find it again


class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Only with a `what_if` does it record the tensors and the lines."""

    def __init__(self, module: Any, what_if: WhatIf | None, spaces: dict[int, Any]) -> None:
        super().__init__()
        self.run, self._what_if, self._spaces = EagerRun(), what_if, spaces
        self._names = {} if module is None else {id(m): name for name, m in module.named_modules()}
        self._weights = _weights_of(module) if what_if else {}
        self._open: list[tuple[Call, Any]] = []
        self._counts: Counter[str] = Counter()
        self._known = WeakIdKeyDictionary()  # each tensor's result, and its version then
        self._last_write: list[Result] = []
        self._codes: set[tuple[object, int]] = set()
        self._thread, self._is_busy = threading.get_ident(), False

    def watch(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> EagerRun:
        self._entry = inspect.currentframe()
        for tensor in _tensors((args, kwargs)) if self._what_if else ():
            is_signal = tensor.is_floating_point()
            self._know(tensor, Result("input", sketch(as_numpy(tensor)), is_signal=is_signal))
        self._enter(function, "")
        with contextlib.ExitStack() as undo:
            undo.callback(hooks.register_module_forward_pre_hook(self._before).remove)
            undo.callback(hooks.register_module_forward_hook(self._after, always_call=True).remove)
            if self._what_if:
                undo.enter_context(tracing_lines(self._note_step, self._is_model))
            with self:
                self.run.returned = function(*args, **kwargs)
        self._leave(args, self.run.returned)
        return self.run

    # Calls

    def _before(self, module: Any, args: Any) -> None:
        if self._is_watched(module):
            self._enter(module, self._names[id(module)])

    def _after(self, module: Any, args: Any, returned: Any) -> None:
        if self._is_watched(module):
            with self._unwatched():
                self._leave(args, returned)

    def _is_watched(self, module: Any) -> bool:
        return bool(self._names.get(id(module))) and threading.get_ident() == self._thread

    def _enter(self, module: Any, name: str) -> None:
        outer = self._open[-1][0] if self._open else None
        owner = getattr(module, "__self__", module)
        kind = getattr(owner, "original_name", None) or getattr(
            owner, "__name__", type(owner).__name__
        )
        stack = [
            *(self._stack() if outer and self._what_if else ()),
            *first_line(getattr(module, "forward", module)),
        ]
        is_training = getattr(owner, "training", False)
        call = Call(
            name, kind, outer, self._counts[name], is_training, stack, len(self.run.results)
        )
        self._counts[name] += 1
        if outer is not None:
            outer.inner.append(call)
            outer.path.append(name)
        self._open.append((call, owner))

    def _leave(self, args: Any, returned: Any) -> None:
        call = self._open[-1][0]
        for tensor in _tensors(returned) if self._what_if else ():
            if tensor not in self._known:  # a scripted module's ops cannot be seen
                self._add(
                    call.kind, tensor, [tensor] if id(tensor) in self._weights else _tensors(args)
                )
            call.returned += self._results_of([tensor])
        call.end = len(self.run.results)
        self.run.calls.append(self._open.pop()[0])

    def _note_step(self, step: SourceLine | str) -> None:
        self._open[-1][0].path.append(step)

    def _is_model(self, path: str) -> bool:
        stack = self._open[-1][0].stack
        return not self._is_busy and (is_users(path) or bool(stack and stack[-1].path == path))

    # Ops

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, op = kwargs or {}, getattr(function, "__name__", "op")
        if self._is_busy:
            return function(*args, **kwargs)
        operands = _tensors((args, kwargs)) if self._what_if else []
        self._results_of(operands)  # as they are before the op writes to them
        answer = function(*args, **kwargs)
        if op in _BRANCH_OPS and isinstance(answer, bool):
            return self.decide("branch", op, answer)
        if op in _NUMBER_OPS:
            self.decide("number", op.strip("_") + "()", None)
        with self._unwatched():
            self._read_code()
            for tensor in (
                _tensors(args[0] if op == "__setitem__" else answer) if self._what_if else ()
            ):
                self._record(op, tensor, operands, args, kwargs)
        return answer

    def decide(self, kind: str, question: str, answer: Any) -> Any:
        decisions, flipped = self.run.decisions, self._what_if and self._what_if.flipped
        if flipped is not None and len(decisions) > flipped + _MOST_DECISIONS:
            raise RuntimeError("the loop does not end")
        frames = frames_below(self._entry)
        while frames and is_torchs(frames[-1].f_code.co_filename):
            frames.pop()
        stack, site = list(map(line_of, frames)), tuple((f.f_code, f.f_lasti) for f in frames[-1:])
        call, at = self._open[-1][0], len(self.run.results)
        decisions.append(Decision(kind, question, answer, call, stack, at, site))
        return not answer if len(decisions) - 1 == flipped else answer

    def _record(self, op: str, tensor: Any, operands: list[Any], args: Any, kwargs: Any) -> None:
        known = self._known.get(tensor)
        if id(tensor) in self._weights or (known and known[1] == _version(tensor)):
            return  # handed back as it was, as by a dropout that is off
        if op.endswith(_LIKE_FIRST) or op.startswith(_LIKE_FIRST):
            operands = operands[1:]
        result = self._add(op, tensor, operands[:1] if op in _LIKE_OTHERS else operands)
        result.is_part = op in _PICKING_OPS and tensor.numel() < operands[0].numel()
        result.folds_to = (
            _folded(*args, **kwargs) if op == "batch_norm" and len(args) <= 3 else None
        )
        if op.strip("_").endswith(_ARITHMETIC_OPS):
            result.literals = tuple(x for x in args if isinstance(x, int | float))
        if op == "scaled_dot_product_attention":
            result.literals = (kwargs.get("scale") or operands[0].shape[-1] ** -0.5,)
        if known:
            self._last_write = [result]
        self._note_step(op)

    def _add(self, op: str, tensor: Any, operands: list[Any]) -> Result:
        sources = [self._known[x][0] for x in operands if x in self._known]
        weights = [self._weights[id(x)] for x in operands if id(x) in self._weights]
        is_learnt = any(isinstance(weight.tensor, torch.nn.Parameter) for weight in weights)
        result = Result(
            op,
            sketch(as_numpy(tensor)),
            sources,
            weights,
            self._open[-1][0],
            self._stack(),
            len(self.run.results),
            is_signal=is_learnt or any(source.is_signal for source in sources),
        )
        self.run.results.append(result)
        self._know(tensor, result)
        return result

    def _results_of(self, tensors: list[Any]) -> list[Result]:
        """A tensor that was written to through a view of it gets a new result."""
        known = [tensor for tensor in tensors if tensor in self._known]
        for tensor in known:
            if self._known[tensor][1] != _version(tensor):
                result = self._add("view", tensor, [tensor])
                result.operands = [*result.operands, *self._last_write]
        return [self._known[tensor][0] for tensor in known]

    def _know(self, tensor: Any, result: Result) -> None:
        self._known[tensor] = result, _version(tensor)

    def _read_code(self) -> None:
        for frame in frames_below(self._entry)[-3:]:
            if (key := (frame.f_code, id(self._open[-1][1]))) not in self._codes:
                self._codes.add(key)
                self._spaces[id(frame.f_globals)] = frame.f_globals
                self.run.numbers |= named_numbers(frame, self._open[-1][1])

    def _stack(self) -> list[SourceLine]:
        return list(map(line_of, frames_below(self._entry)))

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        was, self._is_busy = self._is_busy, True
        try:
            yield
        finally:
            self._is_busy = was


def _tensors(item: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(item) if isinstance(leaf, torch.Tensor)]


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)  # noqa: SLF001


def _weights_of(module: Any) -> dict[int, Weight]:
    named = () if module is None else (*module.named_parameters(), *module.named_buffers())
    return {id(tensor): Weight(name, tensor) for name, tensor in named}


def _folded(
    x: Any,
    mean: Any = None,
    variance: Any = None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """`F.batch_norm` as the scale and the bias that an exporter folds into the layer before it."""
    if training or mean is None:
        return None
    scale = (1 if weight is None else weight.double()) / (variance.double() + eps).sqrt()
    return as_numpy(scale), as_numpy((0 if bias is None else bias.double()) - mean * scale)
