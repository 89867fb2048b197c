"""The image under inspection, and what is computed from it, each thing once."""

import io
import math
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from svdcodec import image_io
from svdcodec.analysis.source import SourceImage
from svdcodec.analysis.svd import compute_truncated_svd
from svdcodec.api.array_inputs import AnyInput, prepare_any_input
from svdcodec.api.codec import decode, encode
from svdcodec.api.info import Info, info
from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.decoder.downsample import downsample_raster
from svdcodec.encoder.input import EncoderInput
from svdcodec.format.container import SIGNATURE, SvdiFile
from svdcodec.image_io.frames import count_planes, select_frame
from svdcodec.image_io.orientation import apply_orientation, get_shown_shape
from svdcodec.image_io.sample_conversion import convert_for_display
from svdcodec.ndarray.image import decode_image

MAX_SAMPLE_COUNT = 9_000_000
"""A larger image is downsampled first, since each rank shown takes a real encode."""
SWEEP_RANKS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200)
_LEADING_TRIPLET_COUNT = 24
_MIN_RELATIVE_SIGMA = 1e-5

type ImageSource = AnyInput | bytes | str | os.PathLike[str]
type AnalysisInput = ImageSource | ImageAnalysis


class RankPoint(NamedTuple):
    """A real file, made with `encode(rank=)`."""

    rank: int
    value_count: int
    """k(m + n + 1) for each channel."""
    size: int
    psnr: float
    samples: Array


class UnitTriplets(NamedTuple):
    sigma: Array
    """[rank], over the first σ."""
    ut: Array
    """[rank, height], with rows of norm 1."""
    vt: Array
    """[rank, width], with rows of norm 1."""


class ImageAnalysis:
    """An array, a Pillow image, or the path or bytes of an image file.

    Of a stack or an animation it analyses one frame: by default a stack's middle plane, or the first frame.
    """

    def __init__(
        self,
        image: ImageSource,
        *,
        frame: int | None = None,
        axes: str | None = None,
        channel_axis: int = -1,
        nodata: float | None = None,
    ) -> None:
        source = Path(image) if isinstance(image, str | os.PathLike) else image
        self.svdi_data = _read_svdi_data(source)
        """The bytes of the file, if it is an .svdi file."""
        self.image = self._load_image(source, axes, channel_axis, nodata)
        planes = _ensure_plane_axes(self.image)
        self.frame_count = _count_frames(planes)
        default_frame = self.frame_count // 2 if isinstance(self.image, Volume) else 0
        self.frame = default_frame if frame is None else frame
        original = select_frame(planes, self.frame)
        assert isinstance(original, Raster)
        self.original = original
        self.shown_shape = get_shown_shape(original)
        """The original's (height, width) after its orientation is applied."""

        raster = _convert_to_real_bands(original)
        pixel_count = math.prod(self.shown_shape)
        self.reduction = math.ceil(math.sqrt(pixel_count * max(raster.channels, 3) / MAX_SAMPLE_COUNT))
        if self.reduction > 1:
            raster = downsample_raster(raster, self.reduction)
        self.raster = replace(apply_orientation(raster), metadata={})
        """What is factorized: [row, column, channel] as shown, with a palette expanded."""
        bands = self.raster.samples[..., : raster.channels - raster.alpha]
        self.source = SourceImage(bands, cast_to_sample(raster.nodata, bands.dtype))

    def _load_image(
        self, source: AnyInput | Path | bytes, axes: str | None, channel_axis: int, nodata: float | None
    ) -> ImageData:
        if isinstance(source, Path | bytes):
            if self.svdi_data is None:
                source = image_io.read_image(source)
            else:
                source = decode_image(SvdiFile(io.BytesIO(self.svdi_data)), partial=True)
            if (axes or channel_axis != -1) and not isinstance(source, FrameSequence):
                source = source.samples
        prepared = prepare_any_input(source, axes, channel_axis, nodata, metadata=None, as_picture=False)
        return prepared.raster if isinstance(prepared, EncoderInput) else prepared

    @cached_property
    def file_info(self) -> Info | None:
        return None if self.svdi_data is None else info(self.svdi_data)

    @cached_property
    def sigma(self) -> Array:
        """[channel, rank]: the singular values of each mean-centred channel."""
        planes = (self.source.inpainted[..., band].astype(float) for band in range(self.source.bands))
        return np.array([np.linalg.svdvals(plane - plane.mean()) for plane in planes])

    def compute_cumulative_fractions(self, power: int) -> Array:
        """Return the fraction of all channels' Σ σ ** `power` that each rank holds, from rank 1."""
        sums = ((self.sigma / (self.sigma.max() or 1)) ** power).sum(0).cumsum()
        return sums / sums[-1] if sums[-1] else np.ones_like(sums)

    def find_rank(self, fraction: float, power: int) -> int:
        return int(np.searchsorted(self.compute_cumulative_fractions(power), fraction)) + 1

    @cached_property
    def leading_triplets(self) -> UnitTriplets:
        """Of the channels' average."""
        average = self.source.inpainted.mean(2, dtype=float)
        average -= average.mean()
        triplets = compute_truncated_svd(average / (abs(average).max() or 1)).truncate(_LEADING_TRIPLET_COUNT)
        sigma, left, right = triplets.truncate(int((triplets.sigma > triplets.sigma[0] * _MIN_RELATIVE_SIGMA).sum()))
        return UnitTriplets(sigma / sigma[:1], left / sigma[:, None], right / sigma[:, None])

    @cached_property
    def rank_sweep(self) -> list[RankPoint]:
        max_rank = min(self.source.height, self.source.width)
        return [self._encode_at_rank(rank) for rank in sorted({min(rank, max_rank) for rank in SWEEP_RANKS})]

    def _encode_at_rank(self, rank: int) -> RankPoint:
        source = self.source
        data = encode(self.raster, rank=rank)
        samples = decode(data)
        mask = source.find_mask(source.samples)
        is_valid = ... if mask is None else ~mask
        errors = np.subtract(samples[..., : source.bands][is_valid], source.samples[is_valid], dtype=float).ravel()
        rmse = math.sqrt(errors @ errors / max(errors.size, 1))
        psnr = 20 * math.log10((source.peak or 1) / rmse) if rmse else math.inf
        return RankPoint(rank, source.bands * rank * (source.height + source.width + 1), len(data), psnr, samples)


