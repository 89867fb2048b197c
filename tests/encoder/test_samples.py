"""Shapes, orders, masks and alpha."""

import io

import numpy as np
import pytest
from PIL import Image
from support.images import assert_same_bits, compute_psnr, compute_rmse, make_field, make_photo, make_screenshot

from svdcodec import decode, encode, info

TARGETS = [{"lossless": True}, {"max_error": 0.5}, {"rmse": 0.5}, {"size": 9000}, {"rank": 12}]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3001), (3001, 1), (2, 2), (31, 33), (101, 67)])
def test_any_size_comes_back_at_that_size(shape):
    pixels = make_photo(*shape)
    decoded = decode(encode(pixels, quality=90, layout="patches"))
    assert decoded.shape == pixels.shape
    assert compute_psnr(pixels, decoded) > 30


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("order", ["C", "F"])
def test_bands_may_lie_on_any_axis_in_any_order(axis, order):
    samples = np.array(np.moveaxis(make_field((40, 50, 6), ">i2"), 2, axis), order=order)
    data = encode(samples, channel_axis=axis)
    assert_same_bits(decode(data), samples)
    assert (info(data).shape, info(data).dtype) == (samples.shape, samples.dtype)
    np.testing.assert_array_equal(decode(data, bands=[4, 1]), samples.take([4, 1], axis))


def test_views_and_read_only_arrays_give_the_same_file():
    view = make_photo(128, 128)[::-2, ::2]
    view.flags.writeable = False
    assert encode(view) == encode(view.copy())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nan_and_infinities_come_back_in_place(dtype, target):
    clean = make_field((90, 110, 2), dtype, noise=0.002)
    samples = clean.copy()
    samples[20:50, 30:70], samples[5, 5, 0], samples[60, 7, 1] = np.nan, np.inf, -np.inf
    decoded, is_valid = decode(encode(samples, **target)), np.isfinite(samples)
    assert_same_bits(decoded[~is_valid], samples[~is_valid])
    assert np.abs(decoded[is_valid].astype(float) - clean[is_valid]).max() < 8


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "nodata"), [("i2", -9999), ("f4", -3.4e38), ("i2", 0), ("f4", 0), ("u1", 0)])
def test_nodata_comes_back_in_place_and_nowhere_else(dtype, nodata, target):
    samples = np.rint(make_field((90, 110), "f4") / 20).clip(0 if dtype == "u1" else None).astype(dtype)
    samples[:30, :40] = nodata
    data = encode(samples, nodata=nodata, **target, **({} if "rank" in target else {"layout": "patches"}))
    decoded, is_nodata = decode(data), samples == samples[0, 0]
    np.testing.assert_array_equal(decoded == samples[0, 0], is_nodata)
    assert np.abs(decoded[~is_nodata].astype(float) - samples[~is_nodata]).max() <= target.get("max_error", 4)
    assert info(data).nodata == samples[0, 0]


def test_an_undeclared_marker_does_not_spoil_its_neighbours():
    samples = make_field((80, 80), "f4")
    samples[:20] = -3.4e38
    data = encode(samples, max_error=0.5)
    assert np.abs(decode(data).astype(float) - samples).max() <= 0.5
    assert len(data) < samples.nbytes / 8


@pytest.mark.parametrize("target", [{"lossless": True}, {"max_error": 1}, {"psnr": 40}, {"rank": 2}, {"size": 500}])
@pytest.mark.parametrize("value", [np.nan, 0, 7.25, 1e-310, 1e29, -1.7e308])
def test_a_constant_array_comes_back(value, target):
    samples = np.full((40, 40), value, float)
    layout = {} if "rank" in target else {"layout": "patches"}
    assert_same_bits(decode(encode(samples, **target, **layout)), samples)


