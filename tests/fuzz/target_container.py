"""Mutate the conformance files of every layout behind their checksums, and read them in every way."""

import io
import warnings
from contextlib import suppress
from functools import cache
from unittest.mock import patch

from conformance.files import CONFORMANCE_DIRECTORY
from PIL import Image
from support.containers import get_header_block, replace_header_block, split_file

import svdcodec
from svdcodec.format.byte_io import decompress_bytes, encode_varints
from svdcodec.format.container import SIGNATURE, SectionType, serialize_file

MAX_PIXELS = 1 << 16
MAX_SEED_SIZE = 6000
BOUNDARY_VALUES = [0, 1, 2, 3, 4, 7, 31, 32, 33, 63, 64, 127, 255, 1023, 1024, 4096, 1 << 16, 1 << 24, (1 << 56) - 1]
CALLER_ERRORS = ("without factors", "cannot be truncated to", "not one array", "needs a channel axis")


@cache
def load_seeds():
    seeds = map(type(CONFORMANCE_DIRECTORY).read_bytes, sorted(CONFORMANCE_DIRECTORY.glob("*.svdi")))
    return [data for data in seeds if len(data) <= MAX_SEED_SIZE]


def choose(random, options):
    return options[random.integers(len(options))]


def mutate_bytes(random, data):
    mutated = bytearray(data or b"\0")
    for _ in range(choose(random, [1, 1, 2, 5])):
        # Parameters lie near the start.
        index = int(random.integers(min(len(mutated), choose(random, [4, 32, 1 << 30])) or 1))
        match random.integers(6):
            case 0 | 1 if mutated:
                mutated[index] ^= 1 << random.integers(8)
            case 2:
                mutated[index : index + 1] = encode_varints(choose(random, BOUNDARY_VALUES))
            case 3:
                del mutated[index : index + choose(random, [1, 4, 1 << 30])]
            case 4:
                mutated[index:index] = random.bytes(choose(random, [1, 4, 64]))
            case _:
                mutated[index:] = bytes([choose(random, [0, 255])]) * (len(mutated) - index)
    return bytes(mutated)


def mutate_chunk(random, chunk):
    """Where a chunk is a nested file or is compressed, usually mutate its content."""
    if random.random() < 0.8:
        if (start := chunk.find(SIGNATURE)) >= 0:
            return chunk[:start] + mutate_file(random, chunk[start:])
        for start in (0, 1):
            with suppress(svdcodec.SvdiError):
                return chunk[:start] + b"\0" + mutate_bytes(random, decompress_bytes(chunk[start:], 1 << 24, "a chunk"))
    return mutate_bytes(random, chunk)


def mutate_file(random, data):
    header, sections = split_file(data)
    section_index = random.integers(len(sections))
    section_type, chunks = sections[section_index]
    chunk_index = random.integers(len(chunks))
    match random.integers(10):
        case 0:
            return replace_header_block(data, mutate_bytes(random, get_header_block(data)))
        case 1 | 2:
            block = get_header_block(data)
            index = random.integers(len(block))
            value = encode_varints(choose(random, [*BOUNDARY_VALUES, *[block[index] + 1, abs(block[index] - 1)] * 6]))
            return replace_header_block(data, block[:index] + value + block[index + 1 :])
        case 3:
            donor_sections = split_file(choose(random, load_seeds()))[1]
            chunks[chunk_index] = choose(random, dict(donor_sections).get(section_type, donor_sections[-1][1]))
        case 4:
            new_type = choose(random, [section_type, section_type, *SectionType, 64, 65])
            sections[section_index : section_index + 1] = [(new_type, chunks)] * random.integers(3)
        case _:
            chunks[chunk_index] = mutate_chunk(random, chunks[chunk_index])
    if random.random() < 0.2:  # an incomplete stream has no end check
        data = serialize_file(header, [*sections, (64, [b"the end"])])
        return data[: choose(random, [-1, random.integers(len(data))])]
    return serialize_file(header, sections)


def draw_span(random, length):
    start = choose(random, [0, int(random.integers(length))])
    return start, int(random.integers(start, length)) + 1


def open_with_pillow(random, data):
    with patch.object(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS), Image.open(io.BytesIO(data), formats=["SVDI"]) as image:
        image.draft(None, choose(random, [None, (2, 2)]))
        image.load()


def decode_with_options(random, data, description):
    left, right = draw_span(random, description.width)
    top, bottom = draw_span(random, description.height)
    options = {
        "region": (left, top, right, bottom),
        "reduce": choose(random, [2, 4, 8, 8]),
        "rank": choose(random, [1, 2, 40]),
        "bands": choose(random, [[0], [-1], [-1, 0, 0]]),
        "frame": 0,
    }
    options = {name: value for name, value in options.items() if random.random() < 0.2}
    samples = svdcodec.decode(data, partial=True, max_pixels=MAX_PIXELS, threads=1, **options)
    assert options or (samples.shape, samples.dtype) == (description.shape, description.dtype)


def read_file(random, data):
    """Read in one way, with arguments that suit the header."""
    description = svdcodec.info(data)
    match random.integers(12):
        case 0:
            svdcodec.factors(data, band_matrix=random.random() < 0.5, max_pixels=MAX_PIXELS)
        case 1:
            size = int(len(data) * random.uniform(0.2, 1.05))
            assert len(svdcodec.truncate(data, size, max_pixels=MAX_PIXELS, threads=1)) <= size
        case 2:
            open_with_pillow(random, data)
        case 3:
            svdcodec.open(data, max_pixels=MAX_PIXELS, threads=1)[-1, ...]
        case 4 if description.reversible:
            svdcodec.decode_jpeg(data, max_pixels=MAX_PIXELS, threads=1)
        case _:
            decode_with_options(random, data, description)


def run_case(random):
    check_file(random, mutate_file(random, choose(random, load_seeds())))


def check_file(random, data):
    """Raise if reading `data` does anything but succeed or refuse it."""
    if not data.startswith(SIGNATURE):
        return
    try:
        with warnings.catch_warnings(action="error"):
            read_file(random, data)
    except svdcodec.SvdiError, Image.DecompressionBombError, Image.DecompressionBombWarning:
        pass
    except ValueError as error:
        if not any(message in str(error) for message in CALLER_ERRORS):
            raise
