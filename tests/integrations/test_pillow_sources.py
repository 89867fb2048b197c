"""What `save` and `encode` take from an image that Pillow opened from another format."""

import copy
import io
import os
import pickle

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image, ImageOps
from support.command import run_svdi
from support.images import compute_psnr, make_photo
from support.pictures import (
    insert_png_chunks,
    make_camera_exif,
    make_noise,
    open_bytes,
    save_bytes,
    write_bytes,
)
from support.rasters import GEOREFERENCING, create_with_gdal, make_samples, open_with_gdal, read_with_gdal

from svdcodec import decode, encode, info
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster
from svdcodec.image_io.exif import get_orientation

PHOTO = make_photo(96, 128)
DEEP = make_noise(3, dtype="u2")
CAMERA_METADATA = {
    "exif": make_camera_exif(3),
    "xmp": b"<x>SECRET</x>",
    "icc_profile": b"icc",
    "dpi": (300.0, 300.0),
    "jpeg_attachments": (save_bytes(make_noise(), "JPEG"),),
    "trailer": b"video",
}
CAMERA_JPEG = write_bytes(Raster(PHOTO, "rgb", metadata=CAMERA_METADATA), ".jpg")
DEEP_FILES = {
    "png": (imagecodecs.png_encode(DEEP), DEEP),
    "jp2": (imagecodecs.jpeg2k_encode(DEEP), DEEP),
    "ppm": (b"P6 7 5 65535\n" + DEEP.astype(">u2").tobytes(), DEEP),
    "avif": (imagecodecs.avif_encode(DEEP >> 6, 100, bitspersample=10), DEEP >> 6),
    "tif": (imagecodecs.tiff_encode(DEEP), DEEP),
}
MAP_TAGS = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 5, 6, 0)), (42113, "s", 0, "7")]


def save_svdi(image, **options):
    return save_bytes(image, "SVDI", **options)


@pytest.mark.parametrize("store", [save_svdi, encode])
@pytest.mark.parametrize("name", DEEP_FILES)
def test_every_bit_of_a_stream_is_stored(name, store):
    data, expected = DEEP_FILES[name]
    with io.BytesIO(data) as stream:
        image = Image.open(stream)
        image.load()
    assert_array_equal(decode(store(image, lossless=True)), expected, strict=True)
    assert_array_equal(decode(store(open_bytes(data), lossless=True)), expected, strict=True)


@pytest.mark.parametrize("name", DEEP_FILES)
def test_editing_a_deep_image_raises(name):
    image = open_bytes(DEEP_FILES[name][0])
    image.paste((1, 2, 3), (0, 0, 2, 2))
    with pytest.raises(ValueError, match=r"changed.*image\.copy\(\)"):
        encode(image)
    assert_array_equal(decode(encode(image.copy(), lossless=True)), np.asarray(image), strict=True)


@pytest.mark.parametrize("store", [save_svdi, encode])
def test_a_change_of_directory_does_not_change_the_image(tmp_path, monkeypatch, store):
    for directory, samples in (("a", DEEP), ("b", DEEP ^ 1)):
        (tmp_path / directory).mkdir()
        imagecodecs.imwrite(tmp_path / directory / "scan.png", samples)
    monkeypatch.chdir(tmp_path / "a")
    with Image.open("scan.png") as image:
        monkeypatch.chdir(tmp_path / "b")
        assert_array_equal(decode(store(image, lossless=True)), DEEP)


@pytest.mark.parametrize("samples", [DEEP, DEEP[..., 0], make_noise(3)])
def test_a_replaced_file_is_never_read(tmp_path, samples):
    imagecodecs.imwrite(tmp_path / "scan.png", samples)
    imagecodecs.imwrite(tmp_path / "other.png", samples ^ 1)
    with Image.open(tmp_path / "scan.png") as image:
        os.replace(tmp_path / "other.png", tmp_path / "scan.png")
        assert_array_equal(decode(encode(image, lossless=True)), samples)
        image.load()
        if samples is DEEP:
            with pytest.raises(ValueError, match="closed, gone or replaced"):
                encode(image)
        else:
            assert_array_equal(decode(encode(image, lossless=True)), samples)


