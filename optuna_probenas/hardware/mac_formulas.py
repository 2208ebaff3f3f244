"""The multiply-accumulate operations (MACs) of each PyTorch operator, from its shapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from optuna_probenas.exceptions import UnsupportedNetworkError
from optuna_probenas.ops.scan.functional import SCAN_MACS_PER_STATE

type TensorShape = Sequence[int]
# The positional arguments of an operator, with each tensor replaced by its shape.
type Arguments = Sequence[Any]
type MacFormula = Callable[[Arguments, TensorShape], int]

# Operators that move data or have a few operations per element, which count as zero MACs. Any other
# operator without a formula is an error.
_NEGLIGIBLE_NAMES = """
abs adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d add addcmul alias alpha_dropout amax
amin arange argmax argsort avg_pool1d avg_pool2d batch_norm cat celu channel_shuffle clamp_max
clamp_min clone col2im concat constant_pad_nd copy cos cumsum div dropout elu embedding empty
empty_like erf exp expand_as eye feature_alpha_dropout feature_dropout fill flip floor_divide full
full_like gather gelu glu grid_sampler group_norm hardsigmoid hardswish hardtanh im2col index
index_put index_select instance_norm layer_norm le leaky_relu lift_fresh lift_fresh_copy
linalg_vector_norm linspace log log1p log_softmax lt masked_fill max max_pool1d max_pool2d maximum
mean meshgrid min minimum mish movedim mT mul ne neg new_empty new_full new_ones new_zeros norm
numel numpy_T ones ones_like pad pixel_shuffle pixel_unshuffle pow prelu reciprocal relu6 repeat
repeat_interleave reshape_as rms_norm roll round rsqrt rsub selu sigmoid sign silu sin softmax
softplus sqrt square stack std sub sum swapaxes tanh tile tril triu type_as unflatten unfold
upsample_bicubic2d upsample_bilinear2d upsample_nearest2d var var_mean view_as where zero zeros
zeros_like _assert_tensor_metadata
"""
# A trailing underscore marks the in-place variant.
NEGLIGIBLE_OPERATORS = frozenset(
    f"aten::{name}{suffix}" for name in _NEGLIGIBLE_NAMES.split() for suffix in ("", "_")
)


def _count_attention(arguments: Arguments, output: TensorShape) -> int:
    query, key, value, *_ = arguments
    query_count = math.prod(output[:-1])
    return query_count * key[-2] * (query[-1] + value[-1])


def _count_convolution(arguments: Arguments, output: TensorShape) -> int:
    weight = arguments[1]
    return math.prod(output) * math.prod(weight[1:])


def _count_transposed_convolution(arguments: Arguments, output: TensorShape) -> int:
    inputs, weight, *_ = arguments
    return math.prod(inputs) * math.prod(weight[1:])


def _count_matmul(arguments: Arguments, output: TensorShape) -> int:
    """Count a matrix product. fvcore omits the batch of a matrix times a batched tensor."""
    return math.prod(output) * arguments[0][-1]


def _count_biased_matmul(arguments: Arguments, output: TensorShape) -> int:
    return _count_matmul(arguments[1:], output)


def _count_einsum(arguments: Arguments, output: TensorShape) -> int:
    """Count an einsum exactly. fvcore rounds to four digits."""
    equation, operand_shapes, *_ = arguments
    if len(operand_shapes) == 1:
        return 0
    if len(operand_shapes) > 2:
        raise UnsupportedNetworkError(
            f"Cannot count the MACs of an einsum with {len(operand_shapes)} operands, because they"
            " depend on the contraction order."
        )
    input_subscripts, _, output_subscripts = equation.replace(" ", "").partition("->")
    axis_sizes: dict[str, int] = {}
    for subscripts, shape in zip(input_subscripts.split(","), operand_shapes, strict=True):
        leading_axes, _, trailing_axes = subscripts.partition("...")
        axis_sizes.update(zip(leading_axes, shape, strict=False))
        axis_sizes.update(zip(reversed(trailing_axes), reversed(shape), strict=False))
    # Without an explicit output, the axes that occur once are kept.
    kept_axes = output_subscripts or [
        axis for axis in axis_sizes if input_subscripts.count(axis) == 1
    ]
    contraction_size = math.prod(size for axis, size in axis_sizes.items() if axis not in kept_axes)
    return math.prod(output) * contraction_size


def _count_traced_scan(arguments: Arguments, output: TensorShape) -> int:
    u, _, A, *_ = arguments
    return SCAN_MACS_PER_STATE * math.prod(u) * A[1]


def _count_exported_scan(arguments: Arguments, output: TensorShape) -> int:
    _, initial_states, step_inputs, *_ = arguments
    length = step_inputs[0][0]
    return SCAN_MACS_PER_STATE * math.prod(initial_states[0]) * length


# A trace records a convolution as `aten::_convolution`, which fvcore counts, unless its padding is
# a string.
MAC_FORMULAS: Mapping[str, MacFormula] = {
    "aten::_convolution_mode": _count_convolution,
    "aten::addmm": _count_biased_matmul,
    "aten::baddbmm": _count_biased_matmul,
    "aten::bmm": _count_matmul,
    "aten::conv1d": _count_convolution,
    "aten::conv2d": _count_convolution,
    "aten::conv3d": _count_convolution,
    "aten::conv_transpose1d": _count_transposed_convolution,
    "aten::conv_transpose2d": _count_transposed_convolution,
    "aten::einsum": _count_einsum,
    "aten::linear": _count_matmul,
    "aten::matmul": _count_matmul,
    "aten::mm": _count_matmul,
    "aten::scaled_dot_product_attention": _count_attention,
    "prim::PythonOp.SelectiveScan": _count_traced_scan,
    "scan": _count_exported_scan,
}
