"""Apply a tile's decisions at one step: fit each matrix's V, and quantize its rows."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import DC_ONLY, DCT_AREA, SIZE_COUNT
from svdcodec.layouts.patches.encoder.candidates import MAX_MAGNITUDE_CLASS, list_candidates, sort_candidates
from svdcodec.layouts.patches.encoder.forward_dct import build_inverse_steps, transform_nodes
from svdcodec.layouts.patches.encoder.params import EncoderParams
from svdcodec.layouts.patches.encoder.partition_search import TileDecisions
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, NODE_OFFSETS, NODE_SIZE_INDICES
from svdcodec.layouts.patches.encoder.quantize import QuantizedRows, allocate_quantizer_scratch, quantize_candidates
from svdcodec.layouts.patches.encoder.rotations import fit_rotations
from svdcodec.layouts.patches.encoder.tables import build_encoder_tables
from svdcodec.layouts.patches.syntax.partition import build_dc_steps
from svdcodec.layouts.patches.syntax.tile import (
    MATRICES_PER_COMPONENT,
    MIN_ROWS_FOR_ROTATIONS,
    Partition,
    Rotations,
    allocate_partition,
    create_rotations,
)


class FactorizedTile(NamedTuple):
    partition: Partition
    """With each patch's size index, coefficient count, transform type and exact DC value."""
    offsets: Array
    """[patch]: its node offset in `coefficients`."""
    coefficients: Array
    """int32 [superblock, 1, 32 × 32]: each patch's row of UΣ, indexed by `get_coefficient_offset`."""
    rotations: Rotations


class _RowQuantizer:
    """Quantizes the patches of one tile, one size at a time."""

    def __init__(self, dct_coefficients: Array, component_count: int, params: EncoderParams) -> None:
        self.dct_coefficients = dct_coefficients
        self.params = params
        self.tables = build_encoder_tables(params.model)
        self.scratch = allocate_quantizer_scratch()
        self.coefficients = np.empty(dct_coefficients.shape, np.int32)
        self.matrix_count = component_count * MATRICES_PER_COMPONENT
        # After the first component, matrices without rotations share those of a spare component, to fill batches.
        self.rotations = create_rotations(self.matrix_count + MATRICES_PER_COMPONENT)

    def quantize(self, candidates: Array, significant_energies: Array, rd_lambdas: Array) -> Array:
        """Write the candidates' rows to `coefficients`, and return their coefficient counts."""
        magnitude_classes = np.minimum(2 * np.log2(1 + significant_energies), MAX_MAGNITUDE_CLASS).astype(np.int32)
        order = sort_candidates(candidates, magnitude_classes)
        matrix_indices = candidates["matrix_index"].copy()
        rotation_counts = self.rotations.counts
        if self.params.tools.rotations:
            fit_rotations(self.dct_coefficients, candidates, order, self.tables, self.rotations, self.scratch.values)
        if self.matrix_count > MATRICES_PER_COMPONENT:
            is_shared = (matrix_indices >= MATRICES_PER_COMPONENT) & (rotation_counts[matrix_indices] == 0)
            spare_indices = self.matrix_count + matrix_indices[is_shared] % MATRICES_PER_COMPONENT
            candidates["matrix_index"][is_shared] = spare_indices
            order = sort_candidates(candidates, magnitude_classes)
        rows = QuantizedRows(np.empty(len(order), np.float32), np.empty(len(order), np.int32), self.coefficients)
        while len(order):
            quantize_candidates(
                self.dct_coefficients,
                candidates,
                order,
                rd_lambdas,
                self.rotations,
                self.params.effort.trellis_pass_count,
                self.tables,
                self.scratch,
                rows,
            )
            # A matrix that has lost too many rows to store its rotations is quantized again without them.
            row_counts = np.bincount(matrix_indices[rows.coefficient_counts > 0], minlength=len(rotation_counts))
            is_invalid = (row_counts < MIN_ROWS_FOR_ROTATIONS) & (rotation_counts > 0)
            order = order[is_invalid[matrix_indices[order]]]
            rotation_counts[matrix_indices[order]] = 0
        return rows.coefficient_counts


def factorize_tile(planes: Array, decisions: TileDecisions, params: EncoderParams) -> tuple[FactorizedTile, Array]:
    """Return the quantized tile, and its DCT coefficients, which have the same offsets."""
    superblock_params = decisions.superblock_params
    slopes = params.tune.quant_matrix_slopes
    inverse_steps = build_inverse_steps(params.model, slopes, params.quant_step)
    dct_coefficients, stats = transform_nodes(planes, superblock_params, decisions.is_leaf, inverse_steps, params.model)
    leaves = np.flatnonzero(decisions.is_leaf)
    superblocks, nodes = np.divmod(leaves, NODE_COUNT)
    components, positions = np.divmod(superblocks, superblock_params[0].size)
    size_indices = NODE_SIZE_INDICES[nodes]
    offsets = DCT_AREA * superblocks + NODE_OFFSETS[nodes]
    transform_types = decisions.transform_types.ravel()[leaves]
    dc_steps = build_dc_steps(params.model, slopes)[
        np.minimum(components, 1), size_indices, superblock_params.ravel()[positions]
    ]

    partition = allocate_partition(superblock_params)
    patches = partition.patch_info[: len(leaves)]
    patches["size_index"] = size_indices
    patches["transform_type"] = transform_types
    patches["dc"] = stats.ravel()["dc"][leaves] * dc_steps
    patches["coefficient_count"] = 0
    quantizer = _RowQuantizer(dct_coefficients, len(planes), params)
    for size_index in range(SIZE_COUNT):
        indices = np.flatnonzero((size_indices == size_index) & (transform_types != DC_ONLY))
        types = transform_types[indices, None].astype(np.uint8)
        candidates = list_candidates(
            dct_coefficients, offsets[indices], types, components[indices], size_index, quantizer.tables
        )
        energies = stats.ravel()["significant_energy"][leaves[indices]]
        rd_lambdas = decisions.rd_lambdas.ravel()[leaves[indices]]
        patches["coefficient_count"][indices] = quantizer.quantize(candidates, energies, rd_lambdas)
    rotations = Rotations(*(array[: quantizer.matrix_count] for array in quantizer.rotations))
    return FactorizedTile(partition, offsets, quantizer.coefficients, rotations), dct_coefficients
