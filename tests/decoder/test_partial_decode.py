"""Regions, reductions, ranks and truncation."""

import io
import tracemalloc
from functools import cache

import numpy as np
import pytest
from PIL import Image
from support.images import assert_same_bits, compute_psnr, make_field, make_photo, make_screenshot
from support.streams import CountingStream

from svdcodec import TruncatedFileError, decode, encode, factors, info, truncate
from svdcodec.format.container import open_svdi


def make_masked_field():
    samples = make_field((800, 900, 2), "f4")
    samples[300:500, 400:480] = np.nan
    return samples


FILES = {
    "photo": lambda: encode(make_photo(900, 1000), quality=80, effort=1),
    "grey": lambda: encode(make_photo(900, 1000)[..., 1], quality=80, effort=1),
    "alpha": lambda: encode(
        np.dstack([make_photo(800, 900), make_field((800, 900), "u1", noise=0)]), quality=80, effort=1
    ),
    "lossless": lambda: encode(make_photo(800, 900), lossless=True, layout="patches", effort=1),
    "masked": lambda: encode(make_masked_field(), max_error=2, layout="patches", effort=1),
    "plane": lambda: encode(make_photo(800, 900), rank=20),
    "exact": lambda: encode(make_screenshot(2100, 2100), effort=1),
}


@cache
def get_file_and_samples(name):
    data = FILES[name]()
    assert info(data).tile[0] < info(data).width
    return data, decode(data)


@pytest.mark.parametrize("name", FILES)
def test_a_region_equals_that_part_of_the_full_decode(name):
    data, full_decode = get_file_and_samples(name)
    (x, y), (height, width), random = info(data).tile, full_decode.shape[:2], np.random.default_rng(0)
    regions = [(0, 0, 1, 1), (width - 3, height - 1, width, height), (x - 1, 0, x, height), (x, 5, x + 9, 6)]
    for _ in range(8):
        left, top = x + random.integers(-45, 45), min(y, height - 100) + random.integers(-45, 45)
        regions.append((left, top, left + random.integers(1, 50), top + random.integers(1, 50)))
    for left, top, right, bottom in regions:
        assert_same_bits(decode(data, region=(left, top, right, bottom)), full_decode[top:bottom, left:right])


@pytest.mark.parametrize("name", FILES)
def test_threads_change_no_pixel(name):
    assert_same_bits(decode(get_file_and_samples(name)[0], threads=1), decode(get_file_and_samples(name)[0], threads=3))


@pytest.mark.parametrize("target", [{"quality": 80}, {"psnr": 30}, {"lossless": True}, {"rank": 9}])
def test_threads_change_no_byte(target):
    assert encode(make_photo(800, 900), threads=1, effort=1, **target) == encode(
        make_photo(800, 900), threads=3, effort=1, **target
    )


def test_a_region_reads_only_its_tiles():
    stream = CountingStream(encode(make_photo(1600, 1600), quality=80, effort=0))
    decode(stream, region=(10, 10, 100, 100))
    # A fixed fraction is the wrong bound: this image has six tiles, and the first is above their average size.
    with open_svdi(stream.getvalue()) as file:
        assert file.header.tile_count == 6
        first_tile_size = sum(section.offsets[1] - section.offsets[0] for section in file.sections)
        assert stream.bytes_read <= 16 + file.sections[0].offsets[0] + first_tile_size


def test_one_band_reads_the_file_at_most_once():
    stream = CountingStream(encode(make_field((40, 50, 20), "i2")))
    decode(stream, bands=[3])
    assert stream.bytes_read < len(stream.getvalue()) + 20


@pytest.mark.parametrize("options", [{}, {"layout": "patches"}])
def test_reduce_gives_the_true_means_of_an_exact_file(options):
    elevations = make_field((64, 96), "u2")
    expected = np.rint(elevations.reshape(8, 8, 12, 8).mean((1, 3)))
    np.testing.assert_array_equal(decode(encode(elevations, **options), reduce=8), expected)


def test_reduce_needs_memory_for_a_few_tiles_only():
    data = encode(np.zeros((14_000, 14_000), np.uint8), effort=0)
    tracemalloc.start()
    try:
        assert decode(data, reduce=8).shape == (1750, 1750)
        assert tracemalloc.get_traced_memory()[1] < 14_000**2 * 0.7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("factor", [2, 4, 8])
