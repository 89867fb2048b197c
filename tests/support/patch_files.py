"""Files in the patch layout that the public API does not make."""

import numpy as np

from svdcodec.api.inputs import prepare_input
from svdcodec.base.options import EncodeOptions
from svdcodec.encoder.selection import encode_raster
from svdcodec.format.model import DCT_AREA, PATCH_SIZES, SYMMETRY_COUNT, TRANSFORM_TYPE_COUNT, load_model
from svdcodec.layouts.patches.encoder.bitstream import encode_tile
from svdcodec.layouts.patches.encoder.factorize import FactorizedTile
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, NODE_OFFSETS, NODE_SIZE_INDICES, select_leaves
from svdcodec.layouts.patches.syntax.noise_levels import NOISE_LEVEL_COUNT
from svdcodec.layouts.patches.syntax.tile import (
    IDENTITY_INDEX,
    INDEX_COUNT,
    MATRICES_PER_COMPONENT,
    MAX_ROTATION_COUNT,
    MIN_ROWS_FOR_ROTATIONS,
    allocate_partition,
    create_rotations,
    get_matrix_index,
)


def encode_tiled(image, tile_size=64, **options):
    return encode_raster(prepare_input(image), EncodeOptions(max_tile_area=tile_size**2, **options))


def draw_integers(random, shape, limit):
    """Return zeros, uniform noise of some amplitude up to `limit`, or only that amplitude's extremes."""
    amplitude = min(random.choice([0, 1, 30, limit, limit]), limit)
    values = random.integers(-amplitude, amplitude, shape, endpoint=True)
    return np.sign(values) * amplitude if random.random() < 0.3 else values


def generate_tile(random, shape, max_dc=10**6, max_value=65535):
    """Return a valid tile of `shape` (components, superblock rows, superblock columns) with random syntax elements."""
    superblock_params = (IDENTITY_INDEX + draw_integers(random, shape, 16)).clip(0, INDEX_COUNT - 1).astype(np.uint8)
    node_costs = random.random((superblock_params.size, NODE_COUNT)) * 3.0**NODE_SIZE_INDICES
    superblocks, nodes = np.nonzero(select_leaves(node_costs))
    size_indices = NODE_SIZE_INDICES[nodes]
    max_counts = np.array(PATCH_SIZES)[size_indices] ** 2 - 1
    count_choices = np.broadcast_arrays(0, 1, 3, random.integers(max_counts), max_counts)
    partition = allocate_partition(superblock_params)
    patches = partition.patch_info[: len(nodes)]
    patches["size_index"] = size_indices
    patches["coefficient_count"] = np.choose(random.integers(len(count_choices), size=len(nodes)), count_choices)
    # With one basis, matrices have enough rows for rotations.
    type_count = random.choice([SYMMETRY_COUNT, TRANSFORM_TYPE_COUNT])
    patches["transform_type"] = random.integers(type_count, size=len(nodes))
    patches["dc"] = draw_integers(random, len(nodes), max_dc)

    rotations = create_rotations(shape[0] * MATRICES_PER_COMPONENT)
    rotation_fields = rotations.entries.view(np.uint8)
    rotation_fields[:] = random.integers(INDEX_COUNT, size=rotation_fields.shape, dtype=np.uint8)
    components = superblocks // superblock_params[0].size
    matrix_indices = get_matrix_index.py_func(components, size_indices, patches["transform_type"])
    row_counts = np.bincount(matrix_indices[patches["coefficient_count"] > 0], minlength=len(rotations.counts))
    rotations.counts[row_counts >= MIN_ROWS_FOR_ROTATIONS] = random.integers(MAX_ROTATION_COUNT, endpoint=True)
    # Multiples of 4 keep the trellis in state 0, so any sequence of them can be coded.
    coefficients = 4 * draw_integers(random, (superblock_params.size, 1, DCT_AREA), max_value).astype(np.int32)
    return FactorizedTile(partition, DCT_AREA * superblocks + NODE_OFFSETS[nodes], coefficients, rotations)


def encode_generated_tile(random, tile, quantizer):
    """If `quantizer` has noise, each superblock gets a random level."""
    levels = random.integers(NOISE_LEVEL_COUNT, size=tile.partition.superblock_params.shape[1:])
    return encode_tile(tile, load_model(), quantizer, estimate_noise=lambda *_: levels)


def add_grain(pixels, deviation):
    """Return uint8 pixels with grey Gaussian noise."""
    grain = np.random.default_rng(0).normal(0, 1, pixels.shape[:2]) * deviation
    return np.rint(pixels + grain.reshape(grain.shape + (1,) * (pixels.ndim - 2))).clip(0, 255).astype(np.uint8)
