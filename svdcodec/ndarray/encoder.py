"""Encode any kind of image: a Raster, a Volume or a FrameSequence."""

import math
from dataclasses import replace

import numpy as np

from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.options import EncodeOptions
from svdcodec.base.raster import RASTER_DTYPE_CODES, Raster, get_dtype_code
from svdcodec.base.text import Option, OptionMessage
from svdcodec.encoder.defaults import resolve_defaults
from svdcodec.encoder.input import EncoderInput
from svdcodec.encoder.selection import encode_raster
from svdcodec.encoder.volume import VolumeEncoder
from svdcodec.errors import SvdiError
from svdcodec.format.chunk_grid import ChunkGrid, is_image_axes
from svdcodec.ndarray.frame_encoder import encode_sequence, encode_volume_as_frames

MAX_LOADED_BYTES = 1 << 28
"""A larger image that is not in memory is encoded chunk by chunk, if its target allows."""
EXCERPT_SIDE = 192
EXCERPT_FRAME_COUNT = 3
MAX_FRAMES_SIZE_RATIO = 0.95


def _needs_image_layout(options: EncodeOptions) -> bool:
    return bool(options.factor_layout) or options.quality is not None or options.tune == "perceptual"


def _load_single_image(volume: Volume) -> EncoderInput:
    samples = np.asarray(volume.samples[...])
    grid = ChunkGrid(samples.shape, samples.shape, volume.axes)
    interleaved = np.ascontiguousarray(samples.transpose(grid.image_axes), samples.dtype.newbyteorder("="))
    raster = Raster(interleaved, volume.colour, volume.alpha, volume.metadata, volume.nodata)
    channel_axis = grid.find_axis("c")
    return EncoderInput(raster, 2 if channel_axis is None else channel_axis, samples.dtype.str[0] == ">")


def _is_smaller_as_frames(volume: Volume, options: EncodeOptions) -> bool:
    """Try an excerpt of an exact colour stack. The image coders follow motion and suit photos, but are slower."""
    if volume.colour != "rgb" or not options.lossless or options.chunks is not None:
        return False
    shape = tuple(volume.samples.shape)
    grid = ChunkGrid(shape, shape, volume.axes)
    lengths = dict.fromkeys(grid.stack_axes, 1) | dict.fromkeys(grid.image_axes, EXCERPT_SIDE)
    lengths[max(grid.stack_axes, key=shape.__getitem__)] = EXCERPT_FRAME_COUNT
    starts = [max(0, (length - lengths[axis]) // 2) for axis, length in enumerate(shape)]
    samples = np.asarray(
        volume.samples[tuple(slice(start, start + lengths[axis]) for axis, start in enumerate(starts))]
    )
    excerpt = replace(volume, samples=samples, metadata={})
    frames_size = len(encode_volume_as_frames(excerpt, options))
    return frames_size < MAX_FRAMES_SIZE_RATIO * len(VolumeEncoder(excerpt, options).encode())


def _encode_volume(volume: Volume, options: EncodeOptions) -> bytes:
    samples = volume.samples
    needs_image_layout = _needs_image_layout(options)
    if get_dtype_code(samples.dtype) not in RASTER_DTYPE_CODES:
        if needs_image_layout:
            raise ValueError(f"{samples.dtype} samples are always stored exactly, without a target or a layout")
        return VolumeEncoder(volume, options).encode()
    is_in_memory = isinstance(samples, np.ndarray) and not isinstance(samples, np.memmap)
    is_loadable = is_in_memory or math.prod(samples.shape) * samples.dtype.itemsize <= MAX_LOADED_BYTES
    if is_image_axes(volume.axes) and (needs_image_layout or is_loadable):
        return encode_raster(_load_single_image(volume), options)
    if volume.colour == "palette" and not options.lossless:
        raise ValueError("an array of palette indices can only be stored exactly, without a lossy target")
    if needs_image_layout and samples.dtype.kind != "b":
        return encode_volume_as_frames(volume, options)
    if is_loadable and _is_smaller_as_frames(volume, options):
        return encode_volume_as_frames(volume, options)
    return VolumeEncoder(volume, options).encode()


def _encode_at_target(image: EncoderInput | Volume | FrameSequence, options: EncodeOptions) -> bytes:
    if options.chunks is not None and (_needs_image_layout(options) or isinstance(image, FrameSequence)):
        raise ValueError(
            OptionMessage(t"{Option('chunks')} is for arrays that are exact or have a target on their error or size")
        )
    try:
        if isinstance(image, FrameSequence):
            return encode_sequence(image, options)
        if isinstance(image, Volume):
            return _encode_volume(image, options)
        return encode_raster(image, options)
    except SvdiError as error:  # a header refuses what no file may hold
        raise ValueError(*error.args) from None


def encode_image(image: EncoderInput | Volume | FrameSequence, options: EncodeOptions) -> bytes:
    """Apply the defaults if `options` has no target, and encode."""
    content: ImageData = image.raster if isinstance(image, EncoderInput) else image
    options, size_cap = resolve_defaults(content, options)
    data = _encode_at_target(image, options)
    if options.size is not None and len(data) > options.size:
        raise ValueError(f"nothing fits in {options.size:,} bytes: the smallest file has {len(data):,}")
    if size_cap is not None and len(data) > size_cap:
        return min(data, _encode_at_target(image, options.replace_target(size=size_cap)), key=len)
    return data
