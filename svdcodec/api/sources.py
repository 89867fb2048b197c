"""Reading the file behind a Pillow image, be it .svdi or another format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from svdcodec.api.jpeg import read_source_image, read_stored_source
from svdcodec.base.image_data import FrameSequence, ImageData
from svdcodec.base.raster import Raster
from svdcodec.format.container import SIGNATURE, open_svdi
from svdcodec.ndarray.frames import open_frames
lazy from svdcodec.image_io.reading import read_image
lazy from svdcodec.ndarray.image import decode_image

_UNLIMITED_PIXELS = 1 << 62  # Pillow has checked the size against its own limit


def read_source(source: Path | bytes, frame: int | None) -> ImageData:
    """Read a file or one of its frames. Of .svdi files, only a lossy 8-bit one counts as a picture."""
    if not _read_prefix(source).startswith(SIGNATURE):
        return read_image(source, frame, counts_ifds=True)
    with open_svdi(source) as file:
        if file.header.layout == "jpeg":
            raster = read_source_image(read_stored_source(source, _UNLIMITED_PIXELS), 0)
            assert isinstance(raster, Raster)
            return replace(raster, is_picture=False)
        reader = open_frames(file, max_pixels=_UNLIMITED_PIXELS)
        image = decode_image(file, max_pixels=_UNLIMITED_PIXELS) if frame is None else reader.decode_frame(frame)
        if file.header.fidelity != "lossy":
            return image
        frame_size = (len(source) if isinstance(source, bytes) else source.stat().st_size) // len(reader)
    if isinstance(image, FrameSequence):
        return replace(image, frames=[_mark_lossy(raster, frame_size) for raster in image.frames])
    return _mark_lossy(image, frame_size) if isinstance(image, Raster) else image


def _read_prefix(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    with open(source, "rb") as file:
        return file.read(len(SIGNATURE))


def _mark_lossy(raster: Raster, size: int) -> Raster:
    return replace(raster, is_picture=True, lossy_source_size=size) if raster.samples.dtype == np.uint8 else raster
