"""A JPEG comes back byte for byte, whether it is modelled or stored."""

import io

import imagecodecs
import numpy as np
import pytest
from support.containers import split_file
from support.images import make_photo, make_screenshot
from support.jpegs import (
    encode_modelled,
    is_modelled,
    make_atypical_jpeg,
    make_coefficients,
    make_frame,
    make_jpeg,
    make_mpo,
    make_unusual_jpeg,
    read_record,
    save_jpeg,
    write_jpeg,
)

from svdcodec import decode_jpeg, encode_jpeg
from svdcodec.format.jpeg_markers import Marker, build_segment
from svdcodec.layouts.jpeg.markers import MAX_SCAN_COUNT, MAX_SEGMENT_COUNT, parse_structure
from svdcodec.layouts.jpeg.records import PartType

MAX_GROWTH = 72
"""The container's header, two checksums and the record's fields."""


def round_trip(jpeg, **options):
    svdi = encode_jpeg(jpeg, **options)
    assert decode_jpeg(svdi) == jpeg
    assert len(svdi) <= len(jpeg) + MAX_GROWTH
    return svdi


def assert_model_round_trips(jpeg):
    modelled = encode_modelled(jpeg)
    assert decode_jpeg(modelled) == jpeg
    assert len(round_trip(jpeg)) <= len(modelled)


def make_pixels(random):
    height, width = random.integers(100, 200, 2)
    if random.random() < 0.2:
        return make_screenshot()[:height, :width]
    noise = random.normal(0, random.choice([0, 3, 40]), (height, width, 3))
    return (make_photo(height, width) + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("seed", range(80))
def test_pillow_options_are_modelled(seed):
    random = np.random.default_rng(seed)
    options = {
        "quality": int(random.choice([15, 50, 75, 90, 100])),
        "subsampling": int(random.integers(3)),
        "progressive": random.random() < 0.4,
        "optimize": random.random() < 0.5,
        "smooth": int(random.choice([0, 30])),
        "restart_marker_blocks": int(random.choice([0, 0, 1, 7])),
        "restart_marker_rows": int(random.choice([0, 0, 0, 2])),
    }
    if random.random() < 0.2:
        options |= {"qtables": random.integers(1, 400, (2, 64)).tolist(), "quality": 50}
    if random.random() < 0.2:
        options |= {"keep_rgb": True, "subsampling": 0}
    mode = str(random.choice(["RGB", "RGB", "L", "CMYK", "YCbCr"]))
    assert_model_round_trips(save_jpeg(make_pixels(random), mode, **options))


@pytest.mark.parametrize("seed", range(40))
def test_imagecodecs_options_are_modelled(seed):
    random = np.random.default_rng(seed)
    pixels = make_pixels(random)
    channel_count, colorspace, outcolorspace = [
        (1, "GRAY", None),
        (2, None, None),
        (3, "RGB", "YCbCr"),
        (3, "RGB", "YCbCr"),
        (3, "RGB", "RGB"),
        (4, "CMYK", "YCCK"),
    ][seed % 6]
    jpeg = imagecodecs.jpeg8_encode(
        np.ascontiguousarray(pixels[..., [0, 1, 2, 0][:channel_count]]),
        int(random.integers(20, 101)),
        colorspace=colorspace,
        outcolorspace=outcolorspace,
        subsampling=str(random.choice(["444", "422", "420", "411", "440"])),
        optimize=bool(random.integers(2)),
        smoothing=int(random.choice([0, 20])),
    )
    assert_model_round_trips(bytes(jpeg))


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (8, 8), (7, 9), (17, 4099), (4099, 17)])
@pytest.mark.parametrize("is_progressive", [False, True])
def test_extreme_shapes_round_trip(shape, is_progressive):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert_model_round_trips(save_jpeg(pixels, progressive=is_progressive))


@pytest.mark.parametrize("factors", [[(3, 2), (2, 1), (1, 1)], [(1, 1), (2, 2), (1, 2)], [(1, 4), (1, 1), (1, 2)]])
@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize("restart_interval", [0, 3])
def test_any_sampling_padding_and_eob_runs_are_modelled(factors, is_progressive, restart_interval):
    jpeg = make_unusual_jpeg(
        factors, is_progressive, 200, 203, restart_interval=restart_interval, random=np.random.default_rng(1)
    )
    assert is_modelled(round_trip(jpeg))


def test_sequential_scans_of_single_components_are_modelled():
    scans = [((0,), 0, 63, 0, 0), ((1, 2), 0, 63, 0, 0)]
    assert is_modelled(round_trip(make_unusual_jpeg([(2, 2), (1, 1), (1, 1)], scans=scans)))


def test_long_eob_runs_cross_stripes():
    pixels = np.full((4200, 600), 90, np.uint8)
    pixels[:64] = make_photo(64, 600)[..., 0]
    record = read_record(round_trip(save_jpeg(pixels, progressive=True)))
    assert 0 < record.stripe_mcu_rows < 4200 // 8


def remove_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


