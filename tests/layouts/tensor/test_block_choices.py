"""The encoder's choices, judged by the sizes and errors that they give."""

import math

import numpy as np
import pytest
from support.blocks import make_field, make_spectral_cube

from svdcodec.layouts.tensor.block_decoder import decode_block, describe_block
from svdcodec.layouts.tensor.block_encoder import BlockTarget, encode_block
from svdcodec.layouts.tensor.block_header import BlockMethod
from svdcodec.layouts.tensor.chunking import TARGET_SAMPLE_COUNT, choose_chunk_shape

SHAPE = (8, 60, 70)


def measure_size(block, axes="zyx", **target):
    return len(encode_block(block, axes, BlockTarget(**target), 5))


def test_exact_size_is_near_the_entropy_of_noise():
    noise = np.random.default_rng(0).normal(0, 20, SHAPE)
    entropy = math.log2(20 * math.sqrt(2 * math.pi * math.e))
    assert 8 * measure_size(np.rint(noise).astype(np.int16)) / noise.size < 1.01 * entropy


@pytest.mark.parametrize(
    "rescale",
    [
        lambda integers: np.rint(integers * 47.4 + 20000).astype(np.uint16),
        lambda integers: (integers * 0.01).astype(np.float32),
        lambda integers: integers * 0.0390625,
        lambda integers: integers.astype(np.float32) * np.float32(0.0137159) + np.float32(281.3),
    ],
)
def test_values_on_a_lattice_cost_about_as_much_as_their_indices(rescale):
    integers = np.rint(make_field(SHAPE) * 200).astype(np.int16)
    assert measure_size(rescale(integers)) < 1.04 * measure_size(integers)


@pytest.mark.parametrize("fill_value", [np.nan, -9999, 1e20])
@pytest.mark.parametrize("target", [{}, {"max_error": 0.01}, {"rmse": 0.005}])
def test_fill_values_do_not_spoil_their_neighbors(fill_value, target):
    block = (np.rint(make_field(SHAPE) * 512) / 512).astype(np.float32)
    filled = np.where(make_field(SHAPE[1:], 0, 1) > 0.5, np.float32(fill_value), block)
    filled[3, 5, 7] = fill_value
    assert measure_size(filled, **target) < measure_size(block, **target)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("rmse", [2, 20, 100])
def test_rmse_is_close_to_its_target(dtype, rmse):
    block = (make_field(SHAPE) * 1000).astype(dtype)
    decoded = decode_block(encode_block(block, "zyx", BlockTarget(rmse=rmse), 5), SHAPE, block.dtype, None)
    assert 0.99 * rmse < np.sqrt(np.mean((decoded - block.astype(float)) ** 2)) <= rmse


@pytest.mark.parametrize("target", [{}, {"max_error": 40}, {"rmse": 1}])
@pytest.mark.parametrize("count", [5, 300])
def test_sparse_spikes_cost_a_few_bytes_each(count, target):
    random = np.random.default_rng(0)
    block = np.zeros((16, 100, 100), np.uint16)
    block.flat[random.choice(block.size, count, replace=False)] = random.integers(1000, 4000, count)
    assert measure_size(block, **target) < 160 + 4 * count


def test_bands_are_found_without_a_hint():
    cube = make_spectral_cube(30, 40) + 900 * np.sin(np.arange(30, dtype=np.float32))
    assert measure_size(cube, "zyx", rmse=3) == measure_size(cube, "yxc", rmse=3)


def test_singular_vectors_span_the_spectra():
    cube = make_spectral_cube(20, 40)
    chunk = encode_block(cube, "yxc", BlockTarget(rmse=3), 5)
    transform, vectors = describe_block(chunk, cube.shape, cube.dtype)[2]
    assert transform == "svd"
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-12)
    spectra = cube.reshape(-1, 20) - cube.mean((0, 1))
    assert np.linalg.norm(spectra - spectra @ vectors.T @ vectors) < 0.01 * np.linalg.norm(spectra)


def test_many_bands_are_split_unless_their_rank_is_low():
    cube = make_spectral_cube(130)
    assert encode_block(cube, "yxc", BlockTarget(), 5)[0] == BlockMethod.SPLIT
    assert encode_block(cube, "yxc", BlockTarget(rmse=3), 5)[0] == BlockMethod.MODELED


def test_a_repeated_volume_costs_little_more_than_one():
    volume = (make_field((5, 40, 40), 0.5) * 100).astype(np.int16)
    noise = np.random.default_rng(1).integers(0, 2, (3, *volume.shape), np.int16)
    assert measure_size(volume + noise, "tzyx") < 1.7 * measure_size(volume)


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((256, 512, 512), "zyx", (16, 512, 512)),
        ((8760, 33, 49), "tyx", (2190, 33, 49)),
        ((145, 145, 200), "yxc", (145, 145, 200)),
        ((1000, 1000, 200), "yxc", (143, 143, 200)),
        ((10000, 10000), "yx", (2000, 2000)),
    ],
)
def test_chunk_shapes(shape, axes, expected):
    assert choose_chunk_shape(shape, axes) == expected


@pytest.mark.parametrize("shape", [(10**12,), (10**7, 4, 4), (2,) * 26, (3, 10**6, 10**6), (0, 5, 10**8)])
def test_chunks_of_any_shape_are_bounded(shape):
    for axes in ("abdefghijklmnopqrsuvwtzcyx"[-len(shape) :], "c" * len(shape)):
        chunk_shape = choose_chunk_shape(shape, axes)
        assert TARGET_SAMPLE_COUNT // 4 <= math.prod(chunk_shape) <= TARGET_SAMPLE_COUNT
