"""A codec that is bound to one image, and svdcodec as such a codec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svdcodec.api.codec import decode, encode
from svdcodec.base.arrays import Array
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.timing import time_interleaved

SVDI = "svdi"
SVDI_PLANE = "svdi-plane"
_SIZE_SEARCH_STEP_COUNT = 5


@dataclass(slots=True)
class Codec:
    name: str
    encode: Callable[[Any], bytes]
    """Encodes the image at a setting, such as a quality or an error bound."""
    decode: Callable[[bytes], Any]
    sweep: Sequence[float] = ()
    """The settings of its rate-distortion curve, ascending."""
    note: str = ""
    _files: dict[Any, bytes] = field(default_factory=dict, init=False)

    def get_file(self, setting: Any = None) -> bytes:
        """Encode at `setting`, at most once."""
        if setting not in self._files:
            self._files[setting] = self.encode(setting)
        return self._files[setting]

    def get_size(self, setting: Any = None) -> int:
        return len(self.get_file(setting))

    def round_trip(self, setting: Any = None) -> Any:
        return self.decode(self.get_file(setting))

    def find_setting(self, size: int) -> float:
        """Return the integer setting, within the sweep's range, whose file is nearest to `size` bytes."""
        self.get_file(self.sweep[0])
        self.get_file(self.sweep[-1])
        for _ in range(_SIZE_SEARCH_STEP_COUNT):
            settings = sorted(self._files, key=self.get_size)
            log_sizes = np.log([self.get_size(setting) for setting in settings])
            self.get_file(round(np.interp(np.log(size), log_sizes, settings)))
        return min(self._files, key=lambda setting: abs(np.log(self.get_size(setting) / size)))


class CodecSetting(NamedTuple):
    codec: Codec
    setting: Any = None


class CodecTimes(NamedTuple):
    encode_seconds: float
    decode_seconds: float


def time_codecs(entries: Sequence[CodecSetting], repeat_count: int = 3) -> list[CodecTimes]:
    encoders = [partial(codec.encode, setting) for codec, setting in entries]
    decoders = [partial(codec.decode, codec.get_file(setting)) for codec, setting in entries]
    encode_times = time_interleaved(encoders, repeat_count)
    decode_times = time_interleaved(decoders, repeat_count)
    return list(map(CodecTimes, encode_times, decode_times, strict=True))


def create_svdi_codec(
    image: BenchmarkImage, target: str, sweep: Sequence[float] = (), threads: int = 1, **options: Any
) -> Codec:
    """Return svdcodec with `options`. The setting is the value of the keyword argument `target`."""

    def encode_image(setting: Any) -> bytes:
        return encode(image.data, threads=threads, **{target: setting}, **options)

    def decode_file(file: bytes) -> Array:
        samples = decode(file, threads=threads)
        return samples * np.uint8(255) if samples.dtype == bool else samples

    name = SVDI_PLANE if options.get("layout") == "plane" else SVDI
    return Codec(name, encode_image, decode_file, sweep)
