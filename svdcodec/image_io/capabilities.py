"""What a picture format can hold, and the conversion of an image to that, which also tells what is lost."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster, expand_raster, get_transparency
from svdcodec.base.text import format_count
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.format.metadata_keys.pictures import PICTURE_KEYS
from svdcodec.format.metadata_keys.rasters import is_georeferenced
from svdcodec.image_io import gdal_xml
from svdcodec.image_io.colour_space import translate_colour_space
from svdcodec.image_io.exif import move_text_to_exif
from svdcodec.image_io.frames import count_planes, select_frame
from svdcodec.image_io.interface import Losses, ObstacleError
from svdcodec.image_io.orientation import apply_orientation
from svdcodec.image_io.sample_conversion import (
    DEPTH_KEYS,
    add_alpha,
    expand_grey,
    get_peak,
    has_intensities,
    invert_min_is_white,
    remove_keys,
    scale_to_depth,
)

PHOTO_KEYS = ("icc_profile", "exif", "xmp")

_DEFAULT_DURATION = 100.0
_GDAL_KEYS = ("gdal_metadata", "sidecars")
_ANIMATION_KEYS = ("duration", "loop", "default_image")
_UNREPORTED_KEYS = (
    "palette",
    "transparency",
    "png_bit_depth",
    "significant_bits",
    "bit_depth",
    "icc_profile_name",
    *_ANIMATION_KEYS,
)
"""The converted samples hold them, or they describe only how the source was stored."""


class Picture(NamedTuple):
    """An image in a form that a format holds."""

    frames: list[Raster]
    """One, unless it is an animation. Their sizes, types and channels are equal."""
    metadata: Metadata
    """Of the first frame and the sequence, with only the keys that the format carries."""
    dropped_keys: tuple[str, ...]

    @property
    def durations(self) -> list[float]:
        """In milliseconds."""
        return [frame.metadata.get("duration", _DEFAULT_DURATION) for frame in self.frames]


@dataclass(frozen=True, slots=True)
class Capabilities:
    modes: str
    """The `get_mode_name` values that it holds, separated by spaces."""
    keys: tuple[str, ...] = ()
    """The metadata that it carries. Without "exif", the orientation is applied to the samples."""
    max_side: int = 2**31 - 1
    has_animation: bool = False
    deep_bit_depths: tuple[int, ...] = (16,)
    """The depths of its uint16 samples. They do not apply if it carries "bit_depth" or "max_value"."""
    holds_raster: Callable[[Raster], bool] | None = None
    """Accepts samples beyond `modes`."""

    def find_losses(self, image: ImageData) -> Losses:
        """Convert one pixel of each frame, so that this cannot disagree with `convert`."""
        try:
            frames = self._list_frames(image)
            pixels = [replace(frame, samples=np.zeros_like(frame.samples[:1, :1])) for frame in frames]
            return Losses(dropped_keys=self._convert_frames(pixels).dropped_keys)
        except ObstacleError as error:
            return Losses(obstacle=str(error))

    def convert(self, image: ImageData) -> Picture:
        return self._convert_frames(self._list_frames(image))

    def _list_frames(self, image: ImageData) -> list[Raster]:
        if isinstance(image, Volume):
            if count_planes(image) > 1:
                raise ObstacleError(f"{format_count(count_planes(image), 'plane')} (axes {image.axes})")
            image = select_frame(image, 0)
        if isinstance(image, FrameSequence):
            if len(image.frames) > 1 and not self.has_animation:
                raise ObstacleError(format_count(len(image.frames), "frame"))
            frames = [replace(frame, metadata=image.metadata | frame.metadata) for frame in image.frames]
        else:
            assert isinstance(image, Raster)
            frames = [image]
        height, width = frames[0].samples.shape[:2]
        if any(frame.samples.shape[:2] != (height, width) for frame in frames):
            raise ObstacleError("frames of different sizes")
        if max(height, width) > self.max_side:
            raise ObstacleError(f"size, {width}x{height}")
        return frames

    def _convert_frames(self, frames: list[Raster]) -> Picture:
        dropped_keys = set()
        if len(frames) > 1 and "default_image" in frames[0].metadata and "default_image" not in self.keys:
            frames = frames[1:]
            dropped_keys.add("default_image")
        if len(frames) > 1:
            frames = _unify_frames(frames)
        frames = [self._convert_raster(frame) for frame in frames]
        metadata = frames[0].metadata
        for frame in frames:
            dropped_keys |= {
                key
                for key, value in frame.metadata.items()
                if key not in _UNREPORTED_KEYS and (key not in self.keys or value != metadata.get(key))
            }
        if "icc_profile" in dropped_keys:
            raise ObstacleError("frames with different colour profiles")
        carried_keys = (*self.keys, "loop", "palette")
        carried = {key: value for key, value in metadata.items() if key in carried_keys}
        return Picture(frames, carried, tuple(sorted(dropped_keys)))

    def _convert_raster(self, raster: Raster) -> Raster:
        _check_no_measurement_metadata(raster)
        raster = self._convert_samples(raster)
        metadata = translate_colour_space(raster.metadata, self.keys, is_grey=raster.colour == "grey")
        if len(set(metadata.get("aspect", ()))) == 1 and "aspect" not in self.keys:
            metadata = remove_keys(metadata, "aspect")
        raster = replace(raster, metadata=metadata)
        if raster.colour == "grey" and not self._holds(raster):
            raster = self._convert_grey_to_rgb(raster)
        if not self._holds(raster):
            raise ObstacleError(_describe_samples(raster))
        if "exif" not in self.keys:
            return apply_orientation(raster)
        return raster if "text" in self.keys else replace(raster, metadata=move_text_to_exif(raster.metadata))

    def _convert_samples(self, raster: Raster) -> Raster:
        if raster.colour == "bands" and raster.channels == 1 + raster.alpha and has_intensities(raster):
            raster = replace(raster, colour="grey")
        if raster.channels == 1:
            raster = replace(raster, samples=raster.samples.reshape(raster.samples.shape[:2]))
        raster = invert_min_is_white(raster)
        if raster.colour == "palette" or raster.samples.dtype == bool:
            raster = replace(raster, metadata=remove_keys(raster.metadata, *DEPTH_KEYS))
        elif has_intensities(raster):
            raster = self._convert_depth(raster)
        for key in ("associated_alpha", "min_is_white"):
            if key in raster.metadata:
                raise ObstacleError(key.replace("_", " "))
        has_unheld_key = get_transparency(raster) is not None and "transparency" not in self.keys
        return expand_raster(raster) if has_unheld_key or not self._holds(raster) else raster

    def _convert_depth(self, raster: Raster) -> Raster:
        peak = get_peak(raster)
        bit_depth = peak.bit_length()
        if "max_value" in self.keys:
            return replace(raster, metadata=remove_keys(raster.metadata, *DEPTH_KEYS) | {"max_value": peak})
        if "bit_depth" in self.keys:
            return scale_to_depth(raster, bit_depth)
        significant_bits = max(raster.metadata.get("significant_bits", b""), default=bit_depth)
        depths = (8,) if raster.samples.dtype == np.uint8 else self.deep_bit_depths
        depth = next((depth for depth in depths if depth >= min(significant_bits, bit_depth)), None)
        if depth is None:
            raise ObstacleError(_describe_samples(raster))
        if depth > bit_depth and peak == 2**bit_depth - 1:
            significant = {"significant_bits": bytes([bit_depth] * raster.channels)}
            raster = replace(raster, metadata=raster.metadata | significant)
        return scale_to_depth(raster, depth)

    def _convert_grey_to_rgb(self, raster: Raster) -> Raster:
        expanded = expand_grey(raster)
        if not self._holds(expanded):
            return raster
        if "icc_profile" in raster.metadata:
            raise ObstacleError(f"{_describe_samples(raster)} and its profile")
        return expanded

    def _holds(self, raster: Raster) -> bool:
        return get_mode_name(raster) in self.modes.split() or bool(self.holds_raster and self.holds_raster(raster))


def get_mode_name(raster: Raster) -> str:
    """Return a Pillow mode, with "16" after it for 16-bit pictures; else the type and band count, as "float32x3"."""
    dtype = raster.samples.dtype
    colour_channel_count = {"grey": 1, "rgb": 3}.get(raster.colour)
    if dtype == np.uint16 and raster.channels - raster.alpha == colour_channel_count:
        return f"{'RGB' if raster.colour == 'rgb' else 'L'}{'A' * raster.alpha}16"
    if raster.mode and dtype in (bool, np.uint8):
        return raster.mode
    return f"{dtype.name}x{raster.channels}"


def _check_no_measurement_metadata(raster: Raster) -> None:
    if is_georeferenced(raster.metadata):
        raise ObstacleError("georeferencing")
    if raster.nodata is not None and not math.isnan(raster.nodata):
        raise ObstacleError(f"nodata value, {raster.nodata}")
    gdal_documents = [
        raster.metadata.get("gdal_metadata", b""),
        raster.metadata.get("sidecars", {}).get(".aux.xml", b""),
    ]
    if any(map(gdal_xml.defines_sample_meaning, gdal_documents)):
        raise ObstacleError("GDAL scale, offset, nodata values or classes")
    for key in raster.metadata:
        if key in KEYS and key not in PICTURE_KEYS and key not in _GDAL_KEYS and KEYS[key].role:
            raise ObstacleError(key.replace("_", " "))


def _unify_frames(frames: list[Raster]) -> list[Raster]:
    """Give all frames the same channels, without a palette or colour key."""
    frames = [expand_raster(frame) for frame in frames]
    if any(frame.colour == "rgb" for frame in frames):
        frames = [expand_grey(frame) if frame.colour == "grey" else frame for frame in frames]
    if any(frame.alpha for frame in frames) and all(map(has_intensities, frames)):
        frames = [frame if frame.alpha else add_alpha(frame) for frame in frames]
    if len(set(map(get_mode_name, frames))) > 1:
        raise ObstacleError("frames of different sample types")
    return frames


def _describe_samples(raster: Raster) -> str:
    alpha = " with alpha" * raster.alpha
    if raster.colour == "bands" or not has_intensities(raster):
        return f"{format_count(raster.channels, 'band')} of {raster.samples.dtype}{alpha}"
    colour = {"grey": "grey", "ycbcr": "YCbCr"}.get(raster.colour, raster.colour.upper())
    return f"{get_peak(raster).bit_length()}-bit {colour}{alpha}"
