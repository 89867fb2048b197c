"""The stages that cross superblock edges: the post-filter between superblocks, restoration, noise and pixel output.

They run after each superblock row, while it is in the cache, and lag FILTER_RADIUS rows behind it.
"""

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import load, store
from svdcodec.layouts.patches.decoder.buffers import FILTER_RADIUS, FIXED_POINT_ROW_COUNT, ROW_PADDING, ReconBuffers
from svdcodec.layouts.patches.decoder.lapped_transform import filter_superblock_edges
from svdcodec.layouts.patches.decoder.noise import NoiseParams, add_noise_rows
from svdcodec.layouts.patches.decoder.pixels import PixelOutput, average_cells, write_pixel_row
from svdcodec.layouts.patches.decoder.restoration import (
    FILTER_CELL_SIZE,
    FIXED_POINT_MARGIN,
    TAP_RADIUS,
    convert_to_fixed_point,
    restore_cell_row,
)
from svdcodec.layouts.patches.decoder.tables import ReconTables
from svdcodec.layouts.patches.syntax.tile import get_component_class

_COPY_LANES = 32


@inline
def carry_rows(array: Array, plane_index: int, row_count: int) -> None:
    """Move the `row_count` rows from row 32 of array[plane_index] to its top."""
    _, height, stride = array.shape
    origin = plane_index * height * stride
    for offset in range(origin, origin + row_count * stride, _COPY_LANES):
        store(array, offset, load(array, offset + SUPERBLOCK_SIZE * stride, _COPY_LANES))


@inline
def _restore_rows(
    buffers: ReconBuffers, component: int, origin: int, y: int, top: int, bottom: int, weights: Array
) -> None:
    """Restore the rows from `top` to `bottom`, which the superblock row at `y` completes. Row 0 is at `origin`."""
    planes = buffers.planes
    samples = buffers.fixed_point_samples
    _, row_count, column_count = buffers.filter_strengths.shape
    stride = planes.shape[2]
    sample_stride = samples.shape[2]
    first_sample_row = y - FILTER_RADIUS - TAP_RADIUS
    sample_origin = (component * FIXED_POINT_ROW_COUNT - first_sample_row) * sample_stride
    carry_rows(samples, component, 2 * TAP_RADIUS)
    margin = TAP_RADIUS + FILTER_CELL_SIZE - 1  # `top` and `bottom` may cut cells
    first_new_row = max(first_sample_row + 2 * TAP_RADIUS, top - margin)
    for row in range(first_new_row, min(first_sample_row + FIXED_POINT_ROW_COUNT, bottom + margin)):
        source_row = min(max(row, 0), SUPERBLOCK_SIZE * row_count - 1)
        row_offset = sample_origin + row * sample_stride
        convert_to_fixed_point(planes, origin + source_row * stride, stride - ROW_PADDING, samples, row_offset)
    for row in range(top & -FILTER_CELL_SIZE, bottom, FILTER_CELL_SIZE):
        restore_cell_row(
            samples,
            sample_origin + row * sample_stride + FIXED_POINT_MARGIN,
            planes,
            (origin + row * stride, stride),
            buffers.filter_strengths,
            (component * row_count + row // SUPERBLOCK_SIZE) * column_count,
            get_component_class(component),
            weights,
            buffers.restoration_scratch,
        )


@inline
def postprocess_superblock_row(
    buffers: ReconBuffers,
    origin: int,
    y: int,
    tables: ReconTables,
    noise: NoiseParams,
    window: Rect,
    output: PixelOutput,
) -> None:
    """Post-filter the superblock row at `y`, and finish the rows of `window` that this completes.

    `origin` is the offset that row 0 has in the first plane. A last call, with `y` at the bottom, finishes the rest.
    """
    planes = buffers.planes
    component_count, plane_height, stride = planes.shape
    top = max(y - FILTER_RADIUS, window.top)
    bottom = min(y + SUPERBLOCK_SIZE - FILTER_RADIUS, window.bottom)
    for component in range(component_count):
        plane_origin = origin + component * plane_height * stride
        if y < SUPERBLOCK_SIZE * buffers.filter_strengths.shape[1]:
            offset = plane_origin + y * stride
            filter_superblock_edges(planes, offset, stride, stride - ROW_PADDING, y > 0, tables.postfilter_taps)
        if component < len(buffers.fixed_point_samples):
            _restore_rows(buffers, component, plane_origin, y, top, bottom, tables.restoration_weights)
    add_noise_rows(planes, origin, top, bottom, buffers.noise_levels, noise)
    if output.pixels.size:
        factor = output.factor
        width = window.right - window.left
        for output_row in range((top - window.top) // factor, (bottom - window.top + factor - 1) // factor):
            offset = origin + (window.top + output_row * factor) * stride + window.left
            if factor > 1:
                average_cells(planes, offset, width, factor)
            write_pixel_row(planes, offset, (width + factor - 1) // factor, output, output_row)
