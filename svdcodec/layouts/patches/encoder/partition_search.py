"""Choose a tile's quadtrees and transform types by distortion + λ × bits. Costs are in bits."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import DC_ONLY, DCT_AREA, SIZE_COUNT
from svdcodec.layouts.patches.encoder.adaptive_quantization import AqMap
from svdcodec.layouts.patches.encoder.candidates import MAX_MAGNITUDE_CLASS, list_candidates, sort_candidates
from svdcodec.layouts.patches.encoder.chroma_from_luma import choose_superblock_params
from svdcodec.layouts.patches.encoder.classifier import predict_candidates
from svdcodec.layouts.patches.encoder.forward_dct import build_inverse_steps, transform_nodes
from svdcodec.layouts.patches.encoder.params import EncoderParams
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, NODE_OFFSETS, NODE_SIZE_INDICES, select_leaves
from svdcodec.layouts.patches.encoder.quantize import QuantizedRows, allocate_quantizer_scratch, quantize_candidates
from svdcodec.layouts.patches.encoder.tables import build_encoder_tables
from svdcodec.layouts.patches.syntax.tile import MATRICES_PER_COMPONENT, create_rotations

SUPERBLOCKS_PER_SEARCH = 400
PATCH_BITS = np.float32(15)
"""What a patch costs for its DC value, its node and the time that it takes to decode."""
ESTIMATED_PATCH_BITS = np.float32(11)
"""The same, on the scale of a node's `estimated_bits`."""
DC_DISTORTION = np.float32(1 / 12)
MIN_ENERGY_FOR_COEFFICIENTS = 1
INFINITE_COST = np.float32(1e30)
_NO_ROTATIONS = create_rotations(2 * MATRICES_PER_COMPONENT)
_NO_COEFFICIENTS = np.zeros((0, 1, DCT_AREA), np.int32)


class TileDecisions(NamedTuple):
    """The result of a search. It also serves nearby quantizer steps."""

    superblock_params: Array
    rd_lambdas: Array
    """[superblock, node], as are the next two."""
    is_leaf: Array
    transform_types: Array


class _Shortlist(NamedTuple):
    """The candidates of one patch size."""

    size_index: int
    nodes: Array
    transform_types: Array
    """[node, rank by the classifier]"""
    costs: Array
    """Likewise; 0 until evaluated."""


