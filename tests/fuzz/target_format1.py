"""Generate valid exact, plane and patch files that no encoder would write, with extreme values everywhere.

Mutated bytes seldom pass the end check of a rANS stream. These files do, so they reach every later stage.
"""

from dataclasses import replace

import numpy as np
from fuzz.target_container import check_file, choose, mutate_file
from support.patch_files import draw_integers, encode_generated_tile, generate_tile

from svdcodec.base.arrays import get_sample_range
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.entropy import integer_planes, rans
from svdcodec.format.band_transform import BandTransform, Normalization, QuantizerParams
from svdcodec.format.byte_io import compress_bytes, encode_byte_planes, encode_length_prefixed, encode_varints
from svdcodec.format.container import SectionType, build_metadata_sections, serialize_file
from svdcodec.format.header import COLOUR_CHANNELS, NO_CHANNEL_AXIS, Header
from svdcodec.format.model import LATEST_MODEL, load_model
from svdcodec.format.verbatim import encode_verbatim_samples
from svdcodec.layouts.patches.encoder.bitstream import split_into_layers

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]
EXTREME_FLOATS = [5e-324, 1e-300, 1e-9, 0.5, 1, 1, 3, 1e9, 1e38, 1e300, 1.7e308]
STORED_BASE_LAYER_WEIGHTS = slice(16, 20)
BASE_LAYER_ACTIVITY_GROUP = 5


def draw_samples(random, shape, dtype):
    if dtype.kind == "f" and random.random() < 0.3:
        return np.full(shape, choose(random, [np.finfo(dtype).max, np.inf]), dtype)
    bits = np.frombuffer(random.bytes(np.prod(shape) * dtype.itemsize), f"u{dtype.itemsize}").reshape(shape)
    return bits > 127 if dtype.kind == "b" else bits.view(dtype)


def generate_header(random):
    dtype = np.dtype("u1")
    colour = choose(random, ["bands", *COLOUR_CHANNELS])
    if random.random() < 0.4:
        dtype = np.dtype(choose(random, DTYPES))
        colour = "bands"
    has_alpha = random.random() < 0.2
    channel_count = COLOUR_CHANNELS.get(colour, choose(random, [1, 1, 2, 3, 4, 9])) + has_alpha
    width, height = random.choice([1, 2, 7, 31, 32, 33, 41, 70], 2).tolist()
    tile_width, tile_height = random.choice([32, 64, 96], 2).tolist()
    return Header(
        width=width,
        height=height,
        channels=channel_count,
        dtype=dtype,
        colour=colour,
        alpha=has_alpha,
        channel_axis=int(random.integers(NO_CHANNEL_AXIS + (channel_count == 1))),
        big_endian=random.random() < 0.1,
        nodata=choose(random, [None, None, draw_samples(random, (1,), dtype)[0]]),
        tile_width=tile_width,
        tile_height=tile_height,
    )


def list_tile_rects(header):
    return [header.get_tile_rect(index) for index in range(header.tile_count)]


def generate_exact_chunks(random, header, channel_count):
    tiles = [draw_samples(random, (*rect.shape, channel_count), header.dtype) for rect in list_tile_rects(header)]
    return [bytes([random.integers(16), 0]) + samples.tobytes() for samples in tiles]


def generate_band_transform(random, header):
    normalization = None
    if header.dtype != np.uint8 or random.random() < 0.2:
        scale, offset = random.choice(EXTREME_FLOATS, (2, header.bands))
        normalization = Normalization(scale, offset * random.choice([-1, 0, 1]), *get_sample_range(header.dtype))
    quantizer = QuantizerParams(
        quant_step=choose(random, [2e-20, 0.01, 1, 20, 9e14]),
        quant_matrix_slopes=choose(random, [(0, 0), (0, 12), (12, 255), (255, 0)]),
        restored_component_count=choose(random, [0, 1, 255]),
        has_noise=random.random() < 0.5,
    )
    vectors = draw_integers(random, (len(header.ranks), header.bands), 32767).astype(np.int16)
    return BandTransform(vectors, random.choice([0, 14, 30], len(vectors)), quantizer, normalization)


