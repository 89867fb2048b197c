"""What holds for every picture format: round trips, refusals, named losses, and corrupt files."""

import io
import struct
import sys
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin
from support.images import make_photo
from support.pictures import (
    ARTIST,
    list_dropped_keys,
    make_camera_exif,
    make_noise,
    make_picture,
    open_bytes,
    round_trip,
    save_bytes,
    write_bytes,
)

from svdcodec import image_io
from svdcodec.base.image_data import FrameSequence, Volume
from svdcodec.base.raster import Raster, create_raster, expand_raster
from svdcodec.image_io import UnsupportedImageError, choose_default_suffix, pcx, read_image
from svdcodec.image_io.exif import get_orientation, load_exif
from svdcodec.image_io.pillow_images import to_pillow

HELD_MODES = {
    ".png": "1 L LA P RGB RGBA L16 LA16 RGB16 RGBA16",
    ".ppm": "1 L RGB L16 RGB16",
    ".pam": "L LA RGB RGBA L16 LA16 RGB16 RGBA16",
    ".jp2": "L LA RGB RGBA L16 LA16 RGB16 RGBA16",
    ".j2k": "L LA RGB RGBA L16 RGB16",
    ".bmp": "1 L P RGB",
    ".tga": "L LA P RGB RGBA",
    ".pcx": "1 L P RGB",
    ".sgi": "L RGB RGBA",
    ".qoi": "RGB RGBA",
    ".dds": "L LA RGB RGBA",
    ".ico": "RGB RGBA",
    ".webp": "RGB RGBA",
    ".gif": "P",
}
GEOREFERENCING = {"geo_scale": (28.5, 28.5, 0.0), "geo_tiepoints": (0.0, 0.0, 0.0, 630534.0, 228114.0, 0.0)}
DISPLAY_P3 = bytes([12, 13, 0, 1])


@pytest.mark.parametrize(
    ("suffix", "mode"), [(suffix, mode) for suffix, modes in HELD_MODES.items() for mode in modes.split()]
)
def test_samples_round_trip(suffix, mode):
    expected = make_picture(mode)
    actual = round_trip(expected, suffix)
    assert_array_equal(actual.samples, expected.samples, strict=True)
    assert (actual.colour, actual.alpha, actual.is_picture) == (expected.colour, expected.alpha, suffix != ".gif")
    assert actual.metadata.get("palette") == expected.metadata.get("palette")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".avif"])
def test_photo_metadata_is_unchanged(suffix):
    metadata = {"exif": make_camera_exif(), "xmp": b"<x/>", "icc_profile": imagecodecs.cms_profile("adobergb")}
    data = write_bytes(make_picture("RGB", **metadata), suffix)
    assert read_image(data).metadata == metadata
    assert {key: open_bytes(data).info[key][-40:] for key in metadata} == {key: metadata[key][-40:] for key in metadata}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation):
    raster = make_picture("RGB", exif=make_camera_exif(orientation))
    stored = raster.samples
    shown = np.asarray(ImageOps.exif_transpose(to_pillow(raster)))
    for suffix in (".tif", ".png", ".webp"):
        raster = round_trip(raster, suffix)
        assert_array_equal(raster.samples, stored)
        assert get_orientation(raster.metadata) == orientation
    assert open_bytes(write_bytes(raster, ".avif")).getexif().get(0x0112, 1) == orientation
    assert_array_equal(round_trip(raster, ".bmp").samples, shown)


@pytest.mark.parametrize("suffix", [".webp", ".tga", ".pam"])
def test_palette_transparency_becomes_alpha(suffix):
    raster = make_picture("P", transparency=bytes(range(256)))
    assert_array_equal(round_trip(raster, suffix).samples, expand_raster(raster).samples)


