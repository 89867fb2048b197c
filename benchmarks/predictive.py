"""The predictive exact method against JPEG XL, PNG and the patch layout, on one thread.

python benchmarks/predictive.py size PHOTOS
"""

import io
from functools import partial

import imagecodecs
import numpy as np
from harness import Paths, load_images, print_ratio, run_benchmark
from PIL import Image

import svdcodec
from svdcodec.base.arrays import Array
from svdcodec.bench.picture_peers import decode_with_pillow
from svdcodec.bench.timing import time_interleaved
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile

encode_exactly = partial(svdcodec.encode, lossless=True, threads=1)
decode = partial(svdcodec.decode, threads=1)
decode_jpeg_xl = partial(imagecodecs.jpegxl_decode, numthreads=1)


def load_samples(paths: Paths, crop_size: int | None = None) -> list[Array]:
    return [image.samples for image in load_images(paths, "measurements", crop_size)]


def encode_jpeg_xl(samples: Array) -> bytes:
    """JPEG XL has no signed samples, so those are offset by their minimum."""
    if samples.dtype.kind == "i":
        samples = (samples - samples.min()).view(f"u{samples.itemsize}")
    return bytes(imagecodecs.jpegxl_encode(samples, lossless=True, effort=7, numthreads=1))


def encode_png(samples: Array) -> bytes:
    file = io.BytesIO()
    Image.fromarray(samples).save(file, "PNG")
    return file.getvalue()


def measure_size(paths: Paths) -> None:
    """Exact size over JPEG XL's at effort 7."""
    images = load_samples(paths)
    peer_sizes = [len(encode_jpeg_xl(samples)) for samples in images]
    for effort in (0, 1, 5):
        sizes = [len(encode_exactly(samples, effort=effort)) for samples in images]
        print_ratio(f"effort {effort}", zip(sizes, peer_sizes, strict=True), "bytes")
        print("   ", *(f"{ratio:.3f}" for ratio in np.divide(sizes, peer_sizes)))


def measure_speed(paths: Paths) -> None:
    """Time at the default effort over JPEG XL's at effort 7, on central crops of up to 768×768."""
    encode_times = []
    decode_times = []
    for samples in load_samples(paths, 768):
        encoders = [partial(encode_exactly, samples), partial(encode_jpeg_xl, samples)]
        encode_times.append(time_interleaved(encoders, repeat_count=1))
        decoders = [partial(decode, encoders[0]()), partial(decode_jpeg_xl, encoders[1]())]
        decode_times.append(time_interleaved(decoders))
    print_ratio("encode", encode_times)
    print_ratio("decode", decode_times)


def measure_light(paths: Paths) -> None:
    """Size and decoding time over PNG's: at effort 0, and for a 64×64 crop at the default effort."""
    for label, crop_size, effort in (("effort 0", None, 0), ("64×64", 64, 5)):
        files = [(encode_exactly(image, effort=effort), encode_png(image)) for image in load_samples(paths, crop_size)]
        print_ratio(f"{label}, size", [(len(file), len(png)) for file, png in files], "bytes")
        times = [time_interleaved([partial(decode, file), partial(decode_with_pillow, png)]) for file, png in files]
        print_ratio(f"{label}, decode", times)


def measure_bounded(paths: Paths) -> None:
    """The size of a predictive tile under an error bound over that of patches and a residual, on 512×512 crops."""
    images = load_samples(paths, 512)
    for max_error in (1, 2, 4):
        sizes = [len(encode_predictive_tile(np.atleast_3d(samples), 5, max_error)) for samples in images]
        peer_sizes = [len(svdcodec.encode(samples, max_error=max_error, layout="patches")) for samples in images]
        print_ratio(f"max_error={max_error}", zip(sizes, peer_sizes, strict=True), "bytes")


if __name__ == "__main__":
    run_benchmark(size=measure_size, speed=measure_speed, light=measure_light, bounded=measure_bounded)
