"""What a benchmark run measures."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from svdcodec.base.options import DEFAULT_EFFORT

ImageKind = Literal["photos", "graphics", "measurements", "volumes", "animations"]
TESTS = ("psnr", "ssim", "ssimulacra2", "rmse", "bounds", "lossless", "jpeg", "time")
PICTURE_PEERS = ("JPEG", "WebP", "AVIF", "AVIF-psnr", "JPEG-XL", "JPEG-2000", "PNG", "svdi-plane")
ARRAY_PEERS = ("SPERR", "SZ3", "zfp", "LERC", "zstd", "zstd-shuffle", "pcodec")
PEERS = PICTURE_PEERS + ARRAY_PEERS
_EXTRA_MODULES = ("imagecodecs", "jinja2", "matplotlib", "skimage", "ssimulacra2")


def has_bench_extra() -> bool:
    return all(map(find_spec, _EXTRA_MODULES))


@dataclass(frozen=True, slots=True)
class BenchmarkConfig:
    tests: Collection[str] = TESTS
    peers: Collection[str] = PEERS
    """Those of them that are installed are measured."""
    effort: int = DEFAULT_EFFORT
    repeat_count: int = 3
    """Timed calls after the warm-up."""
    crop_size: int | None = None
    """If set, only a central square with this side is measured."""
    kind: ImageKind | None = None
    """If set, this replaces the classification of 8-bit pictures."""
    axes: str | None = None
    """If set, each .npy file is a volume with these axes."""
