"""The exact layout's entry points: the choice of method, the zstd methods and reference tiles."""

import subprocess
import sys

import numpy as np
import pytest
from support.graphics import make_labels, make_next_frame, make_page
from support.images import assert_same_bits, make_field, make_photo

from spec.reference_decoder.exact import decode_tile as decode_with_reference_decoder
from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import compress_bytes
from svdcodec.layouts.exact import methods
from svdcodec.layouts.exact.decoder import decode_exact_tile
from svdcodec.layouts.exact.encoder import encode_exact_tile
from svdcodec.layouts.exact.selection import measure_repeat_fraction
from svdcodec.layouts.exact.zstd_encoder import encode_zstd_tile, serialize_samples

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]
ZSTD = "zstd"


def round_trip(samples, effort, reference=None):
    chunk = encode_exact_tile(samples, effort, reference)
    decoded = decode_exact_tile(chunk, samples.shape, samples.dtype, reference)
    assert_same_bits(decoded, samples)
    assert reference is None or not np.shares_memory(decoded, reference)
    return chunk


@pytest.mark.parametrize("method", [*range(16), 32, 33, 64, 65, 96, 97])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_zstd_method_matches_reference_decoder(method, dtype):
    value_count = 2 ** (methods.get_packed_bit_depth(method) or 8 * np.dtype(dtype).itemsize)
    samples = np.random.default_rng(0).integers(0, value_count, (5, 99, 3), dtype)
    chunk = bytes([method]) + compress_bytes(serialize_samples(samples, method), 1)
    assert_same_bits(decode_exact_tile(chunk, samples.shape, samples.dtype), samples)
    assert_same_bits(decode_with_reference_decoder(chunk, samples.shape, samples.dtype), samples)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("effort", [0, 1, 5])
def test_round_trip_of_views(dtype, channel_count, effort):
    smooth = make_field((70, 140, channel_count), dtype)[:, ::2]
    flat = smooth[0][make_labels(70, 70)[..., 0]]
    for samples in (smooth, flat, smooth[:1, :1], flat[:, :1], flat.swapaxes(0, 1)):
        round_trip(samples, effort)
        round_trip(samples, effort, samples[::-1])


def make_noise():
    return np.random.default_rng(0).integers(0, 256, (80, 80, 3), np.uint8)


@pytest.mark.parametrize(
    ("make_tile", "effort", "expected_method"),
    [
        (lambda: make_labels(200, 300).astype(np.uint8), 5, methods.GRAPHICS),
        (lambda: make_labels(200, 300).astype(np.float32), 5, methods.GRAPHICS),
        (lambda: make_page(200, 300), 5, methods.GRAPHICS),
        (lambda: make_page(200, 300)[..., :1] > 128, 5, methods.GRAPHICS),
        (lambda: np.tile(make_photo(16, 16), (8, 8, 1)), 5, methods.GRAPHICS),
        (lambda: make_photo(128, 128), 5, methods.PREDICTIVE),
        (lambda: make_photo(128, 128), 0, methods.PREDICTIVE),
        (lambda: make_photo(64, 64), 5, methods.PREDICTIVE),
        (lambda: make_page(200, 300), 1, ZSTD),
        (lambda: make_page(64, 64), 5, ZSTD),
        (lambda: np.full((200, 300, 1), 255, np.uint8), 5, ZSTD),
        (lambda: make_field((80, 80, 1), "f4"), 5, ZSTD),
        (make_noise, 5, ZSTD),
    ],
)
def test_method_suits_content(make_tile, effort, expected_method):
    method = round_trip(make_tile(), effort)[0]
    assert (ZSTD if method < methods.GRAPHICS else method) == expected_method


@pytest.mark.parametrize("side", [32, 300])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_synthetic_gradient_is_no_larger_than_with_zstd(side, dtype):
    y, x = np.indices((side, side))
    samples = (np.dstack([x, y, x + 3 * y]) * 2047).astype(dtype)
    assert len(round_trip(samples, 5)) <= len(encode_zstd_tile(samples, 5))


def test_highest_effort_is_no_larger():
    samples = make_page(100, 100)
    assert len(round_trip(samples, 9)) <= min(len(round_trip(samples, effort)) for effort in (0, 5))


def test_repeat_fraction_counts_left_and_upper_neighbors():
    samples = np.uint8([[1, 1, 2, 3], [4, 5, 2, 6], [7, 8, 9, 9]])[..., None]
    assert measure_repeat_fraction(samples) == 3 / 12


def test_tiny_and_low_effort_graphics_do_not_import_numba():
    code = """
import sys, numpy as np
from svdcodec.layouts.exact.decoder import decode_exact_tile
from svdcodec.layouts.exact.encoder import encode_exact_tile
for side, effort in (64, 5), (300, 0), (300, 1):
    samples = np.tri(side, dtype=np.uint8)[..., None].repeat(3, 2)
    decode_exact_tile(encode_exact_tile(samples, effort), samples.shape, samples.dtype)
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("effort", [1, 5])
def test_bools_with_other_bytes_than_one_round_trip(effort):
    reference = make_page(80, 80)[..., :1] > 128
    samples = make_next_frame(reference.view(np.uint8)).view(bool)
    chunk = encode_exact_tile((samples * np.uint8(255)).view(bool), effort, (reference * np.uint8(255)).view(bool))
    assert_same_bits(decode_exact_tile(chunk, samples.shape, samples.dtype, reference), samples)


def test_unchanged_tile_takes_one_byte():
    assert len(round_trip(make_photo(80, 80), 5, make_photo(80, 80))) == 1


@pytest.mark.parametrize("effort", [0, 5])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f8"])
def test_small_change_is_cheap(effort, dtype):
    reference = make_photo(100, 100).astype(dtype)
    samples = reference.copy()
    samples[40:50, 20:30] = 7
    chunk = round_trip(samples, effort, reference)
    assert len(chunk) < 0.1 * len(encode_exact_tile(samples, effort))


@pytest.mark.parametrize("effort", [1, 5])
def test_reference_tile_matches_reference_decoder(effort):
    reference = make_photo(16, 16)
    samples = make_next_frame(reference)
    chunk = round_trip(samples, effort, reference)
    assert_same_bits(decode_with_reference_decoder(chunk, samples.shape, samples.dtype, reference), samples)


@pytest.mark.parametrize(
    ("chunk", "error_type", "message"),
    [
        (b"", CorruptFileError, "empty"),
        (b"\x82", CorruptFileError, "reference tile, but has none"),
        (b"\xff", NewerFormatError, "exact method 255"),
        (b"\0\0abc", CorruptFileError, "a tile's samples"),
        (b"\x10\0\0", CorruptFileError, "has 0 colours"),
        (b"\x10\0\1a\0\0\0\1", CorruptFileError, "palette index 1"),
    ],
)
def test_invalid_chunk_raises(chunk, error_type, message):
    with pytest.raises(error_type, match=message):
        decode_exact_tile(chunk, (2, 2, 1), np.dtype("u1"))
