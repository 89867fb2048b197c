"""Large images, and parts of images."""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np
from harness import Paths, build_mosaic, load_images, print_ratio, run_benchmark

import svdcodec
from svdcodec.base.arrays import Array
from svdcodec.base.options import DEFAULT_QUALITY
from svdcodec.bench.array_peers import SampleCube
from svdcodec.bench.timing import time_interleaved

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_REGION_SIDE = 256
_REGION_COUNT = 16


class _Cost(NamedTuple):
    seconds_per_megapixel: float
    extra_megabytes: float
    """The process's peak memory, less the pixels and the file."""


def _encode_photo(pixels: Array) -> bytes:
    return svdcodec.encode(pixels, quality=DEFAULT_QUALITY, threads=1)


def _bind_decoder(file: bytes) -> Callable[..., Array]:
    return partial(svdcodec.decode, file, threads=1)


def _measure_cost(operation: str, photo_path: Path, megapixels: float, svdi_path: Path) -> _Cost:
    """Run in a new process. The decode's time includes the page faults of its output array."""
    svdcodec.decode(_encode_photo(build_mosaic(photo_path, 0.1)))  # loads the kernels
    if operation == "encode":
        pixels = build_mosaic(photo_path, megapixels)
        start = perf_counter()
        svdi_path.write_bytes(_encode_photo(pixels))
    else:
        start = perf_counter()
        pixels = svdcodec.decode(svdi_path, threads=1)
    seconds = perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
    return _Cost(seconds / megapixels, (peak_bytes - pixels.nbytes - svdi_path.stat().st_size) / 1e6)


def measure_scaling(paths: Paths) -> None:
    """Time a megapixel at 100 megapixels over that at 10, and peak memory, each in a new process."""
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for operation in ("encode", "decode"):
            costs = [
                pool.submit(_measure_cost, operation, paths[0], size, Path(directory, f"{size}.svdi")).result()
                for size in (100, 10)
            ]
            print_ratio(f"{operation}, time a megapixel", [[cost.seconds_per_megapixel for cost in costs]])
            label = f"{operation}, memory beyond the pixels and the file"
            print_ratio(label, [[cost.extra_megabytes for cost in costs]], "MB")


def measure_region(paths: Paths) -> None:
    """A 256x256 region's decode time over the whole 50-megapixel file's, on one thread."""
    pixels = build_mosaic(paths[0], 50)
    decode = _bind_decoder(_encode_photo(pixels))
    # Along the diagonal, some regions lie within one tile and some across four.
    offsets = np.linspace(0, len(pixels) - _REGION_SIDE, _REGION_COUNT).astype(int).tolist()
    regions = [(offset, offset, offset + _REGION_SIDE, offset + _REGION_SIDE) for offset in offsets]
    full_seconds, *region_seconds = time_interleaved([decode, *(partial(decode, region=r) for r in regions)], 2)
    print_ratio(f"the mean of {_REGION_COUNT} regions", [(seconds, full_seconds) for seconds in region_seconds])
    print_ratio("the slowest", [(max(region_seconds), full_seconds)])


def measure_training_crops(paths: Paths) -> None:
    """A random 224x224 region of a 500x500 photo over its full decode, on one thread."""
    random = np.random.default_rng(0)
    pairs = []
    for path in paths:
        decode = _bind_decoder(_encode_photo(build_mosaic(path, 0.25)))
        for left, top in random.integers(500 - 224 + 1, size=(4, 2)).tolist():
            pairs.append(time_interleaved([partial(decode, region=(left, top, left + 224, top + 224)), decode]))
    print_ratio("224x224 of 500x500", pairs)


def measure_reduction(paths: Paths) -> None:
    """Decode time with reduce= over the full decode's, on one thread."""
    decoders = [_bind_decoder(_encode_photo(photo.samples)) for photo in load_images(paths)]
    for factor in (2, 4, 8):
        pairs = [time_interleaved([partial(decode, reduce=factor), decode]) for decode in decoders]
        print_ratio(f"reduce={factor}", pairs)


def measure_single_band(paths: Paths) -> None:
    """The middle band of a cube over its full decode, exact and at a bound of 0.1% of the range, on one thread."""
    cubes = load_images(paths, "measurements")
    for label, bound_fraction in (("exact", 0), ("bounded", 0.001)):
        pairs = []
        for cube in cubes:
            bound = bound_fraction * SampleCube(cube).value_range
            file = svdcodec.encode(cube.raster, max_error=bound or None, lossless=not bound)
            decode = _bind_decoder(file)
            pairs.append(time_interleaved([partial(decode, bands=[cube.raster.channels // 2]), decode]))
        print_ratio(f"one band, {label}", pairs)


if __name__ == "__main__":
    run_benchmark(
        scale=measure_scaling,
        region=measure_region,
        crop=measure_training_crops,
        reduce=measure_reduction,
        band=measure_single_band,
    )
