"""A sequential JPEG of some of an image's stripes, so that a region does not decode the others."""

import struct

import numpy as np

from svdcodec.format.jpeg_markers import END_OF_IMAGE, START_OF_IMAGE, Marker, build_segment
from svdcodec.layouts.jpeg.markers import (
    AC_TABLE_CLASS,
    COEFFICIENT_COUNT,
    Frame,
    JpegStructure,
    Scan,
    iter_leading_segments,
    serialize_frame,
)
from svdcodec.layouts.jpeg.restore import ModelledImage
from svdcodec.layouts.jpeg.scan_state import MAX_CODE_LENGTH, ZERO_RUN_SYMBOL
from svdcodec.layouts.jpeg.scan_writer import MAX_BLOCK_BYTES, ScanWriter
from svdcodec.layouts.jpeg.stripes import count_scan_blocks


def _build_flat_table(symbols: list[int]) -> bytes:
    """Return a Huffman table whose codes all have 8 bits."""
    return bytes(len(symbols) * (length == 8) for length in range(1, MAX_CODE_LENGTH + 1)) + bytes(symbols)


# The image's own tables may lack the symbol of the first DC difference. These have one for any coefficient.
_DC_TABLE = _build_flat_table(list(range(13)))
_AC_TABLE = _build_flat_table([0, ZERO_RUN_SYMBOL, *(run << 4 | size for run in range(16) for size in range(1, 12))])


def can_excerpt(structure: JpegStructure) -> bool:
    """Return whether a sequential copy decodes to the same pixels.

    It does not if a progression is incomplete, because libjpeg then smooths the blocks.
    """
    components = structure.frame.components
    is_complete = np.zeros((len(components), COEFFICIENT_COUNT), bool)
    for scan in structure.scans:
        is_complete[scan.component_indices, scan.spectral_start : scan.spectral_end + 1] = scan.point_transform == 0
    return bool(is_complete.all()) and len({component.identifier for component in components}) == len(components)


def _build_leading_segments(image: ModelledImage, frame: Frame) -> list[bytes]:
    segments = [START_OF_IMAGE]
    for segment in iter_leading_segments(image.record.markers):
        if segment.marker in (Marker.APP0, Marker.APP14):  # JFIF and Adobe, which select the colour transform
            segments.append(build_segment(segment.marker, segment.payload))
    for index, quant_table in enumerate(image.structure.quant_tables):
        segments.append(build_segment(Marker.DQT, struct.pack(">B64H", 16 + index, *quant_table)))
    tables = bytes([0]) + _DC_TABLE + bytes([AC_TABLE_CLASS]) + _AC_TABLE
    return [*segments, serialize_frame(frame), build_segment(Marker.DHT, tables)]


def build_excerpt(image: ModelledImage, stripe_indices: range) -> bytes:
    """Return a JPEG of the stripes, with one scan for each component."""
    source_frame = image.structure.frame
    frame = source_frame._replace(
        marker=Marker.SOF_EXTENDED,
        height=sum(image.stripes[index].height for index in stripe_indices),
        components=tuple(
            component._replace(quant_table_index=index) for index, component in enumerate(source_frame.components)
        ),
    )
    writers = [
        ScanWriter(
            frame, Scan((index,), (_DC_TABLE, _AC_TABLE)), np.zeros(count_scan_blocks(frame, (index,)), np.uint8)
        )
        for index in range(len(frame.components))
    ]
    pieces = _build_leading_segments(image, frame)
    all_scan_pieces = image.write_scans(writers, stripe_indices, 2 * MAX_BLOCK_BYTES * frame.block_count)
    for component, scan_pieces in zip(frame.components, all_scan_pieces, strict=True):
        scan_header = bytes([1, component.identifier, 0, 0, COEFFICIENT_COUNT - 1, 0])
        pieces += [build_segment(Marker.SOS, scan_header), *scan_pieces]
    return b"".join([*pieces, END_OF_IMAGE])
