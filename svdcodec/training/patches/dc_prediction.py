"""Fit the weights with which a patch's DC value is predicted from its neighbours'."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.patches.decoder.inspection import map_patches_to_cells
from svdcodec.layouts.patches.syntax.context_rows import TRANSFORM_CONTEXT_COUNT, TRANSFORM_CONTEXTS_PER_SIZE
from svdcodec.layouts.patches.syntax.partition import DC_NEIGHBOR_COUNT
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, CELLS_PER_SIDE, MATRICES_PER_COMPONENT, Partition

DC_SAMPLE = np.dtype([("transform_context", "i4"), ("differences", "f4", DC_NEIGHBOR_COUNT), ("target", "f4")])
"""The differences and the target are relative to the corner neighbour, in DC steps."""
PRIOR_WEIGHTS = np.array([0.3, 0.35, 0.3, 0.35])
PRIOR_STRENGTH = 30
REWEIGHTING_COUNT = 6


def collect_dc_samples(partition: Partition, exact_dc: Array, dc_steps: Array) -> Array:
    """Return a DC_SAMPLE for each patch that is not at the top or left edge of a coded tile."""
    params = partition.superblock_params
    patches = partition.patches
    cell_dc = patches["dc"][[map_patches_to_cells(partition, component) for component in range(len(params))]]
    is_interior = (patches["y"] > 0) & (patches["x"] > 0)
    patches = patches[is_interior]
    components = patches["matrix_index"] // MATRICES_PER_COMPONENT
    size_indices = patches["size_index"]
    y = patches["y"] // CELL_SIZE
    x = patches["x"] // CELL_SIZE
    last = (1 << size_indices) - 1
    steps = dc_steps[np.minimum(components, 1), size_indices, params[0, y // CELLS_PER_SIDE, x // CELLS_PER_SIDE]]
    corner_dc = cell_dc[components, y - 1, x - 1]
    neighbor_dc = cell_dc[components, [y - 1, y - 1, y, y + last], [x, x + last, x - 1, x - 1]]
    samples = np.empty(len(patches), DC_SAMPLE)
    samples["transform_context"] = size_indices * TRANSFORM_CONTEXTS_PER_SIZE + patches["transform_type"]
    samples["differences"] = ((neighbor_dc - corner_dc) / steps).T
    samples["target"] = (exact_dc[is_interior] - corner_dc) / steps
    return samples


def _fit_least_absolute_error(differences: Array, targets: Array) -> Array:
    weights = PRIOR_WEIGHTS
    scales = 0.3 * np.abs(differences).mean(1) + 1
    for _ in range(REWEIGHTING_COUNT):
        errors = np.maximum(np.abs(targets - differences @ weights), 0.3 * scales)
        weighted = differences.T / (errors * scales)
        gram = weighted @ differences + PRIOR_STRENGTH * np.eye(DC_NEIGHBOR_COUNT)
        weights = np.linalg.solve(gram, weighted @ targets + PRIOR_STRENGTH * PRIOR_WEIGHTS)
    return weights


def fit_dc_weights(samples: Array) -> Array:
    """Return [transform context, neighbour]."""
    samples = samples[np.argsort(samples["transform_context"], kind="stable")]
    groups = np.split(samples, np.searchsorted(samples["transform_context"], np.arange(1, TRANSFORM_CONTEXT_COUNT)))
    return np.array(
        [_fit_least_absolute_error(group["differences"].astype(float), group["target"]) for group in groups]
    )
