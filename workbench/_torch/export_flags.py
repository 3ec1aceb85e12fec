"""The functions by which code asks whether it is being exported, watched or made to say yes."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ..engine.ir.sources import is_torchs

# Each, with the exporters under which it is true.
_FLAGS = (
    (torch.onnx, "is_in_onnx_export", ("dynamo", "TorchScript")),
    (torch.jit, "is_tracing", ("TorchScript",)),
    (torch.compiler, "is_exporting", ("dynamo",)),
    (torch.compiler, "is_compiling", ("dynamo",)),
)


@contextlib.contextmanager
def answering(
    exporter: str | None, on_question: Callable[[str], None], importers: Iterable[dict[str, Any]]
) -> Iterator[None]:
    """`importers` are the globals that may hold such a function under a name of their own.

    PyTorch itself, and any other thread, still hears the truth.
    """
    thread = threading.get_ident()

    def stand_in(real: Callable[[], bool], name: str, is_true: bool) -> Callable[[], bool]:
        def flag() -> bool:
            caller = getattr(inspect.currentframe(), "f_back", None)
            if (
                threading.get_ident() != thread
                or not caller
                or is_torchs(caller.f_code.co_filename)
            ):
                return real()
            on_question(name)
            return is_true

        return flag

    with contextlib.ExitStack() as undo:
        for home, name, exporters in _FLAGS:
            real = getattr(home, name, None)
            flag = real and stand_in(real, f"{home.__name__}.{name}", exporter in exporters)
            for space in (vars(home), *importers) if flag else ():
                for key in [key for key, held in space.items() if held is real]:
                    space[key] = flag
                    undo.callback(space.__setitem__, key, real)
        yield
