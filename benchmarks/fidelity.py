"""What the quality numbers and the factors are worth."""

from collections import defaultdict
from functools import partial
from statistics import mean

import numpy as np
from harness import Paths, load_images, print_ratio, run_benchmark

import svdcodec
from svdcodec.base.arrays import Array
from svdcodec.base.options import DEFAULT_QUALITY
from svdcodec.base.threads import limit_blas_threads
from svdcodec.bench.codec import create_svdi_codec
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.metrics import compute_psnr, compute_ssimulacra2
from svdcodec.bench.picture_peers import create_lossy_peers
from svdcodec.bench.timing import time_interleaved

RANKS = (5, 20, 50, 100)
TIMED_RANK = 50
SAVE_COUNT = 20


def _print_difference(label: str, pairs: list[tuple[float, float]]) -> None:
    score, baseline = map(mean, zip(*pairs, strict=True))
    differences = [first - second for first, second in pairs]
    spread = f"from {min(differences):+.2f} to {max(differences):+.2f}"
    print(f"{label:28} {score:.2f} - {baseline:.2f} = {score - baseline:+.2f}, {spread}", flush=True)


def measure_quality_scale(paths: Paths) -> None:
    """Mean SSIMULACRA 2 at quality=, less JPEG's at the same number."""
    photos = load_images(paths)
    for quality in (20, 50, 80, 90):
        pairs = []
        for photo in photos:
            svdi_score = compute_ssimulacra2(photo.samples, create_svdi_codec(photo, "quality").round_trip(quality))
            jpeg_score = compute_ssimulacra2(photo.samples, create_lossy_peers(photo)["JPEG"].round_trip(quality))
            pairs.append((svdi_score, jpeg_score))
        _print_difference(f"quality {quality}", pairs)


def _compute_numpy_svd(pixels: Array) -> tuple[Array, Array, Array, Array]:
    """Return u, sigma, vt and the mean of each channel."""
    channels = np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(float)
    means = channels.mean((1, 2), keepdims=True)
    u, sigma, vt = np.linalg.svd(channels - means, full_matrices=False)
    return u, sigma, vt, means


def measure_ranks(paths: Paths) -> None:
    """PSNR at rank=k less that of numpy's unquantized SVD, and time beside numpy's, on one thread."""
    pairs_by_rank = defaultdict(list)
    time_pairs = []
    for photo in load_images(paths):
        codec = create_svdi_codec(photo, "rank")
        u, sigma, vt, means = _compute_numpy_svd(photo.samples)
        for rank in RANKS:
            channels = (u[..., :rank] * sigma[:, None, :rank]) @ vt[:, :rank] + means
            expected = np.moveaxis(np.rint(channels).clip(0, 255), 0, 2).reshape(photo.samples.shape)
            psnr = compute_psnr(photo.samples, codec.round_trip(rank))
            pairs_by_rank[rank].append((psnr, compute_psnr(photo.samples, expected)))
        with limit_blas_threads():
            run_numpy = partial(_compute_numpy_svd, photo.samples)
            time_pairs.append(time_interleaved([partial(codec.encode, TIMED_RANK), run_numpy], 2))
    for rank, pairs in pairs_by_rank.items():
        _print_difference(f"rank {rank}, dB", pairs)
    print_ratio(f"rank={TIMED_RANK} over numpy.linalg.svd", time_pairs)


def _interpolate_jpeg_psnr(photo: BenchmarkImage, size: int) -> float:
    """Return JPEG's PSNR at `size` bytes, between the qualities whose files bracket that size."""
    jpeg = create_lossy_peers(photo)["JPEG"]
    jpeg.sweep = (1, 100)
    nearest = jpeg.find_setting(size)
    qualities = np.clip([nearest - 1, nearest, nearest + 1], 1, 100).tolist()
    scores = [compute_psnr(photo.samples, jpeg.round_trip(quality)) for quality in qualities]
    return float(np.interp(size, [jpeg.get_size(quality) for quality in qualities], scores))


def measure_plane_layout(paths: Paths) -> None:
    """PSNR of the plane layout at 0.5 bits a pixel, less JPEG's."""
    pairs = []
    for photo in load_images(paths):
        size = photo.pixel_count // 16
        decoded = create_svdi_codec(photo, "size", layout="plane", tune="psnr").round_trip(size)
        pairs.append((compute_psnr(photo.samples, decoded), _interpolate_jpeg_psnr(photo, size)))
    _print_difference("0.5 bits a pixel, dB", pairs)


def measure_truncation(paths: Paths) -> None:
    """PSNR of a default file truncated to half its bytes, less that of a JPEG of that size."""
    pairs = []
    for photo in load_images(paths):
        file = svdcodec.encode(photo.raster, quality=DEFAULT_QUALITY)
        truncated = svdcodec.truncate(file, len(file) // 2)
        psnr = compute_psnr(photo.samples, svdcodec.decode(truncated))
        pairs.append((psnr, _interpolate_jpeg_psnr(photo, len(truncated))))
    _print_difference("half the bytes, dB", pairs)


def measure_generation_loss(paths: Paths) -> None:
    """PSNR after 20 saves at the default quality, less that after the first."""
    pairs = []
    for photo in load_images(paths):
        pixels = photo.samples
        scores = []
        for _ in range(SAVE_COUNT):
            pixels = svdcodec.decode(svdcodec.encode(pixels, quality=DEFAULT_QUALITY))
            scores.append(compute_psnr(photo.samples, pixels))
        pairs.append((scores[-1], scores[0]))
    _print_difference(f"{SAVE_COUNT} saves, dB", pairs)


if __name__ == "__main__":
    run_benchmark(
        quality=measure_quality_scale,
        rank=measure_ranks,
        plane=measure_plane_layout,
        truncated=measure_truncation,
        saves=measure_generation_loss,
    )
