"""Files that are truncated, corrupt, too new or too large."""

import io
import os
import struct
import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import zstandard
from conformance.files import CONFORMANCE_DIRECTORY
from PIL import Image, ImageSequence
from support.containers import get_header_block, replace_header_block, split_file
from support.images import assert_same_bits
from support.small_files import ENCODERS, get_small_file

from svdcodec import (
    CorruptFileError,
    ImageTooLargeError,
    NewerFormatError,
    NotSvdiError,
    SvdiError,
    TruncatedFileError,
    decode,
    encode,
    factors,
    info,
    truncate,  # fmt: skip
)
from svdcodec.format.band_transform import parse_band_transform
from svdcodec.format.byte_io import ByteReader, encode_length_prefixed, encode_varints
from svdcodec.format.container import SIGNATURE, SectionType, serialize_file

FIELDS = ["format", "width", "height", "channels", "type", "colour", "layout", "fidelity", "flags"]
FIELDS += ["tile_width", "tile_height", "model", "components", "rank"]
NEWER = "needs a newer svdcodec"


def iter_truncations(data):
    return [data[:length] for length in range(len(data))]


def iter_bit_flips(data):
    file_bits = int.from_bytes(data, "little")
    return [(file_bits ^ 1 << bit).to_bytes(len(data), "little") for bit in range(8 * len(data))]


def replace_fields(name, **changes):
    data = get_small_file(name)
    fields = ByteReader(get_header_block(data), "the header block")
    values = dict(zip(FIELDS, fields.read_varints(len(FIELDS)), strict=True)) | changes
    return replace_header_block(data, encode_varints(*values.values()) + fields.read_remaining())


def replace_chunk(name, section, change, **fields):
    """Change the first chunk of a section, and fields of the header."""
    header, sections = split_file(get_small_file(name))
    chunks = next(chunks for number, chunks in sections if number == section)
    chunks[0] = change(chunks[0])
    return serialize_file(replace(header, **fields), sections)


def insert_sections(name, extra_sections, position=99):
    header, sections = split_file(get_small_file(name))
    return serialize_file(header, sections[:position] + extra_sections + sections[position:])


def resize_header(name, width, height, tile=2048, **fields):
    """The header and the index agree on the new size; the chunks do not."""
    header, sections = split_file(get_small_file(name))
    header = replace(header, width=width, height=height, tile_width=tile, tile_height=tile, **fields)
    return serialize_file(header, [(n, [b"\0"] * header.tile_count if n & 1 else c) for n, c in sections])


def resize_grid(name, shape, chunk_shape):
    """The same for a file with a chunk grid."""
    header, sections = split_file(get_small_file(name))
    grid = replace(header.grid, shape=shape, chunk_shape=chunk_shape)
    header = replace(header, width=grid.get_length("x"), height=grid.get_length("y"), grid=grid)
    return serialize_file(header, [(n, [c[0][:40]] * header.tile_count if n & 1 else c) for n, c in sections])


def load_with_pillow(data):
    with Image.open(io.BytesIO(data)) as image:
        for frame in ImageSequence.Iterator(image):
            frame.load()


@pytest.mark.parametrize("name", ENCODERS)
def test_every_truncation_is_an_error(name):
    load_with_pillow(get_small_file(name))
    for data in iter_truncations(get_small_file(name))[1:]:
        with pytest.raises(TruncatedFileError, match="truncated"):
            decode(data)
        with pytest.raises(TruncatedFileError if SIGNATURE in data else Image.UnidentifiedImageError):
            load_with_pillow(data)


@pytest.mark.parametrize("name", ENCODERS)
def test_every_flipped_bit_is_an_error(name):
    for bit, data in enumerate(iter_bit_flips(get_small_file(name))):
        # The header block's length is read before its checksum, so a wrong one may look like a cut.
        cause = "not an .svdi" if bit < 40 else "corrupt|truncated" if bit < 56 else "corrupt"
        with pytest.raises(SvdiError, match=cause):
            decode(data, threads=1)
        if bit % 7 == 0:
            with pytest.raises(Image.UnidentifiedImageError if bit < 40 else SvdiError):
                load_with_pillow(data)


@pytest.mark.parametrize("data", [b"", b"\x89PNG\r\n\x1a\n" + bytes(40)])
def test_other_files(data):
    with pytest.raises(NotSvdiError, match=r"not an \.svdi file"):
        decode(data)


