"""Decode tensor blocks with mutated headers and streams, and under other shapes and types."""

from contextlib import suppress

import numpy as np
from support.block_cases import CASE_NAMES, build_block_case
from support.blocks import SAMPLE_TYPES

from svdcodec.errors import SvdiError
from svdcodec.format.byte_io import ByteReader, decompress_bytes, encode_length_prefixed
from svdcodec.layouts.tensor.block_decoder import decode_block, describe_block
from svdcodec.layouts.tensor.block_format import ModeledBlock
from svdcodec.layouts.tensor.block_header import BlockMethod


def _mutate_bytes(data, random):
    mutated = bytearray(data)
    for _ in range(random.integers(1, 4)):
        position = int(len(mutated) * random.random() ** random.choice([1, 3]))
        if random.integers(4):
            mutated[position : position + 1] = [random.choice([0, 1, 2, 3, 127, 255, random.integers(256)])]
        else:
            mutated[position : position + random.choice([0, 1, 50])] = random.bytes(random.choice([0, 1, 8]))
    return bytes(mutated)


def _mutate_modeled_block(chunk, random):
    """Mutate the header inside its compression, or one stream."""
    reader = ByteReader(chunk[1:], "a seed")
    fields = [reader.read_length_prefixed() for _ in ModeledBlock._fields]
    if random.integers(3):
        fields[0] = b"\0" + _mutate_bytes(decompress_bytes(fields[0], 1 << 20, "a seed"), random)
    else:
        index = random.choice([index for index, field in enumerate(fields) if field])
        fields[index] = random.bytes(len(fields[index])) if random.integers(2) else _mutate_bytes(fields[index], random)
    return chunk[:1] + b"".join(map(encode_length_prefixed, fields))


def run_case(random: np.random.Generator) -> None:
    block, _, chunk, nodata = build_block_case(CASE_NAMES[random.integers(len(CASE_NAMES))])
    shape = block.shape
    dtype = block.dtype
    match random.integers(10):
        case 0:
            shape = tuple(random.integers(1, np.add(shape, 3)).tolist())
        case 1:
            dtype = np.dtype(random.choice(SAMPLE_TYPES))
        case 2:
            chunk = _mutate_bytes(chunk, random)
        case _:
            chunk = (_mutate_modeled_block if chunk[0] == BlockMethod.MODELED else _mutate_bytes)(chunk, random)
    selection = tuple(random.integers(0, length, 2).tolist() for length in shape) if random.integers(3) == 0 else None
    with suppress(SvdiError):
        assert len(describe_block(chunk, shape, dtype)) == len(shape)
        decoded = decode_block(chunk, shape, dtype, nodata, selection)
        assert (decoded.shape, decoded.dtype) == ((2,) * len(shape) if selection else shape, dtype)
