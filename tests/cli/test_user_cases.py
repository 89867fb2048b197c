"""What goes wrong with other codecs, through `svdi` from file to file."""

import io
import os
import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin
from support.command import load_picture, run_svdi, save_picture
from support.images import assert_same_bits, compute_psnr, make_field, make_photo, make_screenshot
from support.pictures import GPS_DATUM, THUMBNAIL, make_camera_exif

from svdcodec import decode, encode, info
from svdcodec.base.raster import Raster
from svdcodec.image_io import read_image, write_image

PHOTO = make_photo(96, 128)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert_file(source, output, options=""):
    run_svdi(f"encode {source} -o x.svdi --force {options}")
    run_svdi(f"decode x.svdi -o {output}")


def make_exif(orientation=6):
    tags = Image.Exif()
    tags.update({0x0112: orientation, 0x013B: "Ada"})
    return tags


def load_shown_pixels(name):
    with Image.open(name) as image:
        return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_photo_is_rotated_once_after_any_number_of_conversions(orientation):
    save_picture(source := "a.jpg", PHOTO, exif=make_exif(orientation))
    for output in ("b.png", "c.tif", "d.webp", "e.bmp", "f.png"):
        convert_file(source, source := output, "--lossless")
        assert_same_bits(load_shown_pixels(output), load_shown_pixels("a.jpg"))


@pytest.mark.parametrize("options", ["", "--quality 80"])
def test_a_jpegs_metadata_round_trips_or_is_stripped(options):
    iptc = b"Photoshop 3.0\x008BIM\4\4\0\0\0\0\0\x08\x1c\2\x78\0\3abc"
    segment = b"\xff\xed" + (len(iptc) + 2).to_bytes(2) + iptc
    save_picture(
        "a.jpg",
        PHOTO,
        exif=make_exif(),
        icc_profile=PROFILE,
        xmp=b"<x/>",
        dpi=(300, 200),
        comment="hi",
        extra=segment,
    )
    convert_file("a.jpg", "b.jpg", options)
    before = Image.open("a.jpg").info
    after = Image.open("b.jpg").info
    for key in ("exif", "icc_profile", "xmp", "dpi", "comment", "photoshop"):
        assert after[key] == before[key]
    convert_file("a.jpg", "c.png", f"--strip {options}")
    run_svdi("encode a.jpg")
    run_svdi("decode a.svdi -o d.png --strip")
    for image in map(Image.open, ("c.png", "d.png")):
        assert (dict(image.getexif()), image.info["icc_profile"]) == ({0x0112: 6}, PROFILE)
        assert image.info.keys() - {"aspect"} == {"exif", "icc_profile"}  # a reversible JPEG keeps its pixel aspect


def test_a_pngs_text_and_colour_chunks_round_trip():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("Title", "Zoë ☃")
    chunks.add(b"gAMA", (45455).to_bytes(4))
    chunks.add(b"cHRM", np.arange(1000, 9000, 1000, ">u4").tobytes())
    save_picture("a.png", PHOTO, pnginfo=chunks, dpi=(144, 144))
    convert_file("a.png", "b.png")
    assert Image.open("b.png").info == Image.open("a.png").info


def test_cmyk_stays_cmyk_under_its_profile(capsys):
    Image.fromarray(PHOTO).convert("CMYK").save("a.tif", icc_profile=b"press")
    convert_file("a.tif", "b.tif")
    assert (Image.open("b.tif").mode, Image.open("b.tif").info["icc_profile"]) == ("CMYK", b"press")
    assert compute_psnr(load_picture("a.tif"), load_picture("b.tif")) > 30
    run_svdi("decode x.svdi -o b.png", 1)
    assert "use .tif" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["", "--quality 50"])
@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_the_same_pixels_are_transparent(mode, options):
    image = Image.fromarray(PHOTO).quantize(100).convert(mode)
    image.save("a.png", transparency=image.getpixel((5, 5)))
    convert_file("a.png", "b.png", options)
    before, after = (np.asarray(Image.open(name).convert("RGBA"))[..., 3] for name in ("a.png", "b.png"))
    assert before[5, 5] == 0
    assert_same_bits(before, after)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_colour_keeps_all_its_bits(suffix):
    imagecodecs.imwrite(f"a.{suffix}", pixels := make_field((30, 40, 3), "u2"))
    convert_file(f"a.{suffix}", f"b.{suffix}")
    assert_same_bits(imagecodecs.imread(f"b.{suffix}"), pixels)


def test_twelve_big_endian_bits_keep_their_values():
    tifffile.imwrite("a.tif", pixels := make_field((30, 40), "u2") >> 4, byteorder=">")
    convert_file("a.tif", "b.png")
    assert_same_bits(load_picture("b.png"), pixels)


