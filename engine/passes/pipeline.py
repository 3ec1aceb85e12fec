"""The default pipeline: which passes run, in what order, and why."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..rewriting.base import Pass
from ..rewriting.driver import Driver

# These go round on their own first, so that the fusions see their patterns free of clutter and a
# small fusion cannot take a piece out of a large one.
_SIMPLIFYING = [
    # Less for every later pass to look at.
    "dead_code_elimination",
    "inline_constant_if",
    # CastLike and sequences hide constants and sizes from type inference.
    "cast_optimization",
    "split_to_sequence_elimination",
    "noop_elimination",
    # A constant shape drops its whole chain in one step, so fold_shapes gets only what is left.
    "remove_symbolic_reshape",
    "fold_shapes",
    "const_elimination",
    "select_optimization",
    "whole_scatter_elimination",
    "dequantize_quantize_pair_elimination",
    # With the shape readers gone, neighbours can merge.
    "fuse_squeeze_expand_dims",
    "fuse_reduce_keepdims",
    "merge_consecutive_reshapes",
    "merge_consecutive_transposes",
    "merge_consecutive_slices",
    "remove_redundant_ops",
]

# Left out, besides the lossy: detect_concat_interleave, whose op is not a standard one; fuse_prelu,
# as onnxruntime's PRelu is slower than what it replaces; fuse_elementwise_to_batchnorm, which adds
# weights; and divide_to_multiply, rank0_expand_dims_swap and add_conv_transpose_output_shape,
# which make no graph smaller.
_FUSING = [
    # The large patterns go first, before a smaller rule takes a piece out of them.
    "fuse_reduce_mean",
    "fuse_layernorm_or_instancenorm",
    "fuse_rms_norm",  # it is also the second half of a layer normalisation
    "fuse_into_norm",
    "fuse_softmax",
    "fuse_log_softmax",
    "fuse_rotary_embedding",
    "fuse_attention",
    "fuse_gelu_exact",
    "fuse_gelu_tanh_approximation",
    "fuse_gelu_sigmoid_approximation",
    "fuse_activation_silu",
    "fuse_hard_swish",
    "fuse_hard_sigmoid",  # what is left of a hard swish before opset 14
    "fuse_leaky_relu",
    "prelu_to_lrelu",
    "merge_consecutive_relus",
    "fuse_relu_clip",
    "merge_clamps",
    # Rearrangements, which bring a Conv next to what it can absorb.
    "fuse_stack_split",
    "replace_stack_reshape",
    "concat_to_pixel_shuffle",
    "use_reflection_padding",
    "merge_consecutive_paddings",
    "pad_conv_connect",
    "compose_conv1d",
    # Last, whatever scales and shifts remain go into weights.
    "fuse_pad_conv",
    "fuse_pad_pool",
    "fuse_conv_batchnorm",
    "fuse_conv_scale",
    "fuse_conv_bias",
    "unflatten_matmul",
    "fuse_transpose_matmul",
    "fuse_matmul_weight_bias",
    "fuse_linear_scale",
    "fuse_linear_bias",
    "fuse_input_scale",
    "unflatten_gemm",
    "merge_parallel_matmuls",
    # After the fusions, whose patterns expect what the exporter wrote.
    "reduce_transposes",
    "simplify_prefix_gathers",
    "merge_parallel_slices",
    "merge_consecutive_concats",
    "skip_expand_before_broadcast",
    "loop_invariant_elimination",
    # Last, since a weight that is shared can no longer be rewritten in place.
    "const_deduplication",
    "share_tied_embedding",
]

DEFAULT = (*_SIMPLIFYING, *_FUSING)


def run_pipeline(driver: Driver, chosen: Sequence[Pass]) -> None:
    """Run these passes until nothing changes. Those before the first fusion settle first."""
    first = list(itertools.takewhile(lambda pass_: pass_.name not in _FUSING, chosen))
    driver.run_to_fixed_point(first, chosen)
