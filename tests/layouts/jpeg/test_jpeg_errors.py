"""Invalid arguments and corrupt files."""

import io
from dataclasses import replace

import numpy as np
import pytest
from support.containers import split_file
from support.jpegs import make_jpeg, make_mpo, read_record

import svdcodec
from svdcodec import CorruptFileError, ImageTooLargeError, NewerFormatError, SvdiError, decode_jpeg, encode_jpeg
from svdcodec.format.container import SectionType, serialize_file
from svdcodec.layouts.jpeg.records import Deviations, compress_part, serialize_record


@pytest.mark.parametrize(
    ("source", "options", "error_type", "message"),
    [
        (b"\x89PNG", {}, ValueError, "source is not a JPEG file"),
        (b"", {}, ValueError, "source is not a JPEG file"),
        (np.zeros((8, 8)), {}, TypeError, "source must be bytes, a path or a binary file, not ndarray"),
        (io.StringIO(), {}, TypeError, "not StringIO"),
        (b"\xff\xd8\xff", {"effort": 10}, ValueError, "effort must be from 0 to 9, not 10"),
        (b"\xff\xd8\xff", {"threads": 0}, ValueError, "threads must be 1 or more, not 0"),
    ],
)
def test_invalid_argument_is_named(source, options, error_type, message):
    with pytest.raises(error_type, match=message):
        encode_jpeg(source, **options)


def test_decode_jpeg_of_another_layout_raises_value_error():
    with pytest.raises(ValueError, match="holds no JPEG"):
        decode_jpeg(svdcodec.encode(np.zeros((8, 8), np.uint8), lossless=True))


@pytest.mark.parametrize("max_pixels", [64 * 80 - 1, 96 * 96 - 1], ids=["primary", "embedded"])
def test_max_pixels_limits_each_image(max_pixels):
    with pytest.raises(ImageTooLargeError, match=f"max_pixels={max_pixels + 1}"):
        decode_jpeg(encode_jpeg(make_mpo()), max_pixels=max_pixels)


def test_max_pixels_does_not_limit_the_frame_of_a_stored_jpeg():
    jpeg = make_jpeg()[:2000]
    assert decode_jpeg(encode_jpeg(jpeg), max_pixels=1) == jpeg


def test_every_truncation_and_flipped_bit_raises_svdi_error():
    svdi = encode_jpeg(make_jpeg(24, 24) + b"trailer")
    for position in range(len(svdi)):
        flipped = bytearray(svdi)
        flipped[position] ^= 1 << position % 8
        for data in (svdi[:position], flipped):
            with pytest.raises(SvdiError):
                decode_jpeg(data)
            with pytest.raises(SvdiError):
                svdcodec.decode(data)


@pytest.mark.parametrize(
    ("fields", "error_type", "message"),
    [
        ({"checksum": 0}, CorruptFileError, "declared size and checksum"),
        ({"size": 100}, CorruptFileError, "longer than the declared size"),
        ({"size": 1 << 40}, ImageTooLargeError, "max_pixels"),
        ({"stripe_mcu_rows": 1}, CorruptFileError, "1 chunks for 8 stripes"),
        ({"stripe_mcu_rows": 1000}, CorruptFileError, "exceed the limits"),
        ({"markers": b"\xff\xd8"}, CorruptFileError, "no frame"),
        ({"deviations": []}, CorruptFileError, "0 of 1 scans"),
        ({"deviations": [Deviations(np.array([432]), np.ones(1, np.uint8))]}, CorruptFileError, "at block 432"),
        ({"weight_deltas": {0: np.ones(3, np.int8)}}, CorruptFileError, "3 deltas"),
    ],
)
def test_invalid_record_is_named(fields, error_type, message):
    svdi = encode_jpeg(make_jpeg())
    header, sections = split_file(svdi)
    sections[0] = (SectionType.JPEG, [compress_part(serialize_record(read_record(svdi)._replace(**fields)))])
    with pytest.raises(error_type, match=message):
        decode_jpeg(serialize_file(header, sections))


@pytest.mark.parametrize(
    ("fields", "error_type"), [({"model": 2}, NewerFormatError), ({"width": 135}, CorruptFileError)]
)
def test_header_must_suit_the_jpeg(fields, error_type):
    header, sections = split_file(encode_jpeg(make_jpeg()))
    with pytest.raises(error_type):
        decode_jpeg(serialize_file(replace(header, **fields), sections))
