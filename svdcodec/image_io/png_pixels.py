"""One PNG image's samples to its IHDR, PLTE, tRNS and IDAT chunks and back."""

import logging
import struct
from collections.abc import Sequence
from enum import IntEnum
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple, Self, cast

import numpy as np
from PIL import Image

from svdcodec.base.extras import require_extra
from svdcodec.base.raster import Raster, get_transparency
from svdcodec.image_io.pillow_decoding import check_pixel_count, decode_still
from svdcodec.image_io.pillow_images import to_pillow
from svdcodec.image_io.png_chunks import Chunk, split_chunks, write_chunks

_COMPRESSION_LEVEL = 2  # at zlib's usual level, writing the PNG takes far longer than decoding its pixels
_MAX_BUFFERED_SIZE = 1 << 26
"""A larger file waits on disk, so that memory does not hold it beside its pixels."""
_HEADER_FORMAT = ">IIBBBBB"

# libpng says this of every interlaced file, and then decodes it rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


class ColourType(IntEnum):
    GREY = 0
    RGB = 2
    PALETTE = 3
    GREY_ALPHA = 4
    RGB_ALPHA = 6


class PngHeader(NamedTuple):
    width: int
    height: int
    bit_depth: int
    colour_type: int
    compression_method: int = 0
    filter_method: int = 0
    interlace_method: int = 0

    @classmethod
    def parse(cls, chunk: Chunk) -> Self:
        if chunk.chunk_type != b"IHDR":
            raise OSError("the PNG is corrupt: its first chunk is not IHDR")
        return cls(*struct.unpack(_HEADER_FORMAT, chunk.body))

    def create_chunk(self) -> Chunk:
        return Chunk(b"IHDR", struct.pack(_HEADER_FORMAT, *self))


class EncodedPixels(NamedTuple):
    header: PngHeader
    colour_chunks: list[Chunk]
    """PLTE and tRNS."""
    data: list[bytes | memoryview]
    """The bodies of the IDAT chunks."""


def create_plain_png(pixels: EncodedPixels) -> BinaryIO:
    """Return a PNG file without metadata, which the libraries cannot refuse for its text or apply to the samples."""
    file = cast(BinaryIO, SpooledTemporaryFile(_MAX_BUFFERED_SIZE))  # noqa: SIM115 (`decode_plain_png` closes it)
    data_chunks = (Chunk(b"IDAT", body) for body in pixels.data)
    write_chunks(file, [pixels.header.create_chunk(), *pixels.colour_chunks, *data_chunks])
    file.seek(0)
    return file


def decode_plain_png(file: BinaryIO, header: PngHeader) -> Raster:
    """Decode and close what `create_plain_png` made. 2- and 4-bit grey is scaled to 8 bits."""
    with file:
        return _decode_samples(file, header)


def _decode_samples(file: BinaryIO, header: PngHeader) -> Raster:
    if header.bit_depth < 16 or header.colour_type == ColourType.GREY:
        return decode_still(file, "PNG")
    check_pixel_count(1, header.width, header.height)
    with Image.open(file, formats=["PNG"]) as image:
        metadata = {key: value for key, value in image.info.items() if key == "transparency"}
    file.seek(0)
    samples = require_extra("imagecodecs", "tiff").png_decode(file.read())
    if header.colour_type == ColourType.RGB:  # libpng adds alpha for a colour key
        return Raster(np.ascontiguousarray(samples[..., :3]), "rgb", metadata=metadata, is_picture=True)
    colour_is_grey = header.colour_type == ColourType.GREY_ALPHA
    return Raster(samples, "grey" if colour_is_grey else "rgb", alpha=True, is_picture=True)


def collect_pixels(chunks: Sequence[Chunk]) -> EncodedPixels:
    header = PngHeader.parse(chunks[0])
    colour_types = (b"PLTE", b"tRNS") if header.colour_type == ColourType.PALETTE else (b"tRNS",)
    colour_chunks = [chunk for chunk in chunks if chunk.chunk_type in colour_types]
    return EncodedPixels(header, colour_chunks, [body for chunk_type, body in chunks if chunk_type == b"IDAT"])


def encode_pixels(raster: Raster) -> EncodedPixels:
    if raster.mode:
        file = BytesIO()
        bits = raster.metadata["png_bit_depth"] if _fits_grey_depth(raster) else 8
        image = to_pillow(raster)
        if bits < 8 and "transparency" in image.info:  # Pillow scales the samples down, but not the colour key
            image.info["transparency"] >>= 8 - bits
        image.save(file, "PNG", icc_profile=None, compress_level=_COMPRESSION_LEVEL, bits=bits)
        return collect_pixels(split_chunks(file.getvalue())[0])
    data = require_extra("imagecodecs", "tiff").png_encode(np.ascontiguousarray(raster.samples), _COMPRESSION_LEVEL)
    pixels = collect_pixels(split_chunks(data)[0])
    if isinstance(colour_key := get_transparency(raster), tuple):
        pixels.colour_chunks.append(Chunk(b"tRNS", struct.pack(">3H", *colour_key)))
    return pixels


def _fits_grey_depth(raster: Raster) -> bool:
    """Return whether the samples are still the levels of a 2- or 4-bit source."""
    bit_depth = raster.metadata.get("png_bit_depth")
    return raster.mode == "L" and bit_depth in (2, 4) and not (raster.samples % (255 // (2**bit_depth - 1))).any()
