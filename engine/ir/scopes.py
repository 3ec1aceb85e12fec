"""The name scope that a node is in, from its name or from what its exporter noted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from .graph import Node

ScopePath = tuple[str, ...]

# Deeper scopes are not told apart, so that nothing recurses far over a hostile name.
MAX_SCOPE_DEPTH = 16

_QUOTED = re.compile(r"'([^']*)'")


def scope_of(node: Node) -> ScopePath | None:
    """None for a node that says nothing of where it is."""
    name = node.name
    if "/" in name:
        prefix, _, leaf = name.rpartition("/")
        if leaf.isdigit():  # "block/Add/1" is the second "block/Add"
            prefix = prefix.rpartition("/")[0]
        return _split(prefix)
    for entry in node.proto.metadata_props:
        if entry.key == "namespace":  # "module: Class/module.child: Class/op: aten.op"
            return _from_namespace(entry.value.rpartition("/")[0])
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'module', 'module.child', 'op']"
            return _from_modules(_QUOTED.findall(entry.value)[:-1])
    return None


def enclosing_scopes(path: ScopePath) -> list[ScopePath]:
    """From the outermost to the scope itself."""
    return [path[: depth + 1] for depth in range(len(path))]


def shared_scope(first: ScopePath, second: ScopePath) -> ScopePath:
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:depth]
    return min(first, second, key=len)


@lru_cache(maxsize=1024)
def _split(prefix: str) -> ScopePath:
    return tuple(filter(None, prefix.split("/")))[:MAX_SCOPE_DEPTH]


@lru_cache(maxsize=1024)
def _from_namespace(namespace: str) -> ScopePath | None:
    return _from_modules([part.partition(": ")[0] for part in namespace.split("/")])


def _from_modules(modules: Sequence[str]) -> ScopePath | None:
    """PyTorch gives each module's full name: ['', 'a', 'a.b.0'] is the scope a/b.0."""
    if modules and modules[0].startswith("_empty_nn_module_stack"):
        return None
    named = [name.replace("/", ".") for name in modules if name][:MAX_SCOPE_DEPTH]
    outer = ["", *named]
    return tuple(name.removeprefix(f"{outer[i]}.") or name for i, name in enumerate(named))
