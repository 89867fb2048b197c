"""The size and time of every other feature, beside each peer, on one thread."""

from collections.abc import Callable

import numpy as np
from harness import Paths, compare_codecs, load_images, match_sizes, run_benchmark
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.base.options import DEFAULT_QUALITY
from svdcodec.base.raster import create_raster
from svdcodec.bench.array_peers import (
    BOUNDED_PEERS,
    REVERSIBLE_PEERS,
    SampleCube,
    create_bounded_peer,
    create_lossless_array_peers,
)
from svdcodec.bench.codec import CodecSetting, create_svdi_codec
from svdcodec.bench.images import BenchmarkImage, prepare_image
from svdcodec.bench.metrics import compute_rmse
from svdcodec.bench.picture_peers import create_lossless_peers

LOSSY_PEER_NAMES = ("JPEG", "WebP", "AVIF")


def _load_transformed(paths: Paths, transform: Callable[[Array], Array]) -> list[BenchmarkImage]:
    return [prepare_image(photo.name, create_raster(transform(photo.samples))) for photo in load_images(paths)]


def _add_radial_alpha(pixels: Array) -> Array:
    distance = np.asarray(Image.radial_gradient("L").resize(pixels.shape[1::-1]), int)
    return np.dstack([pixels, (16 * (180 - distance)).clip(0, 255).astype(np.uint8)])


def measure_grey(paths: Paths) -> None:
    """Photos converted to grey, at like sizes."""
    images = _load_transformed(paths, lambda pixels: np.asarray(Image.fromarray(pixels).convert("L")))
    compare_codecs([match_sizes(image, LOSSY_PEER_NAMES, DEFAULT_QUALITY) for image in images])


def measure_alpha(paths: Paths) -> None:
    """Photos with a soft, circular alpha, at like sizes."""
    images = _load_transformed(paths, _add_radial_alpha)
    compare_codecs([match_sizes(image, ("WebP", "AVIF"), DEFAULT_QUALITY) for image in images])


def measure_plane_layout(paths: Paths) -> None:
    """The plane layout, at like sizes."""
    photos = load_images(paths)
    compare_codecs([match_sizes(photo, LOSSY_PEER_NAMES, DEFAULT_QUALITY, layout="plane") for photo in photos])


def measure_lossless_pictures(paths: Paths) -> None:
    """Photos or graphics, stored exactly."""
    entries_by_image = []
    for image in load_images(paths, "graphics"):
        peers = map(CodecSetting, create_lossless_peers(image).values())
        entries_by_image.append([CodecSetting(create_svdi_codec(image, "lossless"), True), *peers])
    compare_codecs(entries_by_image)


def measure_bands(paths: Paths) -> None:
    """Measurements at the RMSE that SPERR reaches when it aims at 0.3% of the range."""
    entries_by_image = []
    for image in load_images(paths, "measurements"):
        cube = SampleCube(image)
        bound = 0.012 * cube.value_range  # the peer aims at a quarter of its setting
        sperr = create_bounded_peer("SPERR", cube, bound, minimizes_rmse=True)
        rmse = compute_rmse(cube.valid_values, sperr.round_trip(bound)[cube.is_valid])
        entries_by_image.append([CodecSetting(create_svdi_codec(image, "rmse"), rmse), CodecSetting(sperr, bound)])
    compare_codecs(entries_by_image)


def measure_bounds(paths: Paths) -> None:
    """Measurements under a max_error of 0.1% of the range."""
    entries_by_image = []
    for image in load_images(paths, "measurements"):
        cube = SampleCube(image)
        bound = cube.value_range / 1000
        peer_bound = cube.widen_bound(bound)
        peers = [CodecSetting(create_bounded_peer(name, cube, peer_bound), peer_bound) for name in BOUNDED_PEERS]
        entries_by_image.append([CodecSetting(create_svdi_codec(image, "max_error"), bound), *peers])
    compare_codecs(entries_by_image)


def measure_exact_data(paths: Paths) -> None:
    """Measurements, stored exactly."""
    entries_by_image = []
    for image in load_images(paths, "measurements"):
        cube = SampleCube(image)
        peers = [peer for peer in create_lossless_array_peers(image, cube) if peer.name == "zstd"]
        peers += [create_bounded_peer(name, cube, 0) for name in REVERSIBLE_PEERS]
        svdi = CodecSetting(create_svdi_codec(image, "lossless"), True)
        entries_by_image.append([svdi, *(CodecSetting(peer, 0) for peer in peers)])
    compare_codecs(entries_by_image)


if __name__ == "__main__":
    run_benchmark(
        grey=measure_grey,
        alpha=measure_alpha,
        plane=measure_plane_layout,
        lossless=measure_lossless_pictures,
        bands=measure_bands,
        bounds=measure_bounds,
        exact_data=measure_exact_data,
    )
