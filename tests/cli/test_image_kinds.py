"""JPEG files, stacks, animations and web images through the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import ExifTags, Image, ImageOps, ImageSequence, PngImagePlugin
from support.command import list_files, load_picture, run_svdi, save_picture
from support.images import assert_same_bits, compute_psnr, make_field, make_photo, make_screenshot

from svdcodec import decode, encode, encode_jpeg, info

PHOTO = make_photo(96, 128)
STACK = make_field((24, 32, 6), "u2").transpose(2, 0, 1).reshape(2, 3, 24, 32)


def make_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "Somebody"
    return exif


@pytest.mark.parametrize("options", ["", "--lossless --verify"])
def test_a_jpeg_comes_back_byte_for_byte(options, capsys):
    save_picture("a.jpg", PHOTO, exif=make_exif(), progressive=True)
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes() + b"appended video")
    run_svdi(f"encode a.jpg {options}")
    run_svdi("decode a.svdi -o out/")
    run_svdi("decode a.svdi -o b.JPEG")
    assert Path("out/a.jpg").read_bytes() == Path("b.JPEG").read_bytes() == Path("a.jpg").read_bytes()
    run_svdi("info a.svdi")
    assert "reversible" in capsys.readouterr().out


def test_a_reversible_jpeg_also_decodes_to_pixels():
    save_picture("a.jpg", PHOTO)
    run_svdi("encode a.jpg")
    run_svdi("decode a.svdi -o full.png")
    run_svdi("decode a.svdi --region 8,0,40,30")
    assert_same_bits(load_picture("full.png"), load_picture("a.jpg"))
    assert_same_bits(load_picture("a.png"), load_picture("a.jpg")[:30, 8:40])


@pytest.mark.parametrize(("encode_options", "decode_options"), [("--strip --verify", ""), ("", "--strip")])
def test_strip_keeps_a_jpegs_pixels_and_orientation(encode_options, decode_options):
    save_picture("a.jpg", PHOTO, exif=make_exif())
    run_svdi(f"encode a.jpg {encode_options}")
    run_svdi(f"decode a.svdi -o b.jpg {decode_options}")
    assert_same_bits(load_picture("b.jpg"), load_picture("a.jpg"))
    assert dict(Image.open("b.jpg").getexif()) == {ExifTags.Base.Orientation: 6}


def test_a_jpeg_with_a_world_file_keeps_its_georeferencing():
    save_picture("a.jpg", PHOTO)
    Path("a.jgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    Path("a.prj").write_text(rasterio.CRS.from_epsg(4326).to_wkt())
    run_svdi("encode a.jpg --verify")
    assert Path("a.svdi").read_bytes() == encode_jpeg("a.jpg")
    run_svdi("encode a.svdi -o again.svdi")
    run_svdi("encode a.svdi -o lossy.svdi --quality 50")
    for source, output in [("a", "b.tif"), ("a", "b.jpg"), ("again", "c.jpg"), ("lossy", "c.tif")]:
        run_svdi(f"decode {source}.svdi -o {output}")
        with rasterio.open(output) as dataset:
            assert dataset.transform == rasterio.Affine(10, 0, 500000, 0, -10, 4000000)
            assert dataset.crs.to_epsg() == 4326
    assert Path("b.jpg").read_bytes() == Path("a.jpg").read_bytes()
    assert_same_bits(tifffile.imread("b.tif"), load_picture("a.jpg"))


def test_a_jpeg_whose_sidecar_has_nodata_is_stored_as_exact_pixels():
    save_picture("a.jpg", PHOTO[..., 0])
    band = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
    Path("a.jpg.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    run_svdi("encode a.jpg --verify")
    assert (info("a.svdi").nodata, info("a.svdi").exact, info("a.svdi").reversible) == (7, True, False)
    with pytest.raises(ValueError, match=r"sidecar of a\.jpg"):
        encode_jpeg("a.jpg")


def test_gdal_statistics_are_named_but_a_scale_is_refused(capsys):
    save_picture("a.png", PHOTO)
    for element, status in [('<Metadata><MDI key="STATISTICS_MEAN">5</MDI></Metadata>', 0), ("<Scale>2</Scale>", 1)]:
        Path("a.png.aux.xml").write_text(f'<PAMDataset><PAMRasterBand band="1">{element}</PAMRasterBand></PAMDataset>')
        run_svdi("encode a.png --force")
        run_svdi("decode a.svdi -o b.png --force", status)
        assert ("GDAL scale" if status else "cannot hold: sidecars") in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--reduce 2", "--width 16"])
@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 9), ("uint16", 9), ("uint16", None)])
def test_scaling_a_class_map_invents_no_class(dtype, nodata, option):
    classes = np.random.default_rng(0).choice([1, 9, 21], (1, 64, 64)).astype(dtype)
    profile = {"count": 1, "dtype": dtype, "nodata": nodata, "transform": rasterio.Affine.scale(10, -10)}
    with rasterio.open("a.tif", "w", width=64, height=64, photometric="palette", **profile) as dataset:
        dataset.write_colormap(1, {1: (255, 0, 0), 21: (0, 0, 255)})
        dataset.write(classes)
    run_svdi("encode a.tif")
    run_svdi(f"decode a.svdi -o b.tif {option}")
    with rasterio.open("b.tif") as dataset:
        assert (set(dataset.read().flat), dataset.nodata) == ({1, 9, 21}, nodata)
        assert dataset.colormap(1)[21] == (0, 0, 255, 255)
    run_svdi("decode a.svdi -o c.webp --quality 100")
    with Image.open("c.webp") as picture:
        assert_same_bits(np.asarray(picture.convert("RGBA"))[..., 3] == 0, classes[0] == nodata)


@pytest.mark.parametrize("width", [50, 5000])
def test_width_removes_gps_even_if_the_picture_is_narrower(width):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "SECRET"}
    save_picture("a.jpg", PHOTO, exif=exif)
    run_svdi("encode a.jpg")
    run_svdi(f"decode a.svdi -o b.jpg --width {width}")
    assert b"SECRET" not in Path("b.jpg").read_bytes()


def test_hidden_images_and_directories_are_named(capsys):
    for name in ("in/a.png", "in/.b.png", "in/.c/d.png", "other/e.png"):
        save_picture(name, PHOTO)
    Path("in/link").symlink_to("../other")
    run_svdi("encode in -o out")
    messages = capsys.readouterr().err
    assert all(f"{Path('in', name)}: ignored" in messages for name in (".b.png", ".c", "link"))
    assert list_files("out") == ["a.svdi"]


def test_a_lossy_target_encodes_a_jpegs_pixels():
    save_picture("a.jpg", PHOTO, quality=95)
    run_svdi("encode a.jpg --quality 40")
    assert not info("a.svdi").exact


@pytest.mark.parametrize(("name", "options"), [("a.jpg", ""), ("a.png", "--lossless"), ("a.png", "--quality 50")])
def test_an_svdi_file_can_be_encoded_again_and_keeps_its_fidelity(name, options):
    save_picture(name, PHOTO)
    run_svdi(f"encode {name} {options}")
    run_svdi("encode a.svdi -o b.svdi --verify")
    assert (info("b.svdi").exact, info("b.svdi").reversible) == (info("a.svdi").exact, info("a.svdi").reversible)
    assert info("b.svdi").size <= info("a.svdi").size


def test_an_array_of_four_dimensions_round_trips(capsys):
    np.save("a.npy", STACK)
    run_svdi("encode a.npy --axes tzyx --chunks 1,3,24,16")
    run_svdi("decode a.svdi")
    run_svdi("decode a.svdi -o b.npy")
    run_svdi("decode a.svdi --frame 4 -o plane.png")
    run_svdi("decode a.svdi --region 2,4,20,10 -o region.tif")
    assert_same_bits(tifffile.imread("a.tif"), STACK)
    assert_same_bits(np.load("b.npy"), STACK)
    assert_same_bits(load_picture("plane.png"), STACK[1, 1])
    assert_same_bits(tifffile.imread("region.tif"), STACK[..., 4:10, 2:20])
    run_svdi("info a.svdi --json")
    record = json.loads(capsys.readouterr().out)
    assert (record["axes"], record["chunks"]) == ("tzyx", [1, 3, 24, 16])


def test_wrong_axes_are_named(capsys):
    np.save("a.npy", STACK)
    run_svdi("encode a.npy --axes zyx", 1)
    assert "zyx" in capsys.readouterr().err


def test_an_ome_tiff_round_trips_under_its_own_name():
    tifffile.imwrite("a.ome.tif", STACK, photometric="minisblack", metadata={"axes": "TZYX", "PhysicalSizeX": 0.5})
    run_svdi("encode a.ome.tif --verify")
    run_svdi("decode a.ome.svdi -o out/")
    with tifffile.TiffFile("out/a.ome.tif") as file:
        assert_same_bits(file.asarray(), STACK)
        assert file.series[0].axes == "TZYX"
        assert 'PhysicalSizeX="0.5"' in file.ome_metadata


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_an_animation_keeps_its_frames_and_durations(suffix):
    def read_frames(path):
        frames = ImageSequence.Iterator(Image.open(path))
        return [(frame.convert("RGB").tobytes(), frame.info["duration"]) for frame in frames]

    first, *rest = (Image.fromarray(np.roll(make_screenshot(40, 60), shift, 1)) for shift in range(3))
    first.save(f"a.{suffix}", save_all=True, append_images=rest, duration=[30, 40, 50], loop=2)
    run_svdi(f"encode a.{suffix} --verify")
    run_svdi("decode a.svdi -o out/")
    (name,) = list_files("out")
    assert read_frames(f"out/{name}") == read_frames(f"a.{suffix}")
    assert Image.open(f"out/{name}").info["loop"] == 2


def test_metadata_that_the_format_cannot_hold_is_named(capsys):
    text = PngImagePlugin.PngInfo()
    text.add_text("Copyright", "Somebody")
    save_picture("a.png", PHOTO, pnginfo=text)
    run_svdi("encode a.png")
    run_svdi("decode a.svdi -o a.bmp --json")
    output, messages = capsys.readouterr()
    assert "a.bmp: left out metadata that the format cannot hold: text" in messages
    assert json.loads(output)[0]["dropped_metadata"] == ["text"]


def test_replacing_an_output_removes_its_stale_sidecar():
    Path("a.svdi").write_bytes(encode(PHOTO))
    for name in ("a.tif", "a.tif.aux.xml"):
        Path(name).write_text("of another image")
    run_svdi("decode a.svdi -o a.tif --force")
    assert list_files() == ["a.svdi", "a.tif"]


def test_quality_sets_the_size_of_a_jpeg():
    Path("a.svdi").write_bytes(encode(PHOTO))
    run_svdi("decode a.svdi --quality 30")
    run_svdi("decode a.svdi --quality 90 -o b.jpg")
    assert Image.open("a.jpg").format == "JPEG"
    assert Path("a.jpg").stat().st_size < Path("b.jpg").stat().st_size / 2


@pytest.mark.parametrize(("width", "size"), [(100, (100, 75)), (16, (16, 12)), (500, (128, 96))])
def test_width_scales_down_only(width, size):
    Path("a.svdi").write_bytes(encode(PHOTO, quality=90))
    run_svdi(f"decode a.svdi --width {width}")
    expected = Image.fromarray(decode("a.svdi")).resize(size, Image.Resampling.LANCZOS)
    assert compute_psnr(load_picture("a.png"), np.asarray(expected)) > 33


def test_width_is_that_of_the_picture_as_shown():
    save_picture("a.jpg", PHOTO, exif=make_exif())
    run_svdi("encode a.jpg")
    run_svdi("decode a.svdi --width 48 -o b.jpg")
    assert ImageOps.exif_transpose(Image.open("b.jpg")).size == (48, 64)


def test_background_flattens_alpha():
    pixels = np.dstack([PHOTO, np.full(PHOTO.shape[:2], 255, np.uint8)])
    pixels[:48, :, 3] = 0
    Path("a.svdi").write_bytes(encode(pixels))
    run_svdi("decode a.svdi -o a.jpg", 1)
    run_svdi("decode a.svdi --background #ff8000")
    flattened = load_picture("a.png")
    assert (flattened[:48] == (255, 128, 0)).all()
    assert_same_bits(flattened[48:], PHOTO[48:])


@pytest.mark.parametrize("option", ["--strip", "--region 0,0,9,9"])
@pytest.mark.parametrize(("name", "driver"), [("b.tif", "GTiff"), ("b.png", "PNG")])
def test_gdals_copy_of_the_gps_position_is_removed(name, driver, option):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "SECRET"}
    save_picture("a.jpg", PHOTO, exif=exif)
    rasterio.shutil.copy("a.jpg", name, driver=driver)
    run_svdi(f"encode {name}")
    assert "SECRET" in str(info("b.svdi").metadata)
    run_svdi(f"decode b.svdi -o out/ --format tif {option}")
    assert not any(b"SECRET" in path.read_bytes() for path in Path("out").iterdir())


@pytest.mark.parametrize(
    ("axes", "options", "frame", "key"),
    [
        ("ZCYX", {"imagej": True}, 1, np.s_[1]),
        ("CZYX", {"ome": True}, 2, np.s_[:, 2]),
        ("ZCYX", {"compression": "zlib"}, 1, np.s_[1]),
    ],
)
def test_a_frame_index_selects_the_same_plane_in_encode_and_decode(axes, options, frame, key, capsys):
    tifffile.imwrite("a.tif", STACK, photometric="minisblack", metadata={"axes": axes}, **options)
    run_svdi("encode a.tif")
    run_svdi(f"decode a.svdi --frame {frame} -o decoded.tif")
    run_svdi(f"encode a.tif --frame {frame} -o plane.svdi --verify")
    run_svdi("decode plane.svdi -o encoded.tif")
    for name in ("decoded.tif", "encoded.tif"):
        assert_same_bits(tifffile.imread(name), np.moveaxis(STACK[key], 0, 2))
    run_svdi(f"encode a.tif --frame {frame + 1} -o none.svdi", 1)
    assert f"from 0 to {frame}" in capsys.readouterr().err