def test_trailing_bytes_are_an_error():
    with pytest.raises(CorruptFileError, match="trailing"):
        decode(get_small_file("exact") + b"\0")


# ---- later versions -----------------------------------------------------------------------------


@pytest.mark.parametrize("position", [0, 2, 99])
@pytest.mark.parametrize("name", ["patches", "plane", "lossless"])
def test_an_optional_section_is_skipped_and_survives_truncation(name, position):
    extra_sections = [(64, [b"for the file"]), (1001, [b"for a tile"])]
    data = insert_sections(name, extra_sections, position)
    assert_same_bits(decode(data), decode(get_small_file(name)))
    with pytest.raises(CorruptFileError):
        decode(data.replace(b"for a tile", b"for a tilt"))
    if name != "plane":  # which has a single layer
        shorter = truncate(data, len(data) - 20)
        assert [section for section in split_file(shorter)[1] if section[0] >= 64] == extra_sections
        assert decode(shorter).shape == info(data).shape


@pytest.mark.parametrize(
    "field",
    [{"format": 2}, {"type": 14}, {"colour": 7}, {"layout": 7}, {"fidelity": 3}, {"flags": 128}, {"model": 99}],
)
@pytest.mark.parametrize("name", ["patches", "plane"])
def test_an_unknown_field_is_newer(name, field):
    with pytest.raises(NewerFormatError, match=NEWER):
        decode(replace_fields(name, **field))


@pytest.mark.parametrize("number", sorted(set(range(64)) - set(SectionType)))
def test_an_unknown_section_is_newer(number):
    with pytest.raises(NewerFormatError, match=NEWER):
        decode(insert_sections("exact", [(number, [b"?"])]))


@pytest.mark.parametrize(
    ("name", "section", "chunk"),
    [
        ("exact", SectionType.SAMPLES, b"\xff"),
        ("lossless", SectionType.RESIDUAL, b"\4"),
        ("plane", SectionType.BAND_TRANSFORM, b"\0\x80" + bytes(7)),
    ],
)
def test_an_unknown_tool_is_newer_whatever_follows_it(name, section, chunk):
    with pytest.raises(NewerFormatError, match=NEWER):
        decode(replace_chunk(name, section, lambda _: chunk))


# ---- limits -------------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        ("on a side", {"width": 2**24 + 1}),
        ("on a side", {"height": 2**24 + 1}),
        ("4,097 channels", {"channels": 4097, "colour": 0, "flags": 16}),
        ("samples in a tile", {"tile_width": 129, "tile_height": 128}),
        ("tiles", {"width": 2**15 + 1, "height": 2**15, "tile_width": 1, "tile_height": 1}),
        ("singular vectors", {"width": 2**24, "rank": 16}),
        ("products", {"width": 2**15, "height": 2**15, "rank": 1025, "tile_width": 64, "tile_height": 64}),
        ("sections", {"width": 2**15, "height": 2**15, "tile_width": 1, "tile_height": 1}),
    ],
)
def test_limits_of_the_header(limit, fields):
    data = replace_fields("plane", **fields)
    if limit == "sections":  # five sections, behind the empty nodata, of 2²⁰ tiles
        reader = ByteReader(get_header_block(data), "the header block")
        data = replace_header_block(data, encode_varints(*reader.read_varints(len(FIELDS)), 0, 5))
    with pytest.raises(ImageTooLargeError, match=limit):
        info(data)


@pytest.mark.parametrize(
    ("limit", "shape", "chunk_shape"),
    [
        ("33 dimensions", [1] * 30 + [4, 8, 9], [1] * 33),
        ("entries on an axis", [2**40 + 1, 8, 9], [1, 8, 9]),
        ("1,048,577 tiles", [2**20 + 1, 8, 9], [1, 8, 9]),
        ("samples in a chunk", [2**18, 8, 9], [2**18, 8, 9]),
    ],
)
def test_limits_of_a_chunk_grid(limit, shape, chunk_shape):
    data = get_small_file("tensor")
    grid_bytes = encode_length_prefixed(b"zyx".rjust(len(shape), b"q")) + encode_varints(*shape, *chunk_shape)
    header_block = get_header_block(data).replace(split_file(data)[0].grid.to_bytes(), grid_bytes)
    with pytest.raises(ImageTooLargeError, match=limit):
        info(replace_header_block(data, header_block))


