"""The metadata of a jpeg file, and stripping it."""

import io
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from support.images import assert_same_bits
from support.jpegs import make_jpeg, make_mpo, read_pixels

import svdcodec
from svdcodec.api.jpeg import read_pillow_info, strip_jpeg
from svdcodec.format.container import open_svdi
from svdcodec.format.jpeg_markers import Marker, build_segment
from svdcodec.layouts.jpeg.markers import parse_structure

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_camera_jpeg(**options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "secret"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
    return make_jpeg(exif=exif, xmp=b"<secret/>", comment=b"secret", icc_profile=PROFILE, dpi=(300, 150), **options)


@pytest.mark.parametrize("size", [None, 3000], ids=["modelled", "stored"])
def test_info_has_the_metadata_that_pillow_reads(size):
    jpeg = make_camera_jpeg()[:size]
    description = svdcodec.info(svdcodec.encode_jpeg(jpeg))
    expected = Image.open(io.BytesIO(jpeg)).info
    assert description.metadata == {key: expected[key] for key in ("icc_profile", "exif", "xmp", "comment", "dpi")}
    assert (description.width, description.height, description.reversible) == (136, 120, True)


def test_pillow_info_matches_pillow():
    jpeg = make_camera_jpeg(progressive=True, mode="CMYK")
    with open_svdi(svdcodec.encode_jpeg(jpeg)) as file:
        assert read_pillow_info(file) == Image.open(io.BytesIO(jpeg)).info


def test_12_bit_jpeg_has_metadata():
    jpeg = imagecodecs.jpeg8_encode(np.zeros((8, 8, 3), np.uint16), iccprofile=PROFILE)
    assert svdcodec.info(svdcodec.encode_jpeg(jpeg)).metadata == {"icc_profile": PROFILE}


def test_malformed_segment_does_not_hide_the_others():
    jpeg = make_camera_jpeg()
    jpeg = jpeg[:2] + build_segment(Marker.APP0, b"JFIF") + jpeg[2:]
    assert svdcodec.info(svdcodec.encode_jpeg(jpeg)).metadata["icc_profile"] == PROFILE


def test_info_does_not_import_numba(tmp_path):
    path = tmp_path / "a.svdi"
    path.write_bytes(svdcodec.encode_jpeg(make_camera_jpeg()))
    script = "import sys, svdcodec; print('exif' in svdcodec.info(sys.argv[1]).metadata, 'numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == ["True", "False"]


def list_scan_bytes(jpeg):
    return [jpeg[scan.data_start : scan.data_end] for scan in parse_structure(jpeg).scans]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}, {"keep_rgb": True, "subsampling": 0}])
def test_strip_keeps_only_scans_orientation_and_colours(options):
    jpeg = make_camera_jpeg(**options)
    late_comment = build_segment(Marker.COM, b"secret")
    source = jpeg[:-2].replace(b"\xff\xdb", b"secret\xff\xdb", 1) + late_comment + b"secret\xff\xd9secret"
    stripped = svdcodec.decode_jpeg(svdcodec.encode_jpeg(source, strip=True))
    assert b"secret" not in stripped
    assert list_scan_bytes(stripped) == list_scan_bytes(jpeg)
    assert_same_bits(read_pixels(stripped), read_pixels(jpeg))
    image = Image.open(io.BytesIO(stripped))
    assert dict(image.getexif()) == {ExifTags.Base.Orientation: 6}
    assert image.info["icc_profile"] == PROFILE
    assert image.info.get("dpi") in (None, (72, 72))  # Pillow's default for Exif without a resolution
    assert strip_jpeg(stripped) == stripped


def test_strip_drops_thumbnails_and_the_trailer():
    jfif = build_segment(Marker.APP0, b"JFIF\0\1\1\0\0\1\0\1\2\1secret")
    stripped = strip_jpeg(b"\xff\xd8" + jfif + make_mpo()[2:])
    assert b"secret" not in stripped
    assert stripped.count(b"\xff\xd8\xff") == 1
    assert Image.open(io.BytesIO(stripped)).format == "JPEG"


def test_strip_of_malformed_segments_raises_value_error():
    with pytest.raises(ValueError, match="cannot be stripped: the segment at offset"):
        svdcodec.encode_jpeg(make_camera_jpeg()[:100], strip=True)