@pytest.mark.parametrize(
    "edit",
    [
        lambda jpeg: jpeg[:-2],
        lambda jpeg: jpeg[:-2] + b"\xff\xff\xff\xd9",
        lambda jpeg: jpeg[:-2] + b"extra\xff\xd3\xff\xd9",
        lambda jpeg: jpeg.replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1),
        lambda jpeg: jpeg + b"\xff\xd8\xff" * 100 + bytes(999),
        remove_huffman_tables,
    ],
    ids=["no EOI", "fill bytes", "bytes after the scan", "bytes between segments", "trailer", "Motion JPEG"],
)
def test_irregular_markers_are_modelled(edit):
    assert is_modelled(round_trip(edit(make_jpeg())))


def test_embedded_images_are_modelled():
    _, sections = split_file(round_trip(make_mpo()))
    assert [chunks[0][0] for _, chunks in sections[2:]] == [PartType.IMAGE, PartType.BYTES]


def test_embedded_images_past_the_limit_are_stored():
    _, sections = split_file(round_trip((make_jpeg(64, 64) + b"gap") * 40))
    assert [chunks[0][0] for _, chunks in sections[2:]].count(PartType.IMAGE) == 32


def make_out_of_range_jpeg():
    frame = make_frame(64, 64, [(1, 1)])
    coefficients = make_coefficients(frame, np.random.default_rng(0))
    coefficients[5, 3] = 2048
    return write_jpeg(frame, coefficients)


def replace_dimensions(jpeg, dimensions):
    start = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:start] + dimensions + jpeg[start + 4 :]


UNMODELLED_JPEGS = {
    "12-bit": lambda: bytes(imagecodecs.jpeg8_encode(make_photo(64, 64).astype(np.uint16) * 16, bitspersample=12)),
    "lossless": lambda: bytes(imagecodecs.jpeg8_encode(make_photo(64, 64), lossless=True)),
    "JPEG-LS": lambda: bytes(imagecodecs.jpegls_encode(make_photo(64, 64))),
    "arithmetic": lambda: make_jpeg().replace(b"\xff\xc0", b"\xff\xc9"),
    "truncated scan": lambda: make_jpeg()[:2000],
    "truncated segment": lambda: make_jpeg()[:300],
    "signature only": lambda: b"\xff\xd8\xff",
    "random bytes": lambda: b"\xff\xd8\xff" + np.random.default_rng(0).bytes(100_000),
    "missing restart marker": lambda: make_jpeg(restart_marker_rows=1).replace(b"\xff\xd2", b""),
    "height in DNL": lambda: replace_dimensions(make_jpeg(), b"\0\0\0\x88"),
    "false dimensions": lambda: replace_dimensions(make_jpeg(), b"\xff" * 4),
    "coefficient out of range": make_out_of_range_jpeg,
    "too many scans": lambda: make_unusual_jpeg([(1, 1)], scans=[((0,), 0, 63, 0, 0)] * (MAX_SCAN_COUNT + 1)),
    "too many segments": lambda: b"\xff\xd8" + build_segment(Marker.COM, b"") * MAX_SEGMENT_COUNT + make_jpeg()[2:],
}


@pytest.mark.parametrize("name", UNMODELLED_JPEGS)
def test_other_jpegs_are_stored(name):
    assert not is_modelled(round_trip(UNMODELLED_JPEGS[name]()))


def test_result_does_not_depend_on_threads():
    jpeg = save_jpeg(np.tile(make_photo(512, 40), (25, 1, 1)), progressive=True, restart_marker_blocks=11)
    svdi = encode_jpeg(jpeg, threads=1)
    assert len(split_file(svdi)[1]) == 5
    assert encode_jpeg(jpeg, threads=3) == svdi
    assert decode_jpeg(svdi, threads=3) == decode_jpeg(svdi, threads=1) == jpeg


def test_damage_in_a_later_stripe_is_stored_with_threads():
    jpeg = save_jpeg(np.tile(make_photo(512, 40), (25, 1, 1)), restart_marker_rows=1)
    position = jpeg.index(b"\xff\xd0", parse_structure(jpeg).scans[0].data_end // 2)
    assert not is_modelled(round_trip(jpeg[:position] + b"\xff\xd5" + jpeg[position + 2 :], threads=3))


def test_high_effort_tunes_the_model():
    jpeg = make_atypical_jpeg()
    tuned = round_trip(jpeg, effort=9)
    assert read_record(tuned).weight_deltas
    assert len(tuned) < 0.8 * len(encode_jpeg(jpeg))


@pytest.mark.parametrize("quality", [50, 90])
def test_photo_is_smaller_than_jpeg_xl(quality):
    jpeg = make_jpeg(512, 512, quality=quality)
    assert len(encode_jpeg(jpeg)) < 0.92 * len(imagecodecs.jpegxl_encode_jpeg(jpeg))


def test_sources_may_be_paths_and_files(tmp_path):
    jpeg = make_jpeg()
    (tmp_path / "a.jpg").write_bytes(jpeg)
    svdi = encode_jpeg(jpeg)
    for source in (tmp_path / "a.jpg", str(tmp_path / "a.jpg"), io.BytesIO(jpeg), bytearray(jpeg), memoryview(jpeg)):
        assert encode_jpeg(source) == svdi
    (tmp_path / "a.svdi").write_bytes(svdi)
    assert decode_jpeg(tmp_path / "a.svdi") == decode_jpeg(io.BytesIO(svdi)) == jpeg
