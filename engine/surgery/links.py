"""Links between two models, as people type them."""

from __future__ import annotations

from collections.abc import Iterable

from ..ir.graph import Graph
from ..support.errors import WorkbenchError, quote


def read_links(first: Graph, second: Graph, words: Iterable[str]) -> dict[str, list[str]]:
    """Each word is OUTPUT=INPUT. With none, equal names are linked, or else the only pair."""
    links: dict[str, list[str]] = {}
    for word in filter(None, map(str.strip, words)):
        output, equals, port = word.partition("=")
        if not equals:
            raise WorkbenchError(f"A link is written OUTPUT=INPUT, not {quote(word)}.")
        links.setdefault(output.strip(), []).append(port.strip())
    outputs = [value.name for value in first.outputs]
    inputs = [value.name for value in second.inputs if value.default is None]
    if links := links or {name: [name] for name in outputs if name in inputs}:
        return links
    if len(outputs) == len(inputs) == 1:
        return {outputs[0]: inputs}
    raise WorkbenchError(
        "Say which output feeds which input, as OUTPUT=INPUT: no two have one name."
    )
