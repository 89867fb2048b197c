"""From the bytes of a JPEG file to a `jpeg` file.

An image is modelled only if the decoder's Huffman writer, given the coefficients that a decoder gets, reproduces the
bytes of its scans. Anything else is stored, so no input is refused.
"""

import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.raster import Colour
from svdcodec.format.byte_io import encode_length_prefixed
from svdcodec.format.container import SectionType, serialize_file
from svdcodec.format.header import NO_CHANNEL_AXIS, Header
from svdcodec.format.jpeg_markers import JPEG_SIGNATURE
from svdcodec.layouts.jpeg.coefficients import get_component_models
from svdcodec.layouts.jpeg.markers import (
    FRAME_MARKERS,
    MAX_BLOCKS_PER_BYTE,
    PLACEHOLDER_FRAME,
    Frame,
    JpegStructure,
    UnsupportedJpegError,
    iter_leading_segments,
    parse_frame,
    parse_structure,
)
from svdcodec.layouts.jpeg.model import MODEL_NUMBER, WeightDeltas
from svdcodec.layouts.jpeg.pipeline import run_pipeline
from svdcodec.layouts.jpeg.records import (
    MAX_RECORD_BYTES,
    Deviations,
    ImageRecord,
    PartType,
    compress_part,
    serialize_record,
)
from svdcodec.layouts.jpeg.scan_reader import ScanReader, read_coefficients
from svdcodec.layouts.jpeg.scan_writer import ScanWriter
from svdcodec.layouts.jpeg.stripe_encoder import EncodedStripe, encode_stripe
from svdcodec.layouts.jpeg.stripes import (
    MAX_STRIPE_COUNT,
    MAX_STRIPE_HEIGHT,
    split_frame,
)
lazy from svdcodec.layouts.jpeg.tuning import sample_examples, tune_model

_TUNING_BY_EFFORT = {6: (4_000, 2), 7: (12_000, 3), 8: (30_000, 4), 9: (60_000, 10)}
"""How many batches an image's weights are tuned on, and for how many epochs. Lower efforts do not tune."""
MAX_EMBEDDED_COUNT = 32
_MIN_STRIPE_PIXELS = 1 << 20
_STRIPE_ROW_MULTIPLE = 32
"""So that a wavefront fills a batch in every component."""
_PREFERRED_MAX_STRIPE_BLOCKS = 100_000
"""Each thread's memory is proportional to it."""
_SMALL_FILE_BYTES = 4096
"""Below this, storing can win: a coefficient stream has a fixed cost."""
_COLOURS: dict[int, Colour] = {1: "grey", 3: "rgb", 4: "cmyk"}


class EncodedImage(NamedTuple):
    record_chunk: bytes
    streams: list[bytes]


