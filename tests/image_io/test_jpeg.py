import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.images import make_photo
from support.pictures import make_noise, make_picture, open_bytes, round_trip, save_bytes, write_bytes

from svdcodec.image_io import jpeg, read_image
from svdcodec.image_io.pillow_images import from_memory

GAIN_MAP = save_bytes(make_noise(), "JPEG")
VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(256)) + b"\xff\xd9"


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_trailer_is_kept(options):
    source = save_bytes(make_photo(40, 56), "JPEG", **options)
    raster = read_image(source + VIDEO)
    assert_array_equal(raster.samples, np.asarray(open_bytes(source)))
    assert raster.metadata == {"trailer": VIDEO}
    assert write_bytes(raster, ".jpg").endswith(b"\xff\xd9" + VIDEO)


def test_padding_is_not_a_trailer():
    assert read_image(GAIN_MAP + bytes(100)).metadata == {}


@pytest.mark.parametrize("xmp", [b"<x/>", b'<x hdrgm:Version="1.0"/>'])
def test_a_gain_map_is_metadata_and_not_a_frame(xmp):
    raster = make_picture("RGB", xmp=xmp, jpeg_attachments=(GAIN_MAP, GAIN_MAP), trailer=VIDEO)
    assert round_trip(raster, ".jpg").metadata == raster.metadata


def test_pillow_finds_the_gain_map():
    image = open_bytes(write_bytes(make_picture("RGB", jpeg_attachments=(GAIN_MAP,)), ".jpg"))
    image.seek(1)
    assert image.tobytes() == open_bytes(GAIN_MAP).tobytes()


@pytest.mark.parametrize(("category", "frame_count"), [(b"\2\0\2\0", 2), (b"\1\0\1\0", 1)])
def test_a_stereo_view_is_a_frame_and_a_preview_is_not(category, frame_count):
    data = bytearray(save_bytes(make_noise(3), "MPO", append_images=[Image.fromarray(make_noise(3, seed=1))]))
    second_entry = data.index(b"\0\0\3\0", data.index(b"MPF\0") + 50) + 16
    data[second_entry : second_entry + 4] = category
    image = read_image(bytes(data))
    frames = getattr(image, "frames", [image])
    assert [frame.metadata for frame in frames] == [{}] * frame_count


def test_unknown_segments_are_kept():
    segment = b"\xff\xeb\0\x09JUMBF\0\1"
    assert segment in write_bytes(read_image(save_bytes(make_noise(), "JPEG", extra=segment)), ".jpg")


def test_metadata_may_exceed_one_segment():
    large = np.random.default_rng(0).bytes(150_000)
    metadata = {"xmp": large.hex().encode(), "icc_profile": large, "comment": large, "photoshop": {1028: large}}
    data = write_bytes(make_picture("RGB", **metadata), ".jpg")
    assert read_image(data).metadata == metadata
    assert open_bytes(data).info["icc_profile"] == large
    assert b"xmpNote:HasExtendedXMP" in open_bytes(data).info["xmp"]


@pytest.mark.parametrize("is_lossless", [False, True])
def test_twelve_bits_keep_their_values(is_lossless):
    data = imagecodecs.jpeg8_encode(make_noise(dtype="u2") >> 4, bitspersample=12, lossless=is_lossless)
    raster = read_image(data)
    assert_array_equal(raster.samples, imagecodecs.jpeg8_decode(data), strict=True)
    assert (raster.metadata, raster.lossy_source_size is None) == ({"bit_depth": 12}, is_lossless)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("quality", [15, 75, 95])
def test_a_large_image_is_written_in_strips_with_the_same_pixels(mode, quality, monkeypatch):
    raster = from_memory(Image.fromarray(make_photo(531, 45)).convert(mode))
    expected = open_bytes(write_bytes(raster, ".jpg", quality=quality))
    monkeypatch.setattr(jpeg, "_MAX_UNSPLIT_PIXEL_COUNT", 0)
    data = write_bytes(raster, ".jpg", quality=quality)
    assert b"\xff\xd7" in data
    assert_array_equal(np.asarray(open_bytes(data)), np.asarray(expected))
