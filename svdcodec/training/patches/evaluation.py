"""Encode and decode an RGB photo with a model or a set of tools that the public API does not offer."""

import io

import numpy as np

from svdcodec.analysis.source import SourceImage
from svdcodec.analysis.statistics import ImageStatistics, build_distortion_matrix
from svdcodec.analysis.tuning import TuneParams
from svdcodec.base.arrays import Array
from svdcodec.base.options import DEFAULT_EFFORT
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.decoder.tiles import ImageDecoder
from svdcodec.encoder.lossy import LossyEncoder
from svdcodec.format.container import SvdiFile
from svdcodec.format.header import Header
from svdcodec.format.model import LATEST_MODEL, Model
from svdcodec.layouts.interface import EncoderContext
from svdcodec.layouts.patches.decoder.tiles import PatchDecoder
from svdcodec.layouts.patches.encoder.params import ALL_TOOLS, CodingTools
from svdcodec.layouts.patches.encoder.tiles import PatchEncoder


def create_photo_context(pixels: Array, model: Model, tune: TuneParams, effort: int = DEFAULT_EFFORT) -> EncoderContext:
    """Return the context that codes uint8 [row, column, RGB] as one tile."""
    height, width, channel_count = pixels.shape
    header = Header(
        width=width,
        height=height,
        channels=channel_count,
        dtype=np.dtype(np.uint8),
        colour="rgb",
        tile_width=width + -width % SUPERBLOCK_SIZE,
        tile_height=height + -height % SUPERBLOCK_SIZE,
        layout="patches",
        fidelity="lossy",
        model=LATEST_MODEL,
        ranks=(0,),
    )
    source = SourceImage(pixels, None)
    statistics = ImageStatistics(source, None, build_distortion_matrix("rgb", channel_count, tune), model)
    return EncoderContext(source, header, None, statistics, tune, effort, thread_count=1)


def round_trip_photo(
    context: EncoderContext, quant_step: float, model: Model, tools: CodingTools = ALL_TOOLS
) -> tuple[int, Array]:
    """Return the file's size and its decoded pixels."""
    band_transform, layers = PatchEncoder(context, model, tools).encode_layers(quant_step)
    data = LossyEncoder(context, []).serialize_layers(band_transform, layers)
    decoder = ImageDecoder(SvdiFile(io.BytesIO(data)), context.thread_count)
    decoder.layout_decoder = PatchDecoder(decoder.file, decoder.band_transform, model=model)
    return len(data), decoder.decode_rect(context.header.rect, range(context.header.channels))
