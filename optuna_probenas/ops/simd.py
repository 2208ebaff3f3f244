"""A SIMD vector of 16 float32 values for Numba, with its intrinsics and arithmetic operators.

Numba cannot auto-vectorize a recurrence that contains an `exp`. Kernels written with this type
compile to whichever vector instructions the processor has.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

from optuna_probenas.ops.jit import Array, Vector

LANES = 16

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# A polynomial fitted to 2 ** x on [-0.5, 0.5], highest power first. It is exact at 0.
_EXP2_COEFFICIENTS = (0.00133908674, 0.00966637369, 0.055503571, 0.240223489, 0.693147188, 1.0)
# Lets LLVM contract a multiplication and an addition into a fused multiply-add.
_FMA_FLAGS = ("contract",)

type _Values = Sequence[ir.Value]
# What an `@intrinsic` returns: its signature and its code generator.
type _Intrinsic = tuple[Signature, Callable[..., ir.Value]]


class _VectorType(types.Type):
    """The Numba type of a vector."""


_VECTOR = _VectorType("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Represents a vector as an LLVM `<16 x float>`."""

    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


def _emit_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
) -> ir.Value:
    """Emit a vector pointer to `array[index]`, where those are the first two of `args`."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    components = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    index = [
        context.cast(builder, value, value_type, types.intp) for value, value_type in components
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _FLOAT_VECTOR.as_pointer())


@intrinsic
def load(_: Context, array: types.Type, index: types.Type) -> _Intrinsic:
    """Load the 16 values that start at `array[index]`, without a bounds check."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        pointer = _emit_pointer(context, builder, signature, args)
        return builder.load(pointer, typ=_FLOAT_VECTOR, align=4)

    return _VECTOR(array, index), emit


@intrinsic
def store(_: Context, array: types.Type, index: types.Type, vector: types.Type) -> _Intrinsic:
    """Store `vector` in the 16 values that start at `array[index]`, without a bounds check."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        builder.store(args[2], _emit_pointer(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.void(array, index, vector), emit


@intrinsic
def prefetch(_: Context, array: types.Type, index: types.Type) -> _Intrinsic:
    """Start loading `array[index]` into the L2 cache. An out-of-range index is harmless."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        int32 = ir.IntType(32)
        pointer = _emit_pointer(context, builder, signature, args)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access = int32(0)
        l2_locality = int32(2)
        data_cache = int32(1)
        builder.call(function, [address, read_access, l2_locality, data_cache])
        return context.get_dummy_value()

    return types.void(array, index), emit


@intrinsic
def splat(_: Context, value: types.Type) -> _Intrinsic:
    """Broadcast a scalar to every lane."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        scalar = context.cast(builder, args[0], signature.args[0], types.float32)
        vector = builder.insert_element(_FLOAT_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, _INT_VECTOR(0))

    return _VECTOR(value), emit


@intrinsic
def sum_lanes(_: Context, vector: types.Type) -> _Intrinsic:
    """Add up the lanes with a butterfly reduction."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        sums = args[0]
        for distance in (8, 4, 2, 1):
            shuffle_mask = _INT_VECTOR([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, shuffle_mask))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(vector), emit


@intrinsic
def exp2(_: Context, vector: types.Type) -> _Intrinsic:
    """Compute `2 ** x` to float32 accuracy.

    The integer part of `x` becomes the exponent, and a polynomial evaluates the fractional part.
    """

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        x = args[0]
        for comparison, bound in (("<", -_EXPONENT_BIAS), (">", _EXPONENT_BIAS + 1)):
            limit = _FLOAT_VECTOR(float(bound))
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
        # Adding this constant rounds x, and leaves the biased exponent in the sum's lowest bits.
        rounding_constant = _FLOAT_VECTOR(1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS)
        shifted = builder.fadd(x, rounding_constant)
        fraction = builder.fsub(x, builder.fsub(shifted, rounding_constant))
        power = builder.shl(builder.bitcast(shifted, _INT_VECTOR), _INT_VECTOR(_MANTISSA_BITS))
        polynomial, *coefficients = map(_FLOAT_VECTOR, _EXP2_COEFFICIENTS)
        for coefficient in coefficients:
            product = builder.fmul(polynomial, fraction, flags=_FMA_FLAGS)
            polynomial = builder.fadd(product, coefficient, flags=_FMA_FLAGS)
        return builder.fmul(polynomial, builder.bitcast(power, _FLOAT_VECTOR))

    return _VECTOR(vector), emit


@intrinsic
def select_greater(
    _: Context, left: types.Type, right: types.Type, if_true: types.Type, if_false: types.Type
) -> _Intrinsic:
    """Select `if_true` in the lanes where `left > right`, and `if_false` elsewhere or on NaN."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return _VECTOR(left, right, if_true, if_false), emit


def _register_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    """Compile a binary Python operator on two vectors to the LLVM `instruction`."""

    @intrinsic
    def apply_instruction(_: Context, left: types.Type, right: types.Type) -> _Intrinsic:
        def emit(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
        ) -> ir.Value:
            return getattr(builder, instruction)(*args, flags=_FMA_FLAGS)

        return _VECTOR(left, right), emit

    # Numba requires the same signature as the lambda's, which cannot have annotations.
    @overload(python_operator)
    def get_implementation(left, right):  # type: ignore[no-untyped-def]
        if left == right == _VECTOR:
            return lambda left, right: apply_instruction(left, right)
        return None


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


@njit(inline="always")
def accumulate(array: Array, index: tuple[int, ...], vector: Vector) -> None:
    """Add `vector` to the 16 values that start at `array[index]`."""
    store(array, index, load(array, index) + vector)


@njit(inline="always")
def allocate_vectors(rows: int, columns: int) -> Array:
    """Allocate (rows, columns, 16) zeros, aligned so that no vector spans two cache lines."""
    memory = np.zeros((rows * columns + 1) * LANES, np.float32)
    start = (LANES - np.intp(memory.ctypes.data // 4 % LANES)) % LANES
    return memory[start : start + rows * columns * LANES].reshape(rows, columns, LANES)
