"""From a `jpeg` file to the bytes of its JPEG."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect
from svdcodec.base.text import Option, OptionMessage
from svdcodec.entropy.batch_coder import check_batch_decoder_end, create_batch_decoder
from svdcodec.errors import CorruptFileError, ImageTooLargeError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, decompress_bytes
from svdcodec.format.container import Section, SectionType, SvdiFile
from svdcodec.format.header import BYTES_PER_COUNTED_PIXEL
from svdcodec.layouts.jpeg.batch_context import create_batch_context, create_trace
from svdcodec.layouts.jpeg.coefficients import code_stripe, get_component_models
from svdcodec.layouts.jpeg.markers import MAX_BLOCKS_PER_BYTE, UnsupportedJpegError, parse_structure
from svdcodec.layouts.jpeg.model import MODEL_NUMBER
from svdcodec.layouts.jpeg.pipeline import run_pipeline
from svdcodec.layouts.jpeg.records import (
    MAX_RECORD_BYTES,
    Deviations,
    ImageRecord,
    PartType,
    parse_record,
    read_primary_record,
)
from svdcodec.layouts.jpeg.scan_writer import ScanWriter
from svdcodec.layouts.jpeg.stripes import count_scan_blocks, split_frame


def _expand_deviations(deviations: Deviations, block_count: int) -> Array:
    if len(deviations.values) and deviations.block_indices[-1] >= block_count:
        raise CorruptFileError(f"a deviation is at block {deviations.block_indices[-1]} of a scan of {block_count}")
    expanded = np.zeros(block_count, np.uint8)
    expanded[deviations.block_indices] = deviations.values
    return expanded


class ModelledImage:
    """The primary image or an embedded one, with its coefficients still coded."""

    def __init__(self, record: ImageRecord, read_stream: Callable[[int], bytes], thread_count: int) -> None:
        """`read_stream` takes a stripe index. It is called once for each stripe that is decoded, in order."""
        self.record = record
        self.read_stream = read_stream
        self.thread_count = thread_count
        try:
            self.structure = parse_structure(record.markers)
            self.stripes = split_frame(self.structure.frame, record.stripe_mcu_rows)
        except UnsupportedJpegError as error:
            raise CorruptFileError(f"its JPEG markers are invalid: {error}") from None
        block_count = self.structure.frame.block_count
        if block_count > MAX_BLOCKS_PER_BYTE * record.size:
            raise CorruptFileError(f"a JPEG of {record.size:,} bytes cannot have {block_count:,} blocks")
        if len(record.deviations) != len(self.structure.scans):
            raise CorruptFileError(
                f"it has deviations for {len(record.deviations)} of {len(self.structure.scans)} scans"
            )
        self.models = get_component_models(self.structure, record.weight_deltas)

    def write_scans(self, writers: Sequence[ScanWriter], stripe_indices: range, max_size: int) -> list[list[bytes]]:
        """Decode the stripes, and return the pieces of scan data that each writer makes of them."""
        pieces = [list[bytes]() for _ in writers]

        def decode_stripe(index: int, stream: bytes) -> Array:
            context = create_batch_context(create_batch_decoder(stream), create_trace(0))
            coefficients = code_stripe(context, self.stripes[stripe_indices[index]], self.models)
            check_batch_decoder_end(context.coder)
            return coefficients

        def write_stripe(index: int, coefficients: Array) -> None:
            nonlocal max_size
            for writer, scan_pieces in zip(writers, pieces, strict=True):
                scan_pieces.append(writer.write_stripe(self.stripes[stripe_indices[index]], coefficients))
                max_size -= len(scan_pieces[-1])
                if max_size < 0:
                    raise CorruptFileError("its JPEG scans are longer than the declared size")

        def read_stream(index: int) -> bytes:
            return self.read_stream(stripe_indices[index])

        run_pipeline(len(stripe_indices), read_stream, decode_stripe, write_stripe, self.thread_count)
        return pieces

    def restore_pieces(self) -> list[bytes]:
        """Return the image's original bytes."""
        frame = self.structure.frame
        scans = self.structure.scans
        writers = [
            ScanWriter(frame, scan, _expand_deviations(deviations, count_scan_blocks(frame, scan.component_indices)))
            for scan, deviations in zip(scans, self.record.deviations, strict=True)
        ]
        pieces = []
        start = 0
        all_scan_pieces = self.write_scans(writers, range(len(self.stripes)), self.record.size)
        for scan, scan_pieces in zip(scans, all_scan_pieces, strict=True):
            pieces += [self.record.markers[start : scan.data_start], *scan_pieces]
            start = scan.data_start
        return [*pieces, self.record.markers[start:]]


