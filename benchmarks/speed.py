"""Encode and decode time on photos."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from harness import Paths, compare_codecs, load_images, match_sizes, print_ratio, print_time_ratios, run_benchmark

from svdcodec.base.options import DEFAULT_QUALITY
from svdcodec.bench.codec import CodecSetting, create_svdi_codec, time_codecs
from svdcodec.bench.metrics import compute_psnr, compute_rmse
from svdcodec.bench.picture_peers import create_lossless_peers, decode_with_pillow
from svdcodec.bench.timing import time_interleaved

QUALITIES = (30, DEFAULT_QUALITY, 92)
PEER_NAMES = ("AVIF", "WebP", "JPEG")
SMALL_SIDE = 64


def measure_qualities(paths: Paths) -> None:
    """Encode and decode at low, default and high quality, beside peers at like sizes, on one thread."""
    photos = load_images(paths)
    for quality in QUALITIES:
        compare_codecs([match_sizes(photo, PEER_NAMES, quality) for photo in photos], f"quality {quality}, ")


def measure_efforts(paths: Paths) -> None:
    """The same at the default quality, and efforts 0, 5 and 9."""
    photos = load_images(paths)
    for effort in (0, 5, 9):
        entries = [match_sizes(photo, PEER_NAMES, DEFAULT_QUALITY, effort=effort) for photo in photos]
        compare_codecs(entries, f"effort {effort}, ")


def _compare_pillow_decoding(label: str, entries_by_image: Sequence[Sequence[CodecSetting]]) -> None:
    os.environ["SVDI_THREADS"] = "1"  # Image.open takes no thread count
    times_by_image = [
        time_interleaved([partial(decode_with_pillow, codec.get_file(setting)) for codec, setting in entries])
        for entries in entries_by_image
    ]
    for index, peer in enumerate(entries_by_image[0][1:], 1):
        print_ratio(f"{label}, over {peer.codec.name}", [(times[0], times[index]) for times in times_by_image])


def measure_pillow(paths: Paths) -> None:
    """Decode through Image.open, beside peers at like sizes, on one thread."""
    photos = load_images(paths)
    for quality in QUALITIES:
        _compare_pillow_decoding(f"quality {quality}", [match_sizes(photo, PEER_NAMES, quality) for photo in photos])


def measure_small_images(paths: Paths) -> None:
    """Decode 64x64 crops through Image.open: lossy beside peers at like sizes, and lossless beside PNG."""
    crops = load_images(paths, crop_size=SMALL_SIDE)
    _compare_pillow_decoding("lossy", [match_sizes(crop, PEER_NAMES, DEFAULT_QUALITY) for crop in crops])
    lossless_entries = [
        [CodecSetting(create_svdi_codec(crop, "lossless"), True), CodecSetting(create_lossless_peers(crop)["PNG"])]
        for crop in crops
    ]
    _compare_pillow_decoding("lossless", lossless_entries)


def measure_threads(paths: Paths) -> None:
    """One thread's time over two threads'."""
    pairs = []
    for photo in load_images(paths):
        codecs = [create_svdi_codec(photo, "quality", threads=thread_count) for thread_count in (1, 2)]
        pairs.append(time_codecs([CodecSetting(codec, DEFAULT_QUALITY) for codec in codecs]))
        outputs = {(codec.get_file(DEFAULT_QUALITY), codec.round_trip(DEFAULT_QUALITY).tobytes()) for codec in codecs}
        if len(outputs) > 1:
            print(f"{photo.name}: THE BYTES OR PIXELS DIFFER")
    print_time_ratios("speed-up", pairs)


def measure_targets(paths: Paths) -> None:
    """Encode time with psnr=, rmse= and size= over that with quality=, for like files."""
    pairs_by_target = defaultdict(list)
    for photo in load_images(paths):
        baseline = create_svdi_codec(photo, "quality")
        decoded = baseline.round_trip(DEFAULT_QUALITY)
        targets = {
            "psnr": compute_psnr(photo.samples, decoded),
            "rmse": compute_rmse(photo.samples, decoded),
            "size": baseline.get_size(DEFAULT_QUALITY),
        }
        for target, value in targets.items():
            calls = [partial(create_svdi_codec(photo, target).encode, value), partial(baseline.encode, DEFAULT_QUALITY)]
            pairs_by_target[target].append(time_interleaved(calls, 2))
    for target, pairs in pairs_by_target.items():
        print_ratio(f"{target}= over quality=", pairs)


def measure_tiny_images(paths: Paths) -> None:
    """A 64x64 crop's time over the whole photo's."""
    pairs = [
        time_codecs([CodecSetting(create_svdi_codec(image, "quality"), DEFAULT_QUALITY) for image in images])
        for images in zip(load_images(paths, crop_size=SMALL_SIDE), load_images(paths), strict=True)
    ]
    print_time_ratios("64x64 over the whole", pairs)


if __name__ == "__main__":
    run_benchmark(
        qualities=measure_qualities,
        efforts=measure_efforts,
        pillow=measure_pillow,
        small=measure_small_images,
        threads=measure_threads,
        targets=measure_targets,
        tiny=measure_tiny_images,
    )
