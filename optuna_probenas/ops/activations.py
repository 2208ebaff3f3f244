"""Activation functions and their derivatives on SIMD vectors."""

import math

from numba import njit

from optuna_probenas.ops.jit import Vector
from optuna_probenas.ops.simd import exp2, select_greater, splat

# A kernel takes an activation as one of these integer codes.
IDENTITY = 0
RELU = 1
RELU6 = 2
HARDSWISH = 3
SWISH = 4
ACTIVATION_CODES = {
    "none": IDENTITY,
    "relu": RELU,
    "relu6": RELU6,
    "hardswish": HARDSWISH,
    "swish": SWISH,
}

_NEGATIVE_LOG2_E = -1 / math.log(2)


@njit(inline="always")
def _clamp(x: Vector, max_value: float) -> Vector:
    """Clamp `x` to [0, max_value]. The order of the operands propagates NaN."""
    x = select_greater(splat(0), x, splat(0), x)
    return select_greater(x, splat(max_value), splat(max_value), x)


@njit(inline="always")
def _compute_sigmoid(x: Vector) -> Vector:
    return splat(1) / (splat(1) + exp2(x * splat(_NEGATIVE_LOG2_E)))


@njit
def apply_activation(x: Vector, activation: int) -> Vector:
    """Apply the activation that has the code `activation` to `x`."""
    if activation == IDENTITY:
        return x
    if activation == HARDSWISH:
        return x * _clamp(x * splat(1 / 6) + splat(0.5), 1)
    if activation == SWISH:
        return x * _compute_sigmoid(x)
    return _clamp(x, 6 if activation == RELU6 else math.inf)


@njit
def compute_derivative(x: Vector, activation: int) -> Vector:
    """Compute the derivative of an activation at its input `x`.

    For the identity, ReLU and ReLU6, passing the activation's output gives the same result.
    """
    zero = splat(0)
    one = splat(1)
    if activation == IDENTITY:
        return one
    if activation == HARDSWISH:
        ramp = select_greater(x, splat(-3), x * splat(1 / 3) + splat(0.5), zero)
        return select_greater(splat(3), x, ramp, one)
    if activation == SWISH:
        sigmoid = _compute_sigmoid(x)
        return sigmoid * (one + x * (one - sigmoid))
    unsaturated = select_greater(splat(6 if activation == RELU6 else math.inf), x, one, zero)
    return select_greater(x, zero, unsaturated, zero)
