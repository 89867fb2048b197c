"""`info`: what a file holds, without decoding its samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svdcodec.format.chunk_grid import ChunkGrid
from svdcodec.format.container import FileSource, SectionType, SvdiFile, open_svdi, translate_memory_error
from svdcodec.format.header import FORMAT_VERSION, Header
from svdcodec.format.sections import KNOWN_SECTION_TYPES
from svdcodec.ndarray.frames import FrameReader, TensorFrameReader, open_frames
from svdcodec.ndarray.reader import ArrayReader, expand_palette_grid, get_image_grid

_PART_NAMES: dict[int, str] = {SectionType.BAND_TRANSFORM: "axes"}
"""Where a key of `Info.parts` is not the section type's name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Info:
    shape: tuple[int, ...]
    """Of the array that `decode` gives. For pages of different sizes, this and the image's fields are the first's."""
    dtype: np.dtype
    axes: str
    """A letter for each dimension of `shape`."""
    chunks: tuple[int, ...]
    """The shape of the parts that are decoded independently."""
    frame_count: int
    """The number of frames, pages or y-x planes."""
    mode: str | None
    """Pillow's mode, if it has one for such samples."""
    width: int
    height: int
    colour: str
    alpha: bool
    nodata: float | None
    layout: str
    exact: bool
    reversible: bool
    """Whether the file holds a JPEG, which `decode_jpeg` gives back byte for byte."""
    max_error: float | None
    """The bound that every sample keeps: 0 if the file is exact, and None if it has no bound."""
    truncated: bool
    ranks: tuple[int, ...]
    """The highest rank in each component."""
    axis_transforms: tuple[str, ...]
    """In the tensor layout, how the first chunk decorrelates each axis."""
    tile: tuple[int, int]
    """(width, height)"""
    size: int
    parts: dict[str, int]
    """Bytes by part. They sum to `size`."""
    metadata: dict[str, Any]
    format: int = FORMAT_VERSION


def _measure_parts(file: SvdiFile) -> dict[str, int]:
    parts = {"head": min(file.sections[0].offsets[0], file.size)}
    layer_count = 0
    for section in file.sections:
        section_type = section.section_type
        if section_type in (SectionType.LAYER, SectionType.VECTORS):
            name = f"layer {layer_count}"
            layer_count += 1
        elif section_type in KNOWN_SECTION_TYPES:
            name = _PART_NAMES.get(section_type, SectionType(section_type).name.lower().replace("_", " "))
        else:
            name = "unknown"
        parts[name] = parts.get(name, 0) + min(section.end, file.size) - min(section.offsets[0], file.size)
    return parts


def _describe_array(frames: FrameReader) -> tuple[Header, ChunkGrid]:
    """Return the header and the decoded shape of the whole array or, if the frames are not one, of the first."""
    header = frames.file.header
    if header.has_uniform_frames or not header.is_sequence:
        return header, ArrayReader(frames).grid
    header = frames.get_header(0)
    grid = get_image_grid(header)
    return header, expand_palette_grid(grid, frames, [0]) if header.colour == "palette" else grid


def _list_axis_transforms(frames: FrameReader) -> tuple[str, ...]:
    if isinstance(frames, TensorFrameReader) and frames.file.is_complete:
        return tuple(axis.transform for axis in frames.decoder.describe_chunk(0))
    return ()


@translate_memory_error()
def info(source: FileSource) -> Info:
    """Describe an .svdi file from its headers and its metadata."""
    with open_svdi(source) as file:
        frames = open_frames(file, threads=1)
        header, grid = _describe_array(frames)
        fidelity = file.header.fidelity if file.is_complete else "lossy"
        tile_height, tile_width = header.tile_shape
        return Info(
            shape=grid.shape,
            dtype=header.dtype.newbyteorder(">") if header.big_endian else header.dtype,
            axes=grid.axes,
            chunks=grid.chunk_shape,
            frame_count=len(frames),
            mode=header.mode,
            width=header.width,
            height=header.height,
            colour=header.colour,
            alpha=header.alpha,
            nodata=None if header.nodata is None else header.nodata.item(),
            layout=file.header.layout,
            exact=fidelity == "exact",
            reversible=bool(file.find_sections(SectionType.JPEG)),
            max_error=None if fidelity == "lossy" else file.header.max_error,
            truncated=file.header.is_truncated or not file.is_complete,
            ranks=file.header.ranks,
            axis_transforms=_list_axis_transforms(frames),
            tile=(tile_width, tile_height),
            size=file.size,
            parts=_measure_parts(file),
            metadata=frames.read_metadata(0),
        )
