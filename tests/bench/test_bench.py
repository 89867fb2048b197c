import csv
import itertools
import json
import re

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy.interpolate import PchipInterpolator
from support.command import run_python, save_picture
from support.images import make_field, make_photo, make_screenshot

import svdcodec
from svdcodec.base.raster import Raster, create_raster
from svdcodec.bench.array_peers import BOUNDED_PEERS, SampleCube, create_bounded_peer
from svdcodec.bench.codec import Codec
from svdcodec.bench.command import QUICK_CONFIG, measure_image, run_bench
from svdcodec.bench.config import BenchmarkConfig
from svdcodec.bench.curves import compute_size_ratio
from svdcodec.bench.images import load_image, prepare_image
from svdcodec.bench.picture_peers import create_lossy_peers
from svdcodec.bench.timing import time_interleaved


def read_rows(directory):
    with open(directory / "results.csv", newline="", encoding="utf-8") as file:
        return {(row["measure"], row["codec"]): row for row in csv.DictReader(file)}


@pytest.mark.parametrize("point_count", [2, 3, 6])
@pytest.mark.parametrize("seed", range(3))
def test_size_ratio_is_that_of_scipys_pchip(point_count, seed):
    random = np.random.default_rng(seed)
    sizes = np.cumsum(random.integers(100, 9000, (2, point_count)), 1)
    scores = np.sort(np.c_[random.uniform(20, 40, (2, point_count - 2)), [[19, 41], [18, 42]]])
    a, b = (PchipInterpolator(x, np.log(y)).integrate(25, 38) for x, y in zip(scores, sizes, strict=True))
    curves = (list(zip(x, y, strict=True)) for x, y in zip(sizes, scores, strict=True))
    assert compute_size_ratio(*curves, (25, 38)) == pytest.approx(np.exp((a - b) / 13), rel=1e-5)


def test_size_ratio_skips_dominated_points_and_needs_an_overlap():
    assert compute_size_ratio([(100, 1), (150, 0), (200, 2)], [(200, 1), (400, 2)], (0, 9)) == pytest.approx(0.5)
    assert compute_size_ratio([(100, 1), (200, 2)], [(300, 3), (400, 4)], (0, 9)) is None
    assert compute_size_ratio([(100, 5), (100, 5)], [(300, 3), (400, 6)], (0, 9)) is None


def test_a_peer_is_matched_in_size():
    jpeg = create_lossy_peers(prepare_image("a", create_raster(make_photo(128, 128))))["JPEG"]
    assert jpeg.find_setting(len(jpeg.encode(83))) == 83


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        (make_photo(64, 64), "photos"),
        (make_photo(64, 64)[..., 0], "photos"),
        (np.dstack([make_photo(64, 64), np.full((64, 64), 255, np.uint8)]), "photos"),
        (make_photo(8, 8), "graphics"),
        (make_screenshot(), "graphics"),
        (make_field((40, 40), bool), "graphics"),
        (make_field((40, 40), "u2"), "measurements"),
        (make_field((40, 40, 5), "u1"), "measurements"),
    ],
)
def test_images_are_classified(pixels, kind):
    assert prepare_image("a", create_raster(pixels)).kind == kind


def test_timed_calls_alternate_after_a_warm_up():
    calls = []
    time_interleaved([lambda: calls.append("a"), lambda: calls.append("b")], 2)
    assert [name for name, _ in itertools.groupby(calls)] == list("ababab")


