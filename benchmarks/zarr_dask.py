"""Write an array several times the workers' memory to Zarr on a Dask cluster, and check it with xarray."""

import argparse
import math
import tempfile
import time

import dask.array
import numpy as np
import xarray
import zarr
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster

from svdcodec.base.arrays import Array
from svdcodec.zarr import SvdiCodec

CHUNK_SHAPE = (64, 128, 128)
WORKER_COUNT = 2
MATERIAL_COUNT = 5


def generate_chunk(valid_row_count: int, block_id: tuple[int, ...]) -> Array:
    """Return one chunk of a synthetic spectral cube: a few materials in smooth proportions, and noise.

    Only the first `valid_row_count` rows of chunks hold data; the rest are NaN.
    """
    _, chunk_row, chunk_column = block_id
    if chunk_row >= valid_row_count:
        return np.full(CHUNK_SHAPE, np.nan)
    band_count, height, width = CHUNK_SHAPE
    y = chunk_row * height + np.arange(height)[:, None]
    x = chunk_column * width + np.arange(width)
    abundances = np.stack([np.sin(y / (17 + 9 * i) + i) * np.cos(x / (53 - 7 * i)) for i in range(MATERIAL_COUNT)])
    spectra = 20 * np.cos(np.outer(np.linspace(0, 3, band_count), np.arange(MATERIAL_COUNT)))
    return 200 + np.tensordot(spectra, abundances, 1) + np.random.default_rng(block_id).random(CHUNK_SHAPE)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=parse_bytes, default="700MB", help="each worker's limit")
    parser.add_argument("--times", type=float, default=3, help="the array's size over all workers' memory")
    parser.add_argument("--cover", type=float, default=0.25, help="the fraction that is data; the rest is NaN")
    parser.add_argument("--max-error", type=float, default=1)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    grid_side = math.ceil(math.sqrt(arguments.times * WORKER_COUNT * arguments.memory / (8 * math.prod(CHUNK_SHAPE))))
    band_count, height, width = CHUNK_SHAPE
    chunks = ((band_count,), (height,) * grid_side, (width,) * grid_side)
    valid_row_count = min(math.ceil(arguments.cover * grid_side), grid_side)
    cube = dask.array.map_blocks(generate_chunk, valid_row_count, chunks=chunks, meta=np.empty((0, 0, 0)))
    dataset = xarray.Dataset({"cube": (("band", "y", "x"), cube)})
    codec = SvdiCodec(max_error=arguments.max_error)
    zarr.create_array({}, data=generate_chunk(1, (0, 0, 0)), serializer=codec)  # so that no worker compiles

    cluster = LocalCluster(
        n_workers=WORKER_COUNT,
        threads_per_worker=1,
        memory_limit=arguments.memory,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with tempfile.TemporaryDirectory() as store, cluster, Client(cluster):
        start_time = time.perf_counter()
        dataset.to_zarr(store, encoding={"cube": {"serializer": codec, "compressors": None}}, consolidated=False)
        write_end_time = time.perf_counter()
        decoded = xarray.open_zarr(store, consolidated=False).cube
        error = float(abs(decoded.fillna(0) - dataset.cube.fillna(0)).max())  # no sample is near 0
        check_end_time = time.perf_counter()
        stored_bytes = zarr.open_array(store, path="cube").nbytes_stored()

    valid_fraction = valid_row_count / grid_side
    ratio = cube.nbytes * valid_fraction / stored_bytes
    print(f"array    {cube.shape} of {cube.dtype}, {format_bytes(cube.nbytes)}, {valid_fraction:.0%} of it data")
    print(f"workers  {WORKER_COUNT} of {format_bytes(arguments.memory)}")
    print(f"stored   {format_bytes(stored_bytes)}, {ratio:.1f} times less than the data")
    print(f"write    {write_end_time - start_time:.1f} s")
    print(f"check    {check_end_time - write_end_time:.1f} s, largest error {error:.4g} of {arguments.max_error:g}")
    if not error <= arguments.max_error:
        raise SystemExit("the bound does not hold")


if __name__ == "__main__":
    main()
