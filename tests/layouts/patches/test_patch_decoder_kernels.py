"""The decoder's kernels against the reference decoder and numpy, on tiles with random syntax elements."""

import numpy as np
import pytest
from support.patch_files import encode_generated_tile, generate_tile

from spec.reference_decoder import patch_syntax
from spec.reference_decoder.dispatch import decode_file
from svdcodec import decode
from svdcodec.format.band_transform import BandTransform, QuantizerParams
from svdcodec.format.container import SectionType, serialize_file
from svdcodec.format.header import Header
from svdcodec.format.model import (
    DCT_AREA,
    LATEST_MODEL,
    SIZE_COUNT,
    SYMMETRY_COUNT,
    TRANSFORM_TYPE_COUNT,
    VT_SCALE,
    load_model,
)
from svdcodec.layouts.patches.decoder.parse import parse_tile
from svdcodec.layouts.patches.encoder.bitstream import encode_tile, split_into_layers
from svdcodec.layouts.patches.encoder.factorize import FactorizedTile
from svdcodec.layouts.patches.encoder.quadtree import NODE_OFFSETS, NODE_SIZE_INDICES
from svdcodec.layouts.patches.encoder.quantize import get_coefficient_offset
from svdcodec.layouts.patches.syntax.tile import (
    IDENTITY_INDEX,
    MATRICES_PER_COMPONENT,
    allocate_partition,
    create_rotations,
)

QUANTIZER = QuantizerParams(quant_step=2.0, quant_matrix_slopes=(12, 26), has_noise=True)


def generate_file(seed, colour, quantizer):
    """Return a file of 2×2 tiles whose samples are seldom clipped."""
    random = np.random.default_rng(seed)
    band_count = {"grey": 1, "rgb": 3, "cmyk": 4}[colour]
    header = Header(
        width=75,
        height=45,
        channels=band_count,
        dtype=np.dtype(np.uint8),
        colour=colour,
        tile_width=64,
        tile_height=32,
        layout="patches",
        fidelity="lossy",
        model=LATEST_MODEL,
        ranks=(1023,) * band_count,
    )
    coded_tiles = []
    for tile_index in range(header.tile_count):
        shape = (band_count, *header.get_tile_rect(tile_index).superblock_shape)
        tile = generate_tile(random, shape, max_dc=10, max_value=1)
        tile.partition.patch_info["dc"][: len(tile.offsets)] += 60
        coded_tiles.append(encode_generated_tile(random, tile, quantizer))
    vectors = (28 * np.eye(band_count) + random.integers(-3, 4, (band_count, band_count))).astype(np.int16)
    band_transform = BandTransform(vectors, np.full(band_count, 5), quantizer, None)
    sections = [(SectionType.BAND_TRANSFORM, [band_transform.to_bytes()]), *split_into_layers(coded_tiles).sections]
    return serialize_file(header, sections)


@pytest.mark.parametrize("seed", range(4))
def test_parsed_tile_matches_reference_decoder(seed):
    """This covers the partition, the matrix layout, the rotations, the gains and the coefficients, both ways."""
    shape = (3, 1, 2) if seed % 2 else (1, 3, 4)
    random = np.random.default_rng(seed)
    coded = encode_generated_tile(random, generate_tile(random, shape), QUANTIZER)
    data = coded.first_layer + coded.coefficient_bytes
    tile = parse_tile([data], shape, load_model(), QUANTIZER, is_complete=True)
    expected = patch_syntax.Tile(data, list(QUANTIZER.quant_matrix_slopes), shape, has_noise=True)
    np.testing.assert_array_equal(tile.noise_levels, expected.noise_levels)
    np.testing.assert_array_equal(tile.partition.superblock_params, expected.superblock_params)
    for patch, expected_patch in zip(tile.partition.patches, expected.patches, strict=True):
        node = expected_patch.node
        count = expected_patch.coefficient_count
        transform_type = SYMMETRY_COUNT * expected_patch.basis_index + expected_patch.symmetry
        assert patch[["y", "x", "size_index"]].item() == (node.y, node.x, node.size_index)
        assert patch[["coefficient_count", "transform_type", "dc"]].item() == (count, transform_type, expected_patch.dc)
        if count:
            matrix_index = patch["matrix_index"]
            column_offsets = tile.layout.column_offsets[tile.layout.matrix_info[matrix_index]["first_column"] :]
            coefficients = tile.coefficients[column_offsets[:count] + patch["row"]]
            np.testing.assert_array_equal(coefficients, expected_patch.coefficients[:count])
            rotations = tile.rotations.entries[matrix_index, : tile.rotations.counts[matrix_index]].tolist()
            assert rotations == expected.matrices[node.component, node.size_index, expected_patch.basis_index].rotations