@pytest.mark.parametrize(
    ("image", "suffix", "message"),
    [
        (make_picture("RGBA"), ".jpg", 'alpha: use .png, or background="white"'),
        (make_picture("L", transparency=0), ".bmp", "alpha: use .png"),
        (make_picture("RGB16"), ".webp", "16-bit RGB: use .png, or quality=90"),
        (make_picture("RGB16"), ".avif", "16-bit RGB: use .png, or quality=90"),
        (make_picture("CMYK"), ".png", "CMYK: use .tif"),
        (make_picture("RGB", icc_profile=b"icc"), ".bmp", "profile: use .png"),
        (make_picture("RGB", gamma=1.0), ".bmp", "profile: use .png"),
        (make_picture("RGB", exif=make_camera_exif(is_adobe_rgb=True)), ".ppm", "profile: use .png"),
        (make_picture("L", icc_profile=b"icc"), ".webp", "profile: use .png"),
        (make_picture("RGB", cicp=bytes([9, 16, 0, 1])), ".jpg", "transfer 16.*use .png"),
        (make_picture("RGB", **GEOREFERENCING), ".png", "georeferencing: use .tif"),
        (make_picture("RGBA", associated_alpha=1), ".png", "associated alpha: use .tif"),
        (replace(make_picture("L"), nodata=0), ".png", "nodata value, 0: use .tif"),
        (create_raster(make_noise(5)), ".png", "5 bands of uint8: use .tif"),
        (Volume(np.zeros((3, 4, 5), np.uint8), "zyx", "grey"), ".png", "3 planes.*use .tif"),
        (FrameSequence([make_picture("L", duration=40.0)] * 2), ".jpg", "2 frames: use .png"),
        (Raster(make_photo(64, 64), "rgb"), ".gif", "colours in one frame: use .png"),
        (make_picture("RGBA"), ".gif", "partly transparent pixels: use .png"),
        (make_picture("RGB"), ".txt", "cannot write .txt"),
        (make_picture("RGB"), ".heic", "cannot write .heic"),
    ],
)
def test_output_that_would_change_the_meaning_raises(image, suffix, message):
    with pytest.raises(ValueError, match=message):
        write_bytes(image, suffix)


def test_metadata_without_a_place_is_named():
    raster = make_picture("RGB", text={"Copyright": "© Zoë", "Title": "T"}, jpeg_attachments=(b"map",), dpi=(9.0, 9.0))
    assert list_dropped_keys(raster, ".png") == ()
    assert list_dropped_keys(raster, ".webp") == ("dpi", "jpeg_attachments", "text")
    assert list_dropped_keys(raster, ".bmp") == ("jpeg_attachments", "text")


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif"])
def test_credits_move_from_text_to_exif(suffix):
    raster = make_picture("RGB", text={"Copyright": "© Zoë", "Author": "Ada"})
    fields = load_exif(round_trip(raster, suffix).metadata).fields
    assert (fields[0x8298].data, fields[ARTIST].data) == ("© Zoë\0".encode(), b"Ada\0")
    assert list_dropped_keys(raster, suffix) == ()


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (make_picture("RGB", trailer=b"video", jpeg_attachments=(b"map",), heif_attachments=b"depth", own=1), ".png"),
        (make_picture("RGB16", cicp=bytes([9, 16, 0, 1]), bit_depth=12), ".png"),
        (FrameSequence([make_picture("L", duration=40.0)] * 2), ".png"),
        (FrameSequence([make_picture("L")] * 2), ".tif"),
        (make_picture("L16", max_value=65000), ".pgm"),
        (make_picture("RGB", max_value=100), ".ppm"),
        (make_picture("RGBA", max_value=100), ".pam"),
        (make_picture("CMYK"), ".tif"),
    ],
)
def test_the_default_format_holds_everything(image, expected):
    assert choose_default_suffix(image) == expected
    assert list_dropped_keys(image, expected) == ()


def convert_to_srgb(image):
    profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB").getpixel((0, 0))


