"""Small pictures, metadata and files for the tests of `image_io` and the Pillow plugin."""

import io
import zlib

import numpy as np
from PIL import Image

from svdcodec.base.raster import BYTE_MODES, Raster
from svdcodec.image_io import read_image, write_image
from svdcodec.image_io.ifd import (
    EXIF_IFD,
    GPS_IFD,
    INTEROPERABILITY_IFD,
    MAKER_NOTE,
    Field,
    FieldType,
    Ifd,
    create_field,
    create_text_field,
    serialize_exif,
)

ORIENTATION = 0x0112
ARTIST = 0x013B
THUMBNAIL = b"\xff\xd8THUMBNAIL\xff\xd9"
GPS_DATUM = b"SECRET-DATUM"


def make_noise(*channels, dtype="u1", seed=0):
    peak = 1 if dtype == "?" else np.iinfo(dtype).max
    return np.random.default_rng(seed).integers(0, peak + 1, (5, 7, *channels)).astype(dtype)


def make_picture(mode, **metadata):
    """`mode` is one of Pillow's, with 16 after it for 16-bit samples."""
    colour, alpha, channel_count = BYTE_MODES["L" if mode == "1" else mode.removesuffix("16")]
    dtype = "?" if mode == "1" else "u2" if mode.endswith("16") else "u1"
    if colour == "palette":
        metadata["palette"] = np.random.default_rng(1).bytes(768)
    return Raster(make_noise(*[channel_count] * (channel_count > 1), dtype=dtype), colour, alpha, metadata)


def make_camera_exif(orientation=6, is_adobe_rgb=False):
    """Exif with an artist in UTF-8, a maker note, a position and a thumbnail."""
    exif_ifd = Ifd(
        {MAKER_NOTE: Field(FieldType.UNDEFINED, b"MAKER-NOTE"), 0x8827: create_field(FieldType.SHORT, [400])}
    )
    if is_adobe_rgb:
        exif_ifd.fields[0xA001] = create_field(FieldType.SHORT, [0xFFFF])
        exif_ifd.children[INTEROPERABILITY_IFD] = Ifd({1: create_text_field(b"R03")})
    fields = {ORIENTATION: create_field(FieldType.SHORT, [orientation]), ARTIST: create_text_field("Zoë".encode())}
    children = {EXIF_IFD: exif_ifd, GPS_IFD: Ifd({0x12: create_text_field(GPS_DATUM)})}
    thumbnail_ifd = Ifd({514: create_field(FieldType.LONG, [len(THUMBNAIL)])})
    return serialize_exif(Ifd(fields, children, thumbnail=(thumbnail_ifd, THUMBNAIL)))


def write_bytes(image, suffix, **options):
    file = io.BytesIO()
    write_image(image, file, suffix, **options)
    return file.getvalue()


def list_dropped_keys(image, suffix, **options):
    return write_image(image, io.BytesIO(), suffix, **options).dropped_keys


def round_trip(image, suffix, **options):
    return read_image(write_bytes(image, suffix, **options))


def save_bytes(image, format_name, **options):
    """Save a Pillow image or an array with Pillow."""
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format_name, **options)
    return file.getvalue()


def open_bytes(data):
    return Image.open(io.BytesIO(data))


def make_png_chunk(chunk_type, body):
    return len(body).to_bytes(4) + chunk_type + body + zlib.crc32(chunk_type + body).to_bytes(4)


def insert_png_chunks(data, *chunks):
    """Insert (type, body) pairs after IHDR."""
    header_end = 33
    return data[:header_end] + b"".join(make_png_chunk(*chunk) for chunk in chunks) + data[header_end:]