@pytest.mark.parametrize("name", ["photo", "grey", "alpha", "lossless", "plane", "exact"])
def test_reduce_averages(name, factor):
    data, full_decode = get_file_and_samples(name)
    decoded, expected = decode(data, reduce=factor), np.asarray(Image.fromarray(full_decode).reduce(factor))
    assert decoded.shape == expected.shape
    if name in ("lossless", "exact"):
        np.testing.assert_array_equal(decoded, expected)
    else:  # a lossy photo's preview leaves out its fine coefficients
        assert compute_psnr(expected, decoded) > (29 if factor == 8 else 40)
    subset = decode(data, reduce=factor, region=(96, 480, 601, 700))
    np.testing.assert_array_equal(
        subset[:-1, :-1], decoded[480 // factor :, 96 // factor :][: len(subset) - 1, : subset.shape[1] - 1]
    )


def test_reduce_leaves_out_invalid_samples():
    samples = np.array([[1, -9, -9, -9, -10], [3, -9, -9, -9, -8]], "i2")
    assert decode(encode(samples, nodata=-9), reduce=2).tolist() == [[2, -9, -8]]
    assert decode(encode(np.array([[1, -3.4e38], [3, 2]], "f4")), reduce=2) == 2
    assert np.isnan(decode(get_file_and_samples("masked")[0], reduce=4)).sum() == 2 * 50 * 20


@pytest.mark.parametrize("name", FILES)
def test_bands_are_selected_in_order(name):
    data, full_decode = get_file_and_samples(name)
    assert_same_bits(decode(data, bands=[-1, 0]), np.ascontiguousarray(np.atleast_3d(full_decode)[..., [-1, 0]]))


@pytest.mark.parametrize("name", ["photo", "plane"])
def test_the_error_falls_with_the_rank(name):
    data, full_decode = get_file_and_samples(name)
    scores = [compute_psnr(full_decode, decode(data, rank=rank)) for rank in (1, 4, 16)]
    assert scores[0] + 1 < scores[1] < scores[2] - 1
    assert_same_bits(decode(data, rank=5000), full_decode)


def test_a_rank_above_every_matrix_keeps_a_file_exact():
    assert_same_bits(decode(get_file_and_samples("lossless")[0], rank=5000), get_file_and_samples("lossless")[1])


@pytest.mark.parametrize("name", ["photo", "alpha", "lossless", "masked", "plane"])
def test_truncating_raises_the_error_and_keeps_alpha_and_masks(name):
    data, full_decode = get_file_and_samples(name)
    min_size, errors = (
        sum(size for subset, size in info(data).parts.items() if subset[:5] not in ("layer", "resid")),
        [],
    )
    min_size += info(data).parts["layer 0"]
    for fraction in (0, 0.1, 0.3, 0.9):
        size = min_size + int(fraction * (len(data) - min_size - info(data).parts.get("residual", 0)))
        smaller = truncate(data, size)
        decoded, description = decode(smaller), info(smaller)
        assert len(smaller) <= size and (name == "plane" or len(smaller) > 0.97 * size)
        assert description.truncated and not description.exact and description.max_error is None
        np.testing.assert_array_equal(np.isnan(decoded), np.isnan(full_decode))
        assert name != "alpha" or np.array_equal(decoded[..., 3], full_decode[..., 3])
        errors.append(np.nanmean((decoded.astype(float) - full_decode) ** 2))
    assert errors == sorted(errors, reverse=True)
    assert truncate(data, len(data)) == data
    assert len(truncate(smaller, min_size + 50)) <= min_size + 50


def test_truncating_too_far_gives_the_smallest_size():
    with pytest.raises(ValueError, match="the smallest size is") as error:
        truncate(get_file_and_samples("photo")[0], 100)
    smallest = truncate(get_file_and_samples("photo")[0], int(str(error.value).split()[-1].replace(",", "")))
    assert info(smallest).ranks < info(get_file_and_samples("photo")[0]).ranks


def test_half_a_file_beats_a_jpeg_of_that_size():
    half = truncate(data := encode(make_photo(), quality=80), len(data) // 2)
    jpeg = io.BytesIO()
    for quality in range(1, 96):
        Image.fromarray(make_photo()).save(jpeg := io.BytesIO(), "JPEG", quality=quality, optimize=True)
        if jpeg.tell() >= len(half):
            break
    assert compute_psnr(make_photo(), decode(half)) > compute_psnr(make_photo(), np.asarray(Image.open(jpeg)))


@pytest.mark.parametrize("name", ["photo", "lossless", "plane"])
def test_an_incomplete_file_is_an_error_unless_partial(name):
    data, full_decode = get_file_and_samples(name)
    with pytest.raises(TruncatedFileError, match="partial=True"):
        decode(data[: len(data) * 2 // 3])
    decoded = decode(data[: len(data) * 2 // 3], partial=True)
    assert 20 < compute_psnr(full_decode, decoded) < 99
    assert not info(data[:-1]).exact
    assert compute_psnr(full_decode, decode(truncate(data[: len(data) * 2 // 3], len(data)))) > 20
    with pytest.raises(TruncatedFileError):
        decode(data[:300], partial=True)


@pytest.mark.parametrize("call", [factors, lambda data: truncate(data, 100), lambda data: decode(data, rank=3)])
def test_an_exact_file_says_that_it_has_no_factors(call):
    with pytest.raises(ValueError, match="without factors"):
        call(get_file_and_samples("exact")[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": (0, 0, 1001, 5)}, "right <= 1000"),
        ({"region": (5, 5, 5, 9)}, "left < right"),
        ({"reduce": 3}, "1, 2, 4 or 8"),
        ({"rank": 0}, "1 or more"),
        ({"bands": [3]}, "to 2"),
        ({"bands": []}, "at least one"),
    ],
)
def test_an_option_out_of_range_gives_the_range(options, message):
    with pytest.raises(ValueError, match=message):
        decode(get_file_and_samples("photo")[0], **options)
