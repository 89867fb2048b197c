"""Loading and classifying the images to measure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from svdcodec import image_io
from svdcodec.analysis.classify import is_photographic
from svdcodec.base.arrays import Array
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.base.text import escape_control_characters
from svdcodec.bench.config import BenchmarkConfig, ImageKind
from svdcodec.format.axes import resolve_axes
from svdcodec.format.metadata_keys.rasters import is_georeferenced
from svdcodec.image_io.pillow_images import from_memory, to_pillow

MIN_LOSSY_SIDE = 32
"""The perceptual metrics need this many pixels for their windows."""


@dataclass(frozen=True, slots=True)
class BenchmarkImage:
    name: str
    kind: ImageKind
    data: ImageData
    """What svdcodec encodes. It has no metadata, which would count against the codecs that keep it."""
    samples: Array
    """What a decoder should return: colours for a palette image, and the first frame of an animation."""
    path: Path | None = None
    """The source file, unless the image is a crop of it."""

    @property
    def raster(self) -> Raster:
        if not isinstance(self.data, Raster):
            raise ValueError(f"{self.name} is not a single image")
        return self.data

    @property
    def pixel_count(self) -> int:
        """Of all planes or frames."""
        if isinstance(self.data, Volume):
            return self.samples.size
        rasters = self.data.frames if isinstance(self.data, FrameSequence) else [self.data]
        return sum(raster.samples.size // raster.channels for raster in rasters)


def find_images(inputs: Sequence[Path]) -> Iterator[Path]:
    """Yield each file of `inputs`, and the image files under each directory."""
    for path in inputs:
        if path.is_dir():
            yield from filter(image_io.is_image_file, image_io.walk_files(path))
        else:
            yield path


def load_image(path: Path, config: BenchmarkConfig) -> BenchmarkImage:
    data = image_io.read_image(path)
    if config.axes and path.suffix.lower() == ".npy" and not isinstance(data, FrameSequence):
        data = Volume(data.samples, resolve_axes(tuple(data.samples.shape), config.axes))
    cropped = _crop_centre(data, config.crop_size) if config.crop_size else data
    image = prepare_image(escape_control_characters(path.name), cropped, config.kind)
    return replace(image, path=path) if cropped is data else image


def _crop_centre(data: ImageData, crop_size: int) -> ImageData:
    """Return `data` itself if it is an animation, or no larger than the crop."""
    if isinstance(data, FrameSequence):
        return data
    axes = data.axes.lower() if isinstance(data, Volume) else "yx"
    slices = []
    for axis, length in zip(axes, data.samples.shape, strict=False):
        start = (length - crop_size) // 2
        slices.append(slice(start, start + crop_size) if axis in "yx" and length > crop_size else slice(None))
    if all(axis_slice == slice(None) for axis_slice in slices):
        return data
    return replace(data, samples=np.array(data.samples[tuple(slices)]))


def prepare_image(name: str, data: ImageData, kind: ImageKind | None = None) -> BenchmarkImage:
    """Classify an image, unless `kind` is given, and convert it to what its peers accept."""
    if isinstance(data, FrameSequence):
        return BenchmarkImage(name, "animations", data, data.frames[0].samples)
    if isinstance(data, Volume):
        samples = _widen_bool(np.asarray(data.samples[...]))
        return BenchmarkImage(name, "volumes", Volume(samples, data.axes, nodata=data.nodata), samples)
    if kind == "measurements" or not _is_picture(data):
        samples = _widen_bool(data.samples)
        # The peers have no alpha, so it is an ordinary band for svdcodec too.
        colour = "bands" if data.alpha or data.colour == "palette" else data.colour
        return BenchmarkImage(name, "measurements", Raster(samples, colour, nodata=data.nodata), samples)
    raster = _convert_to_common_mode(data)
    kind = kind or ("photos" if _is_opaque_photo(raster) else "graphics")
    if kind == "photos":
        raster = _convert_mode(expand_raster(raster), "L" if raster.colour == "grey" else "RGB")
    return BenchmarkImage(name, kind, raster, expand_raster(raster).samples)


def _widen_bool(samples: Array) -> Array:
    return samples.astype(np.uint8 if samples.dtype == bool else samples.dtype.newbyteorder("="), copy=False)


def _is_picture(raster: Raster) -> bool:
    if raster.samples.dtype not in (np.uint8, bool) or raster.colour == "bands":
        return False
    return raster.nodata is None and not is_georeferenced(raster.metadata)


def _is_opaque_photo(raster: Raster) -> bool:
    return raster.mode in ("L", "RGB") and min(raster.samples.shape[:2]) >= MIN_LOSSY_SIDE and is_photographic(raster)


def _convert_to_common_mode(raster: Raster) -> Raster:
    """Return grey, RGB or palette pixels, which every peer accepts, with alpha only if it is used."""
    if raster.colour == "palette" and not raster.alpha:
        metadata = {key: value for key, value in raster.metadata.items() if key in ("palette", "transparency")}
        return Raster(raster.samples, "palette", metadata=metadata)
    if raster.samples.dtype == bool:
        return Raster(raster.samples, "grey")
    raster = expand_raster(raster)
    mode = "L" if raster.colour == "grey" else "RGB"
    if raster.alpha and raster.samples[..., -1].min() < 255:
        mode += "A"
    return _convert_mode(raster, mode)


def _convert_mode(raster: Raster, mode: str) -> Raster:
    return replace(from_memory(to_pillow(raster).convert(mode)), metadata={})
