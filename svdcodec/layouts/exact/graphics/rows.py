"""The kernel that codes a tile in raster order, and the copies to and from its pixel buffer."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import load, load_scalar, store, to_int32
from svdcodec.layouts.exact.graphics.contexts import load_int
from svdcodec.layouts.exact.graphics.pixels import code_pixel
from svdcodec.layouts.exact.graphics.predictors import index_reference_pixel
from svdcodec.layouts.exact.graphics.range_coder import CODE_BYTES
from svdcodec.layouts.exact.graphics.runs import code_run_length, count_equal, get_run_context, is_flat
from svdcodec.layouts.exact.graphics.state import MAX_BYTES_PER_PIXEL, PADDING_COLUMNS, Buffers

COLUMN_HASH_MULTIPLIER = 0x2F0B4C47
_BYTE_MASKS = np.repeat(np.array([255, 0], np.uint8), MAX_BYTES_PER_PIXEL)


@inline
def _fill_pixels(pixels: Array, start: int, count: int, pixel: int) -> None:
    for index in range(start, start + count):
        store(pixels, index, pixel)


@inline
def _code_row(state: Any, data: Array, buffers: Buffers, row_start: int, y: int, width: int) -> None:
    pixels = buffers.pixels
    x = 0
    run_length = 0
    while x < width:
        is_after_break = False
        position = row_start + x
        if is_flat(pixels, position, state.stride):
            context = get_run_context(state, buffers, position, x, width, run_length)
            if context.limit:
                west = load_int(pixels, position - 1)
                true_length = count_equal(pixels, position, west, context.limit) if state.is_encoding else 0
                run_length = code_run_length(state, data, true_length, context)
                if not state.is_encoding:
                    _fill_pixels(pixels, position, run_length, west)
                is_after_break = run_length < context.limit
                x += run_length
        if x < width:
            code_pixel(state, data, buffers, row_start + x, x, y, is_after_break)
            x += 1


@inline
def _pad_row_start(pixels: Array, row_start: int, stride: int) -> None:
    _fill_pixels(pixels, row_start - PADDING_COLUMNS, PADDING_COLUMNS, load_int(pixels, row_start - stride))


@inline
def _finish_row(buffers: Buffers, row_start: int, stride: int, width: int) -> None:
    """Pad the end of a row, and add the row to the column hashes."""
    _fill_pixels(buffers.pixels, row_start + width, PADDING_COLUMNS, load_int(buffers.pixels, row_start + width - 1))
    for column in range(0, stride, 8):
        products = to_int32(load(buffers.pixels, row_start - PADDING_COLUMNS + column, 8)) * COLUMN_HASH_MULTIPLIER
        hashes = (load(buffers.column_hashes, column, 8) << 4) + (products ^ products >> 15)
        store(buffers.column_hashes, column, hashes)


@kernel
def index_reference(states: Array, buffers: Buffers, height: int, width: int) -> None:
    """Pad the reference tile, and index its pixels that differ from both their left and their upper neighbour."""
    state = states[0]
    pixels = buffers.pixels
    for y in range(height):
        row_start = state.origin - state.reference_distance + y * state.stride
        _pad_row_start(pixels, row_start, state.stride)
        for position in range(row_start, row_start + width):
            pixel = load_int(pixels, position)
            if pixel != load_int(pixels, position - 1) and pixel != load_int(pixels, position - state.stride):
                index_reference_pixel(state, buffers, position, position - row_start + PADDING_COLUMNS)
        _finish_row(buffers, row_start, state.stride, width)


@kernel
def code_rows(states: Array, data: Array, buffers: Buffers, height: int, width: int) -> None:
    """Encode or decode the tile in buffers.pixels. Stop early once `data` is overrun."""
    state = states[0]
    for y in range(height):
        row_start = state.origin + y * state.stride
        _pad_row_start(buffers.pixels, row_start, state.stride)
        _code_row(state, data, buffers, row_start, y, width)
        _finish_row(buffers, row_start, state.stride, width)
        if state.byte_position >= len(data) + CODE_BYTES:
            return


@kernel
def copy_pixels(
    source: Array, source_step: int, target: Array, target_step: int, height: int, width: int, bytes_per_pixel: int
) -> None:
    """Copy between uint8 arrays [row, byte] whose pixels are `source_step` and `target_step` bytes apart."""
    mask = load(_BYTE_MASKS, MAX_BYTES_PER_PIXEL - bytes_per_pixel, MAX_BYTES_PER_PIXEL)
    word_count = max(width - (MAX_BYTES_PER_PIXEL - 1), 0)  # whole words must not pass the end of a row
    for y in range(height):
        source_start = y * source.shape[1]
        target_start = y * target.shape[1]
        for x in range(word_count):
            word = load(source, source_start + x * source_step, MAX_BYTES_PER_PIXEL)
            store(target, target_start + x * target_step, word & mask)
        for x in range(word_count, width):
            for index in range(bytes_per_pixel):
                byte = load_scalar(source, source_start + x * source_step + index)
                store(target, target_start + x * target_step + index, byte)