@pytest.mark.parametrize(
    ("metadata", "stored", "expected"),
    [
        ({"gamma": 1.0}, (55, 55, 55), (128, 128, 128)),
        ({"cicp": bytes([1, 8, 0, 1])}, (55, 55, 55), (128, 128, 128)),
        ({"cicp": DISPLAY_P3}, (234, 51, 35), (255, 0, 0)),
    ],
)
def test_colour_signalling_becomes_an_equivalent_profile(metadata, stored, expected):
    raster = Raster(np.full((8, 8, 3), stored, np.uint8), "rgb", metadata=metadata)
    assert convert_to_srgb(open_bytes(write_bytes(raster, ".webp"))) == pytest.approx(expected, abs=3)
    assert "icc_profile" in open_bytes(write_bytes(raster, ".jpg")).info


def test_chunks_that_describe_srgb_need_no_profile():
    raster = make_picture("RGB", gamma=0.45455, chromaticity=(0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06))
    assert list_dropped_keys(raster, ".bmp") == ()


def test_stored_values_are_converted_for_png():
    values = np.array([[0, 1, 4095]], np.uint16)
    data = write_bytes(Raster(values, "grey", metadata={"bit_depth": 12, "min_is_white": 1}), ".png")
    assert np.asarray(open_bytes(data)).tolist() == [[65535, 65519, 0]]
    assert b"sBIT\x0c" in data


def test_quality_and_background_make_a_web_image():
    samples = np.full((16, 16, 4), (65535, 0, 0, 32768), np.uint16)
    data = write_bytes(Raster(samples, "rgb", alpha=True), ".jpg", quality=90, background="#00f")
    assert open_bytes(data).getpixel((8, 8)) == pytest.approx((128, 0, 127), abs=2)
    with pytest.raises(ValueError, match=r"quality is for lossy output"):
        write_bytes(make_picture("L"), ".png", quality=50)
    with pytest.raises(ValueError, match=r"background must be a CSS colour.*'whit'"):
        write_bytes(make_picture("LA"), ".png", background="whit")


def test_a_quality_makes_a_quicklook_of_a_map():
    samples = np.full((16, 16, 3), 200, np.uint8)
    samples[:8] = 0
    raster = Raster(samples, "rgb", metadata=GEOREFERENCING, nodata=0)
    alpha = np.asarray(open_bytes(write_bytes(raster, ".webp", quality=70)))[..., 3]
    assert_array_equal(alpha > 0, samples[..., 0] > 0)
    assert list_dropped_keys(raster, ".jpg", quality=70, background="white") == tuple(GEOREFERENCING)


def test_a_quality_converts_cmyk_only_where_it_must():
    raster = Raster(np.full((8, 8, 4), (0, 255, 255, 0), np.uint8), "cmyk")
    assert open_bytes(write_bytes(raster, ".webp", quality=90)).getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=3)
    assert open_bytes(write_bytes(raster, ".jpg", quality=90)).mode == "CMYK"
    with pytest.raises(ValueError, match="CMYK profile"):
        write_bytes(replace(raster, metadata={"icc_profile": b"icc"}), ".webp", quality=90)


def test_a_header_over_the_pixel_limit_raises():
    data = bytearray(save_bytes(make_noise(3), "BMP"))
    data[18:26] = struct.pack("<II", 100_000, 100_000)
    with pytest.raises(UnsupportedImageError, match="100000x100000"):
        read_image(bytes(data))


@pytest.mark.parametrize("mode", ["L", "RGBA", "RGBA16"])
def test_resizing_follows_the_shown_width(mode):
    picture = make_picture(mode, exif=make_camera_exif(6), dpi=(100.0, 100.0))
    samples = np.broadcast_to(picture.samples[:1, :1], (40, 60, *picture.samples.shape[2:])).copy()
    resized = image_io.resize_to_width(replace(picture, samples=samples), 10)
    np.testing.assert_allclose(resized.samples, samples[:10, :15], rtol=0.03)
    assert resized.metadata["dpi"] == (25, 25)