def analyse_image(image: AnalysisInput) -> ImageAnalysis:
    return image if isinstance(image, ImageAnalysis) else ImageAnalysis(image)


def _read_svdi_data(source: AnyInput | Path | bytes) -> bytes | None:
    if isinstance(source, Path):
        with open(source, "rb") as file:
            return SIGNATURE + file.read() if file.read(len(SIGNATURE)) == SIGNATURE else None
    return source if isinstance(source, bytes) and source.startswith(SIGNATURE) else None


def _ensure_plane_axes(image: ImageData) -> ImageData:
    """View an array that lacks a y or an x axis as planes of its last two axes, or as one row."""
    if not isinstance(image, Volume) or set("yx") <= set(image.axes.lower()):
        return image
    samples = np.atleast_2d(image.samples[...])
    return Volume(samples.reshape(-1, *samples.shape[-2:]), "zyx", metadata=image.metadata, nodata=image.nodata)


def _count_frames(image: ImageData) -> int:
    if isinstance(image, Volume):
        return count_planes(image)
    return len(image.frames) if isinstance(image, FrameSequence) else 1


def convert_to_real(samples: Array) -> Array:
    """Return native samples of a type that the plane layout takes: magnitudes of complex ones, and no bool."""
    if samples.dtype.kind == "c":
        return np.abs(samples)
    if samples.dtype.kind in "iu" and samples.itemsize == 8:
        return samples.astype(float)
    return samples.astype(np.uint8 if samples.dtype == bool else samples.dtype.newbyteorder("="), copy=False)


def _convert_to_real_bands(raster: Raster) -> Raster:
    raster = expand_raster(convert_for_display(raster))
    samples = convert_to_real(np.atleast_3d(raster.samples))
    return replace(raster, samples=samples, nodata=cast_to_sample(raster.nodata, samples.dtype))