def generate_integer_planes(random, shape, mask=None):
    def draw_parameters(*_):
        # The base layer is not known here, so it has no weight.
        weights = draw_integers(random, integer_planes.PREDICTION_WEIGHTS.stop, 1000)
        weights[STORED_BASE_LAYER_WEIGHTS] = 0
        scale_indices = random.choice([0, 30, 63], len(integer_planes.SCALE_TAP_GROUPS) + 1)
        scale_indices[BASE_LAYER_ACTIVITY_GROUP] = 0
        table_set = random.integers(integer_planes.TABLE_SET_COUNT)
        return np.array([*weights, *scale_indices, table_set, random.integers(16)], np.int32)

    digits = draw_integers(random, (choose(random, [0, 1, 1, 2, 4]), *shape), 65535).astype(np.int32)
    if not digits.size:
        return encode_varints(0)
    coder = rans.create_encoder(digits.size + len(digits) * shape[0] * integer_planes.PARAMETER_COUNT)
    integer_planes.code_integer_planes(coder, digits, load_model().rans_tables, None, mask, draw_parameters)
    return encode_varints(len(digits)) + b"".join(rans.flush_encoder(coder))


def generate_mask_and_residual(random, header, rect, is_masked):
    shape = (header.bands, *rect.shape)
    mask = draw_integers(random, shape, 2) > 0
    verbatim_samples = encode_verbatim_samples(mask, draw_samples(random, shape, header.dtype))
    mode = int(random.integers(2 + (header.dtype.kind == "f")))
    residual_steps = random.choice(EXTREME_FLOATS, choose(random, [1, header.bands]))
    residual = (
        encode_varints(mode)
        + encode_length_prefixed(compress_bytes(encode_byte_planes(residual_steps), 1))
        + encode_length_prefixed(choose(random, [b"", verbatim_samples]))
        + generate_integer_planes(random, shape, mask if is_masked else None)
    )
    return verbatim_samples, residual


def generate_vectors(random, header):
    vector_count = sum(header.ranks)
    sigma_codes = random.choice([94 << 11, 127 << 11, 192 << 11], vector_count).tolist()
    shape = (1, vector_count, SUPERBLOCK_SIZE * sum(header.rect.superblock_shape))
    return encode_varints(*header.ranks, *sigma_codes) + generate_integer_planes(random, shape)


def generate_layers(random, header, quantizer):
    tiles = [generate_tile(random, (len(header.ranks), *rect.superblock_shape)) for rect in list_tile_rects(header)]
    return split_into_layers([encode_generated_tile(random, tile, quantizer) for tile in tiles])


def generate_bitstream(random):
    header = generate_header(random)
    transparency = choose(random, [0, 300, b"\1" * 300, (1, 2, 65535)])
    metadata = {"transparency": transparency, "palette": bytes(choose(random, [0, 9]))}
    sections = build_metadata_sections(choose(random, [{}, {}, metadata]))
    layout = choose(random, ["patches", "patches", "plane", "exact"])
    if layout == "exact":
        sections.append((SectionType.SAMPLES, generate_exact_chunks(random, header, header.channels)))
        return serialize_file(header, sections)
    ranks = random.integers(min(header.width, header.height, 5) + 1, size=random.integers(header.bands) + 1)
    header = replace(header, layout=layout, fidelity="lossy", model=LATEST_MODEL, ranks=tuple(ranks.tolist()))
    band_transform = generate_band_transform(random, header)
    sections.append((SectionType.BAND_TRANSFORM, [band_transform.to_bytes()]))
    if header.alpha:
        sections.append((SectionType.ALPHA, generate_exact_chunks(random, header, 1)))
    if layout == "plane":
        sections.append((SectionType.VECTORS, [generate_vectors(random, header)]))
    else:
        layers = generate_layers(random, header, band_transform.quantizer)
        header = replace(header, ranks=layers.ranks)
        sections += layers.sections
    if random.random() < 0.4:
        is_masked = random.random() < 0.5
        chunks = [generate_mask_and_residual(random, header, rect, is_masked) for rect in list_tile_rects(header)]
        masks, residuals = zip(*chunks, strict=True)
        sections += [(SectionType.RESIDUAL, residuals)] + [(SectionType.MASK, masks)] * is_masked
    return serialize_file(header, sorted(sections, key=lambda section: section[0]))


def run_case(random):
    data = generate_bitstream(random)
    check_file(random, mutate_file(random, data) if random.random() < 0.3 else data)
