"""Measurements and volumes: size at equal RMSE, under error bounds and exact."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from svdcodec.bench.array_peers import (
    BOUNDED_PEERS,
    REVERSIBLE_PEERS,
    SampleCube,
    create_bounded_peer,
    create_lossless_array_peers,
)
from svdcodec.bench.codec import SVDI, Codec, CodecSetting, create_svdi_codec
from svdcodec.bench.config import BenchmarkConfig, has_bench_extra
from svdcodec.bench.curves import Curve, compute_size_ratio
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.metrics import compute_max_error, compute_rmse
from svdcodec.bench.results import ARRAYS, ImageResult, RdPoint

_BOUND_FRACTIONS = {"max error 1%": 0.01, "max error 0.1%": 0.001}
_TIMED_MEASURE = "max error 1%"
_MIN_LOSSY_SIDE = 16
"""Below this, a curve would show little but headers."""
_RMSE_POINT_COUNT = 4
_EXTRA_BOUND_OCTAVES = 6
"""A bound is 2 to 30 times the RMSE that it gives. The peers' sweep is in octaves because zfp rounds to them."""


class ArrayBenchmark:
    def __init__(self, image: BenchmarkImage, config: BenchmarkConfig, result: ImageResult) -> None:
        if image.samples.dtype.kind == "c":
            raise ValueError(f"the peers take no samples of type {image.samples.dtype}")
        self._image = image
        self._config = config
        self._result = result
        self._cube = SampleCube(image)
        self._is_trivial = not self._cube.value_range or min(self._cube.samples.shape[:2]) < _MIN_LOSSY_SIDE

    def measure(self) -> None:
        if not self._cube.valid_values.size:
            raise ValueError("the image has no valid samples")
        tests = self._config.tests
        if self._is_trivial:
            self._result.add_note(SVDI, "the image is constant or tiny, so only its lossless size is measured")
        if "rmse" in tests and not self._is_trivial:
            self._measure_equal_rmse()
        if "bounds" in tests and not self._is_trivial:
            for measure, fraction in _BOUND_FRACTIONS.items():
                self._measure_bounded(measure, fraction * self._cube.value_range)
        if "lossless" in tests:
            self._measure_lossless()

    def _create_svdi_codec(self, target: str) -> Codec:
        codec = create_svdi_codec(self._image, target, effort=self._config.effort)
        return replace(codec, decode=lambda file: self._cube.reshape(codec.decode(file)))

    def _select_peers(self, names: Iterable[str]) -> list[str]:
        if self._is_trivial or not has_bench_extra():
            return []
        return [name for name in names if name in self._config.peers]

    def _measure_curve(self, codec: Codec, settings: Iterable[float]) -> Curve:
        """The score is -log(RMSE)."""
        curve = []
        for setting in settings:
            size = codec.get_size(setting)
            decoded = codec.round_trip(setting)[self._cube.is_valid]
            rmse = compute_rmse(self._cube.valid_values, decoded)
            max_error = compute_max_error(self._cube.valid_values, decoded)
            self._result.points.append(RdPoint("RMSE", codec.name, setting, size, rmse))
            self._result.points.append(RdPoint("largest error", codec.name, setting, size, max_error))
            curve.append((size, -math.log(max(rmse, self._cube.value_range * 1e-9))))
        return curve

    def _measure_equal_rmse(self) -> None:
        # Below half a unit, rounding to integers decides the error more than the codec does.
        min_rmse = 0.5 if self._cube.is_integer else 0
        low = max(self._cube.value_range / 1000, min_rmse)
        high = max(self._cube.value_range / 100, 4 * min_rmse)
        targets = np.geomspace(low, high, _RMSE_POINT_COUNT).tolist()
        svdi_curve = self._measure_curve(self._create_svdi_codec("rmse"), targets)
        self._result.add_ratio("equal RMSE", SVDI, 1)
        bounds = [low * 2**octave for octave in range(math.ceil(math.log2(high / low)) + _EXTRA_BOUND_OCTAVES)]
        for name in self._select_peers(BOUNDED_PEERS):
            with self._result.catch_peer_errors(name):
                peer = create_bounded_peer(name, self._cube, trial_bound=8 * low, minimizes_rmse=True)
                peer_curve = self._measure_curve(peer, bounds)
                ratio = compute_size_ratio(svdi_curve, peer_curve, (-math.log(high), -math.log(low)))
                self._result.add_ratio("equal RMSE", name, ratio)

    def _record_size(self, measure: str, entry: CodecSetting, bound: float) -> None:
        codec, setting = entry
        error = compute_max_error(self._cube.valid_values, codec.round_trip(setting)[self._cube.is_valid])
        self._result.add_value(measure, codec.name, codec.get_size(setting))
        if not error <= bound:
            note = f"BREAKS THE BOUND at {measure}: an error of {error:.8g}, over {bound:.8g}"
            self._result.add_note(codec.name, note)

    def _measure_bounded(self, measure: str, bound: float) -> None:
        entries = [CodecSetting(self._create_svdi_codec("max_error"), bound)]
        self._record_size(measure, entries[0], bound)
        peer_bound = self._cube.widen_bound(bound)
        for name in self._select_peers(BOUNDED_PEERS):
            with self._result.catch_peer_errors(name):
                entry = CodecSetting(create_bounded_peer(name, self._cube, peer_bound), peer_bound)
                self._record_size(measure, entry, bound)
                self._result.add_note(name, entry.codec.note)
                entries.append(entry)
        if measure == _TIMED_MEASURE and "time" in self._config.tests:
            self._result.measure_times(ARRAYS, entries, self._config.repeat_count)

    def _measure_lossless(self) -> None:
        self._record_size("lossless", CodecSetting(self._create_svdi_codec("lossless"), True), 0)
        for name in self._select_peers(REVERSIBLE_PEERS):
            with self._result.catch_peer_errors(name):
                self._record_size("lossless", CodecSetting(create_bounded_peer(name, self._cube, 0), 0), 0)
        for peer in create_lossless_array_peers(self._image, self._cube):
            if peer.name in self._config.peers:
                with self._result.catch_peer_errors(peer.name):
                    self._record_size("lossless", CodecSetting(peer), 0)
