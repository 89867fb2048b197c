"""Mutated and random chunks of the zstd, graphics and reference delta methods."""

from contextlib import suppress
from functools import cache

import numpy as np
from support.graphics import make_labels, make_next_frame, make_page

from svdcodec.errors import SvdiError
from svdcodec.format.byte_io import compress_bytes, decompress_bytes
from svdcodec.layouts.exact import methods
from svdcodec.layouts.exact.decoder import decode_exact_tile
from svdcodec.layouts.exact.graphics.encoder import encode_graphics_tile
from svdcodec.layouts.exact.zstd_encoder import encode_zstd_tile

DTYPES = ("?", "u1", "i2", "f4", "f8")


@cache
def build_seeds():
    """Return (chunk, shape, dtype, reference) tuples."""
    page = make_page(36, 32)
    tiles = [page, page[..., :1] // 128, np.dstack([page, page[..., 0]]), make_labels(20, 24).astype(np.uint64) << 40]
    seeds = []
    for tile in tiles:
        graphics = bytes([methods.GRAPHICS])
        chunks = [
            graphics + encode_graphics_tile(tile),
            graphics + encode_graphics_tile(make_next_frame(tile), tile),
            encode_zstd_tile(tile, 1),
            bytes([methods.REFERENCE_DELTA]) + encode_zstd_tile(tile, 1),
        ]
        seeds += [(chunk, tile.shape, tile.dtype, tile) for chunk in chunks]
    return seeds


def mutate_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        index = int(len(data) * random.random() ** 2)
        data[index : index + random.choice([0, 1, 1, 1, 8, 1000])] = random.bytes(random.choice([0, 1, 1, 1, 300]))
    return bytes(data)


def run_case(random):
    seeds = build_seeds()
    chunk, shape, dtype, reference = seeds[random.integers(len(seeds))]
    if chunk[0] < methods.GRAPHICS and random.integers(2):
        content = mutate_bytes(random, decompress_bytes(chunk[1:], 1 << 20, "the seed"))
        chunk = bytes([random.choice([chunk[0], random.integers(128)])]) + compress_bytes(content, 1)
    elif random.integers(8):
        chunk = mutate_bytes(random, chunk)
    else:
        chunk = bytes([methods.GRAPHICS, random.integers(2)]) + random.choice([b"\1", b"\xff", random.bytes(40)]) * 100
    if random.integers(4) == 0:
        shape = (int(random.integers(1, 30)), int(random.integers(1, 40)), int(random.integers(1, 6)))
        dtype = np.dtype(random.choice(DTYPES))
        reference = random.integers(0, 2, shape).astype(dtype)
    with suppress(SvdiError):
        samples = decode_exact_tile(chunk, shape, dtype, reference if random.integers(8) else None)
        assert (samples.shape, samples.dtype) == (shape, dtype)
