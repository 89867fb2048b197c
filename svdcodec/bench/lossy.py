"""Lossy pictures: size at equal quality, and time at equal size."""

from collections.abc import Sequence

import numpy as np

from svdcodec.base.options import DEFAULT_QUALITY
from svdcodec.bench.codec import SVDI, SVDI_PLANE, Codec, CodecSetting, create_svdi_codec
from svdcodec.bench.config import BenchmarkConfig
from svdcodec.bench.curves import Curve, compute_size_ratio
from svdcodec.bench.images import MIN_LOSSY_SIDE, BenchmarkImage, prepare_image
from svdcodec.bench.metrics import METRICS, Metric, compute_psnr
from svdcodec.bench.picture_peers import create_lossy_peers
from svdcodec.bench.results import LOSSY_PHOTOS, ImageResult, RdPoint

_QUALITY_SWEEP = (15, 45, 75, 92)
_SIZE_MISMATCH_LIMIT = 1.25


def describe_default_quality(image: BenchmarkImage, config: BenchmarkConfig) -> str:
    lines = [f"At the default quality, {DEFAULT_QUALITY}:"]
    for codec in (create_svdi_codec(image, "quality", effort=config.effort), create_lossy_peers(image)["JPEG"]):
        psnr = compute_psnr(image.samples, codec.round_trip(DEFAULT_QUALITY))
        lines.append(f"  {codec.name} {codec.get_size(DEFAULT_QUALITY):>11,} bytes, PSNR {psnr:.2f} dB")
    return "\n".join(lines)


def measure_lossy_graphic(image: BenchmarkImage, config: BenchmarkConfig, result: ImageResult) -> None:
    """Compare sizes at equal PSNR, if the graphic is opaque and not tiny."""
    is_opaque = np.atleast_3d(image.samples).shape[2] in (1, 3)
    if "psnr" in config.tests and is_opaque and min(image.samples.shape[:2]) >= MIN_LOSSY_SIDE:
        LossyBenchmark(prepare_image(image.name, image.data, "photos"), config, result).measure_sizes("psnr")


class LossyBenchmark:
    def __init__(self, image: BenchmarkImage, config: BenchmarkConfig, result: ImageResult) -> None:
        self.image = image
        self.config = config
        self.result = result
        self.peers = create_lossy_peers(image)
        self._selected_peers = [peer for peer in self.peers.values() if peer.name in config.peers]
        self._quality_codecs = self._create_svdi_codecs("quality", _QUALITY_SWEEP)

    def measure(self) -> None:
        for metric_name in METRICS:
            if metric_name in self.config.tests:
                self.measure_sizes(metric_name)
        if "time" in self.config.tests:
            self._measure_times()

    def measure_sizes(self, metric_name: str) -> None:
        """Compare over the scores that JPEG reaches from quality 20 to 90, with svdcodec tuned for the metric."""
        metric = METRICS[metric_name]
        curves = {"JPEG": self._measure_curve(self.peers["JPEG"], metric)}
        jpeg_scores = tuple(score for _, score in curves["JPEG"][1:-1])
        svdi, *plane = self._create_svdi_codecs("psnr", jpeg_scores) if metric_name == "psnr" else self._quality_codecs
        for codec in (svdi, *self._selected_peers, *plane):
            with self.result.catch_peer_errors(codec.name):
                if codec.name not in curves:
                    curves[codec.name] = self._measure_curve(codec, metric)
                ratio = compute_size_ratio(curves[SVDI], curves[codec.name], (jpeg_scores[0], jpeg_scores[-1]))
                self.result.add_ratio(f"equal {metric.label}", codec.name, ratio)

    def _create_svdi_codecs(self, target: str, sweep: Sequence[float]) -> list[Codec]:
        has_plane = SVDI_PLANE in self.config.peers and self.result.kind == "photos"
        layouts = (None, "plane") if has_plane else (None,)
        return [
            create_svdi_codec(self.image, target, sweep, effort=self.config.effort, layout=layout) for layout in layouts
        ]

    def _measure_curve(self, codec: Codec, metric: Metric) -> Curve:
        curve = []
        for setting in codec.sweep:
            decoded = codec.round_trip(setting)
            score = metric.compute_score(self.image.samples, decoded)
            if codec.name == SVDI and metric.label == "PSNR" and np.array_equal(decoded, self.image.samples):
                score = setting  # an exact file was the smallest that reaches this target
            self.result.points.append(RdPoint(metric.label, codec.name, setting, codec.get_size(setting), score))
            curve.append((codec.get_size(setting), score))
        return curve

    def _measure_times(self) -> None:
        svdi, *plane = self._quality_codecs
        size = svdi.get_size(DEFAULT_QUALITY)
        entries = [CodecSetting(svdi, DEFAULT_QUALITY)]
        for codec in (*self._selected_peers, *plane):
            with self.result.catch_peer_errors(codec.name):
                setting = codec.find_setting(size)
                ratio = codec.get_size(setting) / size
                if not 1 / _SIZE_MISMATCH_LIMIT < ratio < _SIZE_MISMATCH_LIMIT:
                    self.result.add_note(codec.name, f"timed at {ratio:.2f} times svdi's size, the nearest it came")
                entries.append(CodecSetting(codec, setting))
        self.result.measure_times(LOSSY_PHOTOS, entries, self.config.repeat_count)
