"""The graphics method, against the reference decoder."""

import numpy as np
import pytest
from support.graphics import make_labels, make_next_frame, make_page
from support.images import assert_same_bits, make_photo

from spec.reference_decoder import graphics as reference_decoder
from svdcodec.errors import CorruptFileError
from svdcodec.layouts.exact.graphics.decoder import decode_graphics_tile
from svdcodec.layouts.exact.graphics.encoder import encode_graphics_tile
from svdcodec.layouts.exact.graphics.rows import copy_pixels
from svdcodec.layouts.exact.graphics.stream import decode_pixels, encode_pixels

TILES = {
    "rgb": make_page,
    "rgba": lambda: np.dstack([make_page(), make_page()[..., 0]]),
    "grey": lambda: make_page(60, 90)[..., 1:2],
    "grey and alpha": lambda: make_page()[..., :2],
    "bilevel": lambda: (make_page(60, 90)[..., :1] > 128).astype(np.uint8),
    "photo": lambda: make_photo(24, 24),
    "periodic": lambda: np.tile(make_photo(5, 7), (12, 12, 1)),
    "uint16 labels": lambda: (make_labels() * 5003).astype(np.uint16),
    "uint32 labels": lambda: (make_labels() * 357_913_941).astype(np.uint32),
    "uint64 labels": lambda: make_labels().astype(np.uint64) << 50,
    "rgb16 with over 256 colours": lambda: make_page().astype(np.uint16) * 257,
    "runs past the maximum length": lambda: np.eye(3, 9000, 5000, np.uint8)[..., None],
    "one row": lambda: make_page(48, 200)[6:7],
    "one column": lambda: make_page(200, 48)[:, 6:7],
}


def assert_both_decoders_give(samples, payload, reference=None):
    assert_same_bits(decode_graphics_tile(payload, samples.shape, samples.dtype, reference), samples)
    assert_same_bits(reference_decoder.decode_tile(payload, samples.shape, samples.dtype, reference), samples)


@pytest.mark.parametrize("name", TILES)
def test_round_trip(name):
    samples = TILES[name]()
    assert_both_decoders_give(samples, encode_graphics_tile(samples))


@pytest.mark.parametrize("name", ["rgb", "rgba", "bilevel", "uint16 labels", "periodic"])
def test_round_trip_with_reference(name):
    reference = TILES[name]()
    samples = make_next_frame(reference)
    assert_both_decoders_give(samples, encode_graphics_tile(samples, reference), reference)


def test_long_histogram_round_trip():
    """Noise between zeros puts over 2,048 literals in the histogram for a left neighbour of 0, which halves it."""
    samples = np.zeros((1, 4400, 1), np.uint8)
    samples[0, ::2, 0] = np.random.default_rng(0).integers(1, 256, 2200)
    assert_both_decoders_give(samples, encode_graphics_tile(samples))


@pytest.mark.parametrize("bytes_per_pixel", [1, 2, 3, 4])
@pytest.mark.parametrize("width", [1, 3, 4, 9])
def test_copy_pixels_matches_numpy(bytes_per_pixel, width):
    source = np.random.default_rng(0).integers(1, 256, (2, width, bytes_per_pixel), np.uint8)
    source.flags.writeable = False
    target = np.zeros((2, width + 1, 4), np.uint8)
    copy_pixels(source.reshape(2, -1), bytes_per_pixel, target.reshape(2, -1), 4, 2, width, bytes_per_pixel)
    assert_same_bits(target, np.pad(source, ((0, 0), (0, 1), (0, 4 - bytes_per_pixel))))


def test_random_small_tiles_round_trip():
    random = np.random.default_rng(0)
    for _ in range(300):
        shape = (random.integers(1, 12), random.integers(1, 40), random.integers(1, 5))
        samples, reference = (random.random((2, *shape)) < random.random() ** 4).astype(np.uint8) * 255
        reference = reference if random.integers(2) else None
        stream = encode_pixels(samples, reference, max_size=4096)
        assert_same_bits(decode_pixels(stream, samples.shape, samples.dtype, reference), samples)


def test_repeated_content_is_nearly_free():
    page = make_page(96, 128)
    assert len(encode_graphics_tile(np.tile(page, (2, 2, 1)))) < 1.3 * len(encode_graphics_tile(page))


def test_moved_content_is_found_in_reference():
    photo = make_photo(128, 128)
    samples = np.roll(photo, (5, -9), (0, 1))
    assert len(encode_graphics_tile(samples, photo)) < 0.1 * len(encode_graphics_tile(samples))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((64, 64, 3), np.uint8), ((300, 300, 1), np.uint64), ((8, 8, 9), np.uint8)]
)
def test_unsuitable_tile_gives_none(shape, dtype):
    samples = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    assert encode_graphics_tile(samples) is None


@pytest.mark.parametrize(
    ("change_payload", "message"),
    [
        (lambda payload: b"", "ends early"),
        (lambda payload: payload[:20], "does not end with its tile"),
        (lambda payload: payload + b"\0", "does not end with its tile"),
        (lambda payload: b"\1" + payload[1:], "needs a reference tile"),
        (lambda payload: b"\3" + payload[1:], "mode 3"),
    ],
)
def test_invalid_payload_raises_corrupt_file_error(change_payload, message):
    samples = make_page()
    with pytest.raises(CorruptFileError, match=message):
        decode_graphics_tile(change_payload(encode_graphics_tile(samples)), samples.shape, samples.dtype)
