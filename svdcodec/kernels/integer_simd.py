"""Integer vector operations of the network and of the batch coder, as portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types

from svdcodec.kernels.simd import Vector, intrinsic

_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)


def _make_indices(indices: range | list[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices))


def _split_pairs(builder: Any, pairs: Any) -> Any:
    return builder.bitcast(pairs, ir.VectorType(_INT16, 2 * pairs.type.count))


@intrinsic
def broadcast_int32(_: Any, value: Any, template: Any) -> Any:
    """Return the integer `value` in as many int32 lanes as the vector `template` has."""
    result = Vector(types.int32, template.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[0], value, types.int32)
        first = builder.insert_element(context.get_value_type(result)(None), scalar, _INT32(0))
        return builder.shuffle_vector(first, first, _make_indices([0] * result.count))

    return result(value, template), build


def _emit_multiply_add_pairs(builder: Any, args: Any) -> Any:
    half_count = 2 * args[0].type.count
    operands = (builder.sext(_split_pairs(builder, pairs), ir.VectorType(_INT32, half_count)) for pairs in args)
    products = builder.mul(*operands)
    even = builder.shuffle_vector(products, products, _make_indices(range(0, half_count, 2)))
    odd = builder.shuffle_vector(products, products, _make_indices(range(1, half_count, 2)))
    return builder.add(even, odd)


@intrinsic
def multiply_add_pairs(_: Any, a: Any, b: Any) -> Any:
    """Return a.low × b.low + a.high × b.high for int32 lanes that each hold two int16. This is x86's pmaddwd."""
    return a(a, b), lambda _, builder, __, args: _emit_multiply_add_pairs(builder, args)


@intrinsic
def multiply_entries(_: Any, a: Any, b: Any) -> Any:
    """Multiply float32 lanes, or int32 lanes as `multiply_add_pairs` does."""
    if a.dtype == types.float32:
        return a(a, b), lambda _, builder, __, args: builder.fmul(*args)
    return a(a, b), lambda _, builder, __, args: _emit_multiply_add_pairs(builder, args)


@intrinsic
def pack_pairs(_: Any, low: Any, high: Any) -> Any:
    """Return int32 lanes that hold the low 16 bits of `low` and, above them, the low 16 bits of `high`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        return builder.or_(
            builder.and_(args[0], kind([0xFFFF] * low.count)), builder.shl(args[1], kind([16] * low.count))
        )

    return low(low, high), build


@intrinsic
def split_pairs(_: Any, pairs: Any) -> Any:
    """Read int32 lanes as twice as many int16 lanes."""
    return Vector(types.int16, 2 * pairs.count)(pairs), lambda _, builder, __, args: _split_pairs(builder, args[0])


@intrinsic
def join_pairs(_: Any, halves: Any) -> Any:
    """Read int16 lanes as half as many int32 lanes."""
    result = Vector(types.int32, halves.count // 2)
    return result(halves), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))


@intrinsic
def multiply_high(_: Any, a: Any, b: Any) -> Any:
    """Return a × b >> 16 for int16 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(_INT32, a.count)
        products = builder.mul(builder.sext(args[0], wide), builder.sext(args[1], wide))
        return builder.trunc(builder.lshr(products, wide([16] * a.count)), args[0].type)

    return a(a, b), build


@intrinsic
def rectify_pairs(_: Any, pairs: Any) -> Any:
    """Replace each negative int16 in int32 lanes with zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = _split_pairs(builder, args[0])
        zeros = halves.type(None)
        return builder.bitcast(builder.select(builder.icmp_signed(">", halves, zeros), halves, zeros), args[0].type)

    return pairs(pairs), build


@intrinsic
def permute_lanes(_: Any, values: Any, indices: Any) -> Any:
    """Return values[indices[i]] in lane i. Each index must be below the lane count."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0].type(None)
        for lane in map(_INT32, range(values.count)):
            element = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, element, lane)
        return result

    return values(values, indices), build


@intrinsic
def divide_unsigned(_: Any, dividends: Any, divisors: Any) -> Any:
    """Divide int32 lanes, with `dividends` read as unsigned. Divisors must be positive, and quotients below 2³¹."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # float64 division of 32-bit integers truncates to the exact quotient, and has a vector instruction.
        doubles = ir.VectorType(ir.DoubleType(), dividends.count)
        quotients = builder.fdiv(builder.uitofp(args[0], doubles), builder.sitofp(args[1], doubles))
        return builder.fptosi(quotients, args[0].type)

    return dividends(dividends, divisors), build
