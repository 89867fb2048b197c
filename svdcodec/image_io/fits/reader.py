"""Reading a FITS file. Tables and other header-data units (HDUs) that are not images are kept as bytes."""

import math
import os
import warnings
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.fits.cards import parse_numbers
from svdcodec.image_io.fits.scaling import Scaling, parse_scaling
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, UnsupportedImageError

MAX_TABLE_BYTES = 1 << 26
_EXTENSION_SIGNATURE = b"XTENSION"
_AXES = "abdefghijklmnopqruvwtzyx"


def read(source: InputFile) -> ImageData:
    fits = require_extra("astropy.io.fits", "fits")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # astropy warns of every card that departs from the standard
        hdus = fits.open(source.stream, do_not_scale_image_data=True, lazy_load_hdus=False)
        file_size = source.stream.seek(0, os.SEEK_END)
        _check_completeness(hdus[-1], source.stream, file_size, fits)
        image_hdus = [hdu for hdu in hdus if _is_image(hdu, fits)]
        if not image_hdus:
            raise UnsupportedImageError("the FITS file has no image of 2 or more axes; tables alone are not supported")
        extents = [hdu.fileinfo() for hdu in image_hdus]
        ends = [extent["hdrLoc"] for extent in extents[1:]] + [file_size]
        images = [_read_hdu(hdu, source.stream, end, fits) for hdu, end in zip(image_hdus, ends, strict=True)]
    images[0].metadata.update(_read_other_units(source.stream, 0, extents[0]["hdrLoc"], "fits_prefix"))
    return select_frame(images[0] if len(images) == 1 else _split_into_frames(images), source.frame)


def _check_completeness(last_hdu: Any, stream: BinaryIO, file_size: int, fits: Any) -> None:
    """astropy only warns of a file that is cut short. Some programs omit the last block's padding."""
    extent = last_hdu.fileinfo()
    data_size = extent["datSpan"] if isinstance(last_hdu, fits.CompImageHDU) else last_hdu.size
    stream.seek(extent["datLoc"] + extent["datSpan"])
    if extent["datLoc"] + data_size > file_size or stream.read(len(_EXTENSION_SIGNATURE)) == _EXTENSION_SIGNATURE:
        raise OSError("the FITS file is truncated or corrupt: its last header-data unit is incomplete")


def _is_image(hdu: Any, fits: Any) -> bool:
    is_image_type = isinstance(hdu, fits.PrimaryHDU | fits.ImageHDU) and not isinstance(hdu, fits.GroupsHDU)
    return is_image_type and 2 <= len(hdu.shape) <= len(_AXES) and math.prod(hdu.shape) > 0


def _read_hdu(hdu: Any, stream: BinaryIO, end_offset: int, fits: Any) -> Raster | Volume:
    """`end_offset` is where the next image starts."""
    extent = hdu.fileinfo()
    if isinstance(hdu, fits.CompImageHDU):
        header = hdu.header.tostring().encode("latin-1")
    else:
        stream.seek(extent["hdrLoc"])
        header = stream.read(extent["datLoc"] - extent["hdrLoc"])
    metadata: Metadata = {"fits_header": header}
    metadata |= _read_other_units(stream, extent["datLoc"] + extent["datSpan"], end_offset, "fits_trailer")
    scaling = parse_scaling(parse_numbers(header))
    stored = hdu.data
    dtype = _choose_dtype(stored, scaling)
    samples = lazy_arrays.ComputedArray(stored.shape, dtype, lambda key: scaling.decode(stored[key], dtype))
    if stored.ndim == 2 and dtype.name not in ("int64", "uint64"):
        return Raster(samples[...], "grey" if dtype.name in ("uint8", "uint16") else "bands", metadata=metadata)
    is_large = lazy_arrays.count_bytes(samples) > lazy_arrays.MAX_BLOCK_BYTES
    return Volume(samples if is_large else samples[...], _AXES[-stored.ndim :], metadata=metadata)


def _choose_dtype(stored: Array, scaling: Scaling) -> np.dtype:
    """Return astropy's type, or a wider one if that would merge stored numbers."""
    if scaling.value_dtype.kind != "f" or scaling == Scaling(scaling.bitpix):
        return scaling.value_dtype
    for dtype in (scaling.value_dtype, np.dtype(np.float64)):
        blocks = lazy_arrays.iter_blocks(stored)
        if all(np.array_equal(scaling.encode(scaling.decode(block, dtype)), block, equal_nan=True) for block in blocks):
            return dtype
    raise UnsupportedImageError(
        f"float64 cannot hold FITS samples with BITPIX={scaling.bitpix}, BSCALE={scaling.scale}, "
        f"BZERO={scaling.zero} and BLANK={scaling.blank} exactly"
    )


def _read_other_units(stream: BinaryIO, start: int, end: int, key: str) -> Metadata:
    if end - start > MAX_TABLE_BYTES:
        raise UnsupportedImageError(
            f"the FITS file has {end - start:,} bytes of tables; the limit is {MAX_TABLE_BYTES:,}"
        )
    stream.seek(start)
    return {key: stream.read(end - start)} if end > start else {}


def _split_into_frames(images: list[Raster | Volume]) -> FrameSequence:
    """Each plane is a frame, and an image's first plane has its header."""
    if wide_dtypes := {image.samples.dtype.name for image in images} & {"int64", "uint64"}:
        raise UnsupportedImageError(f"a FITS image of {wide_dtypes.pop()} is not supported beside other images")
    planes = [(image, index) for image in images for index in range(math.prod(image.samples.shape[:-2]))]

    def read_frame(frame_index: int) -> Raster:
        image, plane_index = planes[frame_index]
        frame = select_frame(image, plane_index)
        assert isinstance(frame, Raster)
        return replace(frame, metadata={}) if plane_index else frame

    return FrameSequence(lazy_arrays.LazyList(len(planes), read_frame))
