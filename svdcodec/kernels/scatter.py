"""Moves between scalars and the lanes of a SIMD vector."""

from typing import Any

from numba import types

from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import I32, Vector, extract_lane, intrinsic, store


@intrinsic
def build_vector(_: Any, integers: Any) -> Any:
    """Return the low 32 bits of each member of the tuple `integers`, as int32 lanes."""
    vector_type = Vector(types.int32, len(integers))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(vector_type)(None)
        for lane, member_type in enumerate(integers):
            member = context.cast(builder, builder.extract_value(args[0], lane), member_type, types.int32)
            vector = builder.insert_element(vector, member, I32(lane))
        return vector

    return vector_type(integers), generate_code


@intrinsic
def get_lane_count(_: Any, vector: Any) -> Any:
    return types.int64(vector), lambda context, *_: context.get_constant(types.int64, vector.count)


@inline
def scatter(array: Any, indices: Any, values: Any) -> None:
    """Set array.flat[indices] to `values`, in ascending lane order."""
    for lane in range(get_lane_count(indices)):
        store(array, extract_lane(indices, lane), extract_lane(values, lane))