@pytest.mark.parametrize("store", [save_svdi, encode])
def test_an_unchanged_file_keeps_everything(store):
    data = store(open_bytes(CAMERA_JPEG))
    assert info(data).metadata == CAMERA_METADATA
    assert info(save_svdi(open_bytes(data))).metadata == CAMERA_METADATA


def test_changes_to_info_apply():
    image = open_bytes(CAMERA_JPEG)
    del image.info["exif"]
    image.info["comment"] = "new"
    expected = {key: value for key, value in CAMERA_METADATA.items() if key != "exif"} | {"comment": b"new"}
    assert info(save_svdi(image)).metadata == expected


@pytest.mark.parametrize("is_svdi", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda image: image.crop((0, 0, 40, 40)),
        lambda image: image.rotate(10),
        lambda image: image.thumbnail((40, 40)),
        lambda image: image.putpixel((5, 5), (0, 255, 0)),
        lambda image: ImageOps.exif_transpose(image, in_place=True),
    ],
)
def test_an_edited_image_keeps_only_what_stays_true(edit, is_svdi):
    image = open_bytes(save_svdi(open_bytes(CAMERA_JPEG)) if is_svdi else CAMERA_JPEG)
    image = edit(image) or image
    metadata = info(save_svdi(image)).metadata
    assert get_orientation(metadata) == image.getexif().get(0x0112, 1)
    assert len(metadata.pop("exif", b"")) < 40
    assert metadata == {"icc_profile": b"icc", "dpi": (300, 300)}
    assert info(save_svdi(image, exif=make_camera_exif())).metadata["exif"] == make_camera_exif()


def test_an_image_whose_file_is_gone_keeps_its_credits_but_no_position():
    metadata = info(encode(pickle.loads(pickle.dumps(open_bytes(CAMERA_JPEG))))).metadata
    assert "Zoë".encode() in metadata["exif"]
    assert not any(secret in metadata["exif"] for secret in (b"SECRET", b"THUMBNAIL"))


def test_an_edit_in_place_keeps_colour_signalling_that_pillow_hides():
    image = open_bytes(insert_png_chunks(save_bytes(PHOTO, "PNG"), (b"cICP", bytes([12, 13, 0, 1]))))
    image.putpixel((0, 0), (1, 2, 3))
    assert info(save_svdi(image)).metadata == {"cicp": bytes([12, 13, 0, 1])}


@pytest.mark.parametrize("is_svdi", [False, True])
def test_georeferencing_is_never_stale(tmp_path, is_svdi):
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, extratags=MAP_TAGS)
    with Image.open(tmp_path / "a.tif") as source:
        image = open_bytes(save_svdi(source)) if is_svdi else source
        assert info(save_svdi(image)).metadata["geo_scale"] == (30, 30, 0)
        cropped = save_svdi(image.crop((9, 9, 80, 80)))
        image.thumbnail((60, 60))
        for data in (cropped, save_svdi(image)):
            assert not any(key.startswith("geo") for key in info(data).metadata)
    assert_array_equal(decode(cropped), PHOTO[9:80, 9:80])
    assert not is_svdi or info(cropped).nodata == 7


def test_a_resized_page_or_unpickled_image_has_no_stale_georeferencing():
    page = Raster(PHOTO, "rgb", metadata={"geo_scale": (30.0, 30.0, 0.0)})
    second_page = open_bytes(encode(FrameSequence([page, page])))
    second_page.seek(1)
    for image in (second_page, pickle.loads(pickle.dumps(open_bytes(encode(page))))):
        image.thumbnail((60, 60))
        assert info(save_svdi(image)).metadata == {}


