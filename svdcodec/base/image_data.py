"""The kinds of image that a file can hold, beside a single `Raster`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from svdcodec.base.raster import Colour, Raster


class ArraySource(Protocol):
    """An array that may be larger than memory: numpy, a memmap, Zarr, Dask or `svdcodec.open`'s."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(frozen=True, slots=True)
class Volume:
    """An array of any number of dimensions."""

    samples: ArraySource
    axes: str
    """One letter for each dimension, in either case: `y`, `x`, `c` or `s` for channels, and any other letter."""
    colour: Colour = "bands"
    """What the channel axis means."""
    alpha: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    nodata: np.generic | float | None = None


@dataclass(frozen=True, slots=True)
class FrameSequence:
    """An animation, or pages that may differ in size and type."""

    frames: Sequence[Raster]
    """Complete frames, after any blending. An animation's frames have the metadata key `duration`, in milliseconds."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """What belongs to the whole sequence, such as `loop`."""


ImageData = Raster | Volume | FrameSequence
