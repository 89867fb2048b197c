"""What a file says about its image. A Header validates itself on construction, so kernels can trust it."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from svdcodec.base.raster import RASTER_DTYPE_CODES, Colour, get_dtype_code, get_pillow_mode
from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.base.text import Option, OptionMessage
from svdcodec.errors import CorruptFileError, ImageTooLargeError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, encode_length_prefixed, encode_varints
from svdcodec.format.chunk_grid import ChunkGrid, is_image_axes, parse_chunk_grid
from svdcodec.format.sections import LAYOUT_SPECS, LayoutName, LayoutSpec, SectionType

FORMAT_VERSION = 1
Fidelity = Literal["lossy", "bounded", "exact"]
DTYPE_CODES = (*RASTER_DTYPE_CODES, "i8", "u8", "c8", "c16")
"""By the header's type number. Only the tensor layout holds the last four."""
COLOURS = get_args(Colour)
LAYOUTS = tuple(LAYOUT_SPECS)
FIDELITIES = get_args(Fidelity)
COLOUR_CHANNELS = {"grey": 1, "rgb": 3, "cmyk": 4, "palette": 1, "ycbcr": 3, "lab": 3}
NO_CHANNEL_AXIS = 3
"""The `channel_axis` of an array with two dimensions."""

_ALPHA_FLAG = 1
_BIG_ENDIAN_FLAG = 2
_TRUNCATED_FLAG = 4
_CHANNEL_AXIS_SHIFT = 3
_CRITICAL_METADATA_FLAG = 32
_SEQUENCE_FLAG = 64
_FIRST_UNKNOWN_FLAG = 128