def _choose_stripe_mcu_rows(frame: Frame) -> int:
    mcu_row_block_count = frame.block_count // frame.mcu_row_count
    row_count = -(-_MIN_STRIPE_PIXELS // (frame.width * frame.mcu_height))
    row_count += -row_count % _STRIPE_ROW_MULTIPLE
    while row_count * mcu_row_block_count > _PREFERRED_MAX_STRIPE_BLOCKS and row_count > 1:
        row_count //= 2
    row_count = max(row_count, -(-frame.mcu_row_count // MAX_STRIPE_COUNT))
    return min(row_count, MAX_STRIPE_HEIGHT // frame.mcu_height)


def _tune_weights(jpeg: bytes, structure: JpegStructure, stripes: list[Frame], effort: int) -> WeightDeltas:
    if effort not in _TUNING_BY_EFFORT:
        return {}
    batch_count, epoch_count = _TUNING_BY_EFFORT[effort]
    models = get_component_models(structure, {})
    readers = [ScanReader(structure.frame, scan, jpeg) for scan in structure.scans]
    samples = []
    for stripe in stripes:
        stripe_batch_count = -(-batch_count * stripe.height // structure.frame.height)
        samples.append(sample_examples(stripe, models, read_coefficients(readers, stripe), stripe_batch_count))
    return tune_model(samples, epoch_count)


class _ImageEncoder:
    """Encodes the scans of one image, and checks each stripe against the source as it goes."""

    def __init__(self, jpeg: bytes, structure: JpegStructure, effort: int) -> None:
        frame = structure.frame
        if frame.block_count > MAX_BLOCKS_PER_BYTE * sum(scan.data_end - scan.data_start for scan in structure.scans):
            raise UnsupportedJpegError(f"the scans are too short for {frame.block_count} blocks")
        self.jpeg = jpeg
        self.stripe_mcu_rows = _choose_stripe_mcu_rows(frame)
        self.stripes = split_frame(frame, self.stripe_mcu_rows)
        self.weight_deltas = _tune_weights(jpeg, structure, self.stripes, effort)
        self.models = get_component_models(structure, self.weight_deltas)
        self.readers = [ScanReader(frame, scan, jpeg) for scan in structure.scans]
        self.writers = [
            ScanWriter(frame, scan, reader.deviations)
            for scan, reader in zip(structure.scans, self.readers, strict=True)
        ]
        self.verified_ends = [scan.data_start for scan in structure.scans]
        """For each scan, the offset up to which the writer has reproduced `jpeg`."""
        self.streams = list[bytes]()

    def read_stripe(self, index: int) -> Array:
        return read_coefficients(self.readers, self.stripes[index])

    def encode_stripe(self, index: int, coefficients: Array) -> EncodedStripe:
        return encode_stripe(self.stripes[index], self.models, coefficients)

    def verify_stripe(self, index: int, encoded: EncodedStripe) -> None:
        for scan_index, writer in enumerate(self.writers):
            scan_bytes = writer.write_stripe(self.stripes[index], encoded.coefficients)
            if not self.jpeg.startswith(scan_bytes, self.verified_ends[scan_index]):
                raise UnsupportedJpegError(f"the writer does not reproduce scan {scan_index} in stripe {index}")
            self.verified_ends[scan_index] += len(scan_bytes)
        self.streams.append(encoded.stream)


def encode_image(
    jpeg: bytes, start: int, end: int, structure: JpegStructure, effort: int, thread_count: int
) -> EncodedImage:
    """Model the image at `start`. Its record has the size and checksum of `jpeg[start:end]`."""
    encoder = _ImageEncoder(jpeg, structure, effort)
    run_pipeline(len(encoder.stripes), encoder.read_stripe, encoder.encode_stripe, encoder.verify_stripe, thread_count)
    gap_starts = [start, *encoder.verified_ends]
    gap_ends = [*(scan.data_start for scan in structure.scans), structure.end]
    markers = b"".join(jpeg[gap_start:gap_end] for gap_start, gap_end in zip(gap_starts, gap_ends, strict=True))
    deviations = []
    for reader in encoder.readers:
        block_indices = np.flatnonzero(reader.deviations)
        deviations.append(Deviations(block_indices, reader.deviations[block_indices]))
    checksum = zlib.crc32(memoryview(jpeg)[start:end])
    record = serialize_record(
        ImageRecord(end - start, checksum, encoder.stripe_mcu_rows, markers, encoder.weight_deltas, deviations)
    )
    if len(record) > MAX_RECORD_BYTES:
        raise UnsupportedJpegError(f"the record takes {len(record)} bytes, over the limit of {MAX_RECORD_BYTES}")
    return EncodedImage(compress_part(record), encoder.streams)


def _store_bytes(data: bytes) -> list[bytes]:
    return [bytes([PartType.BYTES]) + compress_part(data)] if data else []


def _encode_trailer(jpeg: bytes, start: int, effort: int, thread_count: int) -> list[bytes]:
    """Return the chunks of `jpeg[start:]`. Previews, gain maps and further frames in it are modelled."""
    chunks = []
    search_start = start
    for _ in range(MAX_EMBEDDED_COUNT):
        image_start = jpeg.find(JPEG_SIGNATURE, search_start)
        if image_start < 0:
            break
        search_start = image_start + len(JPEG_SIGNATURE)
        with suppress(UnsupportedJpegError):
            structure = parse_structure(jpeg, image_start)
            search_start = structure.end
            image = encode_image(jpeg, image_start, structure.end, structure, effort, thread_count)
            chunk = bytes([PartType.IMAGE]) + b"".join(
                map(encode_length_prefixed, [image.record_chunk, *image.streams])
            )
            if len(chunk) < structure.end - image_start:
                chunks += [*_store_bytes(jpeg[start:image_start]), chunk]
                start = structure.end
    return chunks + _store_bytes(jpeg[start:])


def _store_jpeg(jpeg: bytes) -> list[bytes]:
    """Return the chunks of a JPEG that is not modelled. The first has the segments that hold its metadata."""
    ends = (segment.end for segment in iter_leading_segments(jpeg))
    markers_end = max((end for end in ends if end < MAX_RECORD_BYTES // 2), default=0)
    record = ImageRecord(len(jpeg), zlib.crc32(jpeg), 0, jpeg[:markers_end], {}, [])
    return [compress_part(serialize_record(record)), *_store_bytes(jpeg[markers_end:])]


def build_header(jpeg: bytes) -> Header:
    """A JPEG without a valid frame header is described as one grey pixel."""
    frame = PLACEHOLDER_FRAME
    with suppress(UnsupportedJpegError, StopIteration):
        frame = parse_frame(next(segment for segment in iter_leading_segments(jpeg) if segment.marker in FRAME_MARKERS))
    channel_count = len(frame.components)
    return Header(
        width=frame.width,
        height=frame.height,
        channels=channel_count,
        dtype=np.dtype(np.uint8 if frame.precision <= 8 else np.uint16),
        colour=_COLOURS.get(channel_count, "bands"),
        channel_axis=NO_CHANNEL_AXIS if channel_count == 1 else 2,
        layout="jpeg",
        model=MODEL_NUMBER,
    )


def encode_jpeg_file(jpeg: bytes, effort: int, thread_count: int) -> bytes:
    header = build_header(jpeg)

    def serialize_chunks(chunks: list[bytes]) -> bytes:
        return serialize_file(header, [(SectionType.JPEG, [chunk]) for chunk in chunks])

    try:
        structure = parse_structure(jpeg)
        image = encode_image(jpeg, 0, len(jpeg), structure, effort, thread_count)
    except UnsupportedJpegError:
        return serialize_chunks(_store_jpeg(jpeg))
    trailer_chunks = _encode_trailer(jpeg, structure.end, effort, thread_count)
    modelled = serialize_chunks([image.record_chunk, *image.streams, *trailer_chunks])
    if _SMALL_FILE_BYTES < len(modelled) < len(jpeg):
        return modelled
    return min(modelled, serialize_chunks(_store_jpeg(jpeg)), key=len)
