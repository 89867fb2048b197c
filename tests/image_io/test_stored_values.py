"""Netpbm, JPEG 2000 and JPEG XL, whose samples Pillow would scale or not read."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.images import make_photo
from support.pictures import make_camera_exif, make_noise, make_picture, open_bytes, round_trip, save_bytes, write_bytes

from svdcodec.base.raster import Raster
from svdcodec.image_io import UnsupportedImageError, read_image
from svdcodec.image_io.boxes import Box
from svdcodec.image_io.exif import get_orientation

PROFILE = imagecodecs.cms_profile("adobergb")


@pytest.mark.parametrize(
    ("data", "samples", "metadata"),
    [
        (b"P5 2 1 4095\n\x0f\xff\0\1", [[4095, 1]], {"max_value": 4095}),
        (b"P5\r\n# a note\r\n2 1\r\n100\n\x64\n", [[100, 10]], {"max_value": 100, "comment": b"a note"}),
        (b"P5\r\n2 1\r\n255\r\n\1\2", [[1, 2]], {}),
        (b"P3\n1 1 1000\n1000 0 # red\n 7\n", [[[1000, 0, 7]]], {"max_value": 1000}),
        (b"P1\n3 1\n10 1", [[False, True, False]], {}),
        (b"P4\n3 1\n\xa0more", [[False, True, False]], {"trailer": b"more"}),
        (b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\1\2", [[[1, 2]]], {}),
        (b"Pf\n1 2\n2.0\n" + np.array([1, 2], ">f4").tobytes(), [[2], [1]], {"pfm_scale": 2.0}),
        (b"PF\n1 1\n-1.0\n" + np.array([1, 2, 3], "<f4").tobytes(), [[[1, 2, 3]]], {}),
    ],
)
def test_netpbm_keeps_stored_values(data, samples, metadata):
    raster = read_image(data)
    assert (raster.samples.tolist(), raster.metadata) == (samples, metadata)
    again = round_trip(raster, ".pam" if raster.alpha else ".pnm")
    assert (again.samples.tolist(), again.metadata.get("max_value")) == (samples, metadata.get("max_value"))


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "L16"])
def test_pillow_reads_our_netpbm(mode):
    raster = make_picture(mode, comment=b"two\nlines")
    assert_array_equal(np.asarray(open_bytes(write_bytes(raster, ".pnm"))), raster.samples)


def test_every_image_of_a_netpbm_stream_is_a_page():
    assert [page.samples.tolist() for page in read_image(b"P5 1 1 255\n\1P5 2 1 255\n\2\3").frames] == [[[1]], [[2, 3]]]


@pytest.mark.parametrize(
    "data", [b"P5 1 1 100\n\xff", b"P2 1 1 255\n256", b"P2 2 1 255\n1", b"P5 0 1 255\n", b"P5 1 1 0\n\0"]
)
def test_corrupt_netpbm_raises(data):
    with pytest.raises(OSError, match=r"corrupt|samples"):
        read_image(data)


@pytest.mark.parametrize("container", ["j2k", "jp2"])
@pytest.mark.parametrize(
    ("samples", "bit_depth"),
    [
        (make_noise(dtype="i2") // 16 - 400, 12),
        (make_noise(dtype="i1") - 100, 8),
        (make_noise(3, dtype="u2") >> 4, 12),
        (make_noise() >> 4, 4),
    ],
)
def test_jpeg2000_keeps_stored_values(container, samples, bit_depth):
    raster = read_image(imagecodecs.jpeg2k_encode(samples, codecformat=container, bitspersample=bit_depth))
    assert_array_equal(raster.samples, samples, strict=True)
    assert raster.metadata.get("bit_depth", 8) == bit_depth
    data = write_bytes(raster, f".{container}")
    assert_array_equal(imagecodecs.jpeg2k_decode(data), samples, strict=True)
    assert imagecodecs.jpeg2k_info(data)["bitspersample"] == bit_depth


def test_jpeg2000_keeps_its_metadata():
    assert read_image(imagecodecs.jpeg2k_encode(make_noise(3), iccprofile=PROFILE)).metadata == {"icc_profile": PROFILE}
    raster = make_picture("RGBA", icc_profile=PROFILE, xmp=b"<x/>", comment=b"note")
    data = write_bytes(raster, ".jp2")
    box = Box(b"xml ", b"<a/>").serialize()
    assert read_image(data + box).metadata == raster.metadata | {"unparsed_blocks": (box,)}
    assert imagecodecs.jpeg2k_info(data)["iccprofile"] == PROFILE
    assert (open_bytes(data).info["xmp"], open_bytes(data).info["comment"]) == (b"<x/>", b"note")


def test_a_fourth_jpeg2000_component_is_alpha_only_if_declared():
    raster = read_image(imagecodecs.jpeg2k_encode(make_noise(4), extrasample="unspecified"))
    assert (raster.colour, raster.alpha, raster.is_picture) == ("bands", False, False)
    assert_array_equal(raster.samples, make_noise(4))


@pytest.mark.parametrize(
    ("samples", "options", "metadata"),
    [
        (make_noise(dtype="u2"), {}, {}),
        (make_noise(4), {}, {}),
        (make_noise(3).astype("f4"), {"transfer": 13}, {}),
        (make_noise(3), {"iccprofile": PROFILE}, {"icc_profile": PROFILE}),
        (make_noise(4), {"extrasample": "assocalpha"}, {"associated_alpha": 1}),
        (make_noise(4, dtype="u2"), {}, {}),
        (make_noise(4, dtype="u2"), {"extrasample": "assocalpha"}, {"associated_alpha": 1}),
        (np.zeros((520, 8, 2), "u1"), {"extrasample": "assocalpha", "transfer": 13}, {"associated_alpha": 1}),
        (
            make_noise(3, dtype="u2") >> 6,
            {"bitspersample": 10, "primaries": 9, "transfer": 16},
            {"bit_depth": 10, "cicp": bytes([9, 16, 0, 1])},
        ),
    ],
)
def test_jpeg_xl_keeps_values_and_meaning(samples, options, metadata):
    raster = read_image(imagecodecs.jpegxl_encode(samples, **options))
    assert_array_equal(raster.samples, samples, strict=True)
    assert (raster.metadata, raster.lossy_source_size) == (metadata, None)


def test_a_transcoded_jpeg_keeps_its_exif():
    data = imagecodecs.jpegxl_encode_jpeg(save_bytes(make_photo(32, 48), "JPEG", exif=make_camera_exif(6), xmp=b"<x/>"))
    raster = read_image(data)
    assert (raster.samples.shape, get_orientation(raster.metadata)) == ((32, 48, 3), 6)
    assert raster.metadata == {"exif": make_camera_exif(6), "xmp": b"<x/>"}
    assert raster.lossy_source_size == len(data)


def test_an_animated_jpeg_xl_needs_a_frame():
    frames = np.stack([make_noise(3), make_noise(3, seed=1)])
    data = imagecodecs.jpegxl_encode(frames)
    with pytest.raises(UnsupportedImageError, match="2 frames"):
        read_image(data)
    assert_array_equal(read_image(data, 1).samples, frames[1])


def test_signed_samples_do_not_go_to_png():
    with pytest.raises(ValueError, match=r"int16: use \.tif"):
        write_bytes(Raster(make_noise(dtype="i2")), ".png")
