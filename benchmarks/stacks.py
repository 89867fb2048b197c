"""Slices, memory and scaling of N-dimensional arrays, and the size of animations."""

import io
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import Paths, print_ratio, run_benchmark
from PIL import Image, ImageSequence

import svdcodec
from svdcodec.base.arrays import Array
from svdcodec.bench.timing import time_interleaved

MAX_ERROR = 0.5
"""About 0.25% of the synthetic field's range."""


def make_field(shape: tuple[int, int, int], first_plane: int = 0) -> Array:
    """Return a smooth float32 field with noise of the size of the bound."""
    z, y, x = (np.arange(length, dtype=np.float32) for length in shape)
    z = z[:, None, None] + first_plane
    field = 50 * np.sin(x / 23 + z / 9) * np.cos(y[:, None] / 31 - z / 14) + 50 * np.sin((x + y[:, None]) / 97)
    return field + MAX_ERROR * np.random.default_rng(first_plane).standard_normal(shape, np.float32)


def measure_slice(_: Paths) -> None:
    """One slice of a 256×512×512 volume over the whole decode, on one thread."""
    data = svdcodec.encode(make_field((256, 512, 512)), axes="zyx", max_error=MAX_ERROR)
    print("chunks:", svdcodec.info(data).chunks)

    def read_slice(index: object) -> None:
        svdcodec.open(data, threads=1)[index]

    indices = {"all": ..., "z": np.s_[100], "y": np.s_[:, 100], "x": np.s_[:, :, 100]}
    whole_seconds, *slice_seconds = time_interleaved([partial(read_slice, index) for index in indices.values()], 1)
    for axis, seconds in zip("zyx", slice_seconds, strict=True):
        print_ratio(f"one {axis} slice", [(seconds, whole_seconds)])


def measure_scaling(_: Paths) -> None:
    """Time per sample of an array that is 16 times longer on one axis, over that of 16×256×256, on one thread."""
    base_shape = (16, 256, 256)
    arrays = [make_field(base_shape), *map(make_field, [(256, 256, 256), (16, 4096, 256), (16, 256, 4096)])]
    calls = [partial(svdcodec.encode, array, axes="zyx", max_error=MAX_ERROR, threads=1) for array in arrays]
    base_seconds, *long_seconds = time_interleaved(calls, 1)
    for axis, seconds in zip("zyx", long_seconds, strict=True):
        print_ratio(f"encode, longer on {axis}", [(seconds / 16, base_seconds)])


def measure_memmap(_: Paths) -> None:
    """Peak memory of encoding a 4 GiB memmap on all cores."""
    shape = (1024, 1024, 1024)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "volume.raw")
        with path.open("wb") as stream:
            for z in range(shape[0]):
                make_field((1, *shape[1:]), z).tofile(stream)
        start = time.perf_counter()
        data = svdcodec.encode(np.memmap(path, np.float32, "r", shape=shape), axes="zyx", max_error=MAX_ERROR)
        seconds = time.perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{seconds:.0f} s, a file of {len(data) / 1e6:.0f} MB, a peak resident set of {peak_bytes / 1e6:.0f} MB")


def _save_animation(frames: list[Image.Image], format_name: str, **options: object) -> bytes:
    stream = io.BytesIO()
    frames[0].save(stream, format_name, save_all=True, append_images=frames[1:], duration=40, **options)
    return stream.getvalue()


def _list_animations(path: Path) -> list[tuple[str, bytes]]:
    """Return the file itself if it is animated, and else a pan and a moving sprite made from it."""
    with Image.open(path) as image:
        if getattr(image, "is_animated", False):
            frames = [frame.convert("RGBA") for frame in ImageSequence.Iterator(image)]
            return [("as it is", path.read_bytes()), ("APNG", _save_animation(frames, "PNG", optimize=True))]
        background = image.convert("RGB")
    pan = [background.crop((3 * index, index, 3 * index + 256, index + 192)) for index in range(24)]
    sprite = [pan[0].copy() for _ in range(24)]
    for index, frame in enumerate(sprite):
        frame.paste(pan[-1].resize((32, 32)), (8 * index, 80))
    return [
        (f"{name} as {format_name}", _save_animation(frames, format_name, optimize=True))
        for name, frames in (("pan", pan), ("sprite", sprite))
        for format_name in ("GIF", "PNG")
    ]


def measure_animations(paths: Paths) -> None:
    """The size of an exact animation over that of the GIF or APNG that it came from."""
    for path in paths:
        for name, source in _list_animations(path):
            stream = io.BytesIO()
            Image.open(io.BytesIO(source)).save(stream, "SVDI", save_all=True, lossless=True)
            print_ratio(f"{path.name}, {name}", [(stream.tell(), len(source))], "bytes")


if __name__ == "__main__":
    run_benchmark(slice=measure_slice, scaling=measure_scaling, memmap=measure_memmap, animations=measure_animations)
