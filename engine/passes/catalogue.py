"""The catalogue of passes, and the default pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from ..display import Drawn
from ..errors import WorkbenchError, quote, suggest
from ..files.loading import Source, load
from ..progress import report
from ..rewriting.base import Pass
from ..rewriting.driver import Driver, PassFailed
from . import (
    casts,
    cleanup,
    constants,
    control,
    drafts,
    fusions,
    interface,
    loops,
    merging,
    noops,
    reshapes,
    selection,
    shapes,
    slices,
    transposes,
)

_OWN_THEMES: dict[str, list[Pass]] = {
    "Clean-up": [
        cleanup.dead_code_elimination,
        constants.const_elimination,
        constants.const_deduplication,
        noops.noop_elimination,
        cleanup.remove_redundant_ops,
        selection.select_optimization,
        selection.dequantize_quantize_pair_elimination,
    ],
    "Shapes": [
        shapes.fold_shapes,
        reshapes.remove_symbolic_reshape,
        reshapes.merge_consecutive_reshapes,
        reshapes.fuse_squeeze_expand_dims,
        slices.merge_consecutive_slices,
        slices.merge_parallel_slices,
        merging.merge_consecutive_concats,
        merging.skip_expand_before_broadcast,
        transposes.merge_consecutive_transposes,
        transposes.reduce_transposes,
    ],
    "Casts": [casts.cast_optimization, casts.topological_reorder, casts.add_fp16_cast],
    **{theme: [] for theme in fusions.THEMES if theme not in ("Clean-up", "Shapes")},
    "Control flow": [
        control.inline_constant_if,
        loops.loop_invariant_elimination,
        loops.unroll_loop,
        control.inline_functions,
        control.split_to_sequence_elimination,
    ],
    "Drafts": [drafts.homogenize_input_dtypes, drafts.dedup_op_and_var_names],
    "Interface": [
        interface.fix_input_shapes,
        interface.freeze_initializers,
        interface.sanitize_input_output_names,
        interface.adjust_io_to_supported_types,
        interface.insert_image_preprocessing_ops,
    ],
}

# These go round on their own first, so that the fusions see their patterns free of clutter and a
# small fusion cannot take a piece out of a large one.
SIMPLIFYING: list[Pass] = [
    # Less for every later pass to look at.
    cleanup.dead_code_elimination,
    control.inline_constant_if,
    # CastLike and sequences hide constants and sizes from type inference.
    casts.cast_optimization,
    control.split_to_sequence_elimination,
    noops.noop_elimination,
    # A constant shape drops its whole chain in one step, so fold_shapes gets only what is left.
    reshapes.remove_symbolic_reshape,
    shapes.fold_shapes,
    constants.const_elimination,
    selection.select_optimization,
    selection.dequantize_quantize_pair_elimination,
    # With the shape readers gone, neighbours can merge.
    reshapes.fuse_squeeze_expand_dims,
    reshapes.merge_consecutive_reshapes,
    transposes.merge_consecutive_transposes,
    slices.merge_consecutive_slices,
    cleanup.remove_redundant_ops,
]

_DEFAULT: list[Pass] = [
    *SIMPLIFYING,
    *fusions.DEFAULT,
    # After the fusions, whose patterns expect what the exporter wrote.
    transposes.reduce_transposes,
    slices.merge_parallel_slices,
    merging.merge_consecutive_concats,
    merging.skip_expand_before_broadcast,
    loops.loop_invariant_elimination,
    # Last, since a weight that is shared can no longer be rewritten in place.
    constants.const_deduplication,
]


class NoSuchPass(WorkbenchError, AttributeError, KeyError):
    """It is also what Python expects of a missing attribute or key."""

    __str__ = WorkbenchError.__str__


class Catalogue(Drawn):
    """Every built-in pass, by attribute or by name. In a cell it shows as a table.

    >>> wb.passes.noop_elimination.kind
    'exact'
    >>> b = wb.Builder()
    >>> wb.passes.applicable(b.build(b.Relu(b.input("x", [4]) * 1.0)))["noop_elimination"]
    1
    """

    def __init__(self, themes: Mapping[str, Sequence[Pass]], default: Sequence[Pass]) -> None:
        self._themes = themes
        self._default = tuple(default)
        self._by_name = {pass_.name: pass_ for theme in themes.values() for pass_ in theme}

    @property
    def default(self) -> list[Pass]:
        """The passes of the default pipeline, in order."""
        return list(self._default)

    def applicable(self, graph: Source) -> dict[str, int]:
        """The passes that would change the graph, each with the number of its rewrites."""
        driver, counts = Driver(load(graph)), {}
        for index, pass_ in enumerate(self):
            report(pass_.name, index / len(self))
            with suppress(PassFailed):
                counts[pass_.name] = driver.count(pass_)
        return {name: count for name, count in counts.items() if count}

    def __getitem__(self, name: str) -> Pass:
        if not isinstance(name, str) or name not in self._by_name:
            hint = suggest(str(name), self._by_name) or " `wb.passes` lists them."
            raise NoSuchPass(f"There is no pass {quote(name)}.{hint}")
        return self._by_name[name]

    def __getattr__(self, name: str) -> Pass:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, wanted: object) -> bool:
        return getattr(wanted, "name", wanted) in self._by_name

    def __iter__(self) -> Iterator[Pass]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._by_name]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._by_name)

    def __repr__(self) -> str:
        return "\n".join(f"{pass_.name}: {pass_.summary}" for pass_ in self)


passes = Catalogue(
    {theme: [*own, *fusions.THEMES.get(theme, ())] for theme, own in _OWN_THEMES.items()},
    _DEFAULT,
)


def find_pass(wanted: str | Pass) -> Pass:
    if isinstance(wanted, Pass):
        return wanted
    if callable(wanted):
        name = quote(getattr(wanted, "__name__", wanted))
        raise WorkbenchError(f"{name} is not a pass. Wrap it with wb.rule or wb.external.")
    return passes[wanted]
