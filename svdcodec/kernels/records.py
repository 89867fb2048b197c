"""Access to the elements of structured arrays in kernels."""

from typing import Any

from numba import types

from svdcodec.kernels.jit import IS_BOUNDS_CHECKED, cgutils
from svdcodec.kernels.simd import intrinsic


@intrinsic
def get_record(_: Any, array: Any, index: Any) -> Any:
    """Return a reference to array.flat[index], without the test for a negative index. `array` is C-contiguous."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        descriptor = context.make_array(array)(context, builder, args[0])
        if IS_BOUNDS_CHECKED:
            cgutils.do_boundscheck(context, builder, args[1], descriptor.nitems)
        return context.unpack_value(builder, array.dtype, builder.gep(descriptor.data, [args[1]], inbounds=True))

    return (array.dtype(array, types.intp), generate_code) if array.layout == "C" else None