@pytest.mark.parametrize(
    ("format_name", "options", "is_lossy"),
    [
        ("JPEG", {}, True),
        ("AVIF", {}, True),
        ("WEBP", {"icc_profile": b"odd"}, True),
        ("WEBP", {"lossless": True, "icc_profile": b"VP8 x"}, False),
        ("JPEG2000", {"irreversible": True}, True),
        ("JPEG2000", {}, False),
        ("PNG", {}, False),
    ],
)
def test_a_lossy_file_reports_its_size(format_name, options, is_lossy):
    data = save_bytes(make_noise(3), format_name, **options)
    assert read_image(data).lossy_source_size == (len(data) if is_lossy else None)


def test_iptc_is_where_pillow_finds_it():
    data = write_bytes(make_picture("CMYK", photoshop={1028: b"\x1c\x02\x05\0\3Cat"}, dpi=(300.0, 150.0)), ".jpg")
    assert IptcImagePlugin.getiptcinfo(open_bytes(data)) == {(2, 5): b"Cat"}
    assert open_bytes(data).info["dpi"] == (300, 150)


def test_a_bmp_keeps_its_profile():
    plain = save_bytes(make_noise(3), "BMP")
    pixels = plain[54:]
    colour_fields = bytes(16) + b"DEBM" + bytes(52) + struct.pack("<III", 124 + len(pixels), 7, 0)
    header = plain[:10] + struct.pack("<II", 138, 124) + plain[18:54] + colour_fields
    raster = read_image(header + pixels + b"profile")
    assert_array_equal(raster.samples, make_noise(3))
    assert raster.metadata["icc_profile"] == b"profile"


def test_every_size_of_an_icon_is_a_page():
    pages = read_image(save_bytes(make_photo(32, 32), "ICO", sizes=[(16, 16), (32, 32)])).frames
    assert [page.samples.shape[:2] for page in pages] == [(32, 32), (16, 16)]


def test_content_that_pillow_would_truncate_raises(tmp_path):
    with pytest.raises(UnsupportedImageError, match="16-bit samples"):
        read_image(save_bytes(make_noise(3), "SGI", bpc=2))
    (tmp_path / "a.nef").write_bytes(save_bytes(make_noise(3), "TIFF"))
    with pytest.raises(UnsupportedImageError, match=r"\.nef"):
        read_image(tmp_path / "a.nef")


def test_the_content_decides_the_format(tmp_path):
    (tmp_path / "a.jpg").write_bytes(save_bytes(make_noise(3), "PNG"))
    (tmp_path / "b.png").write_text("text")
    assert image_io.detect_format(tmp_path / "a.jpg").name == "PNG"
    with pytest.raises(OSError, match="not an image in a known format"):
        read_image(tmp_path / "b.png")


