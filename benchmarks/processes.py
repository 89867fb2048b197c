"""Whole processes: start-up, the first run, peak memory, and a directory through the command line."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
from harness import Paths, build_mosaic, load_images, print_ratio, run_benchmark
from PIL import Image

import svdcodec
from svdcodec.base.options import DEFAULT_QUALITY
from svdcodec.bench.timing import time_interleaved

_MINIMAL_NUMBA_PROGRAM = """
import numba, numpy

@numba.njit(cache=True)
def get_first(values):
    return values[0]

get_first(numpy.ones(1))
"""
_PILLOW_LOOP_PROGRAM = """
import pathlib, sys, svdcodec
from PIL import Image

input_directory, output_directory, suffix = sys.argv[1:]
for path in pathlib.Path(input_directory).iterdir():
    Image.open(path).save(pathlib.Path(output_directory, path.stem + suffix))
"""
_PEAK_MEMORY_PROGRAM = """
import pathlib, re, sys
from svdcodec.cli import main

assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
_SMALL_SIDE = 256
_BATCH_FILE_COUNT = 200


def _run_python(*arguments: object, **environment: str) -> bytes:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, env=os.environ | environment).stdout


def _run_svdi(command: str, input_path: Path, output_path: Path, **environment: str) -> None:
    _run_python("-m", "svdcodec", command, input_path, "-o", output_path, "--force", **environment)


def _write_small_photo(photo_path: Path, directory: str) -> tuple[Path, Path]:
    """Return the paths of a PNG file and an .svdi file."""
    png_path = Path(directory, "a.png")
    svdi_path = Path(directory, "a.svdi")
    pixels = load_images([photo_path], crop_size=_SMALL_SIDE)[0].samples
    Image.fromarray(pixels).save(png_path)
    svdi_path.write_bytes(svdcodec.encode(pixels, quality=DEFAULT_QUALITY))
    return png_path, svdi_path


def measure_startup(paths: Paths) -> None:
    """`svdi` on a small photo over a minimal process that loads one cached numba kernel."""
    with TemporaryDirectory() as directory:
        png_path, svdi_path = _write_small_photo(paths[0], directory)
        baseline_path = Path(directory, "baseline.py")
        baseline_path.write_text(_MINIMAL_NUMBA_PROGRAM)
        calls: dict[str, Callable[[], object]] = {
            "svdi decode": partial(_run_svdi, "decode", svdi_path, Path(directory, "b.png")),
            "svdi encode": partial(_run_svdi, "encode", png_path, Path(directory, "b.svdi")),
            "svdi info": partial(_run_python, "-m", "svdcodec", "info", svdi_path),
        }
        baseline_seconds, *times = time_interleaved([partial(_run_python, baseline_path), *calls.values()], 5)
        for label, seconds in zip(calls, times, strict=True):
            print_ratio(label, [(seconds, baseline_seconds)])


def measure_first_run(paths: Paths) -> None:
    """A run with an empty kernel cache over the next run."""
    with TemporaryDirectory() as directory:
        png_path, svdi_path = _write_small_photo(paths[0], directory)
        for command, input_path, output_path in (("decode", svdi_path, png_path), ("encode", png_path, svdi_path)):
            call = partial(_run_svdi, command, input_path, output_path, NUMBA_CACHE_DIR=str(Path(directory, command)))
            print_ratio(f"svdi {command}", [(timeit(call, number=1), timeit(call, number=1))], "s")


def measure_compile(_: Paths) -> None:
    """`svdi compile` with an empty kernel cache over the next run."""
    with TemporaryDirectory() as directory:
        call = partial(_run_python, "-m", "svdcodec", "compile", NUMBA_CACHE_DIR=directory)
        print_ratio("svdi compile", [(timeit(call, number=1), timeit(call, number=1))], "s")


def measure_peak_memory(paths: Paths) -> None:
    """Peak memory of `svdi` on 100 megapixels over the size of the pixels (Linux only)."""
    pixels = build_mosaic(paths[0], 100)
    with TemporaryDirectory() as directory:
        Image.fromarray(pixels).save(Path(directory, "a.png"), compress_level=0)
        for command, input_name, output_name in (("encode", "a.png", "a.svdi"), ("decode", "a.svdi", "a.jpg")):
            arguments = (command, Path(directory, input_name), "-o", Path(directory, output_name))
            peak_bytes = 1024 * int(_run_python("-c", _PEAK_MEMORY_PROGRAM, *arguments))
            print_ratio(f"{input_name} to {output_name}", [(peak_bytes / 1e6, pixels.nbytes / 1e6)], "MB")


def _write_random_crops(paths: Paths, directory: Path) -> None:
    photos = load_images(paths)
    random = np.random.default_rng(0)
    for index in range(_BATCH_FILE_COUNT):
        pixels = photos[index % len(photos)].samples
        top, left = (random.integers(max(side - _SMALL_SIDE + 1, 1)) for side in pixels.shape[:2])
        Image.fromarray(pixels[top : top + _SMALL_SIDE, left : left + _SMALL_SIDE]).save(directory / f"{index}.png")


def measure_directory(paths: Paths) -> None:
    """200 photos of 256x256 through the command line, over a Python loop."""
    with TemporaryDirectory() as originals, TemporaryDirectory() as encoded, TemporaryDirectory() as decoded:
        _write_random_crops(paths, Path(originals))
        steps = (("encode", originals, encoded, ".svdi"), ("decode", encoded, decoded, ".png"))
        for command, input_directory, output_directory, suffix in steps:
            run_command = partial(_run_svdi, command, Path(input_directory), Path(output_directory))
            run_loop = partial(_run_python, "-c", _PILLOW_LOOP_PROGRAM, input_directory, output_directory, suffix)
            print_ratio(f"svdi {command}", [time_interleaved([run_command, run_loop], 1)])


if __name__ == "__main__":
    run_benchmark(
        startup=measure_startup,
        first_run=measure_first_run,
        compile=measure_compile,
        memory=measure_peak_memory,
        directory=measure_directory,
    )
