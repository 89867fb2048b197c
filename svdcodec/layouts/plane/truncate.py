"""Truncate a plane file by dropping layers."""

import numpy as np

from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader
from svdcodec.layouts.interface import CodedLayers, TruncationRequest
from svdcodec.layouts.plane.syntax import LAYER_NAME


def truncate_layers(request: TruncationRequest) -> bytes:
    """Return the largest file that fits or, if none does, the smallest."""
    max_ranks = request.file.header.ranks
    counts = [ByteReader(chunks[0], LAYER_NAME).read_varints(len(max_ranks)) for _, chunks in request.layers]
    cumulative_ranks = np.cumsum(counts, 0)
    if (cumulative_ranks > max_ranks).any():
        raise CorruptFileError("it has more vectors than its ranks")
    for layer_count in range(len(request.layers), 0, -1):
        ranks = tuple(cumulative_ranks[layer_count - 1].tolist())
        data = request.serialize_layers(CodedLayers(ranks, request.layers[:layer_count]))
        if len(data) <= request.size:
            break
    return data
