"""What the encoder takes."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.image_data import Volume
from svdcodec.base.raster import Raster


class EncoderInput(NamedTuple):
    raster: Raster
    channel_axis: int = 2
    """Where the caller's array had its channels, so that `decode` can put them back."""
    big_endian: bool = False

    def to_volume(self) -> Volume:
        """Return the samples in the caller's axis order and byte order."""
        raster = self.raster
        samples = raster.samples.astype(raster.samples.dtype.newbyteorder(">")) if self.big_endian else raster.samples
        axes = "yx"
        if samples.ndim == 3:
            samples = np.moveaxis(samples, 2, self.channel_axis)
            axes = axes[: self.channel_axis] + "c" + axes[self.channel_axis :]
        return Volume(samples, axes, raster.colour, raster.alpha, raster.metadata, raster.nodata)
