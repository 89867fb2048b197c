import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.pictures import (
    insert_png_chunks,
    make_camera_exif,
    make_noise,
    make_picture,
    make_png_chunk,
    open_bytes,
    round_trip,
    save_bytes,
    write_bytes,
)

from svdcodec import encode, info
from svdcodec.api.sources import read_source
from svdcodec.base.raster import expand_raster
from svdcodec.image_io import UnsupportedImageError, read_image

PLAIN_PNG = save_bytes(make_noise(3), "PNG")


@pytest.mark.parametrize(("mode", "key"), [("P", b"\1\2"), ("P", 3), ("L16", 300), ("RGB16", (1, 2, 300))])
def test_metadata_round_trips(mode, key):
    colour = {"gamma": 0.45455, "chromaticity": (0.3127,) * 8, "cicp": b"\x09\x10\0\1", "aspect": (1, 4)}
    words = {"text": {"Title": "☃"}, "comment": "é".encode(), "xmp": b"<x/>", "photoshop": {1028: b"odd"}}
    others = {"jpeg_attachments": (b"map",), "trailer": b"video", "wavelengths": (450.0, 550.0)}
    raster = make_picture(mode, transparency=key, exif=make_camera_exif(), **colour, **words, **others)
    assert round_trip(raster, ".png").metadata == raster.metadata


@pytest.mark.parametrize(
    "chunks",
    [
        [(b"sBIT", b"\5\6\5")],
        [(b"prVt", b"private"), (b"tIME", bytes(7)), (b"bKGD", bytes(6))],
        [(b"tEXt", b"Note\0first"), (b"tEXt", b"Note\0second")],
        [(b"iTXt", "Title\0\0\0fi\0Otsikko\0Hyvää".encode())],
        [(b"tEXt", b"nodata\0none"), (b"tEXt", b"dpi\0many")],
        [(b"PLTE", bytes(6))],
    ],
)
def test_chunks_are_written_back_once(chunks):
    data = write_bytes(read_image(insert_png_chunks(PLAIN_PNG, *chunks)), ".png")
    assert [data.count(chunk_type + body) for chunk_type, body in chunks] == [1] * len(chunks)
    assert data.count(b"Title") <= 1
    assert_array_equal(np.asarray(open_bytes(data)), make_noise(3))


def test_text_after_the_pixels_is_read():
    data = PLAIN_PNG[:-12] + make_png_chunk(b"zTXt", b"Title\0\0" + zlib.compress(b"late")) + PLAIN_PNG[-12:]
    assert read_image(data).metadata == {"text": {"Title": "late"}}


def test_xmp_may_exceed_pillows_text_limit():
    xmp = b"<x>" + b"a" * 2_000_000 + b"</x>"
    data = insert_png_chunks(PLAIN_PNG, (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)))
    assert read_image(data).metadata == {"xmp": xmp}


def test_compressed_text_has_a_limit(monkeypatch):
    monkeypatch.setattr("svdcodec.image_io.png_chunks.MAX_TEXT_SIZE", 100)
    with pytest.raises(UnsupportedImageError, match="over 100 bytes"):
        read_image(insert_png_chunks(PLAIN_PNG, (b"zTXt", b"Title\0\0" + zlib.compress(bytes(101)))))


def test_an_unknown_critical_chunk_raises():
    with pytest.raises(UnsupportedImageError, match="CRIT"):
        read_image(insert_png_chunks(PLAIN_PNG, (b"CRIT", b"")))


def test_sbit_leaves_the_samples_as_stored():
    samples = make_noise(3, dtype="u2")
    raster = read_image(insert_png_chunks(imagecodecs.png_encode(samples), (b"sBIT", b"\x0c" * 3)))
    assert_array_equal(raster.samples, samples)


@pytest.mark.parametrize("bit_depth", [2, 4])
def test_shallow_grey_keeps_its_depth(bit_depth):
    levels = make_noise() % 2**bit_depth * (255 // (2**bit_depth - 1))
    source = save_bytes(levels, "PNG", bits=bit_depth, transparency=255)
    data = write_bytes(read_image(source), ".png")
    assert data[24] == bit_depth
    assert_array_equal(imagecodecs.png_decode(data), imagecodecs.png_decode(source))


def test_chunks_of_another_colour_type_are_left_out():
    raster = read_image(insert_png_chunks(save_bytes(Image.new("P", (2, 2)), "PNG"), (b"bKGD", b"\0")))
    assert b"bKGD" in write_bytes(raster, ".png")
    assert b"bKGD" not in write_bytes(expand_raster(raster), ".png")


@pytest.mark.parametrize("bit_depth", [2, 4])
def test_shallow_grey_has_its_colour_key_at_its_depth(bit_depth):
    levels = make_noise() % 2**bit_depth * (255 // (2**bit_depth - 1))
    key_chunk = (b"tRNS", (2).to_bytes(2))
    source = insert_png_chunks(save_bytes(levels, "PNG", bits=bit_depth), key_chunk)
    assert make_png_chunk(*key_chunk) in write_bytes(read_image(source), ".png")


@pytest.mark.parametrize("name", [b"Photoshop ICC profile", b"ICC Profile", "Écran".encode("latin-1")])
def test_a_profile_keeps_its_name_until_it_is_replaced(name):
    source = insert_png_chunks(PLAIN_PNG, (b"iCCP", name + b"\0\0" + zlib.compress(b"profile")))
    output = write_bytes(read_source(encode(read_image(source)), None), ".png")
    assert b"iCCP" + name + b"\0\0" in output
    assert open_bytes(output).info["icc_profile"] == b"profile"
    image = open_bytes(source)
    assert info(save_bytes(image, "SVDI", icc_profile=b"other")).metadata == {"icc_profile": b"other"}
    image.info["icc_profile"] = b"other"
    assert info(encode(image)).metadata == {"icc_profile": b"other"}
