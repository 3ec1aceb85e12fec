"""Leaving a module as it was found, whatever its `forward` does to it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Snapshot:
    """A module's attributes, modes and tensors. The tensors are copied, the parameters too."""

    def __init__(self, module: Any) -> None:
        owners = [] if module is None else [vars(each) for each in module.modules()]
        held = [x for owner in owners for x in owner.values() if isinstance(x, dict | list | set)]
        self._containers = [(each, copy.copy(each)) for each in (*owners, *held)]
        items = (x for each, _ in self._containers for x in _items(each))
        tensors = {id(x): x for x in items if isinstance(x, torch.Tensor) and _is_dense(x)}
        if isinstance(module, torch.jit.ScriptModule):
            tensors |= {id(x): x for x in module.buffers()}
        self._tensors = [(x, x.detach().clone()) for x in tensors.values()]

    @contextmanager
    def restoring(self, is_last: bool = True) -> Iterator[None]:
        """Also the random generators. Parameters are large and seldom change, so they can wait."""
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        try:
            with torch.random.fork_rng(devices):
                yield
        finally:
            self._restore(is_last)

    def _restore(self, with_parameters: bool) -> None:
        for container, was in self._containers:
            if isinstance(container, list):
                container[:] = was
            elif not _is_unchanged(container, was):
                container.clear()
                container.update(was)
        for tensor, was in self._tensors:
            if isinstance(tensor, torch.nn.Parameter) and not with_parameters:
                continue
            if tensor.shape != was.shape or tensor.dtype != was.dtype:
                tensor.data = was.clone()
            elif not torch.equal(tensor, was):
                tensor.data.copy_(was)


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _is_unchanged(container: Any, was: Any) -> bool:
    pairs = zip(_items(container), _items(was), strict=False)
    return len(container) == len(was) and all(now is then for now, then in pairs)


def _is_dense(tensor: Any) -> bool:
    is_lazy = torch.nn.parameter.is_lazy(tensor)
    return not (is_lazy or tensor.is_meta) and tensor.layout == torch.strided
