"""What was measured on one image. The fields of `RatioRow` and `RdPoint` are the columns of the CSV and JSON files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from svdcodec.base.text import escape_control_characters
from svdcodec.bench.codec import SVDI, CodecSetting, time_codecs
from svdcodec.bench.config import ImageKind

CODEC_ERRORS = (OSError, ValueError, RuntimeError, MemoryError, ImportError)
MAX_PLOTTED_IMAGE_COUNT = 24
"""Only this many images get curves and crops, so that the page stays small."""


class Experiment(NamedTuple):
    """Measures that share a table."""

    title: str
    size_measures: tuple[str, ...]
    """The first is plotted against time."""
    time_measures: tuple[str, ...] = ()
    """Encode time, then decode time."""


_TIME_MEASURES = ("encode time", "decode time")
LOSSY_PHOTOS = Experiment("lossy", ("equal PSNR", "equal SSIM", "equal SSIMULACRA 2"), _TIME_MEASURES)
EXACT_PHOTOS = Experiment("exact", ("lossless",), ("lossless encode time", "lossless decode time"))
REVERSIBLE_JPEG = Experiment("reversible JPEG", ("reversible JPEG",), ("JPEG encode time", "JPEG decode time"))
EXACT_GRAPHICS = Experiment("exact", ("lossless", "default settings"), _TIME_MEASURES)
LOSSY_GRAPHICS = Experiment("lossy", ("equal PSNR",))
ARRAYS = Experiment("", ("equal RMSE", "max error 1%", "max error 0.1%", "lossless"), _TIME_MEASURES)
ANIMATIONS = Experiment("", ("lossless",))
EXPERIMENTS: dict[ImageKind, tuple[Experiment, ...]] = {
    "photos": (LOSSY_PHOTOS, EXACT_PHOTOS, REVERSIBLE_JPEG),
    "graphics": (EXACT_GRAPHICS, LOSSY_GRAPHICS, REVERSIBLE_JPEG),
    "measurements": (ARRAYS,),
    "volumes": (ARRAYS,),
    "animations": (ANIMATIONS,),
}


class RatioRow(NamedTuple):
    measure: str
    codec: str
    ratio: float
    """svdcodec's size or time over this codec's."""
    value: float | None
    """This codec's bytes or seconds. A ratio of two curves has none."""


class RdPoint(NamedTuple):
    metric: str
    codec: str
    setting: float
    bytes: int
    score: float


@dataclass(slots=True)
class ImageResult:
    name: str
    kind: ImageKind
    pixel_count: int
    rows: list[RatioRow] = field(default_factory=list)
    points: list[RdPoint] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    comparison: Image.Image | None = None

    def add_value(self, measure: str, codec_name: str, value: float) -> None:
        """Record bytes or seconds. svdcodec's value for a measure must come first."""
        svdi_value = next((row.value for row in self.rows if (row.measure, row.codec) == (measure, SVDI)), None)
        self.rows.append(RatioRow(measure, codec_name, (svdi_value or value) / value, value))

    def add_ratio(self, measure: str, codec_name: str, ratio: float | None) -> None:
        if ratio is None:
            self.add_note(codec_name, f"no figure at {measure}, since the curves do not overlap")
        else:
            self.rows.append(RatioRow(measure, codec_name, ratio, None))

    def measure_times(self, experiment: Experiment, entries: Sequence[CodecSetting], repeat_count: int) -> None:
        """Time the codecs, of which svdcodec is the first, and record the times."""
        for entry, times in zip(entries, time_codecs(entries, repeat_count), strict=True):
            for measure, seconds in zip(experiment.time_measures, times, strict=True):
                self.add_value(measure, entry.codec.name, seconds)

    def add_note(self, codec_name: str, text: str) -> None:
        note = escape_control_characters(f"{codec_name}: {text}")
        if text and note not in self.notes:
            self.notes.append(note)

    @contextmanager
    def catch_peer_errors(self, codec_name: str) -> Iterator[None]:
        """Turn a peer's failure into a note. svdcodec's failure propagates, and fails the image."""
        try:
            yield
        except CODEC_ERRORS as error:
            if codec_name == SVDI:
                raise
            self.add_note(codec_name, f"failed: {error}")
