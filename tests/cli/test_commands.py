"""Each command on one file."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from support.command import list_files, load_picture, run_python, run_svdi, save_picture
from support.images import assert_same_bits, make_field, make_photo

from svdcodec import decode, encode, info, truncate
from svdcodec.base.raster import Raster
from svdcodec.base.threads import progress_callback
from svdcodec.cli import arguments, encoding

PHOTO = make_photo(96, 128)


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_picture("a.png", PHOTO)
    Path("b.svdi").write_bytes(encode(PHOTO, quality=80))


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {"quality": 80}),
        ("--quality 50 --effort 1 --tune psnr", {"quality": 50, "effort": 1, "tune": "psnr"}),
        ("--psnr 33 --layout plane", {"psnr": 33, "layout": "plane"}),
        ("--rmse 2,3,4", {"rmse": [2, 3, 4]}),
        ("--max-error 3 --nodata 0", {"max_error": 3, "nodata": 0}),
        ("--size 2kB --threads 1", {"size": 2000}),
        ("--lossless", {"lossless": True}),
        ("--rank 5", {"rank": 5}),
        ("--energy 0.9", {"energy": 0.9}),
    ],
)
def test_encode_takes_the_python_options_and_passes_verification(line, options):
    run_svdi(f"encode a.png --verify {line}")
    assert Path("a.svdi").read_bytes() == encode(PHOTO, **options)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        ("--region 3,4,50,60", {"region": (3, 4, 50, 60)}),
        ("--reduce 4", {"reduce": 4}),
        ("--rank 2", {"rank": 2}),
        ("--bands -1,1,0", {"bands": [2, 1, 0]}),
        ("--bands 1", {"bands": [1]}),
    ],
)
def test_decode_takes_the_python_options(line, options):
    run_svdi(f"decode b.svdi {line}")
    assert_same_bits(load_picture("b.png"), decode("b.svdi", **options).squeeze())


def test_the_format_follows_the_option_then_the_name_then_the_image():
    run_svdi("decode b.svdi --format webp")
    run_svdi("decode b.svdi -o c.JPG")
    run_svdi("decode b.svdi -o new/")
    assert [Image.open(name).format for name in ("b.webp", "c.JPG", "new/b.png")] == ["WEBP", "JPEG", "PNG"]


@pytest.mark.parametrize(("text", "nodata"), [("-3.4e38", np.float32(-3.4e38)), ("-inf", -np.inf)])
def test_an_array_keeps_its_band_axis_and_nodata(text, nodata):
    cube = np.moveaxis(make_field((20, 30, 5), "f4"), 2, 0)
    np.save("c.npy", cube)
    run_svdi(f"encode c.npy --channel-axis 0 --nodata {text} --verify")
    run_svdi("decode c.svdi")
    assert info("c.svdi").nodata == nodata
    assert_same_bits(decode("c.svdi"), cube)
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning), rasterio.open("c.tif") as dataset:
        assert_same_bits(dataset.read(), cube)


def test_npy_output_has_the_bands_on_their_original_axis():
    cube = np.moveaxis(make_field((20, 30, 5), "f4"), 2, 0)
    np.save("c.npy", cube)
    run_svdi("encode c.npy --channel-axis 0")
    run_svdi("decode c.svdi -o d.npy")
    assert_same_bits(np.load("d.npy"), cube)


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
@pytest.mark.parametrize("shear", [0, 1])
def test_a_part_of_a_geotiff_keeps_its_map_position(raster_type, shear):
    transform = rasterio.Affine(10, shear, 1000, 0, -10, 5000)
    with rasterio.open("c.tif", "w", "GTiff", 30, 20, 5, "EPSG:32633", transform, "int16") as dataset:
        dataset.write(np.moveaxis(make_field((20, 30, 5), "i2"), 2, 0))
        dataset.update_tags(AREA_OR_POINT=raster_type)
        dataset.descriptions = ("red", "green", "blue", "thermal", "radar")
    run_svdi("encode c.tif")
    run_svdi("decode c.svdi --region 8,6,28,18 --reduce 2 --bands 3,1 -o d.tif")
    with rasterio.open("d.tif") as dataset:
        assert dataset.transform == transform @ rasterio.Affine(2, 0, 8, 0, 2, 6)
        assert dataset.descriptions == ("thermal", "green")


@pytest.mark.parametrize(
    ("text", "size"), [("123", 123), ("50kB", 50_000), ("1.1 MB", 1_100_000), ("2KiB", 2048), ("7k", 7000)]
)
def test_sizes_take_units(text, size):
    assert arguments.parse_size(text) == size


def test_truncate_matches_the_python_function():
    size = info("b.svdi").size * 3 // 4
    run_svdi(f"truncate b.svdi --size {size} -o c.svdi")
    assert Path("c.svdi").read_bytes() == truncate("b.svdi", size)


def test_a_dash_is_standard_input_and_output(monkeypatch, capsysbinary):
    data = Path("a.png").read_bytes()
    for line in ("encode - --lossless --verify", "decode - -o - --format ppm"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        run_svdi(line)
        data = capsysbinary.readouterr().out
    assert data == b"P6\n128 96\n255\n" + PHOTO.tobytes()


def test_a_terminal_gets_no_binary_output(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run_svdi("encode a.png -o -", 2)
    assert capsys.readouterr().out == ""


def test_only_force_replaces_a_file():
    Path("a.svdi").write_bytes(b"old")
    run_svdi("encode a.png", 1)
    assert Path("a.svdi").read_bytes() == b"old"
    run_svdi("encode a.png --force")
    assert Path("a.svdi").read_bytes() == encode(PHOTO, quality=80)


@pytest.mark.parametrize(
    ("line", "status", "expected_text"),
    [
        ("", 2, "required"),
        ("encode a.png --quality 101", 2, "from 0 to 100"),
        ("encode a.png --psnr 30 --lossless", 2, "one target"),
        ("encode a.png --size big", 2, "50kB"),
        ("encode a.png --max-error 1,x", 2, "'1,x' is not a number"),
        ("encode a.png --rank 3 --layout patches", 2, "needs --layout plane"),
        ("encode a.png --size 10", 1, "a.png: nothing fits"),
        ("encode a.png --channel-axis 0", 1, "is for arrays"),
        ("encode a.png -o - --json", 2, "standard output"),
        ("encode a.png --axes zyx --frame 1", 2, "--frame cannot go with --axes"),
        ("encode missing.png", 1, "missing.png: No such file"),
        ("encode max_error=1.png", 1, "svdi: max_error=1.png: No such file"),
        ("encode a.png -o a.png/c.svdi", 1, "a.png/c.svdi: "),
        ("encode a.png - -o out", 2, "one file"),
        ("decode a.png", 1, "a.png: not an .svdi file"),
        ("decode b.svdi --region 1,2,3", 2, "LEFT,TOP"),
        ("decode b.svdi --region 0,0,999,9", 1, "right <= 128"),
        ("decode b.svdi --format xyz", 2, "cannot write .xyz"),
        ("decode b.svdi -o new/c.xbm", 1, "use .png"),
        ("decode b.svdi --max-pixels 9", 1, "--max-pixels 12288"),
        ("decode b.svdi --quality 101", 2, "from 0 to 100"),
        ("decode b.svdi --background nocolour", 2, "'nocolour' is not a colour"),
        ("info a.png", 1, "a.png: not an .svdi file"),
        ("truncate b.svdi --size 9 -o c.svdi", 1, "smallest size"),
    ],
)
def test_an_error_is_one_line_and_leaves_no_output(line, status, expected_text, capsys):
    run_svdi(line, status)
    (message,) = capsys.readouterr().err.splitlines()
    assert expected_text in message
    assert sorted(path.name for path in Path().iterdir()) == list_files() == ["a.png", "b.svdi"]


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['matplotlib'] = None; from svdcodec.cli import main; sys.exit(main())"
    result = run_python("-c", program, "inspect", "a.png", "-o", "a.html")
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert b'"plots" extra' in message


def test_info_as_json_is_strict(capsys):
    Path("c.svdi").write_bytes(encode(make_field((5, 7, 2), "f4"), nodata=np.nan))
    run_svdi("info c.svdi --json")
    record = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert record.items() >= {"dtype": "float32", "nodata": "nan", "exact": True}.items()
    assert record["shape"] == [5, 7, 2]
    assert sum(record["parts"].values()) == Path("c.svdi").stat().st_size


@pytest.mark.parametrize("line", ["info c.svdi", "info c.svdi --json", "info \x1b[2J\x9b", "verify \x1b[2J --json"])
def test_control_characters_do_not_reach_the_terminal(line, capsys):
    text = "\x1b[2J\x9b\x7f\r\u202e"
    Path("c.svdi").write_bytes(encode(Raster(PHOTO, "rgb", metadata={"text": {text: text}})))
    run_svdi(line, int("c.svdi" not in line))
    output = "".join(capsys.readouterr())
    assert "[2J" in output
    assert output.replace("\n", "").isprintable()


def test_the_progress_bar_counts_tiles_on_a_terminal_only(monkeypatch, capsys):
    def encode_three_tiles(*args, **options):
        for completed_count in (1, 2, 3):
            progress_callback.get()(completed_count, 3)
        return encode(*args, **options)

    monkeypatch.setattr(encoding, "encode", encode_three_tiles)
    run_svdi("encode a.png")
    assert "tile" not in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_svdi("encode a.png --force")
    assert "/3 [" in capsys.readouterr().err


def test_version(monkeypatch, capsys):
    monkeypatch.setattr("importlib.metadata.version", {"svdcodec": "1.2.3"}.get)
    with pytest.raises(SystemExit, match="0"):
        run_svdi("--version")
    assert capsys.readouterr().out == "svdi 1.2.3\n"


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [("--help", b"truncate"), ("info b.svdi", b"128x96, rgb"), ("verify b.svdi --json", b"lossy")],
)
def test_commands_without_pixels_import_no_heavy_module(line, expected_text):
    result = run_python("-X", "importtime", "-m", "svdcodec", *line.split(), check=True)
    modules = {row.split("|")[-1].strip() for row in result.stderr.decode().splitlines()}
    assert expected_text in result.stdout
    assert "svdcodec.cli.arguments" in modules
    assert not modules & {"numba", "tqdm", "matplotlib", "tifffile", "svdcodec.encoder.image"}
