"""Writing a page's samples as Deflate strips or tiles, with the fields that describe them."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ArraySource
from svdcodec.image_io.ifd import ByteOrder, FieldType, IfdWriter, create_field
from svdcodec.image_io.tiff.photometric import SampleLayout
from svdcodec.image_io.tiff.standard_fields import Fields
from svdcodec.image_io.tiff.tags import CONTIGUOUS, PLANAR, Compression, Photometric, SampleFormat, Tag

TILE_SIDE = 256
MIN_TILED_PIXELS = 1 << 22
_STRIP_BYTES = 1 << 18
_DEFLATE_LEVEL = 4
_HORIZONTAL_PREDICTOR = 2
_SAMPLE_FORMATS = {"i": SampleFormat.INT, "f": SampleFormat.FLOAT, "c": SampleFormat.COMPLEX_FLOAT}


class PageFormat(NamedTuple):
    height: int
    width: int
    layout: SampleLayout
    is_planar: bool = False
    has_complex_integers: bool = False
    is_for_imagej: bool = False
    """ImageJ reads no tiles, and undoes no predictor under Deflate."""
    is_in_pyramid: bool = False
    """Viewers of pyramids read tiles."""

    @property
    def is_tiled(self) -> bool:
        is_large = self.height * self.width >= MIN_TILED_PIXELS and min(self.height, self.width) > TILE_SIDE
        return (is_large or self.is_in_pyramid) and not self.is_for_imagej

    @property
    def has_predictor(self) -> bool:
        dtype = self.layout.dtype
        is_whole_integer = dtype.kind in "iu" and self.layout.bit_depth == 8 * dtype.itemsize <= 32
        return is_whole_integer and self.layout.photometric != Photometric.PALETTE and not self.is_for_imagej

    @property
    def segment_height(self) -> int:
        row_bytes = self.width * self.layout.channel_count * self.layout.dtype.itemsize
        return TILE_SIDE if self.is_tiled else min(max(_STRIP_BYTES // row_bytes, 1), self.height)


def write_segments(writer: IfdWriter, page_format: PageFormat, planes: Iterable[ArraySource]) -> Fields:
    """`planes` has one (height, width[, channels]) array, or one (height, width) for each channel if planar."""
    offsets = []
    byte_counts = []
    for plane in planes:
        for segment in _iter_segments(plane, page_format):
            data = zlib.compress(_serialize_segment(segment, page_format, writer.byte_order), _DEFLATE_LEVEL)
            offsets.append(writer.append_bytes(data))
            byte_counts.append(len(data))
    offset_type = FieldType.LONG if offsets[-1] < 1 << 32 else FieldType.LONG8
    is_tiled = page_format.is_tiled
    return _create_format_fields(page_format) | {
        Tag.TILE_OFFSETS if is_tiled else Tag.STRIP_OFFSETS: create_field(offset_type, offsets),
        Tag.TILE_BYTE_COUNTS if is_tiled else Tag.STRIP_BYTE_COUNTS: create_field(FieldType.LONG, byte_counts),
    }


def _iter_segments(plane: ArraySource, page_format: PageFormat) -> Iterable[Array]:
    """Yield (height, width, channels) arrays. A lazy plane is read in blocks of rows, not strip by strip."""
    segment_height = page_format.segment_height
    block_height = segment_height * -(-TILE_SIDE // segment_height)
    for block_top in range(0, page_format.height, block_height):
        block = np.asarray(plane[block_top : block_top + block_height])
        block = block.reshape(len(block), page_format.width, -1)
        if not page_format.is_tiled:
            yield from (block[top : top + segment_height] for top in range(0, len(block), segment_height))
            continue
        for left in range(0, page_format.width, TILE_SIDE):
            tile = block[:, left : left + TILE_SIDE]
            yield np.pad(tile, [(0, TILE_SIDE - tile.shape[0]), (0, TILE_SIDE - tile.shape[1]), (0, 0)])


def _serialize_segment(segment: Array, page_format: PageFormat, byte_order: ByteOrder) -> bytes:
    bit_depth = page_format.layout.bit_depth
    if bit_depth != 8 * segment.itemsize:
        return _pack_bits(segment.reshape(len(segment), -1), bit_depth)
    if page_format.has_complex_integers:
        return np.stack([segment.real, segment.imag], -1).astype(f"{byte_order}i{segment.itemsize // 4}").tobytes()
    if page_format.has_predictor:
        segment = np.diff(segment, axis=1, prepend=segment.dtype.type(0))
    return segment.astype(segment.dtype.newbyteorder(byte_order), copy=False).tobytes()


def _pack_bits(rows: Array, bit_depth: int) -> bytes:
    """Most significant bit first, and each row from a byte boundary."""
    if rows.dtype != bool:
        # Lossy coding may overshoot the largest value.
        values = np.minimum(rows, (1 << bit_depth) - 1).astype(rows.dtype.newbyteorder(">"), order="C")
        bits = np.unpackbits(values.view(np.uint8).reshape(*rows.shape, -1), axis=-1)
        rows = bits[..., -bit_depth:].reshape(len(rows), -1)
    return np.packbits(rows, axis=1).tobytes()


def _create_format_fields(page_format: PageFormat) -> Fields:
    layout = page_format.layout
    bit_depth = layout.bit_depth
    sample_format = _SAMPLE_FORMATS.get(layout.dtype.kind, SampleFormat.UINT)
    if page_format.has_complex_integers:
        bit_depth //= 2
        sample_format = SampleFormat.COMPLEX_INT
    longs = {Tag.IMAGE_WIDTH: page_format.width, Tag.IMAGE_LENGTH: page_format.height}
    if page_format.is_tiled:
        longs |= {Tag.TILE_WIDTH: TILE_SIDE, Tag.TILE_LENGTH: TILE_SIDE}
    else:
        longs[Tag.ROWS_PER_STRIP] = page_format.segment_height
    shorts: dict[int, Sequence[int]] = {
        Tag.BITS_PER_SAMPLE: [bit_depth] * layout.channel_count,
        Tag.COMPRESSION: [Compression.DEFLATE],
        Tag.PHOTOMETRIC: [layout.photometric],
        Tag.SAMPLES_PER_PIXEL: [layout.channel_count],
        Tag.PLANAR_CONFIGURATION: [PLANAR if page_format.is_planar else CONTIGUOUS],
        Tag.PREDICTOR: [_HORIZONTAL_PREDICTOR] * page_format.has_predictor,
        Tag.EXTRA_SAMPLES: list(layout.extra_samples),
        Tag.SAMPLE_FORMAT: [sample_format] * layout.channel_count * (sample_format != SampleFormat.UINT),
        Tag.YCBCR_SUBSAMPLING: [1, 1] * (layout.photometric == Photometric.YCBCR),
    }
    fields: Fields = {tag: create_field(FieldType.LONG, [value]) for tag, value in longs.items()}
    return fields | {tag: create_field(FieldType.SHORT, values) for tag, values in shorts.items() if values}