class PartitionSearch:
    """The search over a run of superblocks. A node is an index in the flattened [superblock, node]."""

    def __init__(
        self, planes: Array, superblock_params: Array, first_superblock: int, rd_lambdas: Array, params: EncoderParams
    ) -> None:
        """`rd_lambdas` is [superblock, node] for the run."""
        self.params = params
        self.tables = build_encoder_tables(params.model)
        self.scratch = allocate_quantizer_scratch()
        self.rd_lambdas = rd_lambdas.ravel()
        is_selected = np.ones(rd_lambdas.shape, bool)
        inverse_steps = build_inverse_steps(params.model, params.tune.quant_matrix_slopes, params.quant_step)
        self.dct_coefficients, stats = transform_nodes(
            planes, superblock_params, is_selected, inverse_steps, params.model, first_superblock, may_overlap=True
        )
        self.significant_energies = stats["significant_energy"].copy()
        superblocks = np.arange(len(rd_lambdas))
        self.offsets = (DCT_AREA * (SIZE_COUNT * superblocks[:, None] + NODE_SIZE_INDICES) + NODE_OFFSETS).ravel()
        is_later_component = first_superblock + superblocks >= superblock_params[0].size
        self.component_classes = np.repeat(is_later_component.astype(np.int64), NODE_COUNT)

        self.transform_types = np.full(rd_lambdas.size, DC_ONLY, np.int16)
        self.relative_costs = np.zeros(rd_lambdas.size, np.float32)
        """Of each node's best transform type so far, relative to DC_ONLY."""
        self.dc_only_costs = (stats["energy"] + DC_DISTORTION) / rd_lambdas + PATCH_BITS
        """[superblock, node]; INFINITE_COST once a node is dropped."""
        bit_weights = np.sqrt(np.float32(params.tune.rd_lambda) / rd_lambdas)
        dct_costs = np.where(is_selected, stats["estimated_bits"] * bit_weights + ESTIMATED_PATCH_BITS, INFINITE_COST)
        self.dc_only_costs[~select_leaves(dct_costs, params.effort.dct_prune_margin)] = INFINITE_COST

    def find_active_nodes(self, size_index: int) -> Array:
        """Return the remaining nodes of one size for which coefficients might pay."""
        has_energy = self.significant_energies > MIN_ENERGY_FOR_COEFFICIENTS
        return np.flatnonzero(has_energy & (size_index == NODE_SIZE_INDICES) & (self.dc_only_costs < INFINITE_COST))

    def evaluate_candidates(
        self, nodes: Array, size_index: int, transform_types: Array, trellis_pass_count: int = 0
    ) -> Array:
        """Return the relative cost of each of `transform_types` [node, type]. A node keeps its best so far."""
        transform_types = np.ascontiguousarray(transform_types)
        type_count = transform_types.shape[1]
        offsets = self.offsets[nodes]
        components = self.component_classes[nodes]
        candidates = list_candidates(
            self.dct_coefficients, offsets, transform_types, components, size_index, self.tables
        )
        log_energies = np.log2(1 + self.significant_energies.ravel()[nodes]).astype(np.int32)
        order = sort_candidates(candidates, np.repeat(np.minimum(2 * log_energies, MAX_MAGNITUDE_CLASS), type_count))
        rows = QuantizedRows(np.empty(len(order), np.float32), np.empty(len(order), np.int32), _NO_COEFFICIENTS)
        quantize_candidates(
            self.dct_coefficients,
            candidates,
            order,
            np.repeat(self.rd_lambdas[nodes], type_count),
            _NO_ROTATIONS,
            trellis_pass_count,
            self.tables,
            self.scratch,
            rows,
        )
        costs = rows.costs.reshape(transform_types.shape)
        best = costs.argmin(1) + np.arange(0, costs.size, type_count)
        is_better = rows.costs[best] < self.relative_costs[nodes]
        self.relative_costs[nodes[is_better]] = rows.costs[best[is_better]]
        self.transform_types[nodes[is_better]] = transform_types.ravel()[best[is_better]]
        return costs

    def _select_leaves(self, margin: float = 0) -> Array:
        return select_leaves(self.dc_only_costs + self.relative_costs.reshape(-1, NODE_COUNT), margin)

    def _create_shortlist(self, size_index: int) -> _Shortlist:
        nodes = self.find_active_nodes(size_index)
        count = self.params.effort.stage2_count
        transform_types = np.zeros((len(nodes), count), np.uint8)
        if self.params.tools.trained_bases:
            offsets = self.offsets[nodes]
            transform_types = predict_candidates(self.dct_coefficients, offsets, size_index, count, self.params.model)
        return _Shortlist(size_index, nodes, transform_types, np.zeros(transform_types.shape, np.float32))

    def _run_stage(self, shortlists: list[_Shortlist], is_survivor: Array, ranks: slice) -> None:
        for size_index, nodes, transform_types, costs in shortlists:
            kept = is_survivor[nodes]
            costs[kept, ranks] = self.evaluate_candidates(nodes[kept], size_index, transform_types[kept, ranks])

    def _run_trellis_stage(self, shortlists: list[_Shortlist]) -> None:
        effort = self.params.effort
        is_survivor = self._select_leaves(effort.stage1_margin / 2)
        # The trellis's costs are not comparable with the earlier ones, so the nodes that it skips are dropped.
        self.dc_only_costs[~is_survivor] = INFINITE_COST
        is_evaluated = is_survivor.ravel() & (self.relative_costs < 0)
        self.relative_costs[:] = 0
        for size_index, nodes, transform_types, costs in shortlists:
            kept = is_evaluated[nodes]
            best_ranks = np.argsort(costs[kept], 1)[:, : effort.trellis_count]
            best_types = np.take_along_axis(transform_types[kept], best_ranks, 1)
            self.evaluate_candidates(nodes[kept], size_index, best_types, trellis_pass_count=1)

    def run(self) -> tuple[Array, Array]:
        """Return [superblock, node]: whether each node is a leaf, and its transform type."""
        effort = self.params.effort
        shortlists = [self._create_shortlist(size_index) for size_index in range(SIZE_COUNT)]
        if effort.stage1_count:
            self._run_stage(shortlists, np.ones(len(self.offsets), bool), slice(effort.stage1_count))
            is_survivor = self._select_leaves(effort.stage1_margin).ravel()
            self._run_stage(shortlists, is_survivor, slice(effort.stage1_count, None))
        else:
            for shortlist in shortlists:
                self.transform_types[shortlist.nodes] = shortlist.transform_types[:, 0]
        if effort.trellis_count:
            self._run_trellis_stage(shortlists)
        return self._select_leaves(), self.transform_types.reshape(-1, NODE_COUNT)


def search_tile(planes: Array, aq_map: AqMap, params: EncoderParams) -> TileDecisions:
    superblock_params = choose_superblock_params(planes, aq_map.step_indices, params)
    rd_lambdas = aq_map.rd_lambdas
    is_leaf = np.empty(rd_lambdas.shape, bool)
    transform_types = np.empty(rd_lambdas.shape, np.int16)
    for first in range(0, len(rd_lambdas), SUPERBLOCKS_PER_SEARCH):
        run = slice(first, first + SUPERBLOCKS_PER_SEARCH)
        search = PartitionSearch(planes, superblock_params, first, rd_lambdas[run], params)
        is_leaf[run], transform_types[run] = search.run()
    return TileDecisions(superblock_params, rd_lambdas, is_leaf, transform_types)