@pytest.mark.parametrize("format_name", ["JPEG", "WEBP", "AVIF"])
def test_the_size_cap_holds_only_for_unchanged_pixels(format_name):
    source = save_bytes(make_photo(200, 200), format_name, quality=20)
    assert len(save_svdi(open_bytes(source))) <= len(source)
    image = open_bytes(save_bytes(Image.new("RGB", (256, 256), "white"), format_name))
    image.paste(Image.fromarray(PHOTO))
    assert save_svdi(image) == save_svdi(image, quality=80)
    assert compute_psnr(decode(save_svdi(image))[:96, :128], PHOTO) > 32


@pytest.mark.parametrize("pixels", [DEEP, make_noise(3)])
def test_a_tiff_is_rotated_once_as_pillow_rotates_it(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(0x0112, "H", 1, 6)])
    for store in (save_svdi, encode):
        with Image.open(tmp_path / "a.tif") as image:
            data = store(image)
        assert_array_equal(decode(data), np.rot90(pixels, -1))
        assert get_orientation(info(data).metadata) == 1


@pytest.mark.parametrize("format_name", ["TIFF", "GIF", "PNG", "MPO"])
def test_save_stores_the_current_frame(format_name):
    frames = [Image.new("L", (8, 8), level) for level in (10, 200)]
    image = open_bytes(save_bytes(frames[0], format_name, append_images=frames[1:]))
    image.seek(1)
    assert open_bytes(save_svdi(image, lossless=True)).convert("L").tobytes() == frames[1].tobytes()


def encode_tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "source",
    [
        encode_tiff(make_noise(), photometric="miniswhite"),
        encode_tiff(make_noise(dtype="?"), photometric="miniswhite"),
        encode_tiff(make_noise(4) // 2 | np.uint8([0, 0, 0, 128]), photometric="rgb", extrasamples=[1]),
        b"P5 2 1 15\n\1\x0f",
        b"P5 2 1 4095\n\0\1\x0f\xff",
        insert_png_chunks(save_bytes(make_noise(), "PNG"), (b"tEXt", b"nodata\0none")),
    ],
    ids=["min-is-white", "fax", "associated alpha", "4-bit", "12-bit", "nodata text"],
)
def test_the_plugin_shows_stored_values_as_pillow_does(source):
    assert_array_equal(np.asarray(open_bytes(save_svdi(open_bytes(source)))), np.asarray(open_bytes(source)))


DISPLAY_P3 = {"cicp": bytes([12, 13, 0, 1])}


@pytest.mark.parametrize(
    ("suffix", "metadata"),
    [(".png", DISPLAY_P3), (".avif", DISPLAY_P3), (".jp2", {"icc_profile": imagecodecs.cms_profile("adobergb")})],
)
def test_a_derived_image_keeps_colour_signalling_that_pillow_hides(suffix, metadata):
    image = open_bytes(write_bytes(Raster(PHOTO, "rgb", metadata=metadata), suffix))
    for derived in (image.crop((0, 0, 40, 40)), image.rotate(10), image.resize((20, 20))):
        assert info(save_svdi(derived)).metadata == metadata


def test_a_crop_of_a_geotiff_keeps_its_nodata_value():
    image = open_bytes(encode_tiff(PHOTO, extratags=MAP_TAGS))
    assert info(save_svdi(image.crop((0, 0, 40, 40)))).nodata == 7


def test_a_lossy_file_of_6_bits_is_shown_at_full_scale():
    data = encode(Raster(PHOTO >> 2, "rgb", metadata={"bit_depth": 6}), quality=95, layout="patches")
    assert compute_psnr(np.asarray(open_bytes(data)), PHOTO) > 25


@pytest.mark.parametrize(("mode", "colour_space"), [("CMYK", b"CMYK"), ("RGB", b"RGB "), ("L", b"GRAY")])
@pytest.mark.parametrize("new_mode", ["CMYK", "RGB", "L"])
def test_a_converted_image_has_no_profile_of_its_former_mode(mode, colour_space, new_mode):
    source = save_bytes(Image.fromarray(PHOTO).convert(mode), "JPEG", icc_profile=bytes(16) + colour_space)
    metadata = info(save_svdi(open_bytes(source).convert(new_mode))).metadata
    assert ("icc_profile" in metadata) == (mode == new_mode)