def test_the_limit_on_sections():
    decode(insert_sections("exact", [(64, [b""])] * 255))
    with pytest.raises(ImageTooLargeError, match="sections"):
        decode(insert_sections("exact", [(64, [b""])] * 256))


def test_the_limit_on_the_header_block():
    with pytest.raises(SvdiError, match="header block declares"):
        info(SIGNATURE + encode_varints(2**25 + 1) + bytes(20))


@pytest.mark.parametrize(
    "value", [b"t\1\0\0\0" * 5, b"t" + struct.pack("<I", 2**20) + b"b\0\0\0\0" * 2**20], ids=["deep", "many"]
)
def test_the_limits_on_metadata(value):
    with pytest.raises(SvdiError, match="deep or has over"):
        info(replace_chunk("palette", SectionType.METADATA, lambda _: b"\0d\1\0\0\0s\0\0\0\0" + value))


@pytest.mark.parametrize("read", [decode, factors, lambda data, **limit: truncate(data, len(data) - 20, **limit)])
def test_max_pixels(read):
    read(get_small_file("patches"), max_pixels=32 * 40)
    with pytest.raises(ImageTooLargeError, match="max_pixels=1280"):
        read(get_small_file("patches"), max_pixels=32 * 40 - 1)


def test_pillows_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.warns(Image.DecompressionBombWarning):
        load_with_pillow(get_small_file("patches"))
    with pytest.raises(Image.DecompressionBombError):
        load_with_pillow(get_small_file("tiles"))


def build_zstd_bomb(declared):
    """A packed zstd frame with 4 GiB of zeros, whatever it declares."""
    start = b"\0\x58" if declared is None else b"\xc0\x58" + struct.pack("<Q", declared)
    return b"\1" + zstandard.FRAME_HEADER + start + b"\2\0\x10\0" * 2**15 + b"\1\0\0"


def iter_bombs():
    for name in ("patches", "plane", "exact", "lossless"):
        yield resize_header(name, 60_000, 60_000)
        yield resize_header(name, 23_000, 23_000)  # just within max_pixels
        yield replace_fields(name, width=2**24, height=2**24)
    for frame in map(build_zstd_bomb, (None, 16, 2**27 + 1, 2**32)):
        yield replace_chunk("palette", SectionType.METADATA, lambda _, frame=frame: frame)
        yield replace_chunk("patches", SectionType.BAND_TRANSFORM, lambda _, frame=frame: frame)
        yield replace_chunk("bounded", SectionType.MASK, lambda _, frame=frame: frame)
        yield replace_chunk("exact", SectionType.SAMPLES, lambda _, frame=frame: b"\0" + frame)
        yield replace_chunk("perceptual", SectionType.ALPHA, lambda _, frame=frame: b"\0" + frame)
        yield replace_chunk(
            "lossless", SectionType.RESIDUAL, lambda _, frame=frame: b"\0" + encode_length_prefixed(frame)
        )
    yield resize_grid("tensor", (2**20, 2**12, 2**12), (1, 2**12, 2**12))
    yield resize_grid("tensor", (32, 2**12, 2**12), (1, 2**12, 2**12))  # just within max_pixels
    yield resize_grid("frames", (3, 2**20, 2**20, 3), (1, 2**20, 2**20, 3))
    yield replace_chunk("frames", SectionType.FRAME_METADATA, lambda _: build_zstd_bomb(2**32))
    # Within every limit, but its vectors take gigabytes before their stream is seen to be bad.
    header, sections = split_file(get_small_file("plane"))
    header = replace(header, width=2**23, height=15, tile_width=2**19, tile_height=32, ranks=(15,))
    yield serialize_file(
        header, [sections[0], (SectionType.VECTORS, [encode_varints(15, *[127 << 11] * 15, 4) + bytes(32)])]
    )