@pytest.mark.parametrize(("colour", "restored_count"), [("grey", 1), ("rgb", 0), ("rgb", 2), ("cmyk", 4)])
def test_rendered_pixels_match_reference_decoder(colour, restored_count):
    """This covers the inverse transforms, the post-filter, chroma from luma, restoration, noise and pixel output."""
    data = generate_file(restored_count, colour, QUANTIZER._replace(restored_component_count=restored_count))
    expected = decode_file(data)
    assert np.mean((expected > 0) & (expected < 255)) > 0.5
    np.testing.assert_array_equal(np.atleast_3d(decode(data)), expected)
    np.testing.assert_array_equal(np.atleast_3d(decode(data, region=(29, 23, 70, 41))), expected[23:41, 29:70])
    np.testing.assert_array_equal(np.atleast_3d(decode(data, bands=[0, 0])), expected[..., [0, 0]])


@pytest.mark.parametrize("size_index", range(SIZE_COUNT))
def test_rows_around_the_int16_limit_match_reference_decoder(size_index):
    """Each row lies along one column of Vᵀ, so one output takes all its norm. A norm of 256 would overflow."""
    model = load_model()
    random = np.random.default_rng(size_index)
    partition = allocate_partition(np.full((1, 1, 16), IDENTITY_INDEX, np.uint8))
    superblocks, nodes = np.nonzero(np.tile(size_index == NODE_SIZE_INDICES, (16, 1)))
    offsets = DCT_AREA * superblocks + NODE_OFFSETS[nodes]
    count = 127 if size_index else 63
    patches = partition.patch_info[: len(nodes)]
    patches[["size_index", "coefficient_count", "dc"]] = size_index, count, 256
    patches["transform_type"] = random.integers(TRANSFORM_TYPE_COUNT, size=len(nodes))
    coefficients = np.zeros((16, 1, DCT_AREA), np.int32)
    for patch, offset, norm in zip(patches, offsets, np.linspace(240, 272, len(nodes)), strict=True):
        direction = model.vt[size_index, patch["transform_type"] // SYMMETRY_COUNT, :count, 0] / VT_SCALE
        row_offsets = get_coefficient_offset.py_func(offset, size_index, np.arange(count))
        coefficients.flat[row_offsets] = 4 * np.rint(direction * norm / 4)
    tile = FactorizedTile(partition, offsets, coefficients, create_rotations(MATRICES_PER_COMPONENT))
    quantizer = QuantizerParams(quant_step=0.5)
    header = Header(
        width=512,
        height=32,
        channels=1,
        dtype=np.dtype(np.uint8),
        colour="grey",
        tile_width=512,
        layout="patches",
        fidelity="lossy",
        model=LATEST_MODEL,
        ranks=(count,),
    )
    band_transform = BandTransform(np.ones((1, 1), np.int16), np.zeros(1, np.uint8), quantizer, None)
    layers = split_into_layers([encode_tile(tile, model, quantizer)])
    data = serialize_file(header, [(SectionType.BAND_TRANSFORM, [band_transform.to_bytes()]), *layers.sections])
    expected = decode_file(data)
    assert 0 < expected.min() < expected.max() < 255
    np.testing.assert_array_equal(np.atleast_3d(decode(data)), expected)
