"""Exact graphics and animations against their peers: `python benchmarks/graphics.py NAME [INPUT...]`."""

import io
from functools import partial

import imagecodecs
import zstandard
from harness import Paths, load_images, print_ratio, print_time_ratios, run_benchmark
from PIL import Image, ImageSequence

import svdcodec
from svdcodec.bench.codec import Codec, CodecSetting, create_svdi_codec, time_codecs
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.picture_peers import create_lossless_peers
from svdcodec.bench.timing import time_interleaved
from svdcodec.image_io import read_image


def create_exact_codec(image: BenchmarkImage) -> Codec:
    """Return exact svdcodec, whose setting is the effort."""
    return create_svdi_codec(image, "effort", lossless=True)


def create_peers(image: BenchmarkImage) -> dict[str, Codec]:
    jpeg_xl = Codec(
        "JPEG-XL",
        lambda _: bytes(imagecodecs.jpegxl_encode(image.samples, lossless=True, effort=7, numthreads=1)),
        partial(imagecodecs.jpegxl_decode, numthreads=1),
    )
    return create_lossless_peers(image) | {jpeg_xl.name: jpeg_xl}


def measure_sizes(paths: Paths) -> None:
    """Size at the default effort over the smaller of JPEG XL's at effort 7 and WebP's."""
    pairs = []
    for image in load_images(paths, "graphics"):
        peers = create_peers(image)
        pairs.append(
            (create_exact_codec(image).get_size(5), min(peers["JPEG-XL"].get_size(), peers["WebP"].get_size()))
        )
        print_ratio(image.name, pairs[-1:], "bytes")
    print_ratio("geometric mean", pairs, "bytes")


def measure_encode_times(paths: Paths) -> None:
    """Encode time at the default effort over optimized PNG's."""
    pairs = []
    for image in load_images(paths, "graphics"):
        calls = [
            partial(create_exact_codec(image).encode, 5),
            partial(create_lossless_peers(image)["PNG"].encode, None),
        ]
        pairs.append(time_interleaved(calls, 2))
        print_ratio(image.name, pairs[-1:])
    print_ratio("geometric mean", pairs)


def measure_decode_times(paths: Paths) -> None:
    """Decode time at the default effort over each peer's."""
    peer_names = ("PNG", "WebP", "JPEG-XL")
    times_by_image = []
    for image in load_images(paths, "graphics"):
        peers = create_peers(image)
        entries = [CodecSetting(create_exact_codec(image), 5), *(CodecSetting(peers[name]) for name in peer_names)]
        calls = [partial(codec.decode, codec.get_file(setting)) for codec, setting in entries]
        times_by_image.append(time_interleaved(calls, 1))
    for index, name in enumerate(peer_names, 1):
        print_ratio(f"over {name}", [(times[0], times[index]) for times in times_by_image])


def create_zstd_codec(image: BenchmarkImage) -> Codec:
    return Codec("zstd", lambda level: zstandard.compress(image.samples.tobytes(), level), zstandard.decompress)


def measure_lowest_effort(paths: Paths) -> None:
    """Size and times at effort 0 over those of zstd's default level on the raw samples."""
    entries_by_image = [
        [CodecSetting(create_exact_codec(image), 0), CodecSetting(create_zstd_codec(image), 3)]
        for image in load_images(paths, "graphics")
    ]
    sizes = [[codec.get_size(setting) for codec, setting in entries] for entries in entries_by_image]
    print_ratio("over zstd, size", sizes, "bytes")
    print_time_ratios("over zstd", [time_codecs(entries) for entries in entries_by_image])


def measure_animations(paths: Paths) -> None:
    """Size of exact animations over the smaller of the source file and Pillow's APNG."""
    for path in paths:
        with Image.open(path) as animation:
            frames = [frame.convert("RGBA") for frame in ImageSequence.Iterator(animation)]
        apng = io.BytesIO()
        frames[0].save(apng, "PNG", save_all=True, append_images=frames[1:])
        size = len(svdcodec.encode(read_image(path), lossless=True))
        print_ratio(path.name, [(size, min(path.stat().st_size, apng.tell()))], "bytes")


if __name__ == "__main__":
    run_benchmark(
        sizes=measure_sizes,
        encode=measure_encode_times,
        decode=measure_decode_times,
        fast=measure_lowest_effort,
        animations=measure_animations,
    )
