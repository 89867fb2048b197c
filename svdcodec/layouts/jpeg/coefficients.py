"""The coefficient model of a stripe. One function both encodes and decodes.

Each component in turn codes its blocks' extents, their DC coefficients, and their AC coefficients.
"""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.network import Network
from svdcodec.layouts.jpeg.ac_coder import code_ac_coefficients, count_ac_batches
from svdcodec.layouts.jpeg.batch_context import MAX_COEFFICIENT, BatchContext
from svdcodec.layouts.jpeg.block_order import measure_extents
from svdcodec.layouts.jpeg.grid_coder import GridRange, code_grid, count_grid_batches
from svdcodec.layouts.jpeg.guides import CodedComponent, Guide, build_guide
from svdcodec.layouts.jpeg.markers import Frame, JpegStructure
from svdcodec.layouts.jpeg.model import (
    DC_NETWORK,
    EXTENT_NETWORK,
    FIRST_AC_NETWORK,
    ComponentParams,
    WeightDeltas,
    get_networks,
)
from svdcodec.layouts.jpeg.stripes import allocate_coefficients, split_components
from svdcodec.layouts.jpeg.zigzag import DIAGONAL_COUNT

_EXTENT_RANGE = GridRange(0.0, DIAGONAL_COUNT - 1.0, 0.25)
_DC_LEVEL_UNIT = 512


class ComponentModel(NamedTuple):
    params: ComponentParams
    networks: tuple[Network, ...]


class StripeSource(NamedTuple):
    """What an encoder codes, for each component."""

    coefficients: list[Array]
    extents: list[Array]

    def count_max_batches(self) -> int:
        return sum(2 * count_grid_batches(extents.shape) + count_ac_batches(extents) for extents in self.extents)


def get_component_models(structure: JpegStructure, deltas: WeightDeltas) -> list[ComponentModel]:
    block_counts = [component.horizontal_factor * component.vertical_factor for component in structure.frame.components]
    models = []
    for index, quant_table in enumerate(structure.quant_tables):
        params = ComponentParams(index, quant_table, block_counts[index], block_counts[0])
        models.append(ComponentModel(params, get_networks(params, deltas)))
    return models


def prepare_source(stripe: Frame, coefficients: Array) -> StripeSource:
    extents = np.empty(len(coefficients), np.uint8)
    measure_extents(coefficients, extents)
    return StripeSource(split_components(stripe, coefficients), split_components(stripe, extents))


def _code_component(
    context: BatchContext, model: ComponentModel, guides: list[Guide], source: StripeSource | None, output: Array
) -> CodedComponent:
    params, networks = model
    context.trace.component_index[0] = params.index
    steps = params.steps
    dc_step = steps[0]
    source_coefficients = source.coefficients[params.index] if source else None
    no_source = np.broadcast_to(np.float32(0), output.shape[:2])
    extents = code_grid(
        context,
        networks[EXTENT_NETWORK],
        EXTENT_NETWORK,
        _EXTENT_RANGE,
        source=source.extents[params.index] if source else no_source,
        side=guides[0].magnitudes / dc_step if guides else 0,
        guides=[guide.extents for guide in guides],
    )
    guide_dc_grids = [np.ascontiguousarray(guide.coefficients[..., 0]) for guide in guides]
    dc_values = code_grid(
        context,
        networks[DC_NETWORK],
        DC_NETWORK,
        GridRange(-float(MAX_COEFFICIENT), float(MAX_COEFFICIENT), float(dc_step) / _DC_LEVEL_UNIT),
        source=no_source if source_coefficients is None else source_coefficients[..., 0],
        side=extents,
        guides=[grid / dc_step for grid in guide_dc_grids],
    )
    output[..., 0] = dc_values
    dc_grids = np.stack([dc_values * dc_step, *guide_dc_grids])
    component = CodedComponent(output, extents, steps)
    code_ac_coefficients(
        context, networks[FIRST_AC_NETWORK:], FIRST_AC_NETWORK, component, dc_grids, guides, source_coefficients
    )
    return component


def code_stripe(
    context: BatchContext, stripe: Frame, models: list[ComponentModel], source: StripeSource | None = None
) -> Array:
    """Encode `source`, or decode if it is None. Either way, return the coefficients that a decoder gets."""
    coefficients = allocate_coefficients(stripe)
    coded = list[CodedComponent]()
    first_guides = dict[tuple[int, int], Guide]()
    for model, output in zip(models, split_components(stripe, coefficients), strict=True):
        shape = output.shape[:2]
        guides = []
        if coded:
            if shape not in first_guides:
                first_guides[shape] = build_guide(coded[0], shape)
            guides.append(first_guides[shape])
        if len(coded) > 1:
            guides.append(build_guide(coded[-1], shape))
        coded.append(_code_component(context, model, guides, source, output))
    return coefficients