@pytest.mark.parametrize("colours", [None, 16, 4])
def test_graphics_never_grow(colours):
    image = Image.fromarray(make_screenshot())
    (image.quantize(colours) if colours else image).save("a.png", optimize=True)
    convert_file("a.png", "b.png")
    assert os.path.getsize("x.svdi") <= os.path.getsize("a.png")
    assert_same_bits(load_picture("b.png"), load_picture("a.png"))


def test_a_label_map_is_exact():
    save_picture("a.png", labels := PHOTO[..., 0] // 16)
    convert_file("a.png", "b.png")
    assert_same_bits(load_picture("b.png"), labels)


@pytest.mark.parametrize("options", ["", "--strip"])
@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.avif"])
def test_a_lossy_file_never_grows(name, options):
    save_picture(name, make_photo(200, 200), quality=20, exif=make_exif())
    run_svdi(f"encode {name} {options}")
    assert os.path.getsize("a.svdi") <= os.path.getsize(name)


def test_a_gain_map_is_kept_and_the_main_picture_encoded():
    Image.fromarray(PHOTO[::4, ::4, 0]).save(gain_map := io.BytesIO(), "JPEG")
    with open("a.jpg", "wb") as file:
        write_image(Raster(PHOTO, "rgb", metadata={"jpeg_attachments": (gain_map.getvalue(),)}), file, ".jpg")
    convert_file("a.jpg", "b.jpg", "--quality 80")
    assert compute_psnr(load_picture("b.jpg"), PHOTO) > 30
    (actual := Image.open("b.jpg")).seek(1)
    assert_same_bits(np.asarray(actual), load_picture(gain_map))


@pytest.mark.parametrize("name", ["a.gif", "a.tif"])
def test_every_frame_is_stored_unless_one_is_selected(name):
    save_picture(name, PHOTO[..., 0], append_images=[Image.fromarray(PHOTO[..., 1])])
    convert_file(name, output := f"b{Path(name).suffix}")
    with Image.open(output) as image:
        frames = [np.asarray(frame.convert("L")) for frame in ImageSequence.Iterator(image)]
    assert_same_bits(np.dstack(frames), PHOTO[..., :2])
    convert_file(name, "b.png", "--frame 1")
    assert_same_bits(np.asarray(Image.open("b.png").convert("L")), PHOTO[..., 1])


@pytest.mark.parametrize("options", ["", "--quality 80"])
def test_a_region_leaks_no_position_or_thumbnail(options):
    save_picture("a.jpg", PHOTO, exif=make_camera_exif())
    run_svdi(f"encode a.jpg {options}")
    run_svdi("decode a.svdi --region 0,0,40,40 -o b.jpg")
    data = Path("b.jpg").read_bytes()
    assert ("Zoë".encode() in data, GPS_DATUM in data, THUMBNAIL in data) == (True, False, False)


def test_metadata_that_the_output_lacks_is_named(capsys):
    save_picture("a.png", PHOTO, exif=make_camera_exif())
    convert_file("a.png", "b.bmp")
    assert "exif" in capsys.readouterr().err.lower()


def test_a_truncated_file_decodes_only_on_request(capsys):
    Path("a.svdi").write_bytes(encode(PHOTO, quality=80)[:-10])
    run_svdi("decode a.svdi", 1)
    assert "--partial" in capsys.readouterr().err
    run_svdi("decode a.svdi --partial")
    assert compute_psnr(load_picture("a.png"), PHOTO) > 15
    assert_same_bits(load_picture("a.png"), decode("a.svdi", partial=True))


def test_nan_and_nodata_round_trip_in_a_geotiff():
    pixels = make_field((40, 50), "f4")
    pixels[3, 4] = np.nan
    pixels[10:20, :9] = -9999
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, "-9999"), (33550, "d", 3, (30, 30, 0))])
    convert_file("a.tif", "b.tif", "--max-error 0.5")
    actual = read_image(Path("b.tif"))
    np.testing.assert_allclose(actual.samples, pixels, rtol=0, atol=0.5)
    assert (actual.nodata, actual.metadata["geo_scale"], info("x.svdi").max_error) == (-9999, (30, 30, 0), 0.5)
    assert_same_bits(actual.samples == -9999, pixels == -9999)


def test_memory_grows_little_faster_than_the_pixels():
    def measure_peaks(pixels):
        tracemalloc.start()
        data = encode(pixels, quality=80, effort=0, threads=1)
        encoding = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        decode(data, threads=1)
        decoding = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([encoding, decoding])

    decode(encode(make_photo(), quality=80, effort=0))  # loads the kernels and the model
    # One tile wide, since the decoder works on a few rows of tiles at a time.
    small = make_photo(4 * 768, 768)
    large = make_photo(8 * 768, 768)
    encoding, decoding = (measure_peaks(large) - measure_peaks(small)) / (large.nbytes - small.nbytes)
    assert encoding < 1
    assert decoding < 1.5
