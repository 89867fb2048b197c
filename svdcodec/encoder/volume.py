"""Encode a Volume in the tensor layout, a few chunks at a time, so that it may be larger than memory."""

import itertools
import math
import mmap
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from svdcodec.analysis.rate_control import SIZE_TOLERANCE, RateSample, StepSearch, search_quant_step
from svdcodec.base.arrays import Array, cast_to_sample, find_invalid_samples
from svdcodec.base.image_data import Volume
from svdcodec.base.options import EncodeOptions, check_integer
from svdcodec.base.raster import RASTER_DTYPE_CODES, get_dtype_code, get_white_level
from svdcodec.base.threads import limit_blas_threads, parallel_map, progress_callback, resolve_thread_count
from svdcodec.format.chunk_grid import ChunkGrid, find_channel_axis
from svdcodec.format.container import SectionType, build_metadata_sections, serialize_file
from svdcodec.format.header import Header, create_grid_header
from svdcodec.layouts import registry

CHUNKS_PER_THREAD = 4
"""In one batch."""


def _release_mapped_pages(samples: object) -> None:
    """Drop a memmap's pages from this process's resident set. A copy-on-write map would lose its changes."""
    if isinstance(samples, np.memmap) and samples.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        owner: object = samples
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap):
            owner.madvise(mmap.MADV_DONTNEED)


def _resolve_chunk_shape(volume: Volume, options: EncodeOptions) -> tuple[int, ...]:
    shape = tuple(volume.samples.shape)
    channel_axis = find_channel_axis(volume.axes)
    has_channel_targets = options.has_band_targets or (volume.alpha and not options.lossless)
    if has_channel_targets and channel_axis is not None:  # a chunk has one bound
        shape = (*shape[:channel_axis], 1, *shape[channel_axis + 1 :])
    if options.chunks is None:
        return registry.choose_chunk_shape(shape, volume.axes.lower().replace("s", "c"))
    if np.shape(options.chunks) != (len(shape),):
        raise ValueError(f"chunks must have a length for each of the {len(shape)} axes, not {options.chunks!r}")
    pairs = zip(options.chunks, shape, strict=True)
    return tuple(min(check_integer("each length in chunks", chunk_length, 1), length) for chunk_length, length in pairs)


class VolumeEncoder:
    def __init__(self, volume: Volume, options: EncodeOptions) -> None:
        self.volume = volume
        self.options = options
        self.thread_count = resolve_thread_count(options.threads)
        self.grid = ChunkGrid(tuple(volume.samples.shape), _resolve_chunk_shape(volume, options), volume.axes)
        dtype = volume.samples.dtype
        nodata = cast_to_sample(volume.nodata, dtype.newbyteorder("="))
        self.header = create_grid_header("tensor", self.grid, dtype, volume.colour, volume.alpha, nodata)
        self.metadata_sections = build_metadata_sections(volume.metadata)

    def _read_chunk(self, chunk_index: int) -> Array:
        samples = np.ascontiguousarray(self.volume.samples[self.grid.get_chunk_slices(chunk_index)], self.header.dtype)
        _release_mapped_pages(self.volume.samples)
        return samples

    def _map_chunks[R](self, function: Callable[[int, Array], R]) -> Iterator[R]:
        chunk_count = self.grid.chunk_count
        report_progress = progress_callback.get()
        for batch in itertools.batched(range(chunk_count), CHUNKS_PER_THREAD * self.thread_count, strict=False):
            with progress_callback.set(None):
                results = parallel_map(lambda index: function(index, self._read_chunk(index)), batch, self.thread_count)
            if report_progress:
                report_progress(batch[-1] + 1, chunk_count)
            yield from results

    def _get_channel(self, chunk_index: int) -> int:
        channel_axis = self.grid.find_axis("c")
        return 0 if channel_axis is None else self.grid.get_chunk_slices(chunk_index)[channel_axis].start

    def _measure_range(self) -> float:
        """Return the largest valid sample less the smallest, alpha aside."""

        def find_extremes(chunk_index: int, samples: Array) -> list[float]:
            is_invalid = find_invalid_samples(samples, self.header.nodata)
            valid_samples = samples if is_invalid is None else samples[~is_invalid]
            if self._get_channel(chunk_index) == self.header.bands or not valid_samples.size:
                return []
            return [float(valid_samples.min()), float(valid_samples.max())]

        extremes = list(itertools.chain.from_iterable(self._map_chunks(find_extremes)))
        return max(extremes, default=0) - min(extremes, default=0)

    def _encode_file(self, header: Header, max_errors: Array | None = None, rmses: Array | None = None) -> bytes:
        """`max_errors` and `rmses` have a value for each band."""

        def encode_chunk(chunk_index: int, samples: Array) -> bytes:
            channel = self._get_channel(chunk_index)
            max_error, rmse = (
                None if bounds is None or channel == header.bands else float(bounds[channel]) or None
                for bounds in (max_errors, rmses)
            )
            return registry.encode_tensor_chunk(
                samples, self.grid.axes, self.options.effort, max_error=max_error, rmse=rmse, nodata=header.nodata
            )

        with limit_blas_threads():
            return serialize_file(
                header, [*self.metadata_sections, (SectionType.BLOCK, self._map_chunks(encode_chunk))]
            )

    def _encode_at_rmse(self, rmse: Array | float) -> bytes:
        if not np.any(rmse):
            return self._encode_file(self.header)
        return self._encode_file(replace(self.header, fidelity="lossy"), rmses=np.broadcast_to(rmse, self.header.bands))

    def _encode_at_size(self, size: int) -> bytes:
        """Return the best file that fits or, if none does, the smallest."""
        smallest_file = self._encode_file(self.header)
        value_range = self._measure_range()
        if len(smallest_file) <= size or not value_range:
            return smallest_file

        def measure_size(rmse: float) -> RateSample:
            nonlocal smallest_file
            data = self._encode_at_rmse(rmse)
            smallest_file = min(smallest_file, data, key=len)
            return RateSample(rmse, math.log(len(data) / size), data)

        # Each bit per sample halves the error.
        initial_rmse = value_range / 50 * 2 ** -min(8 * size / math.prod(self.grid.shape), 64)
        search = StepSearch(measure_size, initial_rmse, (value_range * 1e-16, value_range), -0.6)
        best = search_quant_step(search, SIZE_TOLERANCE)
        return best.data if best else smallest_file

    def encode(self) -> bytes:
        options = self.options
        header = self.header
        if options.lossless or header.dtype.kind == "b" or get_dtype_code(header.dtype) not in RASTER_DTYPE_CODES:
            return self._encode_file(header)
        if options.size is not None:
            return self._encode_at_size(options.size)
        if options.psnr is not None:
            peak = 255 if header.dtype.char == "B" else self._measure_range()
            peak = min(peak, get_white_level(self.volume.metadata) or math.inf)
            return self._encode_at_rmse(peak * 10 ** (-options.psnr / 20))
        bounds = options.get_band_values(header.bands, header.channels)
        if options.rmse is not None:
            return self._encode_at_rmse(bounds)
        if options.has_exact_bound(header.dtype, header.bands, header.channels):
            return self._encode_file(header)
        return self._encode_file(replace(header, fidelity="bounded", max_error=float(bounds.max())), bounds)
