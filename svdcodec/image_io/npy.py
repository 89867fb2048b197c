"""NumPy's .npy files. They have no metadata, so a sidecar holds the nodata value and the bit depth."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import RASTER_DTYPE_CODES, Raster, create_raster, get_dtype_code
from svdcodec.format.axes import resolve_axes
from svdcodec.format.metadata_keys.pictures import SAMPLE_MEANING_KEYS
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.array_losses import apply_display_metadata, find_array_losses, has_nodata_value
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, Losses, Sidecars, UnsupportedImageError, WriteOptions
from svdcodec.image_io.sample_conversion import invert_min_is_white
lazy from svdcodec.image_io import gdal_xml
lazy from svdcodec.image_io.tiff.nodata import format_nodata


def read(source: InputFile) -> ImageData:
    try:
        if source.path and source.path.stat().st_size > lazy_arrays.MAX_BLOCK_BYTES:
            array = np.load(source.path, mmap_mode="r", allow_pickle=False)
            end_offset = array.offset + array.nbytes
        else:
            array = np.load(source.stream, allow_pickle=False)
            end_offset = source.stream.tell()
    except ValueError as error:
        raise OSError(f"the .npy file is truncated, corrupt or pickled: {error}") from error
    if extra_size := source.stream.seek(0, 2) - end_offset:
        raise UnsupportedImageError(f"the .npy file has {extra_size:,} bytes after its array, perhaps further arrays")
    return select_frame(_wrap_array(array), source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    parts = _list_described_parts(image)
    if len({(part.samples.shape, part.samples.dtype, part.colour, part.alpha) for part in parts}) > 1:
        return Losses("frames of different sizes or types")
    if len({tuple(_describe_samples(part).items()) for part in parts}) > 1:
        return Losses("frames of different bit depths or nodata values")
    return find_array_losses(image, SAMPLE_MEANING_KEYS)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> Sidecars:
    parts = _list_described_parts(image)
    first = parts[0]
    if isinstance(first, Volume):
        blocks = lazy_arrays.iter_blocks(first.samples, min_ndim=int(first.alpha))
        _write_blocks(file, first.samples.shape, first.samples.dtype, (_invert_block(first, block) for block in blocks))
    elif isinstance(image, FrameSequence):
        samples = _convert_raster(first)
        _write_blocks(file, (len(parts), *samples.shape), samples.dtype, map(_convert_raster, parts))
    else:
        samples = _convert_raster(first)
        _write_blocks(file, samples.shape, samples.dtype, lazy_arrays.iter_blocks(samples))
    items = _describe_samples(first)
    return {".aux.xml": gdal_xml.serialize_sample_items(items)} if items else {}


def list_sidecar_keys(image: ImageData) -> tuple[str, ...]:
    """Return the names of what `write` puts in the sidecar."""
    return tuple(_describe_samples(_list_described_parts(image)[0]))


def _list_described_parts(image: ImageData) -> Sequence[Any]:
    """Return the Volume, the Raster, or each frame with its sequence's metadata."""
    if isinstance(image, FrameSequence):
        return lazy_arrays.LazyList(len(image.frames), lambda index: select_frame(image, index))
    return [image]


def _is_inverted(part: Raster | Volume) -> bool:
    """Signed and floating-point samples have no white level to subtract them from."""
    has_inner_alpha = isinstance(part, Volume) and part.alpha and part.axes[-1].lower() not in "cs"
    return "min_is_white" in part.metadata and part.samples.dtype.char in "?BH" and not has_inner_alpha


def _invert_block(part: Raster | Volume, block: Array) -> Array:
    if not _is_inverted(part):
        return block
    return invert_min_is_white(Raster(block, part.colour, part.alpha, part.metadata)).samples


def _convert_raster(raster: Raster) -> Array:
    raster = apply_display_metadata(raster)
    return _invert_block(raster, raster.samples)


def _describe_samples(part: Raster | Volume) -> dict[str, str]:
    """Return what the written values cannot say for themselves, as text."""
    if isinstance(part, Raster):
        part = apply_display_metadata(replace(part, samples=part.samples[:1, :1]))
    items = {key: str(part.metadata[key]) for key in SAMPLE_MEANING_KEYS if key in part.metadata}
    if _is_inverted(part):
        del items["min_is_white"]
    nodata = cast_to_sample(part.nodata, part.samples.dtype) if has_nodata_value(part) else None
    if nodata is not None:
        items["nodata"] = format_nodata(_invert_block(part, np.full((1, 1, 2), nodata))[0, 0, 0]).decode()
    return items


def _wrap_array(array: Array) -> Raster | Volume:
    """The array means what it would as an argument of `encode`."""
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG" or array.size == 0 or array.ndim == 0:
        raise UnsupportedImageError(f"an array with dtype={array.dtype} and shape={array.shape} is not an image")
    needs_large_copy = isinstance(array, np.memmap) and not (array.flags.c_contiguous and array.dtype.isnative)
    is_raster_dtype = get_dtype_code(array.dtype) in RASTER_DTYPE_CODES
    if array.ndim in (2, 3) and is_raster_dtype and not needs_large_copy:
        raster = create_raster(array)
        return replace(raster, samples=array) if isinstance(array, np.memmap) else raster
    return Volume(array, resolve_axes(array.shape, None))


def _write_blocks(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Array]) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": tuple(map(int, shape))}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks:
        file.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)
