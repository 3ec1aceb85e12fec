"""The arrays inside nested arguments and results: in tuples, dicts, dataclasses and caches."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Mapping, MutableMapping
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = tuple[Any, ...]  # the keys, indices and field names that lead to a leaf

_DEEPEST = 16


def is_array(item: object) -> bool:
    """Of numpy or of any framework."""
    return hasattr(item, "__array__") and hasattr(item, "shape")


def leaves(item: Any, path: Path = (), within: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """The arrays, numbers and strings, in the order in which PyTorch's exporters list them."""
    if is_array(item) or isinstance(item, int | float | complex | str):
        yield path, item
    elif len(within) < _DEEPEST and id(item) not in within:
        for key, child in _children(item).items():
            yield from leaves(child, (*path, key), (*within, id(item)))


def with_leaves(item: Any, replacements: Mapping[Path, Any]) -> Any:
    """`item` with other leaves. All that holds one is copied, so a callee may change it."""
    if () in replacements:
        return replacements[()]
    by_key: dict[Any, dict[Path, Any]] = {}
    for path, leaf in replacements.items():
        by_key.setdefault(path[0], {})[path[1:]] = leaf
    children = _children(item)
    changed = {key: with_leaves(children[key], inner) for key, inner in by_key.items()}
    if isinstance(item, tuple):
        items = list((children | changed).values())
        return type(item)(*items) if hasattr(item, "_fields") else tuple(items)
    if isinstance(item, Mapping) and not isinstance(item, MutableMapping):
        return children | changed
    rebuilt = copy.copy(item)
    for key, child in changed.items():
        if isinstance(item, list | Mapping):
            rebuilt[key] = child
        else:
            object.__setattr__(rebuilt, key, child)  # a dataclass may be frozen
    return rebuilt


def path_text(path: Path) -> str:
    return ".".join(map(str, path))


def as_numpy(leaf: Any) -> Any:
    """A copy, since a module may write to its tensors later."""
    if hasattr(leaf, "detach"):  # PyTorch's, which may need gradients or be on a GPU
        leaf = leaf.detach().cpu()
        is_small_float = leaf.is_floating_point() and leaf.element_size() < 4
        if is_small_float and (name := str(leaf.dtype).removeprefix("torch.")) != "float16":
            return leaf.float().numpy().astype(name)  # ml_dtypes has the same names
        leaf = leaf.to_dense().resolve_conj().numpy()
    return np.array(leaf)


def _children(item: Any) -> dict[Any, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return dict(zip(item._fields, item, strict=True))
    if isinstance(item, list | tuple):
        return dict(enumerate(item))
    if callable(item) or isinstance(item, ModuleType | Enum):
        return {}
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return dict(getattr(item, "__dict__", {}))
