"""`svdi encode`, for one file."""

import io
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from svdcodec import image_io
from svdcodec.api.codec import encode
from svdcodec.api.info import info
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.options import TARGETS, EncodeOptions
from svdcodec.base.raster import Raster
from svdcodec.base.text import format_error
from svdcodec.cli import streams
from svdcodec.cli.conversion import SVDI_SUFFIX, ConversionResult, OutputMismatchError, get_fidelity, is_svdi_path
from svdcodec.cli.messages import UsageError
from svdcodec.cli.streams import Source
from svdcodec.errors import SvdiError
from svdcodec.format.container import SIGNATURE, SvdiFile
from svdcodec.format.jpeg_markers import JPEG_SIGNATURE
from svdcodec.ndarray.image import decode_image
lazy from svdcodec.api.jpeg import (
    JpegSource,
    encode_jpeg_source,
    read_jpeg_source,
    read_source_image,
    read_stored_source,
    strip_source,
)
lazy from svdcodec.cli.verification import verify_image

_ERROR_TARGETS = ("lossless", "max_error", "rmse", "psnr")
"""Any file that keeps one of these matches it, whatever its bytes."""


class _NpyArray(Volume):
    """A .npy file's array with what its sidecars say. The options, or else `encode`, decide its axes."""


def _read_svdi_image(source: Source, frame: int | None) -> ImageData:
    """By default an exact file stays exact, and a lossy picture is a lossy source like any other."""
    file = SvdiFile(io.BytesIO(streams.read_source_bytes(source)))
    if file.header.layout == "jpeg":
        return read_source_image(read_stored_source(source), frame)
    image = decode_image(file, frame=frame)
    if isinstance(image, Raster) and file.header.fidelity == "lossy":
        return replace(image, is_picture=True, lossy_source_size=file.size)
    return image


def _find_jpeg_source(source: Source) -> JpegSource | None:
    if streams.has_signature(source, SIGNATURE) and info(source).reversible:
        return read_stored_source(source)
    return read_jpeg_source(source) if streams.has_signature(source, JPEG_SIGNATURE) else None


class Encoding:
    command_name: Literal["encode", "decode"] = "encode"

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        if arguments.axes and arguments.frame is not None:
            raise UsageError("--frame cannot go with --axes: encode the whole array, and decode with --frame")
        self._keywords = {name: getattr(arguments, name) for name in (*TARGETS, "layout", "tune", "effort")}
        try:
            self._options = EncodeOptions(**self._keywords)  # validated once, instead of for each file
        except ValueError as error:
            raise UsageError(format_error(error)) from None

    def is_input_file(self, path: Path) -> bool:
        return not is_svdi_path(path) and image_io.is_image_file(path)

    def check_readable(self, path: Path) -> None:
        image_io.read_image(path, self.arguments.frame)

    def estimate_sample_bytes(self, path: Path) -> int:
        return image_io.estimate_sample_bytes(path)

    def choose_output_name(self, input_name: str, source: Source) -> str:
        return (input_name if self.arguments.keep_suffix else Path(input_name).stem) + SVDI_SUFFIX

    def convert(self, source: Source, output_path: Path, file: BinaryIO, thread_count: int) -> ConversionResult:
        image = self._read_source(source)
        data = self._encode_image(image, thread_count)
        file.write(data)
        if self.arguments.verify:
            streams.sync_file(file)
            file.seek(0)
            try:
                self._verify_output(image, file.read(), thread_count)
            except (OutputMismatchError, SvdiError) as error:
                raise ValueError(f"the output failed verification, and was not written: {error}") from error
        return ConversionResult(get_fidelity(info(data)))

    def check_existing_output(self, input_path: Path, output_path: Path, thread_count: int) -> None:
        image = self._read_source(input_path)
        try:
            if not isinstance(image, JpegSource) and self._options.target not in _ERROR_TARGETS:
                # A file does not record its quality or rank, so only encoding again can tell.
                data = self._encode_image(image, thread_count)
                if data != output_path.read_bytes() and not info(data).exact:
                    raise OutputMismatchError("it was encoded from other pixels or with other options")
                if info(data).exact and not info(output_path).exact:
                    raise OutputMismatchError("it is lossy, and the target is exact")
            self._verify_output(image, output_path, thread_count)
        except SvdiError as error:
            raise OutputMismatchError(str(error)) from error

    def _read_source(self, source: Source) -> ImageData | JpegSource:
        """Return an image, a .npy file's array, or a JPEG file that is to be reversible."""
        arguments = self.arguments
        if self._allows_reversible_jpeg() and (jpeg := _find_jpeg_source(source)):
            return strip_source(jpeg) if arguments.strip else jpeg
        read_image = _read_svdi_image if streams.has_signature(source, SIGNATURE) else image_io.read_image
        image = read_image(source, arguments.frame)
        if streams.has_signature(source, np.lib.format.MAGIC_PREFIX) and arguments.frame is None:
            assert not isinstance(image, FrameSequence)
            image = _NpyArray(image.samples, "", metadata=image.metadata, nodata=image.nodata)
        return image_io.strip_image(image) if arguments.strip else image

    def _allows_reversible_jpeg(self) -> bool:
        arguments = self.arguments
        if arguments.layout or arguments.frame is not None or arguments.nodata is not None:
            return False
        if arguments.axes or arguments.chunks or arguments.channel_axis != -1:
            return False  # `encode` judges these
        return self._options.target in (None, "lossless")

    def _encode_image(self, image: ImageData | JpegSource, thread_count: int) -> bytes:
        arguments = self.arguments
        if isinstance(image, JpegSource):
            return encode_jpeg_source(image, arguments.effort, thread_count)
        content: Any = image
        nodata: Any = arguments.nodata
        metadata = None
        if isinstance(image, _NpyArray):
            content = image.samples
            nodata = image.nodata if nodata is None else nodata
            metadata = image.metadata
        return encode(
            content,
            axes=arguments.axes,
            chunks=arguments.chunks,
            channel_axis=arguments.channel_axis,
            nodata=nodata,
            metadata=metadata,
            threads=thread_count,
            **self._keywords,
        )

    def _verify_output(self, image: ImageData | JpegSource, output: Source, thread_count: int) -> None:
        if not isinstance(image, JpegSource):
            verify_image(image, output, self._options, thread_count)
        elif not info(output).reversible:
            raise OutputMismatchError("it does not hold the JPEG's bytes")
        elif read_stored_source(output, threads=thread_count) != image:
            raise OutputMismatchError("it holds another JPEG, or other sidecars")
