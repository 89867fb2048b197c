"""From a row of the components to interleaved 8-bit pixels."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import (
    bitcast_to_bytes,
    bitcast_to_int32,
    clamp,
    load,
    load_scalar,
    make_shuffle,
    splat,
    store,
    to_int32,
)

_LANES = 32
_OPAQUE_ALPHA = -(1 << 24)
"""255 in the top byte of an int32."""
_ROUNDING_OFFSET = 2.0**23
"""Adding this to a float32 rounds it to an integer, which is then in the low bits."""
_ROUNDING_BITS = int(np.float32(_ROUNDING_OFFSET).view(np.int32))

_drop_fourth_bytes = make_shuffle(lambda count: (lane for lane in range(count) if lane % 4 < 3))
_select_even = make_shuffle(lambda count: range(0, count, 2))
_select_odd = make_shuffle(lambda count: range(1, count, 2))


class PixelOutput(NamedTuple):
    band_matrix: Array
    """float32 [band, component]"""
    pixels: Array
    """uint8 [row, column, 1, 3 or 4]. A fourth byte that no band fills is 255."""
    offset: int
    """The flat index in `pixels` of the first pixel to write."""
    factor: int
    """1, or 2 or 4 to average cells of that size."""
    tail: Array
    """Scratch for a row's last, incomplete vector of pixels."""


def create_pixel_output(band_matrix: Array, pixels: Array, offset: int, factor: int = 1) -> PixelOutput:
    return PixelOutput(band_matrix, pixels, offset, factor, np.empty((1, _LANES, 4), np.uint8))


NO_PIXEL_OUTPUT = create_pixel_output(np.empty((0, 0), np.float32), np.empty((0, 0, 0), np.uint8), 0)


@inline
def average_cells(planes: Array, offset: int, width: int, factor: int) -> None:
    """In each plane, replace the start of the row at `offset` with the means of the cells that begin in that row."""
    component_count, height, stride = planes.shape
    for component in range(component_count):
        row_offset = offset + component * height * stride
        for x in range(0, width, _LANES):
            sums = load(planes, row_offset + x, _LANES)
            for y in range(1, factor):
                sums += load(planes, row_offset + y * stride + x, _LANES)
            pair_sums = _select_even(sums, sums) + _select_odd(sums, sums)
            if factor == 2:
                store(planes, row_offset + (x >> 1), pair_sums * (1 / 4))
            else:
                cell_sums = _select_even(pair_sums, pair_sums) + _select_odd(pair_sums, pair_sums)
                store(planes, row_offset + (x >> 2), cell_sums * (1 / 16))


@inline
def _synthesize_pixels(planes: Array, offset: int, band_matrix: Array, band_count: int, component_count: int) -> Any:
    """Return int32 pixels, with band 0 in the lowest byte."""
    plane_size = planes.shape[1] * planes.shape[2]
    pixels = to_int32(splat(_OPAQUE_ALPHA * (band_count < 4) ^ _ROUNDING_BITS, _LANES))
    for band in range(band_count):
        sums = load(planes, offset, _LANES) * load_scalar(band_matrix, band * component_count)
        for component in range(1, component_count):
            weight = load_scalar(band_matrix, band * component_count + component)
            sums += load(planes, component * plane_size + offset, _LANES) * weight
        pixels = pixels ^ bitcast_to_int32(clamp(sums, 0, 255) + _ROUNDING_OFFSET) << 8 * band
    return pixels


@inline
def _store_pixels(target: Array, offset: int, pixels: Any, pixel_bytes: int) -> None:
    if pixel_bytes == 4:
        store(target, offset, bitcast_to_bytes(pixels))
    elif pixel_bytes == 3:
        store(target, offset, _drop_fourth_bytes(bitcast_to_bytes(pixels), bitcast_to_bytes(pixels)))
    else:
        store(target, offset, pixels)


@inline
def write_pixel_row(planes: Array, offset: int, width: int, output: PixelOutput, output_row: int) -> None:
    """Convert the `width` samples at `offset` in each plane."""
    band_count, component_count = output.band_matrix.shape
    _, output_width, pixel_bytes = output.pixels.shape
    row_offset = output.offset + output_row * output_width * pixel_bytes
    for x in range(0, width, _LANES):
        if band_count == 3 and component_count == 3:  # with constant counts, the loops unroll
            pixels = _synthesize_pixels(planes, offset + x, output.band_matrix, 3, 3)
        else:
            pixels = _synthesize_pixels(planes, offset + x, output.band_matrix, band_count, component_count)
        target_offset = row_offset + x * pixel_bytes
        is_complete = x + _LANES <= width
        _store_pixels(output.pixels if is_complete else output.tail, target_offset * is_complete, pixels, pixel_bytes)
        if not is_complete:
            for index in range((width - x) * pixel_bytes):
                store(output.pixels, target_offset + index, load_scalar(output.tail, index))
