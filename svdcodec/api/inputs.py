"""What callers may pass as one image: an array, a Pillow image or a `Raster`."""

from dataclasses import replace

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array, check_nodata, fill_masked_array
from svdcodec.base.options import check_integer
from svdcodec.base.raster import Raster, create_raster, infer_channel_layout
from svdcodec.base.text import Option, OptionMessage
from svdcodec.encoder.input import EncoderInput
lazy from svdcodec.api.sources import read_source
lazy from svdcodec.image_io.opened_images import read_pillow_image

ImageInput = Array | Image.Image | Raster

_LAST_AXIS = 2


def prepare_input(
    image: ImageInput, channel_axis: int = -1, nodata: float | None = None, as_picture: bool = False
) -> EncoderInput:
    """Check the arguments and convert the image. `as_picture` lets a uint16 array have alpha, as a uint8 one does."""
    axis = check_integer("channel_axis", channel_axis, -3, _LAST_AXIS) % 3
    if isinstance(image, Image.Image | Raster):
        if axis != _LAST_AXIS:
            option = Option("channel_axis", channel_axis)
            raise ValueError(OptionMessage(t"{option} is for arrays: an image's channels come last"))
        prepared = EncoderInput(read_pillow_image(image, read_source) if isinstance(image, Image.Image) else image)
    elif hasattr(image, "__array__"):
        array = fill_masked_array(image, nodata) if isinstance(image, np.ma.MaskedArray) else np.asarray(image)
        prepared = _prepare_array(array, axis, as_picture)
    else:
        raise TypeError(f"expected a numpy array or a Pillow image, not {type(image).__name__}")
    if nodata is None:
        return prepared
    check_nodata(nodata, prepared.raster.samples.dtype)
    return prepared._replace(raster=replace(prepared.raster, nodata=nodata))


def _prepare_array(array: Array, channel_axis: int, as_picture: bool) -> EncoderInput:
    raster = create_raster(np.moveaxis(array, channel_axis, _LAST_AXIS) if array.ndim == 3 else array)
    layout = infer_channel_layout(raster.samples.dtype, raster.channels if array.ndim == 3 else None, as_picture)
    raster = replace(raster, colour=layout.colour, alpha=layout.alpha)
    return EncoderInput(raster, channel_axis, big_endian=array.dtype.str[0] == ">")
