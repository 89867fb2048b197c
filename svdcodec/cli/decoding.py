"""`svdi decode`, for one file."""

import io
import itertools
import math
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from svdcodec import image_io
from svdcodec.api.info import Info, info
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster, get_transparency
from svdcodec.cli.conversion import ConversionResult, OutputMismatchError, get_fidelity, is_svdi_path
from svdcodec.cli.messages import UsageError
from svdcodec.cli.streams import Source, is_stream
from svdcodec.decoder.options import REDUCTION_FACTORS
from svdcodec.encoder.input import EncoderInput
from svdcodec.format.container import SvdiFile, open_svdi
from svdcodec.image_io.metadata_edit import remove_source_details
from svdcodec.image_io.orientation import get_shown_shape
from svdcodec.ndarray.image import decode_image, read_outline
lazy from svdcodec.api.jpeg import read_source_image, read_stored_source, strip_source
lazy from svdcodec.image_io.npy import list_sidecar_keys
lazy from svdcodec.image_io.resizing import has_class_values
lazy from svdcodec.image_io.sidecars import create_sidecars

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
_TIFF_SUFFIXES = (".tif", ".tiff")
_PILLOW_SUFFIXES = (".webp", ".avif")
"""Their writers need four bytes a pixel."""
_MIN_OVERSAMPLING = 2
"""`--width` decodes at a reduced size that is still this many times the width, and resamples that."""