@pytest.mark.filterwarnings("ignore:`skimage.metrics")  # its successor, skimage2, is not importable yet
def test_a_photo_gets_every_output_and_its_name_stays_text(tmp_path, capsys):
    pixels = make_photo(64, 64)
    output_directory = tmp_path / "out"
    save_picture(tmp_path / "=$\\x$<b>\x1b[2J.png", pixels)
    assert run_bench([tmp_path], output_directory, BenchmarkConfig(repeat_count=1)) == 0

    name = "=$\\x$<b>\\x1b[2J.png"
    printed = capsys.readouterr().out
    assert name in printed and "\x1b" not in printed
    assert f"{len(svdcodec.encode(pixels, quality=80)):,} bytes" in printed
    assert re.search(r"^AVIF +\*[\d.]+ +[\d.]+ +[\d.]+ ", printed, re.M)
    assert re.search(r"^AVIF-psnr +[\d.]+ +\*[\d.]+ +\*[\d.]+ ", printed, re.M)
    rows = read_rows(output_directory)
    assert list(rows["lossless", "PNG"]) == ["image", "kind", "measure", "codec", "ratio", "value"]
    assert {row["image"] for row in rows.values()} == {"'" + name}
    for codec in ("JPEG", "WebP", "AVIF", "AVIF-psnr", "JPEG-XL", "JPEG-2000", "svdi-plane"):
        assert ("equal PSNR", codec) in rows and ("decode time", codec) in rows
    assert ("reversible JPEG", "JPEG-XL") in rows and ("lossless decode time", "JPEG-XL") in rows
    assert float(rows["equal SSIMULACRA 2", "JPEG"]["ratio"]) < 1
    png_row = rows["lossless", "PNG"]
    assert float(png_row["ratio"]) == pytest.approx(len(svdcodec.encode(pixels, lossless=True)) / int(png_row["value"]))
    (record,) = json.loads((output_directory / "results.json").read_text())
    assert list(record) == ["image", "kind", "pixels", "notes", "figures", "points"]
    assert list(record["points"][0]) == ["metric", "codec", "setting", "bytes", "score"]
    assert record["image"] == name
    page = (output_directory / "index.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "http:" not in page and "https:" not in page
    assert "=$\\x$&lt;b&gt;" in (output_directory / "curves.svg").read_text("utf-8")
    assert (output_directory / "speed.svg").exists()
    assert Image.open(output_directory / "comparison.webp").width > 700


def test_a_jpeg_file_is_compared_with_jpeg_xls_transcoding(tmp_path):
    path = tmp_path / "a.jpg"
    save_picture(path, make_photo(64, 64), quality=60)
    assert run_bench([path], tmp_path, BenchmarkConfig(tests=("jpeg",))) == 0
    sizes = {codec: int(row["value"]) for (_, codec), row in read_rows(tmp_path).items()}
    jpeg = path.read_bytes()
    jpeg_xl = imagecodecs.jpegxl_encode_jpeg(jpeg)
    assert sizes == {"svdi": len(svdcodec.encode_jpeg(jpeg)), "JPEG-XL": len(jpeg_xl), "JPEG": len(jpeg)}


def test_a_bad_file_is_named_and_the_rest_continue(tmp_path, capsys):
    (tmp_path / "bad.png").write_bytes(b"no picture")
    Image.fromarray(make_screenshot(60, 60)).quantize(16).save(tmp_path / "good.png")
    assert run_bench([tmp_path, tmp_path / "absent.png"], None, QUICK_CONFIG) == 1
    printed, errors = capsys.readouterr()
    assert "bad.png: not an image" in errors and "absent.png: No such file" in errors
    assert "Graphics, exact: good.png" in printed and "Graphics, lossy: good.png" in printed
    assert "failed" not in printed


def test_outputs_are_replaced_only_with_force(tmp_path, capsys):
    config = BenchmarkConfig(tests=("lossless",))
    image_path = tmp_path / "a.png"
    json_path = tmp_path / "results.json"
    save_picture(image_path, make_screenshot())
    json_path.write_text("old")
    assert run_bench([image_path], tmp_path, config) == 1
    printed, errors = capsys.readouterr()
    assert (printed, json_path.read_text()) == ("", "old") and "--force" in errors
    assert run_bench([image_path], tmp_path, config, force=True) == 0
    assert json.loads(json_path.read_text())[0]["kind"] == "graphics"


def test_an_empty_directory_is_an_error(tmp_path, capsys):
    assert run_bench([tmp_path], None, QUICK_CONFIG) == 1
    assert "no images" in capsys.readouterr().err


def test_it_works_without_the_extra(tmp_path):
    save_picture(tmp_path / "a.png", make_photo(64, 64))
    np.save(tmp_path / "b.npy", make_field((32, 32), "f4"))
    program = """
import sys
sys.modules.update(dict.fromkeys("imagecodecs jinja2 matplotlib scipy skimage ssimulacra2".split()))
from svdcodec.cli import main
sys.exit(main())
"""
    printed = run_python("-c", program, "bench", tmp_path, "-o", tmp_path / "out", check=True, text=True).stdout
    assert "PSNR" in printed.splitlines()[2] and '".[bench]"' in printed
    assert {codec for _, codec in read_rows(tmp_path / "out")} >= {"JPEG", "WebP", "AVIF", "PNG", "zstd"}


@pytest.mark.parametrize("name", BOUNDED_PEERS)
def test_peers_keep_an_integer_bound_around_nodata_and_count_the_mask(name):
    samples = make_field((40, 48, 3), "i2")
    samples[5:20, 10:30, :2] = -9999
    cube = SampleCube(prepare_image("a", Raster(samples, nodata=-9999)))
    bound = cube.widen_bound(50.7)
    peer = create_bounded_peer(name, cube, bound)
    assert 0 < np.abs(peer.round_trip(bound).astype(int) - samples)[samples != -9999].max() <= 50
    assert peer.get_file(bound).endswith(cube.compressed_mask) == (name != "LERC")


def test_measurements_count_valid_samples_only(tmp_path):
    samples = make_field((40, 48, 4), "f4")
    samples[:9, :9] = np.nan
    np.save(tmp_path / "a.npy", samples)
    assert run_bench([tmp_path / "a.npy"], tmp_path, BenchmarkConfig(tests=("rmse", "bounds", "lossless"))) == 0
    rows = read_rows(tmp_path)
    bound = 0.01 * (float(np.nanmax(samples)) - float(np.nanmin(samples)))
    assert int(rows["max error 1%", "svdi"]["value"]) == len(svdcodec.encode(samples, max_error=bound))
    assert all((measure, name) in rows for measure in ("equal RMSE", "max error 0.1%") for name in BOUNDED_PEERS)


@pytest.mark.parametrize(("shape", "axes"), [((12, 32, 40), "zyx"), ((3, 4, 32, 40), "tzyx")])
def test_a_volume_is_compared_with_peers_in_three_dimensions(shape, axes, tmp_path):
    cube = make_field((32, 40 * 12), "i2").reshape(32, 12, 40).transpose(1, 0, 2).copy()
    volume = cube.reshape(shape)
    np.save(tmp_path / "a.npy", volume)
    assert run_bench([tmp_path / "a.npy"], tmp_path, BenchmarkConfig(tests=("bounds", "lossless"), axes=axes)) == 0
    rows = read_rows(tmp_path)
    bound = 0.01 * (int(volume.max()) - int(volume.min()))
    assert int(rows["max error 1%", "svdi"]["value"]) == len(svdcodec.encode(volume, axes=axes, max_error=bound))
    sz3_size = len(imagecodecs.sz3_encode(cube.astype(np.float32), mode="abs", abs=int(bound) + 0.499))
    assert int(rows["max error 1%", "SZ3"]["value"]) <= sz3_size + 4  # the offset table
    assert {codec for measure, codec in rows if measure == "lossless"} >= {"zstd-shuffle", "pcodec", "JPEG-XL"}
    (record,) = json.loads((tmp_path / "results.json").read_text())
    assert record["kind"] == "volumes"
    assert not [note for note in record["notes"] if "BREAKS" in note or "failed" in note]


def test_axes_apply_to_npy_files_only(tmp_path):
    save_picture(tmp_path / "a.png", make_photo(64, 64))
    assert load_image(tmp_path / "a.png", BenchmarkConfig(axes="zyx")).kind == "photos"


def test_a_broken_bound_is_reported(monkeypatch):
    samples = make_field((32, 32), "f4")
    inaccurate_peer = Codec("SZ3", lambda _: b"x", lambda _: samples[..., None] + 100)
    monkeypatch.setattr("svdcodec.bench.arrays.create_bounded_peer", lambda *_: inaccurate_peer)
    result = measure_image(prepare_image("a", create_raster(samples)), BenchmarkConfig(("bounds",), ("SZ3",)))
    assert [note.split(" at ")[0] for note in result.notes] == ["SZ3: BREAKS THE BOUND"] * 2
