"""The passes that fuse several ops into one: their themes, and their order in the pipeline."""

from __future__ import annotations

from ..rewriting.base import Pass
from . import (
    activations,
    attention,
    convolutions,
    linear,
    normalisation,
    padding,
    projections,
    softmax,
    stacking,
)

THEMES: dict[str, list[Pass]] = {
    "Clean-up": [linear.divide_to_multiply, activations.merge_consecutive_relus],
    "Shapes": [
        stacking.detect_concat_interleave,
        stacking.replace_stack_reshape,
        stacking.fuse_stack_split,
        stacking.rank0_expand_dims_swap,
    ],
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
        convolutions.compose_conv1d,
        convolutions.add_conv_transpose_output_shape,
        stacking.concat_to_pixel_shuffle,
    ],
    "Linear": [
        linear.fuse_matmul_weight_bias,
        linear.fuse_linear_bias,
        linear.fuse_linear_scale,
        linear.fuse_transpose_matmul,
        linear.unflatten_gemm,
        projections.merge_parallel_matmuls,
        linear.fuse_onehot_matmul_to_gather,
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
    ],
    "Normalisation": [
        normalisation.fuse_reduce_mean,
        normalisation.fuse_layernorm_or_instancenorm,
        normalisation.fuse_rms_norm,
        normalisation.fuse_elementwise_to_batchnorm,
        softmax.fuse_softmax,
    ],
}

# Left out, besides the lossy: detect_concat_interleave, whose op is not a standard one; fuse_prelu,
# as onnxruntime's PRelu is slower than what it replaces; fuse_elementwise_to_batchnorm, which adds
# weights; and divide_to_multiply, rank0_expand_dims_swap and add_conv_transpose_output_shape,
# which make no graph smaller.
DEFAULT: list[Pass] = [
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
]
