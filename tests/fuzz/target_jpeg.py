"""The jpeg layout: mutated JPEGs through the encoder, and mutated chunks through the decoder."""

import warnings
from contextlib import suppress
from functools import cache

import numpy as np
from support.containers import split_file
from support.jpegs import encode_modelled, make_jpeg, make_unusual_jpeg

import svdcodec
from svdcodec.format.byte_io import compress_bytes, decompress_bytes, encode_length_prefixed
from svdcodec.format.container import SectionType, serialize_file
from svdcodec.format.jpeg_markers import JPEG_SIGNATURE
from svdcodec.layouts.jpeg.encoder import encode_image
from svdcodec.layouts.jpeg.markers import UnsupportedJpegError, parse_structure
from svdcodec.layouts.jpeg.records import MAX_RECORD_BYTES, PartType

MAX_PIXELS = 1 << 16


@cache
def get_jpegs():
    random = np.random.default_rng(0)
    return [
        make_jpeg(16, 16, quality=20, optimize=True, comment=b"text"),
        make_jpeg(9, 17, "L", quality=100, restart_marker_blocks=1),
        make_jpeg(16, 24, "L", progressive=True),
        make_unusual_jpeg([(1, 1)], True, 16, 24, restart_interval=4, random=random),
        make_unusual_jpeg([(2, 1), (1, 2), (1, 1), (1, 1)], height=9, width=9, amplitude=1),
    ]


@cache
def get_files():
    """Modelled files, although storing these small JPEGs would be smaller. The last has an embedded image."""
    files = []
    for jpeg in get_jpegs():
        header, sections = split_file(encode_modelled(jpeg))
        files.append((header, [chunks[0] for _, chunks in sections]))
    jpeg = get_jpegs()[1] + get_jpegs()[2]
    image = encode_image(jpeg, 0, len(jpeg), parse_structure(jpeg), effort=0, thread_count=1)
    part = bytes([PartType.IMAGE]) + b"".join(map(encode_length_prefixed, files[2][1]))
    return [*files, (files[1][0], [image.record_chunk, *image.streams, part])]


def mutate_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        position = int(random.integers(len(data) + 1))
        match random.integers(6):
            case 0:
                del data[position : position + int(random.geometric(0.1))]
            case 1:
                data[position:position] = random.bytes(int(random.integers(1, 5)))
            case 2:
                data[position : position + 1] = [random.choice([0, 1, 0x11, 0x3F, 0xFF])]
            case _ if position < len(data):
                data[position] ^= 1 << int(random.integers(8))
    return bytes(data)


def run_encoder_case(random):
    jpeg = JPEG_SIGNATURE + mutate_bytes(get_jpegs()[random.integers(len(get_jpegs()))][3:], random)
    try:
        assert svdcodec.decode_jpeg(svdcodec.encode_jpeg(jpeg, threads=1), threads=1) == jpeg
        # These JPEGs are so small that the file above is nearly always a stored one.
        with suppress(UnsupportedJpegError):
            if parse_structure(jpeg).end == len(jpeg):
                assert svdcodec.decode_jpeg(encode_modelled(jpeg), threads=1) == jpeg
    except svdcodec.SvdiError as error:
        raise AssertionError("a JPEG does not round-trip") from error


def run_decoder_case(random):
    header, chunks = get_files()[random.integers(len(get_files()))]
    chunks = list(chunks)
    index = random.integers(len(chunks))
    if index == 0:
        record = decompress_bytes(chunks[0], MAX_RECORD_BYTES, "the record")
        chunks[0] = compress_bytes(mutate_bytes(record, random), 1)
    elif random.random() < 0.3:
        chunks[index] = random.bytes(2 * int(random.integers(64, 400)))
    else:
        chunks[index] = mutate_bytes(chunks[index], random)
    data = serialize_file(header, [(SectionType.JPEG, [chunk]) for chunk in chunks])
    with suppress(svdcodec.SvdiError), warnings.catch_warnings(action="ignore"):
        if random.random() < 0.7:
            svdcodec.decode_jpeg(data, max_pixels=MAX_PIXELS, threads=1)
        else:
            svdcodec.decode(data, reduce=int(random.choice([1, 2])), max_pixels=MAX_PIXELS, threads=1)


def run_case(random):
    if random.random() < 0.5:
        run_encoder_case(random)
    else:
        run_decoder_case(random)
