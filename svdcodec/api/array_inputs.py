"""Everything that `encode` takes beyond a single image: N-dimensional and lazy arrays, and frame sequences."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from svdcodec.api.inputs import ImageInput, prepare_input
from svdcodec.base.arrays import check_nodata, fill_masked_array
from svdcodec.base.image_data import ArraySource, FrameSequence, Volume
from svdcodec.base.raster import RASTER_DTYPE_CODES, Raster, get_dtype_code, infer_channel_layout
from svdcodec.encoder.input import EncoderInput
from svdcodec.format.axes import resolve_axes
from svdcodec.format.chunk_grid import find_channel_axis
from svdcodec.format.header import DTYPE_CODES
from svdcodec.format.metadata import normalize_metadata
from svdcodec.ndarray.lazy_array import LazyArray

type AnyInput = ImageInput | ArraySource | Volume | FrameSequence


def _is_plain_image_array(array: Any) -> bool:
    is_in_memory = isinstance(array, np.ndarray) and not isinstance(array, np.memmap)
    return is_in_memory and array.ndim in (2, 3) and get_dtype_code(array.dtype) in RASTER_DTYPE_CODES


def _create_volume(array: Any, axes: str | None, channel_axis: int, nodata: float | None, as_picture: bool) -> Volume:
    if get_dtype_code(array.dtype) not in DTYPE_CODES:
        raise TypeError(
            f"samples of type {array.dtype} are not supported: use bool, integers, floats or complex numbers"
        )
    if isinstance(array, LazyArray) and axes is None and channel_axis == -1:
        return array.to_volume()
    if isinstance(array, np.ma.MaskedArray):
        array = fill_masked_array(array, nodata)
    shape = tuple(array.shape)
    axes = resolve_axes(shape, axes, channel_axis)
    axis = find_channel_axis(axes)
    layout = infer_channel_layout(array.dtype, None if axis is None else shape[axis], as_picture)
    if layout.alpha and len(shape) > 3 and axis != len(shape) - 1:  # two or four channels of a microscope
        return Volume(array, axes)
    return Volume(array, axes, layout.colour, layout.alpha)


def _as_array_source(image: object) -> Any:
    """Return an array with numpy's `dtype` and indexing, without loading a lazy one."""
    if not hasattr(image, "__array__"):
        raise TypeError(f"expected a numpy array or a Pillow image, not {type(image).__name__}")
    is_indexable = isinstance(getattr(image, "dtype", None), np.dtype) and hasattr(image, "chunks")
    return image if is_indexable or isinstance(image, np.ndarray) else np.asarray(image)


def prepare_any_input(
    image: AnyInput,
    axes: str | None,
    channel_axis: int,
    nodata: float | None,
    metadata: Mapping[str, Any] | None,
    as_picture: bool,
) -> EncoderInput | Volume | FrameSequence:
    """Apply the options of `encode` that describe its input. See `prepare_input` for `as_picture`."""
    extra_metadata = {} if metadata is None else normalize_metadata(metadata)
    if isinstance(image, Image.Image | Raster | Volume | FrameSequence):
        if axes is not None or (channel_axis != -1 and isinstance(image, Volume | FrameSequence)):
            raise ValueError(f"axes and channel_axis are for arrays, not for a {type(image).__name__}")
    else:
        image = _as_array_source(image)
        if axes is not None or not _is_plain_image_array(image):
            image = _create_volume(image, axes, channel_axis, nodata, as_picture)
    if isinstance(image, FrameSequence):
        frames = image.frames if nodata is None else [prepare_input(frame, -1, nodata).raster for frame in image.frames]
        return FrameSequence(frames, image.metadata | extra_metadata)
    if isinstance(image, Volume):
        resolve_axes(tuple(image.samples.shape), image.axes)
        if nodata is not None:
            check_nodata(nodata, image.samples.dtype)
        return replace(
            image, metadata=image.metadata | extra_metadata, nodata=image.nodata if nodata is None else nodata
        )
    prepared = prepare_input(image, channel_axis, nodata, as_picture)
    return prepared._replace(raster=replace(prepared.raster, metadata=prepared.raster.metadata | extra_metadata))
