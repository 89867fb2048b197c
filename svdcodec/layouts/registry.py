"""From the header's layout to its implementation. Each is imported on first use, since most load numba."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from svdcodec.base.options import EncodeOptions
from svdcodec.base.text import Option, OptionMessage
from svdcodec.format.band_transform import BandTransform
from svdcodec.format.container import SvdiFile
from svdcodec.format.header import Header
from svdcodec.format.metadata import Metadata
from svdcodec.format.sections import LayoutName
from svdcodec.layouts.interface import (
    CodedLayers,
    ComponentDecoder,
    ComponentEncoder,
    EncoderContext,
    SampleDecoder,
    TruncationRequest,
)
lazy from svdcodec.layouts.exact.decoder import decode_exact_tile
lazy from svdcodec.layouts.exact.encoder import encode_exact_tile
lazy from svdcodec.layouts.exact.near_lossless import encode_near_lossless_tile
lazy from svdcodec.layouts.exact.selection import measure_repeat_fraction
lazy from svdcodec.layouts.exact.tiles import ExactDecoder
lazy from svdcodec.layouts.jpeg.decoder import JpegDecoder
lazy from svdcodec.layouts.jpeg.metadata import read_metadata as read_jpeg_metadata
lazy from svdcodec.layouts.patches.decoder.tiles import PatchDecoder
lazy from svdcodec.layouts.patches.encoder.tiles import PatchEncoder
lazy from svdcodec.layouts.patches.encoder.truncate import truncate_layers as truncate_patch_layers
lazy from svdcodec.layouts.plane.decoder import PlaneDecoder
lazy from svdcodec.layouts.plane.encoder import PlaneEncoder, encode_at_rank
lazy from svdcodec.layouts.plane.truncate import truncate_layers as truncate_plane_layers
lazy from svdcodec.layouts.tensor.chunking import choose_chunk_shape
lazy from svdcodec.layouts.tensor.decoder import TensorDecoder
lazy from svdcodec.layouts.tensor.encoder import encode_tensor_chunk

__all__ = [
    "ComponentLayout",
    "TensorDecoder",
    "choose_chunk_shape",
    "create_sample_decoder",
    "decode_exact_tile",
    "encode_exact_tile",
    "encode_near_lossless_tile",
    "encode_tensor_chunk",
    "get_component_layout",
    "measure_repeat_fraction",
    "read_metadata",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class ComponentLayout:
    """A layout that stores factors of a band transform's components."""

    create_decoder: Callable[[SvdiFile, BandTransform, int | None], ComponentDecoder]
    create_encoder: Callable[[EncoderContext], ComponentEncoder]
    truncate_layers: Callable[[TruncationRequest], bytes]
    encode_at_rank: Callable[[Any, Header, Any, EncodeOptions, int], tuple[BandTransform, CodedLayers]] | None = None
    is_local: bool
    """Whether it codes small areas with their own means. If not, it needs centred bands and gains nothing from
    masking a background."""


_COMPONENT_LAYOUTS: dict[LayoutName, ComponentLayout] = {
    "patches": ComponentLayout(
        create_decoder=lambda *args: PatchDecoder(*args),
        create_encoder=lambda context: PatchEncoder(context),
        truncate_layers=lambda request: truncate_patch_layers(request),
        is_local=True,
    ),
    "plane": ComponentLayout(
        create_decoder=lambda *args: PlaneDecoder(*args),
        create_encoder=lambda context: PlaneEncoder(context),
        truncate_layers=lambda request: truncate_plane_layers(request),
        encode_at_rank=lambda *args: encode_at_rank(*args),
        is_local=False,
    ),
}
_SAMPLE_DECODERS: dict[LayoutName, Callable[[SvdiFile, int], SampleDecoder]] = {
    "exact": lambda *args: ExactDecoder(*args),
    "near-lossless": lambda *args: ExactDecoder(*args),
    "jpeg": lambda *args: JpegDecoder(*args),
    "tensor": lambda *args: TensorDecoder(*args),
}
_METADATA_READERS: dict[LayoutName, Callable[[SvdiFile], Metadata]] = {"jpeg": lambda file: read_jpeg_metadata(file)}


def get_component_layout(header: Header) -> ComponentLayout:
    if header.layout not in _COMPONENT_LAYOUTS:
        raise ValueError(
            OptionMessage(
                t"this file has the {header.layout} layout, without factors; "
                t"to have them, encode with {Option('layout', 'patches')} or {Option('layout', 'plane')}"
            )
        )
    return _COMPONENT_LAYOUTS[header.layout]


def create_sample_decoder(file: SvdiFile, thread_count: int) -> SampleDecoder:
    return _SAMPLE_DECODERS[file.header.layout](file, thread_count)


def read_metadata(file: SvdiFile) -> Metadata:
    """Return a file's metadata, wherever its layout keeps it."""
    if file.cached_metadata is None:
        file.cached_metadata = _METADATA_READERS.get(file.header.layout, SvdiFile.read_metadata)(file)
    return dict(file.cached_metadata)
