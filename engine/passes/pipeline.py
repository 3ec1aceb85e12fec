"""The default pipeline: which passes run, in what order, and why."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..rewriting.base import Pass
from ..rewriting.driver import Driver
from . import (
    activations,
    attention,
    casts,
    constant_folding,
    control,
    convolutions,
    dead_and_common,
    linear,
    loops,
    merging,
    noops,
    normalisation,
    padding,
    projections,
    reshapes,
    selection,
    shape_folding,
    slices,
    softmax,
    stacking,
    transposes,
)

# These go round on their own first, so that the fusions see their patterns free of clutter and a
# small fusion cannot take a piece out of a large one.
_SIMPLIFYING: list[Pass] = [
    # Less for every later pass to look at.
    dead_and_common.dead_code_elimination,
    control.inline_constant_if,
    # CastLike and sequences hide constants and sizes from type inference.
    casts.cast_optimization,
    control.split_to_sequence_elimination,
    noops.noop_elimination,
    # A constant shape drops its whole chain in one step, so fold_shapes gets only what is left.
    reshapes.remove_symbolic_reshape,
    shape_folding.fold_shapes,
    constant_folding.const_elimination,
    selection.select_optimization,
    selection.dequantize_quantize_pair_elimination,
    # With the shape readers gone, neighbours can merge.
    reshapes.fuse_squeeze_expand_dims,
    reshapes.merge_consecutive_reshapes,
    transposes.merge_consecutive_transposes,
    slices.merge_consecutive_slices,
    dead_and_common.remove_redundant_ops,
]

# Left out, besides the lossy: detect_concat_interleave, whose op is not a standard one; fuse_prelu,
# as onnxruntime's PRelu is slower than what it replaces; fuse_elementwise_to_batchnorm, which adds
# weights; and divide_to_multiply, rank0_expand_dims_swap and add_conv_transpose_output_shape,
# which make no graph smaller.
_FUSING: list[Pass] = [
    # The large patterns go first, before a smaller rule takes a piece out of them.
    normalisation.fuse_reduce_mean,
    normalisation.fuse_layernorm_or_instancenorm,
    normalisation.fuse_rms_norm,  # it is also the second half of a layer normalisation
    softmax.fuse_softmax,
    attention.fuse_attention,
    activations.fuse_gelu_exact,
    activations.fuse_gelu_tanh_approximation,
    activations.fuse_gelu_sigmoid_approximation,
    activations.fuse_activation_silu,
    activations.fuse_hard_swish,
    activations.fuse_hard_sigmoid,  # what is left of a hard swish before opset 14
    activations.fuse_leaky_relu,
    activations.prelu_to_lrelu,
    activations.merge_consecutive_relus,
    activations.fuse_relu_clip,
    # Rearrangements, which bring a Conv next to what it can absorb.
    stacking.fuse_stack_split,
    stacking.replace_stack_reshape,
    stacking.concat_to_pixel_shuffle,
    padding.use_reflection_padding,
    padding.merge_consecutive_paddings,
    padding.pad_conv_connect,
    convolutions.compose_conv1d,
    # Last, whatever scales and shifts remain go into weights.
    padding.fuse_pad_conv,
    convolutions.fuse_conv_batchnorm,
    convolutions.fuse_conv_scale,
    convolutions.fuse_conv_bias,
    linear.fuse_transpose_matmul,
    linear.fuse_matmul_weight_bias,
    linear.fuse_linear_scale,
    linear.fuse_linear_bias,
    linear.unflatten_gemm,
    projections.merge_parallel_matmuls,
    # After the fusions, whose patterns expect what the exporter wrote.
    transposes.reduce_transposes,
    slices.merge_parallel_slices,
    merging.merge_consecutive_concats,
    merging.skip_expand_before_broadcast,
    loops.loop_invariant_elimination,
    # Last, since a weight that is shared can no longer be rewritten in place.
    dead_and_common.const_deduplication,
]

DEFAULT = (*_SIMPLIFYING, *_FUSING)


def run_pipeline(driver: Driver, chosen: Sequence[Pass]) -> None:
    """Run these passes until nothing changes. Those before the first fusion settle first."""
    fusing = {pass_.name for pass_ in _FUSING}
    first = list(itertools.takewhile(lambda pass_: pass_.name not in fusing, chosen))
    driver.run_to_fixed_point(first, chosen)
