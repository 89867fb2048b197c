"""The section types, and what the container requires of each layout."""

from enum import IntEnum
from typing import Literal, NamedTuple

FIRST_OPTIONAL_TYPE = 64
"""A reader skips an unknown section of this type or above."""

LayoutName = Literal["patches", "plane", "exact", "jpeg", "tensor", "frames", "near-lossless"]
type Sections = list[tuple[int, list[bytes]]]
"""Each section's type and chunks."""


class SectionType(IntEnum):
    """In file order. An odd type has one chunk for each tile, and an even type has one chunk."""

    METADATA = 0
    BAND_TRANSFORM = 2
    MASK = 3
    ALPHA = 5
    TRANSPARENT_COLOUR = 6
    SAMPLES = 7
    VECTORS = 8
    LAYER = 9
    RESIDUAL = 11
    JPEG = 12
    BLOCK = 13
    FRAME_METADATA = 14
    FRAME = 15


KNOWN_SECTION_TYPES = frozenset(SectionType)
REPEATABLE_SECTION_TYPES = frozenset({SectionType.VECTORS, SectionType.LAYER, SectionType.JPEG})


class LayoutSpec(NamedTuple):
    payload_type: SectionType
    partition: Literal["tiles", "grid", "none"] = "tiles"
    """How the image is divided: into 2-D tiles, by an N-dimensional chunk grid, or not at all."""
    has_components: bool = False
    """Whether the payload is the components of a band transform, with their ranks in the header."""
    has_plane_ranks: bool = False
    """Whether those ranks are of whole planes."""
    is_always_exact: bool = False
    required_types: frozenset[SectionType] = frozenset()


LAYOUT_SPECS: dict[LayoutName, LayoutSpec] = {
    "patches": LayoutSpec(SectionType.LAYER, has_components=True),
    "plane": LayoutSpec(SectionType.VECTORS, has_components=True, has_plane_ranks=True),
    "exact": LayoutSpec(SectionType.SAMPLES, is_always_exact=True),
    "jpeg": LayoutSpec(SectionType.JPEG, "none", is_always_exact=True),
    "tensor": LayoutSpec(SectionType.BLOCK, "grid"),
    "frames": LayoutSpec(SectionType.FRAME, "grid", required_types=frozenset({SectionType.FRAME_METADATA})),
    "near-lossless": LayoutSpec(SectionType.SAMPLES),
}
"""In the order of the header's layout numbers."""
