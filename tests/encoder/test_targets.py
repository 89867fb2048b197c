"""Each target's guarantee, on photos and over random shapes and types."""

import io

import numpy as np
import pytest
from PIL import Image
from support.images import assert_same_bits, compute_psnr, compute_rmse, make_field, make_photo, make_screenshot

from svdcodec import decode, encode, info

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8", ">u2", ">f4"]


def draw_case(seed):
    random = np.random.default_rng(seed)
    sides = [int(random.choice([1, 2, 7, 31, 33, 64, 97, 150])) for _ in range(2)]
    bands = [[], [1], [2], [3], [5], [13]][random.integers(6)]
    samples = make_field((*sides, *bands), TYPES[seed % len(TYPES)], seed, random.choice([0, 0.003, 0.1]))
    layout = [None, "patches", "patches", "plane"][random.integers(4)]
    return random, samples, {"layout": layout, "effort": int(random.integers(7))}


def measure_range(samples):
    return float(samples.max()) - float(samples.min())


@pytest.mark.parametrize("seed", range(66))
def test_lossless_gives_the_same_bits(seed):
    _, samples, options = draw_case(seed)
    assert_same_bits(decode(encode(samples, lossless=True, **options)), samples)


@pytest.mark.parametrize("seed", range(100, 166))
def test_no_sample_is_beyond_max_error(seed):
    random, samples, options = draw_case(seed)
    bound = measure_range(samples) * 10 ** random.uniform(-8, -0.5)
    data = encode(samples, max_error=bound, **options)
    decoded = decode(data)
    assert (decoded.shape, decoded.dtype) == (samples.shape, samples.dtype)
    assert np.abs(decoded.astype(float) - samples).max() <= bound
    assert info(data).max_error <= bound


@pytest.mark.parametrize("seed", range(200, 255))
def test_rmse_is_never_worse_than_its_target(seed):
    random, samples, options = draw_case(seed)
    target = measure_range(samples) * 10 ** random.uniform(-7, -1)
    assert compute_rmse(samples, decode(encode(samples, rmse=target, **options))) <= target


@pytest.mark.parametrize("seed", range(300, 333))
def test_psnr_is_never_worse_than_its_target(seed):
    random, samples, options = draw_case(seed)
    target, peak = random.uniform(15, 110), 255 if samples.dtype == np.uint8 else measure_range(samples)
    assert compute_rmse(samples, decode(encode(samples, psnr=target, **options))) <= peak * 10 ** (-target / 20)


@pytest.mark.parametrize("seed", range(400, 433))
def test_size_is_never_above_its_target(seed):
    random, samples, options = draw_case(seed)
    size = 400 + int(samples.nbytes * random.uniform(0, 0.5)) + samples[0, 0].nbytes // samples.itemsize * 12
    size += samples[..., -1].size * (samples.dtype == np.uint8 and samples.shape[2:] == (2,))  # alpha is exact
    data = encode(samples, size=size, **options)
    assert len(data) <= size
    assert decode(data).shape == samples.shape


@pytest.mark.parametrize("layout", ["patches", "plane"])
@pytest.mark.parametrize("target", [26, 33, 42])
def test_psnr_is_close_on_a_photo(target, layout):
    assert (
        target <= compute_psnr(make_photo(), decode(encode(make_photo(), psnr=target, layout=layout))) <= target + 0.1
    )


@pytest.mark.parametrize("tune", ["perceptual", "psnr"])
@pytest.mark.parametrize("size", [3000, 20_000, 120_000])
def test_size_is_close_on_a_photo(size, tune):
    assert 0.98 * size <= len(encode(make_photo(), size=size, tune=tune)) <= size


def test_size_names_the_smallest_file_if_nothing_fits():
    with pytest.raises(ValueError, match=r"nothing fits in 20 bytes: the smallest file has \d+"):
        encode(make_photo(64, 64), size=20)


def test_size_above_the_exact_file_is_exact():
    assert_same_bits(decode(encode(make_photo(96, 96), size=10**6)), make_photo(96, 96))


def test_size_is_close_just_below_the_exact_file():
    soft = np.asarray(Image.fromarray(make_photo(64, 64)).resize((256, 256), Image.Resampling.BICUBIC))
    size = int(0.95 * len(encode(soft, lossless=True)))
    assert 0.98 * size <= len(encode(soft, size=size)) <= size


def test_a_flat_background_around_a_measurement_comes_back_exactly():
    scan = (make_field((200, 200), "u2") >> 4).astype("i2")
    outside = np.hypot(*np.ogrid[-100:100, -100:100]) > 90
    scan[outside] = -3024
    decoded = decode(encode(scan, rmse=30))
    assert compute_rmse(scan, decoded) <= 30
    assert (decoded[outside] == -3024).all()


def test_a_photo_is_smaller_than_an_avif_of_the_same_psnr():
    avif = io.BytesIO()
    Image.fromarray(make_photo()).save(avif, "AVIF", quality=60)
    assert (
        len(encode(make_photo(), psnr=compute_psnr(make_photo(), np.asarray(Image.open(avif)))))
        < 0.9 * avif.getbuffer().nbytes
    )