class Decoding:
    command_name: Literal["encode", "decode"] = "decode"

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        if arguments.format and not image_io.can_write(arguments.format):
            raise UsageError(f"cannot write {arguments.format} files: try png, tif, npy, jpg, webp or avif")

    def is_input_file(self, path: Path) -> bool:
        return is_svdi_path(path)

    def check_readable(self, path: Path) -> None:
        info(path)

    def estimate_sample_bytes(self, path: Path) -> int:
        file_info = info(path)
        return math.prod(file_info.shape) * file_info.dtype.itemsize

    def choose_output_name(self, input_name: str, source: Source) -> str:
        suffix = self.arguments.format or self._choose_default_suffix(source)
        stem = Path(input_name).stem
        # a.jpg.svdi becomes a.jpg, and a.ome.svdi becomes a.ome.tif.
        stem_suffix = Path(stem).suffix.lower()
        if stem.lower().endswith(suffix) or any(
            {stem_suffix, suffix} <= set(group) for group in (_JPEG_SUFFIXES, _TIFF_SUFFIXES)
        ):
            return stem
        return (Path(stem).stem if stem_suffix and suffix.startswith(f"{stem_suffix}.") else stem) + suffix

    def convert(self, source: Source, output_path: Path, file: BinaryIO, thread_count: int) -> ConversionResult:
        arguments = self.arguments
        file_info = info(source)
        suffix = arguments.format or image_io.get_suffix(output_path) or self._choose_default_suffix(source)
        if suffix in _JPEG_SUFFIXES and self._restores_jpeg(file_info):
            jpeg = read_stored_source(source, arguments.max_pixels, thread_count)
            jpeg = strip_source(jpeg) if arguments.strip else jpeg
            file.write(jpeg.data)
            return ConversionResult("reversible", sidecars=create_sidecars(jpeg.sidecar_metadata) or None)
        with open_svdi(source) as svdi_file:
            if file_info.reversible and not self._selects_part():
                jpeg = read_stored_source(source, arguments.max_pixels, thread_count)
                image = read_source_image(jpeg, arguments.frame)
            else:
                image = self._decode_image(svdi_file, suffix, thread_count)
            if arguments.strip:
                image = image_io.strip_image(image)
            if suffix == ".npy" and isinstance(image, Raster) and svdi_file.header.channel_axis < 2:
                image = EncoderInput(image, svdi_file.header.channel_axis).to_volume()
            written = image_io.write_image(
                image, file, suffix, quality=arguments.quality, background=arguments.background
            )
            if suffix == ".npy" and is_stream(output_path):  # a pipe has no sidecar, and takes the bare array
                return ConversionResult(get_fidelity(file_info), written.dropped_keys + list_sidecar_keys(image))
        return ConversionResult(get_fidelity(file_info), written.dropped_keys, written.sidecars)

    def check_existing_output(self, input_path: Path, output_path: Path, thread_count: int) -> None:
        expected = io.BytesIO()
        self.convert(input_path, output_path, expected, thread_count)
        if expected.getbuffer() != output_path.read_bytes():
            raise OutputMismatchError("it was not decoded from this file with these options")

    def _restores_jpeg(self, file_info: Info) -> bool:
        """Return whether the file is a reversible JPEG, and no option changes its pixels."""
        arguments = self.arguments
        is_unchanged = arguments.quality is None and arguments.frame is None and not self._selects_part()
        return file_info.reversible and is_unchanged

    def _selects_part(self) -> bool:
        arguments = self.arguments
        return bool(arguments.region or arguments.rank or arguments.bands or arguments.width or arguments.reduce > 1)

    def _choose_default_suffix(self, source: Source) -> str:
        arguments = self.arguments
        if self._restores_jpeg(info(source)):
            return ".jpg"
        with open_svdi(source) as file:
            outline = read_outline(file, arguments.frame)
            if arguments.quality is not None:
                return ".jpg" if self._is_opaque_still(outline) else ".webp"
            if arguments.bands and isinstance(outline, Raster):
                shape = (*outline.samples.shape[:2], len(arguments.bands))
                selected = replace(outline, samples=np.broadcast_to(np.zeros((), outline.samples.dtype), shape))
                outline = image_io.adjust_for_bands(selected, arguments.bands, outline.channels)
            return image_io.choose_default_suffix(outline)

    def _is_opaque_still(self, image: ImageData) -> bool:
        if not isinstance(image, Raster):
            return False
        return bool(self.arguments.background) or not (image.alpha or get_transparency(image) is not None)

    def _decode_image(self, file: SvdiFile, suffix: str, thread_count: int) -> ImageData:
        arguments = self.arguments
        reduce = self._choose_reduction(file)
        has_classes = file.header.is_single_image and has_class_values(read_outline(file, 0))
        image = decode_image(
            file,
            region=arguments.region,
            reduce=1 if has_classes else reduce,
            rank=arguments.rank,
            bands=arguments.bands,
            frame=arguments.frame,
            partial=arguments.partial,
            max_pixels=arguments.max_pixels,
            threads=thread_count,
            padded=suffix in _PILLOW_SUFFIXES or bool(arguments.width),
        )
        if has_classes and isinstance(image, Raster):
            image = replace(image, samples=image.samples[::reduce, ::reduce])
        if isinstance(image, Raster) and (image.colour, image.alpha, image.channels) == ("rgb", False, 4):
            image = replace(image, samples=image.samples[..., :3])  # Pillow shares the memory of such a view
        if self._selects_part():
            if isinstance(image, FrameSequence):
                outline = read_outline(file)
                assert isinstance(outline, FrameSequence)
                frames = map(self._adjust_image, image.frames, outline.frames, itertools.repeat(reduce))
                image = FrameSequence(list(frames), remove_source_details(image.metadata))
            elif isinstance(image, Volume):
                image = self._adjust_image(image, read_outline(file, 0), reduce)
            else:
                image = self._adjust_image(image, read_outline(file, arguments.frame or 0), reduce)
        return image

    def _choose_reduction(self, file: SvdiFile) -> int:
        """Return `--reduce` or, for `--width`, the largest factor that divides both sides and leaves enough pixels."""
        arguments = self.arguments
        if not arguments.width or arguments.reduce > 1 or arguments.region:
            return int(arguments.reduce)
        outline = read_outline(file, arguments.frame)
        if not isinstance(outline, Raster) or outline.colour == "bands" or outline.nodata is not None:
            return 1  # measurements are resampled without averaging
        divisor = math.gcd(*outline.samples.shape[:2])
        max_factor = get_shown_shape(outline)[1] / (_MIN_OVERSAMPLING * arguments.width)
        return max((factor for factor in REDUCTION_FACTORS if factor <= max_factor and not divisor % factor), default=1)

    def _adjust_image[T: (Raster, Volume)](self, image: T, source_plane: ImageData, reduce: int) -> T:
        """Make the metadata describe the decoded part of `source_plane`, and apply `--width`."""
        arguments = self.arguments
        assert isinstance(source_plane, Raster)
        height, width = source_plane.samples.shape[:2]
        image = image_io.adjust_for_region(image, (height, width), arguments.region, reduce)
        image = image_io.adjust_for_bands(image, arguments.bands, source_plane.channels)
        if not arguments.width:
            return image
        if isinstance(image, Volume):
            raise ValueError("--width is for pictures and animations: select one plane of the stack with --frame")
        if get_shown_shape(image)[1] <= arguments.width:
            return replace(image, metadata=remove_source_details(image.metadata))
        return image_io.resize_to_width(image, arguments.width)