MEMORY_CAPPED_PROGRAM = """
import contextlib, pathlib, resource, svdcodec
from PIL import Image, ImageSequence
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for path in sorted(pathlib.Path().glob("*.svdi")):
    for read in (lambda path: svdcodec.decode(path, threads=2), lambda path: Image.open(path).load()):
        with contextlib.suppress(svdcodec.SvdiError, Image.DecompressionBombError):
            read(path)
            raise AssertionError(f"{path} was read")
    # These need not look at the bad part.
    for read in (svdcodec.info, svdcodec.factors, lambda path: svdcodec.truncate(path, 100, threads=2)):
        try:
            read(path)
        except ValueError as error:
            assert "without factors" in str(error) or "cannot be truncated" in str(error), (path, error)
        except svdcodec.SvdiError:
            pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_bombs_are_refused_within_2_gb(tmp_path):
    for number, data in enumerate(iter_bombs()):
        (tmp_path / f"{number}.svdi").write_bytes(data)
    result = subprocess.run(
        [sys.executable, "-c", MEMORY_CAPPED_PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr.decode()


# ---- faults behind the checksums ----------------------------------------------------------------


@pytest.mark.parametrize("layout", [None, "patches"])
def test_int8_has_no_room_for_pillows_padding(layout):
    pixels = np.arange(-60, 60, dtype=np.int8).reshape(10, 12)
    assert_same_bits(decode(encode(pixels, lossless=True, layout=layout)), pixels)


def test_truncate_checks_a_layers_counts_against_the_ranks():
    header, sections = split_file(get_small_file("plane"))
    data = serialize_file(header, [sections[0], *[(SectionType.VECTORS, [encode_varints(2**56 - 1)])] * 200])
    with pytest.raises(CorruptFileError, match="more vectors"):
        truncate(data, 500)


@pytest.mark.parametrize("bound", [np.nan, np.inf, -1])
def test_an_impossible_bound(bound):
    with pytest.raises(CorruptFileError, match="bound"):
        info(replace_chunk("bounded", SectionType.BAND_TRANSFORM, bytes, max_error=bound))


def test_integers_stop_where_their_stream_does():
    def shorten_stream(chunk):
        fields = ByteReader(chunk, "a residual")
        fields.read_varint(), fields.read_length_prefixed(), fields.read_length_prefixed()
        return chunk[: fields.position + 1 + 64]

    with pytest.raises(CorruptFileError, match="integers"):
        decode(replace_chunk("lossless", SectionType.RESIDUAL, shorten_stream))


@pytest.mark.parametrize("layout", ["patches", "plane"])
def test_factors_that_overflow_are_refused(layout):
    header, sections = split_file(encode(np.arange(600.0).reshape(20, 30), rmse=1, layout=layout))
    axes = parse_band_transform(sections[0][1][0], header)
    sections[0][1][0] = replace(axes, normalization=replace(axes.normalization, scale=np.array([1.7e308]))).to_bytes()
    with pytest.raises(ImageTooLargeError, match="floating point"):
        factors(serialize_file(header, sections))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bits", [0x7FF0000000000001, 0x7FEFFFFFFFFFFFFF], ids=["signalling NaN", "largest"])
def test_reducing_extreme_floats_gives_no_warning(bits):
    pixels = np.full((4, 4), bits, np.uint64).view(float)
    assert decode(encode(pixels), reduce=2).shape == (2, 2)


@pytest.mark.parametrize("options", [{}, {"reduce": 8}, {"rank": 2}, {"region": "corner"}])
def test_uninitialised_memory_reaches_no_pixel(options, monkeypatch):
    files = [path.read_bytes() for path in sorted(CONFORMANCE_DIRECTORY.glob("*.svdi"))]
    files = [
        data
        for data in files
        if info(data).ranks
        or ("rank" not in options and info(data).frame_count == 1 and info(data).mode and not info(data).reversible)
    ]
    empty, noise = np.empty, Random(0)

    def read(data, fill):
        def allocate_dirty(*args, **kwargs):
            array = empty(*args, **kwargs)
            array.reshape(-1).view(np.uint8)[:] = np.resize(np.frombuffer(fill, np.uint8), array.nbytes)
            return array

        description = info(data)
        corner = {
            "region": (description.width * 2 // 3, description.height * 2 // 3, description.width, description.height)
        }
        with monkeypatch.context() as patch:
            patch.setattr(np, "empty", allocate_dirty)
            return decode(data, **(corner if "region" in options else options))

    for data in files + [get_small_file(name) for name in ("patches", "perceptual", "tiles", "lossless")]:
        decode(data, **({} if "region" in options else options))  # numba must compile with the real np.empty
        clean = read(data, bytes(4096))
        assert_same_bits(read(data, b"\xff" * 4096), clean)
        assert_same_bits(read(data, noise.randbytes(4099)), clean)
