"""The tensor layout's block codec against SPERR, SZ3 and lossless peers, on one thread."""

import argparse
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from harness import print_ratio

import svdcodec
from svdcodec.base.arrays import Array
from svdcodec.bench.timing import time_interleaved

BOUND_FRACTIONS = (0.01, 0.001)
REPEAT_COUNT = 2


def compress_exactly(array: Array) -> int:
    """Return the smallest size from zstd on byte planes, pcodec and, for integers, JPEG XL slice by slice."""
    sizes = [len(imagecodecs.zstd_encode(np.ascontiguousarray(array.reshape(-1, 1).view(np.uint8).T), 9))]
    if array.itemsize > 1:
        sizes.append(len(imagecodecs.pcodec_encode(array.ravel())))
    if array.dtype.kind != "f":
        planes = (array - array.min()).astype(f"u{array.itemsize}").reshape(-1, *array.shape[-2:])
        sizes.append(sum(len(imagecodecs.jpegxl_encode(plane, lossless=True, effort=7)) for plane in planes))
    return min(sizes)


def compare_bounded(array: Array, fraction: float) -> dict[str, tuple[float, float]]:
    """Return our size and times beside the peers', at a maximum error of `fraction` of the range."""
    bound = fraction * (float(np.nanmax(array)) - float(np.nanmin(array)))
    cube = np.nan_to_num(array, nan=np.nanmean(array)).astype(np.float32).reshape(-1, *array.shape[-2:])
    encode = partial(svdcodec.encode, array, axes="tzyx"[-array.ndim :], max_error=bound, threads=1)
    encode_sperr = partial(imagecodecs.sperr_encode, cube, level=bound, mode="pwe", numthreads=1)
    data = encode()
    sperr_data = encode_sperr()
    decode = partial(svdcodec.decode, data, threads=1)
    decode_sperr = partial(imagecodecs.sperr_decode, sperr_data, numthreads=1)
    seconds = time_interleaved([encode, encode_sperr, decode, decode_sperr], REPEAT_COUNT)
    peer_size = min(len(sperr_data), len(imagecodecs.sz3_encode(cube, mode="abs", abs=bound)))
    return {
        f"size at {fraction:.1%}": (len(data), peer_size),
        "encode time": (seconds[0], seconds[1]),
        "decode time": (seconds[2], seconds[3]),
    }


def measure_volumes(paths: list[Path]) -> None:
    """Print each array's ratios, and then their geometric means."""
    pairs = dict[str, list[tuple[float, float]]]()
    for path in paths:
        array = np.load(path)
        exact_size = len(svdcodec.encode(array, axes="tzyx"[-array.ndim :], lossless=True))
        results = [item for fraction in BOUND_FRACTIONS for item in compare_bounded(array, fraction).items()]
        results.append(("size, exact", (exact_size, compress_exactly(array))))
        print(path.stem, *(f"{label} {ours / theirs:.2f}" for label, (ours, theirs) in results), sep="; ")
        for label, pair in results:
            pairs.setdefault(label, []).append(pair)
    for label, label_pairs in pairs.items():
        print_ratio(label, label_pairs, "ms" if "time" in label else "bytes")


def measure_band(paths: list[Path]) -> None:
    """Print the time to decode one of eight bands of each [y, x, band] cube, over that of all bands."""
    for path in paths:
        cube = np.load(path)
        span = float(np.ptp(cube))
        targets: list[dict] = [
            {"lossless": True},
            {"max_error": span / 100},
            {"rmse": span / 100},
            {"rmse": span / 300},
        ]
        for target in targets:
            decode = partial(svdcodec.decode, svdcodec.encode(cube, axes="yxc", **target), threads=1)
            bands = range(cube.shape[2] // 8 - 1, cube.shape[2], cube.shape[2] // 8)
            calls = [decode, *(partial(decode, bands=[band]) for band in bands)]
            whole_seconds, *band_seconds = time_interleaved(calls, REPEAT_COUNT)
            print_ratio(f"{path.stem}, {target}, mean", [(sum(band_seconds) / len(band_seconds), whole_seconds)])
            print_ratio(f"{path.stem}, {target}, worst", [(max(band_seconds), whole_seconds)])


if __name__ == "__main__":
    benchmarks = {"volumes": measure_volumes, "band": measure_band}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("arrays", nargs="+", type=Path, help=".npy files")
    arguments = parser.parse_args()
    benchmarks[arguments.name](arguments.arrays)
