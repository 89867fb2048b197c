"""The factors, with numpy as the judge."""

import numpy as np
import pytest
from support.images import compute_psnr, make_field, make_photo

from svdcodec import decode, encode, factors, info, principal_components


def approximate_by_svd(channel, rank):
    u, sigma, vt = np.linalg.svd(channel - channel.mean(), full_matrices=False)
    return (u[:, :rank] * sigma[:rank]) @ vt[:rank] + channel.mean()


@pytest.mark.parametrize("shape", [(512, 512), (200, 390)])
@pytest.mark.parametrize("rank", [1, 10, 50, 150])
def test_rank_is_close_to_numpys(rank, shape):
    pixels = make_photo(*shape)
    expected = np.dstack([approximate_by_svd(channel, rank) for channel in np.moveaxis(pixels, 2, 0)])
    data = encode(pixels, rank=rank)
    assert info(data).ranks == (rank,) * 3
    assert compute_psnr(pixels, decode(data)) > compute_psnr(pixels, np.rint(expected).clip(0, 255)) - 0.15


def test_a_rank_above_the_matrixs_own_is_all_of_it():
    data = encode(make_photo(20, 30), rank=999)
    assert info(data).ranks == (20,) * 3
    np.testing.assert_array_equal(decode(data), make_photo(20, 30))


@pytest.mark.parametrize("energy", [0, 0.5, 0.8, 0.99])
def test_energy_keeps_that_fraction_of_each_channels_variance(energy):
    channels = np.moveaxis(make_photo(120, 160), 2, 0)
    variances = np.linalg.svd(channels - channels.mean((1, 2), keepdims=True), compute_uv=False) ** 2
    expected = (variances.cumsum(1) < energy * variances.sum(1, keepdims=True)).sum(1) + (energy > 0)
    data = encode(make_photo(120, 160), energy=energy)
    assert info(data).ranks == tuple(expected)
    assert decode(data).shape == (120, 160, 3)


@pytest.mark.parametrize("rank", [None, 3])
def test_plane_factors_are_what_the_decoder_multiplies(rank):
    samples = make_field((60, 80, 2), "f8", noise=0.1)
    data = encode(samples, rank=8)
    for matrix in factors(data):
        expected = (matrix.u * matrix.sigma)[:, :rank] @ matrix.vt[:rank] + matrix.mean
        np.testing.assert_allclose(
            decode(data, rank=rank)[..., matrix.channel], expected.clip(samples.min(), samples.max()), atol=1e-3
        )
        channel = samples[..., matrix.channel]
        np.testing.assert_allclose(matrix.sigma, np.linalg.svd(channel - channel.mean())[1][:8], rtol=0.05)
        assert (np.diff(matrix.sigma) <= 0).all()


@pytest.mark.parametrize("rank", [None, 5])
def test_patch_factors_are_what_the_decoder_multiplies(rank):
    grey = (make_photo()[..., 1] * 0.7 + 40).astype("u1")
    data = encode(grey, quality=90)
    decoded, matrices = decode(data, rank=rank), factors(data)
    assert {matrix.size for matrix in matrices} == {8, 16, 32}
    errors = []
    for matrix in matrices:
        assert (np.diff(matrix.sigma) <= 0).all()
        np.testing.assert_allclose(np.linalg.norm(matrix.u, axis=0), 1)
        rows, n = (matrix.u * matrix.sigma)[:, :rank] @ matrix.vt[:rank] + matrix.mean[:, None], matrix.size
        for row, (top, left), symmetry in zip(rows, matrix.positions, matrix.symmetries, strict=True):
            patch = row.reshape(n, n)[:: -1 if symmetry & 2 else 1, :: -1 if symmetry & 1 else 1]
            # Lapping leaves a patch's inside alone. Rounding and restoration are what is left.
            errors.append(
                ((patch.T if symmetry & 4 else patch) - decoded[top : top + n, left : left + n])[4:-4, 4:-4].ravel()
            )
    assert np.abs(np.concatenate(errors)).mean() < 0.5


@pytest.mark.parametrize("layout", ["patches", "plane"])
def test_the_band_matrix_gives_the_samples(layout):
    samples = make_field((50, 60, 20), "f4")
    data = encode(samples, rmse=2, layout=layout)
    (matrix,) = factors(data, band_matrix=True)
    assert matrix.channel is None and len(matrix.sigma) < 8
    product = ((matrix.u * matrix.sigma) @ matrix.vt + matrix.mean).reshape(samples.shape)
    np.testing.assert_allclose(decode(data), product.clip(samples.min(), samples.max()), atol=1e-3)


def test_principal_components_are_the_svd_of_the_valid_pixels():
    samples = make_field((40, 50, 6), "f4", noise=0.05)
    samples[3, 4, 2], samples[10:12] = np.nan, -1
    a = samples[np.isfinite(samples).all(2) & (samples != -1).all(2)].astype(float)
    u, sigma, vt = np.linalg.svd(a - a.mean(0), full_matrices=False)
    for result in (principal_components(samples, nodata=-1), principal_components(encode(samples, nodata=-1))):
        signs = np.sign((result.axes * vt).sum(1))
        np.testing.assert_allclose(result.axes, vt * signs[:, None], atol=1e-9)
        np.testing.assert_allclose(result.shares, sigma**2 / (sigma**2).sum())
        np.testing.assert_allclose(result.scores, u * sigma * signs, atol=1e-7)
        np.testing.assert_allclose(np.cov(result.whitened.T), np.eye(6), atol=1e-9)
        assert result.valid.sum() == len(a)


def test_energy_on_a_large_plane_matches_the_full_svd():
    channel = make_photo(1030, 1040)[..., 1] + np.random.default_rng(0).normal(0, 3, (1030, 1040)).astype("f4")
    variances = np.linalg.svdvals(channel - channel.mean()) ** 2
    expected_rank = np.searchsorted(variances.cumsum(), 0.985 * variances.sum()) + 1
    assert expected_rank > 32
    assert info(encode(channel, energy=0.985)).ranks == (expected_rank,)


def test_a_rank_past_the_format_limit_is_refused_before_any_svd():
    with pytest.raises(ValueError, match="products to rebuild its planes"):
        encode(np.zeros((7000, 7000), np.uint8), rank=7000)
