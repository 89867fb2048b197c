"""AVIF and HEIC, judged by libavif and libheif."""

import io
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.images import compute_psnr, make_photo
from support.pictures import make_camera_exif, make_picture, open_bytes, round_trip, save_bytes, write_bytes

from svdcodec.base.raster import Raster
from svdcodec.image_io import read_image
from svdcodec.image_io.exif import get_orientation
from svdcodec.image_io.heif_container import ItemProperty, parse_container, serialize_container

PHOTO = make_photo(64, 96)


def encode_heic(*pixels, **options):
    file = io.BytesIO()
    heif = pillow_heif.HeifFile()
    for samples in pixels:
        heif.add_frombytes("RGB;16" if samples.dtype == np.uint16 else "RGB", samples.shape[1::-1], samples.tobytes())
    heif.save(file, **options)
    return file.getvalue()


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize("channels", [0, slice(3), [0, 1, 2, 0]])
def test_deep_avif_keeps_its_values_and_depth(bit_depth, channels):
    samples = np.ascontiguousarray(PHOTO[:32, :32, channels]).astype(np.uint16) << bit_depth - 8
    source = imagecodecs.avif_encode(samples, 80, bitspersample=bit_depth, primaries=9, transfer=16, speed=10)
    raster = read_image(source)
    assert_array_equal(raster.samples, imagecodecs.avif_decode(source), strict=True)
    assert raster.metadata == {"bit_depth": bit_depth, "cicp": bytes([9, 16, 0, 1])}
    data = write_bytes(round_trip(raster, ".png"), ".avif")
    info = imagecodecs.avif_info(data)
    assert (info["bitspersample"], info["primaries"], info["transfer"]) == (bit_depth, 9, 16)
    assert compute_psnr(imagecodecs.avif_decode(data), raster.samples, 2**bit_depth) > 38


def test_cicp_passes_between_png_and_avif():
    data = write_bytes(Raster(PHOTO, "rgb", metadata={"cicp": bytes([12, 13, 0, 1])}), ".avif")
    assert [imagecodecs.avif_info(data)[key] for key in ("primaries", "transfer")] == [12, 13]
    assert b"cICP\x0c\x0d\0\1" in write_bytes(read_image(data), ".png")


@pytest.mark.parametrize("mode", ["RGBA", "RGBA16"])
def test_avif_carries_exif_and_hdr_metadata_at_any_depth(mode):
    metadata = {"exif": make_camera_exif(7), "xmp": b"<x/>", "mdcv": bytes(range(24)), "aspect": (1, 2)}
    metadata["clli"] = struct.pack(">II", 10_000_000, 4_000_000)
    data = write_bytes(make_picture(mode, **metadata), ".avif", quality=60)
    assert read_image(data).metadata.items() >= metadata.items()
    assert open_bytes(data).getexif()[0x0112] == 7


def test_an_avif_transform_becomes_the_exif_orientation():
    exif = Image.Exif()
    exif[0x0112] = 8
    assert get_orientation(read_image(save_bytes(PHOTO, "AVIF", exif=exif, speed=10)).metadata) == 8


def test_lossless_avif_is_not_a_lossy_source():
    assert read_image(imagecodecs.avif_encode(PHOTO[:16, :16], 100)).lossy_source_size is None


def test_the_clean_aperture_is_applied():
    source = save_bytes(PHOTO, "AVIF", speed=10)
    container = parse_container(source)
    aperture = ItemProperty(b"clap", struct.pack(">8i", 90, 1, 60, 1, -3, 1, 0, 1), is_essential=True)
    container.items[container.primary_id].properties.append(aperture)
    assert_array_equal(read_image(serialize_container(container)).samples, np.asarray(open_bytes(source))[2:62, :90])


def test_heic_is_upright_and_keeps_its_metadata():
    data = encode_heic(PHOTO, exif=make_camera_exif(6), xmp=b"<x/>", thumbnails=[32])
    raster = read_image(data)
    assert_array_equal(raster.samples, np.asarray(pillow_heif.open_heif(io.BytesIO(data))))
    assert (raster.metadata.keys(), get_orientation(raster.metadata)) == ({"exif", "xmp"}, 1)
    assert "Zoë".encode() in raster.metadata["exif"]
    assert raster.lossy_source_size == len(data)


def test_deep_heic_keeps_its_values():
    data = encode_heic(
        PHOTO.astype(np.uint16) << 8, color_primaries=9, transfer_characteristics=18, matrix_coefficients=9
    )
    raster = read_image(data)
    assert raster.metadata == {"bit_depth": 10, "cicp": bytes([9, 18, 0, 1])}
    assert compute_psnr(raster.samples / 4, PHOTO) > 30


def test_a_tiled_heic_is_one_picture():
    raster = read_image(encode_heic(make_photo(128, 192), tile_size=64))
    assert (raster.samples.shape, raster.metadata) == ((128, 192, 3), {})


def test_every_picture_of_a_heic_is_a_page():
    assert [page.samples.shape[1] for page in read_image(encode_heic(PHOTO, PHOTO[:, :64])).frames] == [96, 64]


def test_a_gain_map_is_kept_as_a_heif_file():
    source = encode_heic(PHOTO, PHOTO[:, :64])
    container = parse_container(source)
    gain_map = container.items[max(container.items)]
    gain_map.is_hidden = True
    gain_map.references[b"auxl"] = [container.primary_id]
    gain_map.properties.append(ItemProperty(b"auxC", bytes(4) + b"urn:com:apple:photo:2020:aux:hdrgainmap\0"))
    raster = read_image(serialize_container(container) + b"\0\0\0\x0dmpvdvideo")
    attachment = pillow_heif.open_heif(io.BytesIO(raster.metadata["heif_attachments"]))
    assert_array_equal(np.asarray(attachment), np.asarray(pillow_heif.open_heif(io.BytesIO(source))[1]))
    assert raster.metadata["unparsed_blocks"] == (b"\0\0\0\x0dmpvdvideo",)


def test_heic_names_its_extra(monkeypatch):
    data = encode_heic(PHOTO)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImportError, match='"heif" extra'):
        read_image(data)
