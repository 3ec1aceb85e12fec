"""The catalogue: every built-in pass, by theme."""

from __future__ import annotations

from collections.abc import Iterator

from ..files.loading import Source, load
from ..rewriting.base import Pass
from ..rewriting.driver import count_rewrites
from ..support.display import Drawn
from ..support.errors import WorkbenchError, quote, suggest
from . import (
    activations,
    attention,
    branches,
    casts,
    clamps,
    constant_folding,
    control,
    convolutions,
    dead_and_common,
    drafts,
    indexing,
    input_scales,
    interface,
    linear,
    loops,
    make_dynamic,
    merging,
    noops,
    norm_ends,
    normalisation,
    padding,
    projections,
    reductions,
    reshapes,
    rotary,
    selection,
    shape_folding,
    slices,
    small_floats,
    softmax,
    stacking,
    tied_weights,
    transposes,
    unflattening,
)
from .pipeline import DEFAULT

THEMES: dict[str, list[Pass]] = {
    "Clean-up": [
        dead_and_common.dead_code_elimination,
        constant_folding.const_elimination,
        dead_and_common.const_deduplication,
        tied_weights.share_tied_embedding,
        noops.noop_elimination,
        dead_and_common.remove_redundant_ops,
        selection.select_optimization,
        selection.dequantize_quantize_pair_elimination,
        linear.divide_to_multiply,
        activations.merge_consecutive_relus,
    ],
    "Shapes": [
        shape_folding.fold_shapes,
        reshapes.remove_symbolic_reshape,
        reshapes.merge_consecutive_reshapes,
        reshapes.fuse_squeeze_expand_dims,
        reductions.fuse_reduce_keepdims,
        slices.merge_consecutive_slices,
        slices.merge_parallel_slices,
        indexing.simplify_prefix_gathers,
        indexing.whole_scatter_elimination,
        merging.merge_consecutive_concats,
        merging.skip_expand_before_broadcast,
        transposes.merge_consecutive_transposes,
        transposes.reduce_transposes,
        stacking.detect_concat_interleave,
        stacking.replace_stack_reshape,
        stacking.fuse_stack_split,
        stacking.rank0_expand_dims_swap,
    ],
    "Casts": [casts.cast_optimization, casts.topological_reorder, small_floats.add_fp16_cast],
    "Padding": [
        padding.merge_consecutive_paddings,
        padding.use_reflection_padding,
        padding.pad_conv_connect,
    ],
    "Conv": [
        convolutions.fuse_conv_batchnorm,
        convolutions.fuse_conv_bias,
        convolutions.fuse_conv_scale,
        padding.fuse_pad_conv,
        padding.fuse_pad_pool,
        convolutions.compose_conv1d,
        convolutions.add_conv_transpose_output_shape,
        stacking.concat_to_pixel_shuffle,
    ],
    "Linear": [
        linear.fuse_matmul_weight_bias,
        linear.fuse_linear_bias,
        linear.fuse_linear_scale,
        linear.fuse_transpose_matmul,
        input_scales.fuse_input_scale,
        unflattening.unflatten_gemm,
        unflattening.unflatten_matmul,
        projections.merge_parallel_matmuls,
        linear.fuse_onehot_matmul_to_gather,
        rotary.fuse_rotary_embedding,
        attention.fuse_attention,
    ],
    "Activations": [
        activations.fuse_activation_silu,
        activations.fuse_gelu_exact,
        activations.fuse_gelu_tanh_approximation,
        activations.fuse_gelu_sigmoid_approximation,
        activations.fuse_hard_swish,
        activations.fuse_hard_sigmoid,
        activations.fuse_leaky_relu,
        activations.fuse_prelu,
        activations.prelu_to_lrelu,
        activations.fuse_relu_clip,
        clamps.merge_clamps,
    ],
    "Normalisation": [
        normalisation.fuse_reduce_mean,
        normalisation.fuse_layernorm_or_instancenorm,
        normalisation.fuse_rms_norm,
        norm_ends.fuse_into_norm,
        normalisation.fuse_elementwise_to_batchnorm,
        softmax.fuse_softmax,
        softmax.fuse_log_softmax,
    ],
    "Control flow": [
        branches.inline_constant_if,
        loops.loop_invariant_elimination,
        loops.unroll_loop,
        control.inline_functions,
        control.split_to_sequence_elimination,
    ],
    "Drafts": [drafts.homogenize_input_dtypes, drafts.dedup_op_and_var_names],
    "Interface": [
        interface.fix_input_shapes,
        make_dynamic.make_dynamic,
        interface.reorder_io,
        interface.freeze_initializers,
        interface.sanitize_input_output_names,
        interface.adjust_io_to_supported_types,
        interface.insert_image_preprocessing_ops,
    ],
}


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

    def __init__(self) -> None:
        self._by_name = {pass_.name: pass_ for theme in THEMES.values() for pass_ in theme}

    @property
    def default(self) -> list[Pass]:
        """The passes of the default pipeline, in order."""
        return [self[name] for name in DEFAULT]

    def applicable(self, graph: Source) -> dict[str, int]:
        """The passes that would change the graph, each with the number of its rewrites."""
        return {pass_.name: n for pass_, n in count_rewrites(load(graph), list(self)).items()}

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


passes = Catalogue()


def find_pass(wanted: str | Pass) -> Pass:
    if isinstance(wanted, Pass):
        return wanted
    if callable(wanted):
        name = quote(getattr(wanted, "__name__", wanted))
        raise WorkbenchError(f"{name} is not a pass. Wrap it with wb.rule or wb.external.")
    return passes[wanted]
