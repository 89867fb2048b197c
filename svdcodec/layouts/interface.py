"""What a layout implements.

A layout's decoder is either a `SampleDecoder`, which gives final samples, or a `ComponentDecoder`, which gives the
components of a band transform and leaves masks, alpha and the residual to `decoder.tiles`. The other protocols are
optional parts.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from svdcodec.base.arrays import Array
from svdcodec.base.factors import Factors
from svdcodec.base.rect import Rect
from svdcodec.base.threads import Submit
from svdcodec.format.band_transform import BandTransform, Normalization
from svdcodec.format.container import Sections, SvdiFile
from svdcodec.format.header import Header

if TYPE_CHECKING:
    from svdcodec.analysis.source import SourceImage
    from svdcodec.analysis.statistics import ImageStatistics
    from svdcodec.analysis.tuning import TuneParams


class SampleDecoder(Protocol):
    """Constructed from `(file: SvdiFile, thread_count: int)`."""

    def decode_rect(self, rect: Rect, channels: Sequence[int]) -> Array:
        """Return the samples of `rect` as [row, column, channel], reading only the chunks that they need."""


@runtime_checkable
class ReducingDecoder(Protocol):
    """A `SampleDecoder` with its own downsampling."""

    def decode_reduced(self, rect: Rect, factor: int) -> Array | None:
        """Return all channels of `rect.scale_down(factor)`, or None if the caller must average a full decode."""


class ComponentDecoder(Protocol):
    """Constructed from `(file: SvdiFile, band_transform: BandTransform, rank: int | None)`."""

    def prepare_rect(self, rect: Rect, submit: Submit) -> Any:
        """Submit the parsing that `rect` needs, and return its handle. Rectangles come in raster order."""

    def decode_components(self, rect: Rect, prepared: Any) -> tuple[Array, Rect]:
        """Return float32 [component, row, column] planes in quantizer steps, and their extent, which covers `rect`."""

    def iter_factors(self, component_scales: Array, component_means: Array) -> Iterator[Factors]:
        """Yield the stored matrices. The arguments take each component from quantizer steps to sample units."""


class PixelDecoder(Protocol):
    """A `ComponentDecoder` that can write 8-bit interleaved pixels without storing whole planes."""

    pixel_factors: tuple[int, ...]
    """The reductions that it approximates. `prepare_rect` then takes the same factor as a third argument."""

    def decode_pixels(
        self, rect: Rect, prepared: Any, band_matrix: Array, output: Array, offset: int, factor: int = 1
    ) -> None:
        """Write `rect` into uint8 `output` [row, column, 1, 3 or 4], its first pixel at the flat index `offset`."""


class PreviewDecoder(Protocol):
    """A `ComponentDecoder` that can approximate a reduced image faster than it decodes the full one."""

    preview_factors: tuple[int, ...]

    def decode_preview(self, tile_index: int, factor: int) -> Array:
        """Return a tile's components at 1/`factor` scale, each plane padded to a multiple of 64 samples."""


class CodedLayers(NamedTuple):
    ranks: tuple[int, ...]
    """The highest rank in each component."""
    sections: Sections


@dataclass(frozen=True, slots=True)
class EncoderContext:
    """What a `ComponentEncoder` is constructed from."""

    source: SourceImage
    header: Header
    normalization: Normalization | None
    statistics: ImageStatistics
    tune: TuneParams
    effort: int
    thread_count: int


class ComponentEncoder(Protocol):
    """Constructed from `(context: EncoderContext)`."""

    def encode_layers(self, quant_step: float) -> tuple[BandTransform, CodedLayers]:
        """Code the image at one step. Later calls reuse what they can of the earlier calls' decisions."""

    def encode_at_quality(self, quant_step: float, assembler: FileAssembler) -> bytes:
        """Return the file for a `quality` target whose nominal step is `quant_step`."""


class FileAssembler(Protocol):
    """The layout-independent part of the encoder."""

    def serialize_layers(self, band_transform: BandTransform, layers: CodedLayers) -> bytes: ...

    def measure_squared_errors(self, data: bytes, band_matrix: Array | None = None) -> tuple[Array, Array]:
        """Decode `data`. Return each band's mean squared error in normalized units, and its valid sample count."""


class TruncationRequest(NamedTuple):
    """What a layout's `truncate_layers` takes. It returns the largest file that fits or, if none does, the smallest."""

    file: SvdiFile
    layers: Sections
    """The file's complete layers."""
    size: int
    serialize_layers: Callable[[CodedLayers], bytes]
    max_pixels: int
    thread_count: int