def test_quality_rises_with_its_number():
    files = [encode(make_photo(128, 128), quality=quality) for quality in (0, 20, 50, 80, 100)]
    scores = [compute_psnr(make_photo(128, 128), decode(data)) for data in files]
    assert scores == sorted(scores)
    assert sorted(files, key=len) == files


def test_more_effort_gives_a_smaller_file():
    pixels = make_photo(256, 256)
    sizes = []
    for effort in (0, 5, 9):
        data = encode(pixels, psnr=34, effort=effort)
        # The target is met within 0.1 dB, which is as much as effort 9 gains. A decibel costs about 14% here.
        sizes.append(len(data) / 1.14 ** (compute_psnr(pixels, decode(data)) - 34))
    assert sizes[0] > sizes[1] > sizes[2]


@pytest.mark.parametrize("target", ["rmse", "max_error"])
def test_each_band_has_its_own_bound(target):
    units = np.array([1e-9, 1, 1e7, 3])
    samples, bounds = make_field((70, 90, 4), "f8") * units, units * [0.5, 2, 0.1, 0]
    decoded = decode(encode(samples, **{target: bounds}))
    errors = compute_rmse(samples, decoded, (0, 1)) if target == "rmse" else np.abs(decoded - samples).max((0, 1))
    assert (errors <= bounds).all()


@pytest.mark.parametrize("target", [{"psnr": 45}, {"size": 12_000}])
def test_bands_in_very_different_units_all_survive(target):
    units = np.array([1e-6, 1, 1e6], "f4")
    samples = make_field((100, 100, 3), "f4") * units
    assert (compute_rmse(samples, decode(encode(samples, **target)), (0, 1)) < 3 * units).all()


def test_a_thousand_bands_of_low_rank_need_few_components():
    samples = make_field((20, 24, 1024), "u2", noise=0.0002)
    data = encode(samples, rmse=40, layout="patches")
    assert compute_rmse(samples, decode(data)) <= 40
    assert len(info(data).ranks) < 8


@pytest.mark.parametrize("samples", [make_photo(96, 96), make_field((96, 96, 5), "u1"), make_field((96, 96, 3), "?")])
def test_an_array_is_exact_by_default(samples):
    data = encode(samples)
    assert info(data).exact
    assert_same_bits(decode(data), samples)


@pytest.mark.parametrize("layout", [None, "patches", "plane"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_bound_keeps_samples_within_the_source_range(dtype, layout):
    samples = make_field((80, 90), "f4", noise=0.1).clip(0, 60).astype(dtype)
    decoded = decode(encode(samples, max_error=11, layout=layout))
    assert 0 <= decoded.min() <= decoded.max() <= 60
    assert abs(decoded - samples).max() <= 11


def test_a_pillow_photo_gets_quality_80_by_default():
    image = Image.fromarray(make_photo(128, 128))
    assert encode(image) == encode(image, quality=80)


@pytest.mark.parametrize("target", [{"quality": 90}, {"psnr": 40}, {"max_error": 2}, {"size": 10_000}])
def test_graphics_are_stored_exactly_where_that_is_smaller(target):
    assert info(encode(make_screenshot(), **target)).layout == "exact"
    assert info(encode(make_screenshot(), layout="patches", **target)).layout == "patches"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quality": 50, "psnr": 30}, ValueError, "one target"),
        ({"quality": 101}, ValueError, "from 0 to 100"),
        ({"quality": "high"}, TypeError, "number"),
        ({"psnr": float("nan")}, ValueError, "finite"),
        ({"rmse": -1}, ValueError, "0 or more"),
        ({"rmse": [1, 2]}, ValueError, "3 bands"),
        ({"rank": 0}, ValueError, "1 or more"),
        ({"rank": 2.5}, TypeError, "an integer"),
        ({"energy": 1.5}, ValueError, "from 0 to 1"),
        ({"rank": 3, "layout": "patches"}, ValueError, "plane"),
        ({"layout": "tiles"}, ValueError, "'patches' or 'plane'"),
        ({"psnr": 30, "tune": "perceptual"}, ValueError, "quality and size"),
        ({"effort": 10}, ValueError, "from 0 to 9"),
        ({"threads": 0}, ValueError, "1 or more"),
        ({"channel_axis": 3}, ValueError, "from -3 to 2"),
        ({"nodata": -1}, ValueError, "uint8"),
    ],
)
def test_a_wrong_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        encode(make_photo(16, 16), **options)


def test_quality_on_measurements_names_the_right_targets():
    with pytest.raises(ValueError, match="rmse or max_error"):
        encode(make_field((16, 16), "f4"), quality=80)


@pytest.mark.parametrize("image", [np.zeros((4, 4), "U1"), np.zeros((4, 4), "M8[s]"), "a.png", [[1, 2]]])
def test_an_unknown_input_type_is_refused(image):
    with pytest.raises(TypeError):
        encode(image)
