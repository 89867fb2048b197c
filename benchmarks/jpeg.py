"""Reversible JPEG beside JPEG XL's transcoding, on one thread."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagecodecs
from harness import Paths, print_ratio, run_benchmark
from PIL import Image

import svdcodec
from svdcodec.base.options import DEFAULT_EFFORT
from svdcodec.bench.timing import time_interleaved

PILLOW_SETTINGS = {
    "50, 4:2:0": {"quality": 50},
    "75, 4:2:0": {"quality": 75},
    "85, 4:2:2": {"quality": 85, "subsampling": 1},
    "90, 4:2:0, progressive": {"quality": 90, "progressive": True},
    "95, 4:4:4": {"quality": 95, "subsampling": 0},
}
TUNING_EFFORTS = (6, 7, 9)


def _make_jpeg(path: Path, options: dict) -> bytes:
    output = io.BytesIO()
    with Image.open(path) as image:
        image.convert("RGB").save(output, "JPEG", **options)
    return output.getvalue()


def _load_groups(paths: Paths) -> dict[str, list[bytes]]:
    """JPEG files are used as they are. Pillow makes JPEGs of other images, at each setting."""
    jpeg_paths = [path for path in paths if path.suffix.lower() in (".jpg", ".jpeg")]
    other_paths = [path for path in paths if path not in jpeg_paths]
    groups = {"JPEG files": [path.read_bytes() for path in jpeg_paths]}
    groups |= {name: [_make_jpeg(path, options) for path in other_paths] for name, options in PILLOW_SETTINGS.items()}
    return {name: jpegs for name, jpegs in groups.items() if jpegs}


def _print_sizes(label: str, jpegs: list[bytes], effort: int) -> None:
    files = [svdcodec.encode_jpeg(jpeg, effort=effort) for jpeg in jpegs]
    if list(map(svdcodec.decode_jpeg, files)) != jpegs:
        raise AssertionError("a JPEG was not restored")
    sizes = list(map(len, files))
    peer_sizes = [len(imagecodecs.jpegxl_encode_jpeg(jpeg)) for jpeg in jpegs]
    print_ratio(f"{label}, over JPEG", zip(sizes, map(len, jpegs), strict=True), "bytes")
    print_ratio(f"{label}, over JPEG XL", zip(sizes, peer_sizes, strict=True), "bytes")


def _list_encode_calls(jpeg: bytes, effort: int) -> list[Callable[[], object]]:
    return [
        partial(svdcodec.encode_jpeg, jpeg, effort=effort, threads=1),
        partial(imagecodecs.jpegxl_encode_jpeg, jpeg, numthreads=1),
    ]


def measure_sizes(paths: Paths) -> None:
    """Size at the default effort, over the JPEG's and over JPEG XL's."""
    for name, jpegs in _load_groups(paths).items():
        _print_sizes(name, jpegs, DEFAULT_EFFORT)


def measure_times(paths: Paths) -> None:
    """Time from JPEG bytes to a file and back, over JPEG XL's."""
    for name, jpegs in _load_groups(paths).items():
        times = [
            time_interleaved(
                [
                    *_list_encode_calls(jpeg, DEFAULT_EFFORT),
                    partial(svdcodec.decode_jpeg, svdcodec.encode_jpeg(jpeg), threads=1),
                    partial(imagecodecs.jpegxl_decode_jpeg, imagecodecs.jpegxl_encode_jpeg(jpeg), numthreads=1),
                ],
                2,
            )
            for jpeg in jpegs
        ]
        print_ratio(f"{name}, encode", (row[:2] for row in times))
        print_ratio(f"{name}, decode", (row[2:] for row in times))


def measure_efforts(paths: Paths) -> None:
    """Size, and encode time over JPEG XL's, at the efforts that tune the model."""
    for name, jpegs in _load_groups(paths).items():
        for effort in TUNING_EFFORTS:
            label = f"{name}, effort {effort}"
            _print_sizes(label, jpegs, effort)
            print_ratio(f"{label}, encode", (time_interleaved(_list_encode_calls(jpeg, effort), 1) for jpeg in jpegs))


if __name__ == "__main__":
    run_benchmark(sizes=measure_sizes, times=measure_times, efforts=measure_efforts)
