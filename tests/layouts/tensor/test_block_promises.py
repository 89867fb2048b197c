"""What `encode_block` promises, on seeded random blocks."""

import numpy as np
import pytest
from support.blocks import make_random_block

from svdcodec.base.arrays import find_invalid_samples
from svdcodec.layouts.tensor.block_decoder import decode_block, describe_block
from svdcodec.layouts.tensor.block_encoder import BlockTarget, encode_block


def check_random_block(seed):
    random = np.random.default_rng(seed)
    block, nodata = make_random_block(random)
    original = block.copy()
    is_invalid = find_invalid_samples(block, nodata)
    is_valid = np.ones(block.shape, bool) if is_invalid is None else ~is_invalid
    samples = block[is_valid].astype(float)
    spread = np.median(np.abs(samples - np.median(samples))) if samples.size else 1
    bounds = [None if random.random() < 0.5 else (spread or 1) * 10 ** random.uniform(-6, 1) for _ in range(2)]
    target = BlockTarget(*bounds, nodata)
    axes = "".join(random.permutation(list("tzcyx"))[: block.ndim])

    chunk = encode_block(block, axes, target, int(random.integers(10)))
    decoded = decode_block(chunk, block.shape, block.dtype, nodata)

    assert block.tobytes() == original.tobytes()
    assert (decoded.shape, decoded.dtype) == (block.shape, block.dtype)
    assert len(describe_block(chunk, block.shape, block.dtype)) == block.ndim
    assert decoded[~is_valid].tobytes() == block[~is_valid].tobytes()
    if bounds == [None, None]:
        assert decoded.tobytes() == block.tobytes()
    if samples.size:
        assert find_invalid_samples(decoded[is_valid], nodata) is None
        assert samples.min() <= decoded[is_valid].astype(float).min()
        assert decoded[is_valid].astype(float).max() <= samples.max()
        errors = decoded[is_valid] - samples
        assert np.abs(errors).max() <= (target.max_error or np.inf)
        assert np.sqrt(np.mean(errors**2)) <= (target.rmse or np.inf)
    selection = tuple(random.integers(0, length, 2).tolist() for length in block.shape)
    part = decode_block(chunk, block.shape, block.dtype, nodata, selection)
    assert part.tobytes() == decoded[np.ix_(*selection)].tobytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_random_blocks_keep_every_promise(first_seed):
    for seed in range(first_seed, first_seed + 50):
        check_random_block(seed)


@pytest.mark.parametrize("seed", [pytest.param(1220, id="wide-key-offset"), pytest.param(3661, id="singular-gram")])
def test_rare_blocks_keep_every_promise(seed):
    check_random_block(seed)
