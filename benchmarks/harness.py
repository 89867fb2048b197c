"""What the benchmark scripts share: selecting a benchmark by name, loading images, and printing ratios."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.bench.codec import CodecSetting, CodecTimes, create_svdi_codec, time_codecs
from svdcodec.bench.config import BenchmarkConfig, ImageKind
from svdcodec.bench.images import BenchmarkImage, find_images, load_image
from svdcodec.bench.picture_peers import create_lossy_peers
from svdcodec.sample import PHOTO

Paths = Sequence[Path]


def run_benchmark(**benchmarks: Callable[[Paths], None]) -> None:
    """Run the benchmark that the command line names. Each keyword is a name, and each docstring its help."""
    parser = argparse.ArgumentParser(
        epilog="\n".join(f"{name:12} {benchmark.__doc__}" for name, benchmark in benchmarks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("inputs", nargs="*", type=Path, default=[PHOTO], help="images or directories")
    parser.add_argument("--count", type=int, help="use only this many images, evenly spaced")
    arguments = parser.parse_args()
    paths = list(find_images(arguments.inputs))
    if not paths:
        parser.error("there are no images in those directories")
    count = min(arguments.count or len(paths), len(paths))
    benchmark = benchmarks[arguments.name]
    print(benchmark.__doc__, f"Images: {count}.", flush=True)
    benchmark([paths[index * len(paths) // count] for index in range(count)])


def load_images(paths: Paths, kind: ImageKind = "photos", crop_size: int | None = None) -> list[BenchmarkImage]:
    return [load_image(path, BenchmarkConfig(kind=kind, crop_size=crop_size)) for path in paths]


def build_mosaic(path: Path, megapixels: float) -> Array:
    """Return a square of that size, tiled with the photo and its mirror images."""
    side = round(1000 * megapixels**0.5)
    pixels = load_images([path], crop_size=side)[0].samples
    rows, columns = (np.pad(np.arange(length), (0, side - length), "symmetric") for length in pixels.shape[:2])
    return pixels[:, columns].take(rows, 0)


def print_ratio(label: str, pairs: Iterable[Sequence[float]], unit: str = "ms") -> None:
    """Print the geometric means of (numerator, denominator) pairs, and their ratio. Times are passed in seconds."""
    scale = 1000 if unit == "ms" else 1
    numerator, denominator = (scale * geometric_mean(values) for values in zip(*pairs, strict=True))
    print(f"{label:52} {numerator / denominator:7.3f}   {numerator:12,.3f} / {denominator:,.3f} {unit}", flush=True)


def print_time_ratios(label: str, pairs: Sequence[Sequence[CodecTimes]]) -> None:
    print_ratio(f"{label}, encode", ([times.encode_seconds for times in pair] for pair in pairs))
    print_ratio(f"{label}, decode", ([times.decode_seconds for times in pair] for pair in pairs))


def compare_codecs(entries_by_image: Sequence[Sequence[CodecSetting]], label_prefix: str = "") -> None:
    """Print the size and times of each image's first entry, svdcodec, over those of each later entry."""
    sizes_by_image = [[codec.get_size(setting) for codec, setting in entries] for entries in entries_by_image]
    times_by_image = [time_codecs(entries) for entries in entries_by_image]
    for index, peer in enumerate(entries_by_image[0][1:], 1):
        label = f"{label_prefix}over {peer.codec.name}"
        print_ratio(f"{label}, size", [(sizes[0], sizes[index]) for sizes in sizes_by_image], "bytes")
        print_time_ratios(label, [(times[0], times[index]) for times in times_by_image])


def match_sizes(image: BenchmarkImage, peer_names: Sequence[str], quality: float, **options: Any) -> list[CodecSetting]:
    """Return svdcodec at `quality`, then each lossy peer at the setting whose file is nearest in size."""
    svdi = create_svdi_codec(image, "quality", **options)
    peers = create_lossy_peers(image)
    matches = [CodecSetting(peers[name], peers[name].find_setting(svdi.get_size(quality))) for name in peer_names]
    return [CodecSetting(svdi, quality), *matches]
