"""Noise replaces lost texture in perceptual files, and appears nowhere else."""

import numpy as np
import pytest
from support.images import compute_psnr, make_photo, make_screenshot
from support.patch_files import add_grain, encode_tiled

from svdcodec import decode, encode, truncate
from svdcodec.base.arrays import copy_aligned
from svdcodec.decoder.tiles import ImageDecoder
from svdcodec.format.container import open_svdi
from svdcodec.layouts.patches.decoder.noise import TEMPLATE_DEVIATION, build_noise_template
from svdcodec.layouts.patches.encoder.noise import measure_texture_energies


def make_sky(height=128, width=192):
    y, x = np.ogrid[:height, :width]
    return np.rint((0.21 * y + 0.07 * x)[..., None] + (70, 120, 180)).astype(np.uint8)


def read_noise_levels(data):
    """Return those of the first tile."""
    with open_svdi(data) as file:
        return ImageDecoder(file, 1).layout_decoder.parse_tile(0).noise_levels


def measure_grain(pixels):
    return np.diff(pixels[..., 1].astype(float), axis=1).std()


@pytest.mark.parametrize("quality", [30, 80])
@pytest.mark.parametrize("deviation", [1.2, 2.5])
def test_faint_grain_survives_without_growing(quality, deviation):
    pixels = add_grain(make_sky(), deviation)
    assert 0.4 < measure_grain(decode(encode(pixels, quality=quality))) / measure_grain(pixels) < 0.9


@pytest.mark.parametrize("pixels", [make_sky(), make_screenshot(), np.full((64, 64, 3), 200, np.uint8)])
@pytest.mark.parametrize("quality", [20, 80])
def test_clean_content_gets_no_noise(pixels, quality):
    assert not read_noise_levels(encode(pixels, quality=quality, layout="patches")).any()


def test_noise_does_not_spill_onto_a_flat_area():
    pixels = add_grain(make_sky(), 2)
    pixels[:, 110:] = 230
    levels = read_noise_levels(encode(pixels, quality=80, layout="patches"))
    assert levels[:, :3].all()
    assert not levels[:, 3:].any()


@pytest.mark.parametrize(
    "options", [{"quality": 50, "tune": "psnr"}, {"psnr": 35}, {"rmse": 4}, {"max_error": 9}, {"lossless": True}]
)
def test_other_targets_get_no_noise(options):
    with open_svdi(encode(add_grain(make_sky(), 2), layout="patches", **options)) as file:
        assert not ImageDecoder(file, 1).band_transform.quantizer.has_noise


@pytest.mark.parametrize("quality", [40, 80, 88])
def test_twenty_saves_keep_the_noise_level(quality):
    pixels = add_grain(np.vstack([make_sky(96), make_photo(96, 192)]), 2)
    first = last = decode(encode(pixels, quality=quality))
    for _ in range(19):
        last = decode(encode(last, quality=quality))
    assert measure_grain(last[:96]) == pytest.approx(measure_grain(first[:96]), rel=0.1)
    assert compute_psnr(pixels, last) > compute_psnr(pixels, first) - 1


def test_regions_and_threads_give_the_same_noise():
    data = encode_tiled(add_grain(make_sky(), 2), quality=60, layout="patches")
    pixels = decode(data, threads=1)
    np.testing.assert_array_equal(decode(data, threads=2), pixels)
    np.testing.assert_array_equal(decode(data, region=(71, 45, 150, 99)), pixels[45:99, 71:150])


def test_truncation_keeps_the_levels():
    data = encode(add_grain(make_photo(128, 128), 2), quality=80)
    assert read_noise_levels(data).any()
    np.testing.assert_array_equal(read_noise_levels(truncate(data, len(data) * 2 // 3)), read_noise_levels(data))


def test_template_has_the_stated_deviation():
    assert build_noise_template().std() == pytest.approx(TEMPLATE_DEVIATION, rel=0.02)


def test_texture_energies_match_least_squares():
    plane = copy_aligned(np.random.default_rng(0).normal(100, 5, (40, 80)))
    cells = plane[8:, 16:].reshape(4, 8, 2, 4, 8).transpose(1, 4, 2, 0, 3).reshape(64, -1)
    plane_basis = np.column_stack([np.ones(64), *np.divmod(np.arange(64), 8)])
    expected = np.linalg.lstsq(plane_basis, cells)[1] / 64
    np.testing.assert_allclose(measure_texture_energies(plane, 8, 16, (1, 2)).ravel(), expected, rtol=1e-3)
