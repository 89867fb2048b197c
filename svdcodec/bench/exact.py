"""Pictures and animations stored exactly, and graphics at the default settings."""

import numpy as np

from svdcodec.api.info import info
from svdcodec.bench.codec import SVDI, Codec, CodecSetting, create_svdi_codec
from svdcodec.bench.config import BenchmarkConfig
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.metrics import compute_psnr
from svdcodec.bench.picture_peers import create_lossless_peers
from svdcodec.bench.results import EXACT_GRAPHICS, EXACT_PHOTOS, ImageResult


def measure_exact_picture(image: BenchmarkImage, config: BenchmarkConfig, result: ImageResult) -> None:
    svdi = create_svdi_codec(image, "lossless", effort=config.effort)
    peers = [CodecSetting(peer) for peer in create_lossless_peers(image).values() if peer.name in config.peers]
    exact_entries = []
    for entry in (CodecSetting(svdi, True), *peers):
        with result.catch_peer_errors(entry.codec.name):
            if not np.array_equal(entry.codec.round_trip(entry.setting), image.samples):
                raise ValueError("its lossless file is not exact")
            result.add_value("lossless", entry.codec.name, entry.codec.get_size(entry.setting))
            exact_entries.append(entry)
    is_graphic = image.kind == "graphics"
    if is_graphic:
        _measure_default_settings(image, svdi, result)
        for peer, setting in exact_entries[1:]:
            result.add_value("default settings", peer.name, peer.get_size(setting))
    if "time" in config.tests:
        result.measure_times(EXACT_GRAPHICS if is_graphic else EXACT_PHOTOS, exact_entries, config.repeat_count)


def _measure_default_settings(image: BenchmarkImage, svdi: Codec, result: ImageResult) -> None:
    file = svdi.get_file(False)
    result.add_value("default settings", SVDI, len(file))
    if not info(file).exact:
        visible = image.samples[..., -1] > 0 if image.raster.alpha else ...
        psnr = compute_psnr(image.samples[visible], svdi.decode(file)[visible])
        result.add_note(SVDI, f"the default settings are lossy here, at {psnr:.1f} dB; the peers are exact")


def measure_animation(image: BenchmarkImage, config: BenchmarkConfig, result: ImageResult) -> None:
    """Compare the exact file, metadata included, with the source file."""
    result.add_value("lossless", SVDI, create_svdi_codec(image, "lossless", effort=config.effort).get_size(True))
    if image.path:
        result.add_value("lossless", "source file", image.path.stat().st_size)
