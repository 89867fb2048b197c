"""A SIMD vector for kernels: a fixed number of lanes, with Python's operators.

LLVM maps it to whatever vectors the CPU has. Each lane gets plain IEEE arithmetic, so the bits are the same
everywhere. A scalar operand is cast to the vector's type. Arrays are C-contiguous, and are indexed as if flat.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from svdcodec.kernels.jit import FLOAT32_LANES as FLOAT32_LANES
from svdcodec.kernels.jit import IS_BOUNDS_CHECKED, cgutils, inline

I32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which its annotations do not know


class Vector(types.Type):
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.count = lane_count
        super().__init__(f"Vector({dtype}x{lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(
            manager, vector_type, ir.VectorType(manager.lookup(vector_type.dtype).get_value_type(), vector_type.count)
        )


def _make_index_vector(indices: Any) -> Any:
    indices = list(indices)
    return ir.Constant(ir.VectorType(I32, len(indices)), indices)


def _emit_cast(context: Any, builder: Any, value: Any, source: Any, vector_type: Vector) -> Any:
    target = context.get_value_type(vector_type)
    if not isinstance(source, Vector):
        first = builder.insert_element(target(None), context.cast(builder, value, source, vector_type.dtype), I32(0))
        return builder.shuffle_vector(first, first, _make_index_vector([0] * vector_type.count))
    source_dtype = source.dtype
    target_dtype = vector_type.dtype
    if source_dtype == target_dtype:
        return value
    if isinstance(target_dtype, types.Float):
        return (
            builder.sitofp(value, target) if getattr(source_dtype, "signed", False) else builder.uitofp(value, target)
        )
    if isinstance(source_dtype, types.Float):
        return builder.fptosi(value, target)
    if getattr(source_dtype, "bitwidth", 1) > target_dtype.bitwidth:
        return builder.trunc(value, target)
    return builder.sext(value, target) if getattr(source_dtype, "signed", False) else builder.zext(value, target)


def _emit_llvm_call(builder: Any, name: str, result: Any, value: Any) -> Any:
    llvm_type = value.type
    suffix = (
        f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
        if isinstance(llvm_type, ir.VectorType)
        else str(llvm_type)
    )
    signature = ir.FunctionType(result, [llvm_type])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), [value])


# ---- memory -----------------------------------------------------------------------------------


def _emit_address(context: Any, builder: Any, signature: Any, args: Any, lane_count: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if IS_BOUNDS_CHECKED:
        for end in (index, builder.add(index, index.type(lane_count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.gep(array.data, [index], inbounds=True)


def _is_flat_indexable(array: Any, index: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and isinstance(index, types.Integer)


@intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """array.flat[index], without the test for a negative index."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, args, 1))

    return (array.dtype(array, index), generate_code) if _is_flat_indexable(array, index) else None


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` is a constant lane count, or a vector that has as many lanes as the result."""
    if not (_is_flat_indexable(array, index) and isinstance(lanes, types.IntegerLiteral | Vector)):
        return None
    vector_type = Vector(array.dtype, lanes.count if isinstance(lanes, Vector) else lanes.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, signature, args, vector_type.count)
        return builder.load(builder.bitcast(address, context.get_value_type(vector_type).as_pointer()), align=1)

    return vector_type(array, types.intp, lanes), generate_code


@intrinsic
def view_as_int32(_: Any, array: Any) -> Any:
    """array.view(np.int32) for float32, which compiles at once."""
    result = array.copy(dtype=types.int32)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        view = context.make_array(result)(context, builder)
        for field in ("meminfo", "parent", "nitems", "itemsize", "shape", "strides"):
            setattr(view, field, getattr(source, field))
        view.data = builder.bitcast(source.data, view.data.type)
        return view._getvalue()

    return (result(array), generate_code) if array.dtype == types.float32 else None


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """array.flat[indices], for a vector of indices."""
    vector_type = Vector(array.dtype, indices.count)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out = context.get_value_type(vector_type)(None)
        scalar_signature = vector_type(array, indices.dtype)
        for i in map(I32, range(vector_type.count)):
            address = _emit_address(
                context, builder, scalar_signature, (args[0], builder.extract_element(args[1], i)), 1
            )
            out = builder.insert_element(out, builder.load(address), i)
        return out

    return vector_type(array, indices), generate_code


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring array.flat[index] into the cache. Any index is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        address = builder.bitcast(address, cgutils.voidptr_t)
        llvm_type = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        builder.call(
            cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.prefetch.p0"),
            [address, I32(0), I32(3), I32(1)],
        )

    return types.none(array, types.intp), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes or one scalar, cast to the array's type."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if isinstance(value, Vector):
            vector = _emit_cast(context, builder, args[2], value, Vector(array.dtype, value.count))
            address = _emit_address(context, builder, signature, args, value.count)
            builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)
        else:
            scalar = context.cast(builder, args[2], value, array.dtype)
            builder.store(scalar, _emit_address(context, builder, signature, args, 1))

    return (types.none(array, types.intp, value), generate_code) if _is_flat_indexable(array, index) else None


# ---- lane by lane -----------------------------------------------------------------------------


def _register_binary(function: Any, on_floats: Any, on_integers: Any, is_comparison: bool = False) -> None:
    def get_vector_type(a: Any, b: Any) -> Any:
        return a if isinstance(a, Vector) else b

    @type_callable(function)
    def create_typer(_: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector_type = get_vector_type(a, b)
            if not isinstance(vector_type, Vector):
                return None
            return Vector(types.boolean, vector_type.count) if is_comparison else vector_type

        return typer

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = get_vector_type(*signature.args)
        a, b = (_emit_cast(context, builder, *pair, vector_type) for pair in zip(args, signature.args, strict=True))
        return (on_floats if isinstance(vector_type.dtype, types.Float) else on_integers)(builder, a, b)

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *pair)(generate_code)


def _make_comparisons(symbol: str) -> tuple[Any, Any]:
    return (lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)), (
        lambda builder, a, b: builder.icmp_signed(symbol, a, b)
    )


def _make_selection(compare: Any) -> Any:
    return lambda builder, a, b: builder.select(compare(builder, a, b), a, b)


_IR = ir.IRBuilder
for _function, _on_floats, _on_integers in (
    (operator.add, _IR.fadd, _IR.add),
    (operator.iadd, _IR.fadd, _IR.add),
    (operator.sub, _IR.fsub, _IR.sub),
    (operator.mul, _IR.fmul, _IR.mul),
    (operator.truediv, _IR.fdiv, None),
    (operator.and_, None, _IR.and_),
    (operator.or_, None, _IR.or_),
    (operator.xor, None, _IR.xor),
    (operator.lshift, None, _IR.shl),
    (operator.rshift, None, _IR.ashr),
):
    _register_binary(_function, _on_floats, _on_integers)
for _function, _symbol in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.eq, "==")):
    _register_binary(_function, *_make_comparisons(_symbol), is_comparison=True)


def minimum(a: Any, b: Any) -> Any:
    """a if a < b else b, so a NaN in `a` gives b."""
    raise NotImplementedError("only kernels can call this")


def maximum(a: Any, b: Any) -> Any:
    """a if a > b else b, so a NaN in `a` gives b."""
    raise NotImplementedError("only kernels can call this")


_register_binary(minimum, *map(_make_selection, _make_comparisons("<")))
_register_binary(maximum, *map(_make_selection, _make_comparisons(">")))


@inline
def clamp(values: Any, lower: Any, upper: Any) -> Any:
    """Limit lanes to [lower, upper]. NaN becomes `lower`."""
    return minimum(maximum(values, lower), upper)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    vector_type = a if isinstance(a, Vector) else b if isinstance(b, Vector) else Vector(types.float32, mask.count)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        yes, no = (
            _emit_cast(context, builder, args[1], a, vector_type),
            _emit_cast(context, builder, args[2], b, vector_type),
        )
        return builder.select(args[0], yes, no)

    return vector_type(mask, a, b), generate_code


@intrinsic
def select_unpredictable(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """a if condition else b, for integers, without a branch."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        selection = builder.select(*args)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    return types.int64(types.boolean, types.int64, types.int64), generate_code


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lane_count: Any) -> Any:
    """One number in every lane, as float32."""
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector_type = Vector(types.float32, lane_count.literal_value)
    return vector_type(value, lane_count), lambda context, builder, _, args: _emit_cast(
        context, builder, args[0], value, vector_type
    )


@intrinsic(prefer_literal=True)
def create_zeros(_: Any, array: Any, lane_count: Any) -> Any:
    """Return a vector of zeros of the array's type."""
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector_type = Vector(array.dtype, lane_count.literal_value)
    return vector_type(array, lane_count), lambda context, *_: context.get_value_type(vector_type)(None)


def _make_conversion(dtype: Any, is_bitcast: bool = False) -> Any:
    @intrinsic
    def convert(_: Any, value: Any) -> Any:
        result = Vector(dtype, value.count) if isinstance(value, Vector) else dtype

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if is_bitcast:
                return builder.bitcast(args[0], context.get_value_type(result))
            return _emit_cast(context, builder, args[0], value, result)

        return result(value), generate_code

    return convert


@intrinsic
def cast_like(_: Any, value: Any, template: Any) -> Any:
    """Convert a scalar or a vector to the type of the vector `template`."""
    return template(value, template), lambda context, builder, _, args: _emit_cast(
        context, builder, args[0], value, template
    )


def _make_unary(name: str) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        return value(value), lambda _, builder, __, args: _emit_llvm_call(builder, name, args[0].type, args[0])

    return apply


to_float32, to_int32, to_int16 = map(_make_conversion, (types.float32, types.int32, types.int16))
bitcast_to_int32, bitcast_to_float32 = (
    _make_conversion(types.int32, is_bitcast=True),
    _make_conversion(types.float32, is_bitcast=True),
)
absolute, sqrt, rint = map(_make_unary, ("fabs", "sqrt", "rint"))


@inline
def approximate_log2(x: Any) -> Any:
    """Exact at the powers of two, and linear between them."""
    return to_float32(bitcast_to_int32(x) - (127 << 23)) * 2.0**-23


# ---- across lanes -----------------------------------------------------------------------------


def make_shuffle(pattern: Callable[[int], Any]) -> Any:
    """A function of (a, b) whose result takes the lanes `pattern(count)` from a followed by b."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        order = list(pattern(a.count))
        return Vector(a.dtype, len(order))(a, b), lambda _, builder, __, args: builder.shuffle_vector(
            *args, _make_index_vector(order)
        )

    return apply


def make_lane_swap(mask: int) -> Any:
    """Return a shuffle that exchanges the lanes whose indices differ by the bits of `mask`."""
    return make_shuffle(lambda count: (lane ^ mask for lane in range(count)))


concatenate = make_shuffle(lambda count: range(2 * count))
take_low_half = make_shuffle(lambda count: range(count // 2))
take_high_half = make_shuffle(lambda count: range(count // 2, count))


@intrinsic
def bitcast_to_bytes(_: Any, integers: Any) -> Any:
    """int32 lanes as four times as many bytes, the lowest first."""
    vector_type = Vector(types.uint8, 4 * integers.count)
    return vector_type(integers), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(vector_type)
    )


@intrinsic
def extract_lane(_: Any, value: Any, index: Any) -> Any:
    return value.dtype(value, types.intp), lambda _, builder, __, args: builder.extract_element(*args)


def _make_mask_counter(emit_count: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def count(_: Any, mask: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            bit_vector = args[0]
            if FLOAT32_LANES < 16:  # without mask registers, two bits a lane are much quicker to get than one
                words = builder.sext(bit_vector, ir.VectorType(ir.IntType(16), mask.count))
                halves = builder.bitcast(words, ir.VectorType(ir.IntType(8), 2 * mask.count))
                bit_vector = builder.icmp_signed("<", halves, halves.type(None))
            bits = builder.bitcast(bit_vector, ir.IntType(bit_vector.type.count))
            bit_count = builder.zext(emit_count(builder, bits), ir.IntType(64))
            return builder.lshr(bit_count, bit_count.type(bit_vector.type.count // mask.count - 1), flags=["exact"])

        return types.int64(mask), generate_code

    return count


count_true = _make_mask_counter(lambda builder, bits: _emit_llvm_call(builder, "ctpop", bits.type, bits))
find_first_true = _make_mask_counter(lambda builder, bits: builder.cttz(bits, cgutils.false_bit))
"""The index of the first true lane, or else the lane count."""


@intrinsic
def to_bitmask(_: Any, mask: Any) -> Any:
    """Up to 64 boolean lanes as the bits of one integer, the first lane lowest."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate_code


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def get_bit_length(_: Any, value: Any) -> Any:
    """`int.bit_length` of a non-negative int64; 64 for a negative one."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(64), builder.ctlz(args[0], cgutils.false_bit))

    return types.int64(types.int64), generate_code


@intrinsic
def reduce_max(_: Any, integers: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_llvm_call(builder, "vector.reduce.smax", args[0].type.element, args[0])

    return integers.dtype(integers), generate_code


@intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """The sum of float lanes, by adding the upper half to the lower until one is left."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while n := sums.type.count // 2:
            sums = builder.fadd(
                *(builder.shuffle_vector(sums, sums, _make_index_vector(range(i, i + n))) for i in (0, n))
            )
        return builder.extract_element(sums, I32(0))

    return value.dtype(value), generate_code