def test_the_frames_of_a_hyperstack_are_pillows_pages():
    stack = np.moveaxis(make_noise(6, dtype="u2"), 2, 0)
    image = open_bytes(encode_tiff(stack.reshape(3, 2, 5, 7), imagej=True, metadata={"axes": "ZCYX"}))
    assert_array_equal(decode(save_svdi(image, save_all=True, duration=[10] * 6)), stack)
    image.seek(3)
    assert_array_equal(decode(save_svdi(image)), stack[3])


def test_a_page_after_a_mask_is_not_taken_for_another():
    pages = np.moveaxis(make_noise(3), 2, 0)
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(pages[0], metadata=None)
        tiff.write(pages[0] > 99, subfiletype=4, photometric="mask", metadata=None)
        for page in pages[1:]:
            tiff.write(page, metadata=None)
    image = open_bytes(file.getvalue())
    image.seek(2)
    assert_array_equal(decode(save_svdi(image)), pages[1])


MASK = make_samples((9, 11), "?")


def create_masked_tiff(path, samples, **profile):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), create_with_gdal(path, samples, **profile) as dataset:
        dataset.write_mask(MASK)
    return path


def save_through_svdi(image, directory):
    image.save(directory / "saved.svdi")
    run_svdi(f"decode {directory}/saved.svdi -o {directory}/saved.tif --force")
    return directory / "saved.tif"


@pytest.mark.parametrize("is_svdi", [False, True])
@pytest.mark.parametrize("duplicate", [lambda image: image.copy().copy(), copy.copy, ImageOps.exif_transpose])
def test_a_copy_keeps_the_mask_depth_and_position(duplicate, is_svdi, tmp_path):
    samples = make_samples((1, 9, 11), "u2", bit_depth=12)
    path = create_masked_tiff(tmp_path / "a.tif", samples, nbits=12, **GEOREFERENCING)
    run_svdi(f"encode {path}")
    with Image.open(tmp_path / "a.svdi" if is_svdi else path) as source:
        image = duplicate(source)
    assert_equal(read_with_gdal(save_through_svdi(image, tmp_path)), read_with_gdal(path))


def test_a_copy_that_pillow_scaled_keeps_the_mask_but_not_the_depth(tmp_path):
    samples = make_samples((1, 9, 11), bit_depth=4)
    with Image.open(create_masked_tiff(tmp_path / "a.tif", samples, nbits=4)) as source:
        saved = read_with_gdal(save_through_svdi(source.copy(), tmp_path))
    assert_equal((saved["samples"], saved["masks"][0] > 0, saved["bit_depth"]), (samples * 17, MASK, None))


def test_an_edited_copy_has_no_stale_mask_or_depth(tmp_path):
    samples = make_samples((1, 9, 11), "u2", bit_depth=12)
    with Image.open(create_masked_tiff(tmp_path / "a.tif", samples, nbits=12)) as source:
        image = source.copy()
    image.putpixel((0, 0), 60_000)
    saved = read_with_gdal(save_through_svdi(image, tmp_path))
    assert (saved["samples"][0, 0, 0], saved["masks"].all(), saved["bit_depth"]) == (60_000, True, None)


def test_a_mask_is_rotated_with_its_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(make_samples((9, 11, 3)), metadata=None, extratags=[(0x0112, "H", 1, 6)])
        tiff.write(MASK, subfiletype=4, photometric="mask", metadata=None)
    with Image.open(tmp_path / "a.tif") as source, open_with_gdal(save_through_svdi(source, tmp_path)) as dataset:
        assert_array_equal(dataset.read_masks(1) > 0, np.rot90(MASK, -1))