def _join_checked(pieces: list[bytes], record: ImageRecord) -> bytes:
    data = b"".join(pieces)
    if len(data) != record.size or zlib.crc32(data) != record.checksum:
        raise CorruptFileError("the restored JPEG does not have the declared size and checksum")
    return data


class JpegFile:
    """An open `jpeg` file."""

    def __init__(self, file: SvdiFile, max_pixels: int, thread_count: int) -> None:
        """`max_pixels` limits each modelled image, and the JPEG's size."""
        if file.header.model != MODEL_NUMBER:
            raise NewerFormatError(f"JPEG model {file.header.model}")
        self.file = file
        self.max_pixels = max_pixels
        self.thread_count = thread_count
        self.record = read_primary_record(file)
        self.sections = file.find_sections(SectionType.JPEG)[1:]
        self.image = self._open_primary_image() if self.record.stripe_mcu_rows else None
        """None if the JPEG is stored."""

    def _open_primary_image(self) -> ModelledImage:
        file, sections = self.file, self.sections  # a closure over self would be a reference cycle
        header = file.header
        image = ModelledImage(self.record, lambda index: file.read_chunk(sections[index]), self.thread_count)
        frame = image.structure.frame
        if (frame.width, frame.height, len(frame.components)) != (header.width, header.height, header.channels):
            raise CorruptFileError(f"its JPEG frame of {frame.width}x{frame.height} does not match its header")
        if len(self.sections) < len(image.stripes):
            raise CorruptFileError(f"it has {len(self.sections)} chunks for {len(image.stripes)} stripes")
        return image

    def _restore_embedded_image(self, reader: ByteReader, max_size: int) -> bytes:
        record = parse_record(reader.read_length_prefixed())
        if record.stripe_mcu_rows == 0 or record.size > max_size:
            raise CorruptFileError(f"an embedded JPEG has no stripes, or its size {record.size:,} is too large")
        image = ModelledImage(record, lambda _: reader.read_length_prefixed(), self.thread_count)
        frame = image.structure.frame
        self.file.header.check_pixel_count(Rect(0, 0, frame.width, frame.height), self.max_pixels)
        pieces = image.restore_pieces()
        reader.check_end()
        return _join_checked(pieces, record)

    def _restore_part(self, section: Section, max_size: int) -> bytes:
        reader = ByteReader(self.file.read_chunk(section), "a part of the JPEG's trailer")
        part_type = reader.read_varint()
        if part_type == PartType.BYTES:
            return decompress_bytes(reader.read_remaining(), max_size, reader.name)
        if part_type == PartType.IMAGE:
            return self._restore_embedded_image(reader, max_size)
        raise NewerFormatError(f"a JPEG part of type {part_type}")

    def _check_limits(self) -> None:
        if self.image:
            self.file.header.check_pixel_count(self.file.header.rect, self.max_pixels)
        required_max_pixels = -(-self.record.size // BYTES_PER_COUNTED_PIXEL)
        if self.record.size > MAX_RECORD_BYTES and required_max_pixels > self.max_pixels:
            raise ImageTooLargeError(
                OptionMessage(
                    t"the JPEG has {self.record.size:,} bytes, which is over the limit; "
                    t"if you trust the file, pass {Option('max_pixels', required_max_pixels)}"
                )
            )

    def restore_all(self) -> bytes:
        """Return the JPEG file's bytes."""
        self._check_limits()
        pieces = self.image.restore_pieces() if self.image else [self.record.markers]
        remaining_size = self.record.size - sum(map(len, pieces))
        for section in self.sections[len(self.image.stripes) if self.image else 0 :]:
            pieces.append(self._restore_part(section, remaining_size))
            remaining_size -= len(pieces[-1])
        return _join_checked(pieces, self.record)

    def restore_primary(self) -> bytes:
        """Return enough of the JPEG file to decode its primary image."""
        if self.image is None or len(self.sections) == len(self.image.stripes):
            return self.restore_all()
        self._check_limits()
        return b"".join(self.image.restore_pieces())
