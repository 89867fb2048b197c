"""The exact layout's tiles, decoded in parallel."""

from collections.abc import Sequence

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect
from svdcodec.base.threads import parallel_map
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.layouts.exact.decoder import decode_exact_tile


class ExactDecoder:
    def __init__(self, file: SvdiFile, thread_count: int) -> None:
        self.file = file
        self.thread_count = thread_count

    def _decode_tile(self, tile_index: int, rect: Rect, channels: Sequence[int]) -> Array:
        header = self.file.header
        tile_rect = header.get_tile_rect(tile_index)
        (chunk,) = self.file.read_chunks(SectionType.SAMPLES, tile_index)
        samples = decode_exact_tile(chunk, (*tile_rect.shape, header.channels), header.dtype)
        if rect != tile_rect:
            samples = samples[tile_rect.intersect(rect).to_slices(tile_rect)]
        return samples if list(channels) == list(range(header.channels)) else samples[..., list(channels)]

    def decode_rect(self, rect: Rect, channels: Sequence[int]) -> Array:
        header = self.file.header
        tile_indices = header.find_tiles(rect)
        if len(tile_indices) == 1:
            return np.require(self._decode_tile(tile_indices[0], rect, channels), header.dtype, ["C", "W"])
        output = np.empty((*rect.shape, len(channels)), header.dtype)

        def copy_tile(tile_index: int) -> None:
            overlap = header.get_tile_rect(tile_index).intersect(rect)
            output[overlap.to_slices(rect)] = self._decode_tile(tile_index, rect, channels)

        parallel_map(copy_tile, tile_indices, self.thread_count)
        return output