def test_discovery_finds_images_by_suffix_or_signature(tmp_path):
    for name in ("b/c.HEIC", "b/d.cr2", "e.txt", "f.pdf", ".hidden/g.png", ".h.png", "i.tfw"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("P1 is not a header")
    (tmp_path / "a").write_bytes(save_bytes(make_noise(), "PNG"))
    assert [path.name for path in image_io.walk_files(tmp_path) if image_io.is_image_file(path)] == [
        "a",
        "c.HEIC",
        "d.cr2",
    ]


def test_only_deep_colour_needs_an_extra(monkeypatch):
    deep_picture = Raster(make_noise(3, dtype="u2") >> 4, "rgb", metadata={"bit_depth": 12})
    deep_files = [write_bytes(deep_picture, suffix) for suffix in (".png", ".avif", ".jp2")]
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    for suffix in (".png", ".jpg", ".webp", ".avif", ".jp2"):
        assert round_trip(make_picture("RGB"), suffix).samples.shape == (5, 7, 3)
    for data in deep_files:
        with pytest.raises(ImportError, match='"tiff" extra'):
            read_image(data)


def test_pillows_pixel_limit_is_lifted_and_restored(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    assert_array_equal(round_trip(make_picture("RGB"), ".png").samples, make_noise(3))
    assert Image.MAX_IMAGE_PIXELS == 4


@pytest.mark.parametrize("format_name", ["PNG", "JPEG"])
def test_a_large_rgb_file_is_decoded_in_place(format_name, monkeypatch):
    monkeypatch.setattr("svdcodec.image_io.pillow_decoding._IN_PLACE_PIXEL_COUNT", 1)
    monkeypatch.setattr("svdcodec.image_io.pillow_images._STRIP_PIXEL_COUNT", 500)
    data = save_bytes(make_photo(50, 70), format_name)
    samples = read_image(data).samples
    assert_array_equal(samples, np.asarray(open_bytes(data)))
    assert samples.base.nbytes == samples.nbytes


def make_sample_files():
    frames = FrameSequence([make_picture("L", duration=40.0), Raster(make_noise(seed=1), "grey")], {"loop": 0})
    photo = make_picture("RGB", exif=make_camera_exif(), xmp=b"<x/>")
    files = {
        suffix: write_bytes(photo, suffix) for suffix in (".png", ".jpg", ".webp", ".avif", ".jp2", ".ppm", ".pam")
    }
    files |= {f"animated{suffix}": write_bytes(frames, suffix) for suffix in (".png", ".gif", ".webp")}
    files |= {f"deep{suffix}": write_bytes(make_picture("RGB16"), suffix) for suffix in (".png", ".jp2")}
    return files | {".jxl": imagecodecs.jpegxl_encode(make_noise(4), usecontainer=True)}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_files_raise():
    for name, data in make_sample_files().items():
        for size in range(0, len(data) - 4, 7):
            with pytest.raises((OSError, ValueError)):
                read_image(data[:size])
                pytest.fail(f"{name} was read from {size} of {len(data)} bytes")


@pytest.mark.filterwarnings("ignore")
def test_mutated_files_raise_only_clear_errors():
    random = np.random.default_rng(0)
    error_count = 0
    for name, data in make_sample_files().items():
        for _ in range(0 if "jp2" in name else 60):  # a JPEG 2000 header's size has no checksum or bound
            mutated = bytearray(data)
            mutated[random.integers(len(data))] ^= 1 << random.integers(8)
            try:
                read_image(bytes(mutated))
            except OSError, ValueError:
                error_count += 1
    assert error_count > 200


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize(
    ("format_name", "options"), [("BMP", {}), ("QOI", {}), ("ICO", {}), ("TGA", {}), ("TGA", {"rle": True})]
)
def test_appended_bytes_are_kept(format_name, options, mode):
    data = save_bytes(Image.fromarray(make_noise(3)).resize((32, 32), 0).convert(mode), format_name, **options)
    assert "trailer" not in read_image(data).metadata
    expected = data[-26:] + b"appended" if format_name == "TGA" else b"appended"  # with the TGA footer
    assert read_image(data + b"appended").metadata["trailer"] == expected


@pytest.mark.parametrize("block_size", [7, 1 << 20])
@pytest.mark.parametrize("trailer", [b"", bytes(900), b"appended", b"\x0c" * 900])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_a_pcx_trailer_is_kept_and_not_taken_for_the_palette(mode, trailer, block_size, monkeypatch):
    monkeypatch.setattr(pcx, "_BLOCK_SIZE", block_size)
    picture = Image.fromarray(make_noise(3)).resize((13, 9), 0).convert(mode)
    output = write_bytes(read_image(save_bytes(picture, "PCX") + trailer), ".png")
    assert open_bytes(output).convert("RGB").tobytes() == picture.convert("RGB").tobytes()
    assert output.split(b"IEND")[1][4:] == trailer.strip(b"\0")


def test_bytes_before_a_pcx_palette_are_kept():
    picture = Image.fromarray(make_noise(3)).convert("P")
    data = save_bytes(picture, "PCX")
    raster = read_image(data[:-769] + b"inserted" + data[-769:])
    assert raster.metadata["trailer"] == b"inserted"
    assert open_bytes(write_bytes(raster, ".png")).convert("RGB").tobytes() == picture.convert("RGB").tobytes()