@pytest.mark.parametrize("layout", [None, "patches", "plane"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "u4", "i2"])
def test_lossless_keeps_any_bits(dtype, layout):
    samples = np.random.default_rng(1).integers(0, 256, (50, 40 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    samples[0, :2] = 0, -0.0
    assert_same_bits(decode(encode(samples, lossless=True, layout=layout)), samples)


def test_integers_cost_the_same_in_any_type():
    samples = make_field((150, 150), "u1", noise=0.02)
    wider = [samples.astype("f4"), samples.astype("f8") / 4, samples * np.uint16(257)]
    assert max(len(encode(array, lossless=True)) for array in wider) < 1.05 * len(encode(samples, lossless=True))


def test_a_masked_array_keeps_its_mask_as_nan_or_nodata():
    samples = np.ma.masked_less(make_field((30, 30), "f4"), 0)
    np.testing.assert_array_equal(np.isnan(decode(encode(samples))), samples.mask)
    with pytest.raises(ValueError, match="needs nodata"):
        encode(samples.astype("i2"))


def test_12_bits_in_uint16_get_the_quality_of_8_bits():
    high_bit_depth = make_photo(128, 128).astype("u2") * 16
    decoded = decode(encode(high_bit_depth, quality=80))
    assert compute_psnr(high_bit_depth, decoded, 4095) == pytest.approx(
        compute_psnr(make_photo(128, 128), decode(encode(make_photo(128, 128), quality=80))), abs=0.7
    )


def make_cutout(transparent_colour):
    y, x = np.ogrid[:160, :160]
    alpha = (255 * (60 - np.hypot(y - 80, x - 80)) / 6).clip(0, 255).astype(np.uint8)
    return np.dstack([np.where(alpha[..., None], make_photo(160, 160), np.uint8(transparent_colour)), alpha])


def test_alpha_is_exact_and_transparent_colours_leave_no_fringe():
    green, red = (decode(encode(make_cutout(colour), quality=80)) for colour in ((0, 255, 0), (255, 0, 0)))
    alpha = make_cutout(0)[..., 3]
    np.testing.assert_array_equal(green[..., 3], alpha)
    np.testing.assert_array_equal(green[alpha > 0], red[alpha > 0])
    assert compute_psnr(green[alpha > 0, :3], make_photo(160, 160)[alpha > 0]) > 32


@pytest.mark.parametrize("target", [{"lossless": True}, {"max_error": 3}])
def test_bounds_cover_transparent_colours(target):
    samples = make_cutout((0, 255, 0))
    assert np.abs(decode(encode(samples, **target)).astype(int) - samples).max() <= target.get("max_error", 0)


@pytest.mark.parametrize("target", [{"quality": 80}, {"quality": 30}, {"psnr": 34}])
@pytest.mark.parametrize("background", [0, 255])
def test_a_pure_background_stays_pure_away_from_the_object(background, target):
    pixels = np.full((320, 384, 3), background, np.uint8)
    pixels[110:210, 140:240] = make_photo(100, 100)
    decoded = decode(encode(pixels, **target))
    decoded[70:250, 100:280] = background
    assert (decoded == background).all()


def test_a_sky_shows_no_patches():
    y, x = np.mgrid[:256, :384]
    sky = np.dstack([90 + y / 9 + x / 70, 140 + y / 12, 220 - y / 30 + x / 50])
    decoded = decode(
        encode(np.rint(sky + np.random.default_rng(0).normal(0, 0.7, sky.shape)).astype(np.uint8), quality=80)
    )
    assert max(np.abs(np.diff(decoded.astype(int), axis=axis)).max() for axis in (0, 1)) <= 1
    assert compute_rmse(sky, decoded) < 0.6


@pytest.mark.parametrize("quality", [20, 80])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], 1])
def test_saving_twenty_times_converges(quality, order):
    pixels = make_photo(256, 256)[..., order]
    data = first = encode(pixels, quality=quality)
    for _ in range(19):
        data = encode(decode(data), quality=quality)
    assert compute_psnr(pixels, decode(first)) - compute_psnr(pixels, decode(data)) < 1.5
    assert np.abs(decode(data).mean((0, 1)) - pixels.mean((0, 1))).max() < 0.5
    assert len(data) < 1.15 * len(first)


def test_saving_again_at_a_lower_quality_gives_that_qualitys_size():
    pixels = make_photo(256, 256)
    assert len(encode(decode(encode(pixels, quality=92)), quality=50)) < 1.05 * len(encode(pixels, quality=50))


def test_nearly_transparent_specks_do_not_darken_opaque_pixels_and_rgb_keeps_the_shapes():
    pixels = np.full((96, 128, 4), (255, 255, 255, 0), np.uint8)
    pixels[20:76, 16:112:16] = pixels[20:76, 17:112:16] = pixels[20:76, 18:112:16] = (230, 120, 30, 255)
    pixels[24:72:9, 19:112:16] = (0, 0, 0, 2)
    decoded = decode(encode(pixels, quality=80, layout="patches")).astype(int)
    assert abs(decoded - pixels)[pixels[..., 3] == 255].max() <= 4
    assert (decoded[pixels[..., 3] == 0] == (255, 255, 255, 0)).all()


@pytest.mark.parametrize("colours", [None, 2, 16, 200])
def test_graphics_are_no_larger_than_an_optimized_png(colours):
    image, png = Image.fromarray(make_screenshot(400, 600)), io.BytesIO()
    image = image.quantize(colours) if colours else image
    image.save(png, "PNG", optimize=True)
    assert len(encode(image)) <= png.tell()


@pytest.mark.parametrize(("format_", "quality"), [("JPEG", 5), ("JPEG", 60), ("WEBP", 30), ("AVIF", 30)])
def test_a_lossy_file_never_grows_by_default(tmp_path, format_, quality):
    Image.fromarray(make_photo(256, 256)).save(tmp_path / "a", format_, quality=quality)
    with Image.open(tmp_path / "a") as image:
        assert len(encode(image)) <= (tmp_path / "a").stat().st_size


def test_a_lossy_target_makes_a_palette_nodata_index_transparent():
    indices = make_field((40, 50), "u1") // 64
    image = Image.fromarray(indices)
    image.putpalette(range(12))
    decoded = decode(encode(image, nodata=2, max_error=1))
    np.testing.assert_array_equal(decoded[..., 3] == 0, indices == 2)


@pytest.mark.parametrize("options", [{}, {"axes": "yzx"}])
def test_psnr_is_relative_to_a_declared_bit_depth(options):
    samples = make_photo(128, 128) >> 4
    decoded = decode(encode(samples, psnr=30, metadata={"bit_depth": 4}, **options))
    assert compute_psnr(samples, decoded, 15) >= 30
    assert decoded.max() <= 15
