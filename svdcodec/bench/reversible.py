"""JPEG files recompressed so that their bytes come back."""

import io

from PIL import Image

from svdcodec import image_io
from svdcodec.api.jpeg import decode_jpeg, encode_jpeg
from svdcodec.base.extras import require_extra
from svdcodec.bench.codec import SVDI, Codec, CodecSetting
from svdcodec.bench.config import BenchmarkConfig, has_bench_extra
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.results import REVERSIBLE_JPEG, ImageResult

_GENERATED_JPEG_QUALITY = 90


def measure_reversible_jpeg(image: BenchmarkImage, config: BenchmarkConfig, result: ImageResult) -> None:
    jpeg = _get_jpeg(image)
    if jpeg is None:
        return
    (measure,) = REVERSIBLE_JPEG.size_measures
    entries = []
    for codec in _create_codecs(jpeg, config):
        with result.catch_peer_errors(codec.name):
            if codec.round_trip() != jpeg:
                raise ValueError("the JPEG does not come back byte for byte")
            result.add_value(measure, codec.name, codec.get_size())
            entries.append(CodecSetting(codec))
    result.add_value(measure, "JPEG", len(jpeg))
    if "time" in config.tests:
        result.measure_times(REVERSIBLE_JPEG, entries, config.repeat_count)


def _get_jpeg(image: BenchmarkImage) -> bytes | None:
    """Return the source file if it is a JPEG, else Pillow's JPEG of a photo."""
    if image.path and (image_format := image_io.detect_format(image.path)) and image_format.name == "JPEG":
        return image.path.read_bytes()
    if image.kind != "photos":
        return None
    file = io.BytesIO()
    Image.fromarray(image.samples).save(file, "JPEG", quality=_GENERATED_JPEG_QUALITY)
    return file.getvalue()


def _create_codecs(jpeg: bytes, config: BenchmarkConfig) -> list[Codec]:
    svdi = Codec(SVDI, lambda _: encode_jpeg(jpeg, threads=1), lambda file: decode_jpeg(file, threads=1))
    if "JPEG-XL" not in config.peers or not has_bench_extra():
        return [svdi]
    imagecodecs = require_extra("imagecodecs", "bench")
    jpeg_xl = Codec(
        "JPEG-XL",
        lambda _: imagecodecs.jpegxl_encode_jpeg(jpeg, numthreads=1),
        lambda file: imagecodecs.jpegxl_decode_jpeg(file, numthreads=1),
    )
    return [svdi, jpeg_xl]