MAX_SIDE = 1 << 24
MAX_BANDS = 4096
MAX_TILES = 1 << 20
MAX_TILE_SAMPLES = 1 << 24
MAX_PATCH_RANK = 1023
MAX_PLANE_VALUES = 1 << 27
MAX_PLANE_PRODUCTS = 1 << 38
MAX_PIXELS = 1 << 29
"""The default of `max_pixels`."""
BYTES_PER_COUNTED_PIXEL = 16
"""A pixel with more bytes counts as several against `max_pixels`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    width: int
    height: int
    channels: int
    """Alpha included."""
    dtype: np.dtype
    """In native byte order."""
    colour: Colour
    alpha: bool = False
    channel_axis: int = 2
    big_endian: bool = False
    nodata: np.generic | None = None
    tile_width: int = SUPERBLOCK_SIZE
    tile_height: int = SUPERBLOCK_SIZE
    layout: LayoutName = "exact"
    fidelity: Fidelity = "exact"
    max_error: float = 0
    is_truncated: bool = False
    """Whether `truncate` made the file."""
    has_critical_metadata: bool = False
    """Whether the samples are misread without a metadata key that the first readers did not know."""
    is_sequence: bool = False
    """Whether the frames are an animation or pages, and not the planes of one array."""
    model: int = 0
    ranks: tuple[int, ...] = ()
    """The highest rank in each component."""
    grid: ChunkGrid | None = None

    def __post_init__(self) -> None:
        self._check_samples()
        self._check_layout()
        self._check_limits()

    def _check_samples(self) -> None:
        if min(self.width, self.height, self.bands, self.tile_width, self.tile_height) < 1:
            raise CorruptFileError(f"its image or its tiles are empty ({self.width}x{self.height}x{self.bands})")
        if COLOUR_CHANNELS.get(self.colour, self.bands) != self.bands or not self._is_dtype_valid_for_colour():
            raise CorruptFileError(f"{self.bands} channel(s) of {self.dtype} cannot be {self.colour}")
        if self.channel_axis > NO_CHANNEL_AXIS or (self.channel_axis == NO_CHANNEL_AXIS and self.channels > 1):
            raise CorruptFileError(f"its {self.channels} channels have no axis")

    def _is_dtype_valid_for_colour(self) -> bool:
        if self.colour == "bands":
            return True
        if self.dtype.kind == "b":
            return self.colour == "grey" and not self.alpha
        return self.dtype.char == "B" or (self.dtype.char == "H" and self.colour != "palette")

    def _check_layout(self) -> None:
        spec = self.layout_spec
        if spec.has_components != bool(self.ranks) or len(self.ranks) > self.bands:
            raise CorruptFileError(f"{len(self.ranks)} components do not suit its bands and layout")
        max_rank = min(self.width, self.height) if spec.has_plane_ranks else MAX_PATCH_RANK
        if self.ranks and max(self.ranks) > max_rank:
            raise CorruptFileError(f"a rank of {max(self.ranks)} is above its matrix's {max_rank}")
        if spec.is_always_exact and (self.fidelity != "exact" or self.is_truncated):
            raise CorruptFileError(f"it has the {self.layout} layout but is not exact")
        if spec.payload_type != SectionType.BLOCK and get_dtype_code(self.dtype) not in RASTER_DTYPE_CODES:
            raise CorruptFileError(f"the {self.layout} layout cannot hold {self.dtype}")
        if self.is_sequence and spec.payload_type != SectionType.FRAME:
            raise CorruptFileError(f"the {self.layout} layout cannot hold a sequence")
        if self.grid and tuple(map(self.grid.get_length, "yxc")) != (self.height, self.width, self.channels):
            raise CorruptFileError(f"the shape {self.grid.shape} is not that of its image")
        if self.grid and self.channel_axis != _get_channel_axis(self.grid):
            raise CorruptFileError(f"the channel axis {self.channel_axis} is not that of the axes {self.grid.axes!r}")

    def _check_limits(self) -> None:
        spec = self.layout_spec
        limits = [("tiles", self.tile_count, MAX_TILES)]
        if not self.grid:
            limits.insert(0, ("pixels on a side", max(self.width, self.height), MAX_SIDE))
            limits.append(("channels", self.channels, MAX_BANDS))
        elif spec.payload_type == SectionType.BLOCK:
            limits.append(("samples in a chunk", math.prod(self.grid.chunk_shape), MAX_TILE_SAMPLES))
        if spec.partition == "tiles":
            limits.append(("samples in a tile", self.tile_width * self.tile_height * self.channels, MAX_TILE_SAMPLES))
        if spec.has_plane_ranks:
            rank_sum = sum(self.ranks)
            value_count = rank_sum * (self.width + self.height + 2 * SUPERBLOCK_SIZE)
            limits.append(("values in its singular vectors", value_count, MAX_PLANE_VALUES))
            limits.append(("products to rebuild its planes", rank_sum * self.width * self.height, MAX_PLANE_PRODUCTS))
        for name, value, limit in limits:
            if value > limit:
                raise ImageTooLargeError(f"the image has {value:,} {name}; the format's limit is {limit:,}")

    @property
    def layout_spec(self) -> LayoutSpec:
        return LAYOUT_SPECS[self.layout]

    @property
    def bands(self) -> int:
        return self.channels - self.alpha

    @property
    def mode(self) -> str | None:
        return get_pillow_mode(self.colour, self.alpha, self.dtype, self.channels)

    @property
    def rect(self) -> Rect:
        return Rect(0, 0, self.width, self.height)

    @property
    def is_single_image(self) -> bool:
        """Whether the file holds one 2-D image, with or without channels, that a Raster can represent."""
        if not self.grid:
            return True
        is_tensor = self.layout_spec.payload_type == SectionType.BLOCK
        return is_tensor and is_image_axes(self.grid.axes) and get_dtype_code(self.dtype) in RASTER_DTYPE_CODES

    @property
    def has_uniform_frames(self) -> bool:
        """Whether this header describes every frame. Otherwise each key frame has its own size and type."""
        return not self.grid or self.grid.find_axis("y") is not None

    @property
    def tile_shape(self) -> tuple[int, int]:
        """The (height, width) of the parts that are decoded independently."""
        if self.grid:
            y_axis, x_axis = map(self.grid.find_axis, "yx")
            chunk_shape = self.grid.chunk_shape
            return 1 if y_axis is None else chunk_shape[y_axis], 1 if x_axis is None else chunk_shape[x_axis]
        return self.rect.shape if self.layout_spec.partition == "none" else (self.tile_height, self.tile_width)

    @property
    def tile_column_count(self) -> int:
        return -(-self.width // self.tile_width)

    @property
    def tile_count(self) -> int:
        """The chunk count of a section of odd type."""
        if self.grid:
            return self.grid.chunk_count
        if self.layout_spec.partition == "none":
            return 1
        return self.tile_column_count * -(-self.height // self.tile_height)

    def get_tile_rect(self, tile_index: int) -> Rect:
        row, column = divmod(tile_index, self.tile_column_count)
        left = column * self.tile_width
        top = row * self.tile_height
        return Rect(left, top, min(left + self.tile_width, self.width), min(top + self.tile_height, self.height))

    def find_tiles(self, rect: Rect) -> list[int]:
        """Return the indices of the tiles that intersect `rect`, in raster order."""
        if self.width <= self.tile_width and self.height <= self.tile_height:
            return [0]
        left, top, right, bottom = rect.intersect(self.rect)
        rows = range(top // self.tile_height, (bottom - 1) // self.tile_height + 1)
        columns = range(left // self.tile_width, (right - 1) // self.tile_width + 1)
        column_count = self.tile_column_count
        return [row * column_count + column for row in rows for column in columns]

    def check_pixel_count(self, rect: Rect, max_pixels: int, plane_count: int = 1) -> None:
        height, width = rect.shape
        pixel_bytes = max(BYTES_PER_COUNTED_PIXEL, self.channels * self.dtype.itemsize)
        pixel_count = plane_count * height * width * pixel_bytes // BYTES_PER_COUNTED_PIXEL
        if pixel_count > max_pixels:
            planes = f"{plane_count:,} planes of " if plane_count > 1 else ""
            raise ImageTooLargeError(
                OptionMessage(
                    t"the image is {planes}{width}x{height}x{self.channels}, which counts as {pixel_count:,} pixels "
                    t"and is over the limit of {max_pixels:,}; "
                    t"if you trust the file, pass {Option('max_pixels', pixel_count)}"
                )
            )

    def to_bytes(self) -> bytes:
        flags = (
            self.alpha * _ALPHA_FLAG
            | self.big_endian * _BIG_ENDIAN_FLAG
            | self.is_truncated * _TRUNCATED_FLAG
            | self.channel_axis << _CHANNEL_AXIS_SHIFT
            | self.has_critical_metadata * _CRITICAL_METADATA_FLAG
            | self.is_sequence * _SEQUENCE_FLAG
        )
        varints = encode_varints(
            FORMAT_VERSION,
            self.width,
            self.height,
            self.channels,
            DTYPE_CODES.index(get_dtype_code(self.dtype)),
            COLOURS.index(self.colour),
            LAYOUTS.index(self.layout),
            FIDELITIES.index(self.fidelity),
            flags,
            self.tile_width // SUPERBLOCK_SIZE,
            self.tile_height // SUPERBLOCK_SIZE,
            self.model,
            len(self.ranks),
            *self.ranks,
        )
        nodata = b"" if self.nodata is None else np.array(self.nodata, self.dtype.newbyteorder("<")).tobytes()
        bound = struct.pack("<d", self.max_error) if self.fidelity == "bounded" else b""
        return varints + encode_length_prefixed(nodata) + bound + (self.grid.to_bytes() if self.grid else b"")


def _get_channel_axis(grid: ChunkGrid) -> int:
    """Return where the channels lie within a frame."""
    axis = grid.find_axis("c")
    if axis is None:
        return NO_CHANNEL_AXIS
    return axis if is_image_axes(grid.axes) else 2


def create_grid_header(
    layout: LayoutName,
    grid: ChunkGrid,
    dtype: np.dtype,
    colour: Colour = "bands",
    alpha: bool = False,
    nodata: np.generic | None = None,
) -> Header:
    """Describe an exact N-dimensional array. `dtype` may have either byte order."""
    return Header(
        width=grid.get_length("x"),
        height=grid.get_length("y"),
        channels=grid.get_length("c"),
        dtype=dtype.newbyteorder("="),
        colour=colour,
        alpha=alpha,
        channel_axis=_get_channel_axis(grid),
        big_endian=dtype.str[0] == ">",
        nodata=nodata,
        layout=layout,
        grid=grid,
    )


def _look_up[T](choices: Sequence[T], number: int, field_name: str) -> T:
    if number >= len(choices):
        raise NewerFormatError(f"{field_name} {number}")
    return choices[number]


def _parse_nodata(reader: ByteReader, dtype: np.dtype) -> np.generic | None:
    data = reader.read_length_prefixed()
    if len(data) not in (0, dtype.itemsize):
        raise CorruptFileError(f"its nodata value has {len(data)} bytes, not those of one {dtype}")
    return np.frombuffer(data, dtype.newbyteorder("<"))[0] if data else None


def _parse_bound(reader: ByteReader) -> float:
    (max_error,) = struct.unpack("<d", reader.read_bytes(8))
    if not 0 <= max_error < math.inf:
        raise CorruptFileError(f"its error bound is {max_error}")
    return max_error


def parse_header(reader: ByteReader) -> Header:
    version = reader.read_varint()
    if version != FORMAT_VERSION:
        raise NewerFormatError(f"format {version}")
    width, height, channels = reader.read_varints(3)
    dtype_number, colour_number, layout_number, fidelity_number, flags = reader.read_varints(5)
    dtype = np.dtype(_look_up(DTYPE_CODES, dtype_number, "sample type"))
    colour = _look_up(COLOURS, colour_number, "colour")
    layout = _look_up(LAYOUTS, layout_number, "layout")
    fidelity = _look_up(FIDELITIES, fidelity_number, "fidelity")
    if flags >= _FIRST_UNKNOWN_FLAG:
        raise NewerFormatError(f"the flags {flags:#x}")
    superblock_column_count, superblock_row_count, model, component_count = reader.read_varints(4)
    ranks = tuple(reader.read_varints(min(component_count, MAX_BANDS + 1)))
    nodata = _parse_nodata(reader, dtype)
    max_error = _parse_bound(reader) if fidelity == "bounded" else 0
    grid = parse_chunk_grid(reader) if LAYOUT_SPECS[layout].partition == "grid" else None
    return Header(
        width=width,
        height=height,
        channels=channels,
        dtype=dtype,
        colour=colour,
        alpha=bool(flags & _ALPHA_FLAG),
        channel_axis=flags >> _CHANNEL_AXIS_SHIFT & 3,
        big_endian=bool(flags & _BIG_ENDIAN_FLAG),
        nodata=nodata,
        tile_width=SUPERBLOCK_SIZE * superblock_column_count,
        tile_height=SUPERBLOCK_SIZE * superblock_row_count,
        layout=layout,
        fidelity=fidelity,
        max_error=max_error,
        is_truncated=bool(flags & _TRUNCATED_FLAG),
        has_critical_metadata=bool(flags & _CRITICAL_METADATA_FLAG),
        is_sequence=bool(flags & _SEQUENCE_FLAG),
        model=model,
        ranks=ranks,
        grid=grid,
    )
