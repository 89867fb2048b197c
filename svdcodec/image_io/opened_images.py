"""A caller's Pillow image as a `Raster`: all that its file holds if it is unchanged, and else only what stays true."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster, get_transparency
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.format.metadata_keys.pictures import COLOUR_SPACE_KEYS, PICTURE_KEYS
from svdcodec.format.metadata_keys.rasters import GEOTIFF_KEYS
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.pillow_images import convert_info, from_memory, get_nodata
from svdcodec.image_io.source_tracking import SourceRecord, get_copy_origin, get_source_record
lazy from svdcodec.image_io.metadata_edit import remove_source_details, select_edited_metadata, strip_metadata
lazy from svdcodec.image_io.orientation import apply_orientation
lazy from svdcodec.image_io.validity_mask import pack_validity_mask, unpack_validity_mask

type SourceReader = Callable[[Path | bytes, int | None], ImageData]
"""Reads a file, or one of its frames."""

_UNLIMITED_SIZE = sys.maxsize
"""The `lossy_source_size` of pixels from a lossy file that have changed since."""
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF", "HEIF")
_MEASUREMENT_FORMATS = ("TIFF", "FITS")
_SHALLOW_ANIMATION_FORMATS = ("GIF", "WEBP", "FLI")
_VECTOR_FORMATS = ("EPS", "WMF")
_TIFF_SAMPLES_PER_PIXEL = 277
_TIFF_BITS_PER_SAMPLE = 258
_TIFF_MAP_TAGS = (33550, 33922, 34264, 34735, 42113)
_GRID_KEYS = ("validity_mask", *GEOTIFF_KEYS)
"""They stay true if Pillow scales or inverts the samples."""
_VALUE_KEYS = ("bit_depth", "max_value", "min_is_white", "gdal_metadata", "sidecars")
"""They describe the stored values."""
_REMEDY = "pass image.copy() to store only what Pillow holds"


def read_pillow_image(image: Image.Image, read_source: SourceReader) -> Raster:
    """Return the image's current frame."""
    if not isinstance(image, ImageFile.ImageFile):
        edited = _convert_edited(image)
        return replace(edited, metadata=edited.metadata | _read_copied_metadata(image, read_source))
    record = get_source_record(image)
    is_untouched = bool(image.tile) and not image.tell() and (image.size, image.mode) == (record.size, record.mode)
    if image.size != record.size and not image.tell():
        return _convert_edited(image, is_lossy=image.format in _LOSSY_FORMATS)
    source = record.find_source(getattr(image, "fp", None))
    # The reader of an animation would decode every frame, and Pillow holds all of this one.
    if source is None or (image.format in _SHALLOW_ANIMATION_FORMATS and getattr(image, "is_animated", False)):
        return _convert_unverifiable(image, record)
    stored = _read_stored_frame(image, image.format, image.tell(), source, read_source)
    if stored is None:
        return (
            _convert_unverifiable(image, record)
            if _has_pillow_pixels(image, source, image.tell())
            else _convert_edited(image)
        )
    if is_untouched or _has_stored_pixels(image, stored) or _has_pillow_pixels(image, source, image.tell()):
        return _apply_info_changes(stored, record, image)
    if stored.samples.itemsize > 1 and _has_byte_samples(image):
        raise ValueError(f"the image was changed after Pillow read only 8 bits of its samples: {_REMEDY}")
    edited = _convert_edited(image, is_lossy=stored.lossy_source_size is not None)
    # `info` lacks what a sidecar or a later page has.
    unexposed_keys = (key for key in COLOUR_SPACE_KEYS if key in stored.metadata and key not in record.info)
    stored_metadata = {key: stored.metadata[key] for key in unexposed_keys}
    nodata = stored.nodata if edited.nodata is None and "nodata" not in record.info else edited.nodata
    return replace(edited, metadata=stored_metadata | edited.metadata, nodata=nodata)


def read_all_frames(image: Image.Image, read_source: SourceReader) -> ImageData | None:
    """Return all of an opened file that has several frames, or None if it is not one or is gone."""
    if not isinstance(image, ImageFile.ImageFile) or not getattr(image, "is_animated", False):
        return None
    source = get_source_record(image).find_source(getattr(image, "fp", None))
    return read_source(source, None) if source else None


def find_unchanged_source(image: Image.Image) -> bytes | None:
    """Return the bytes of an opened file whose pixels and `info` are as they were."""
    assert isinstance(image, ImageFile.ImageFile)
    record = get_source_record(image)
    source = record.find_source(image.fp)
    if source is None or image.info != record.info or not _has_pillow_pixels(image, source, image.tell()):
        return None
    return source if isinstance(source, bytes) else source.read_bytes()


def _read_copied_metadata(image: Image.Image, read_source: SourceReader) -> Metadata:
    """Return the mask, depth and georeferencing of the file that `image` is a copy of, if it still has its pixels."""
    origin = get_copy_origin(image)
    if origin is None or (source := origin.record.find_source(None)) is None:
        return {}
    try:
        stored = _read_stored_frame(image, origin.format_name, origin.frame_index, source, read_source)
    except UnsupportedImageError, ImportError:  # a copy is the remedy for such a file
        return {}
    if stored is None or stored.metadata.keys().isdisjoint((*_GRID_KEYS, *_VALUE_KEYS)):
        return {}
    keys: tuple[str, ...]
    if _has_stored_pixels(image, stored):
        keys = (*_GRID_KEYS, *_VALUE_KEYS)
    else:
        keys = _GRID_KEYS if _has_pillow_pixels(image, source, origin.frame_index) else ()
    metadata = {key: value for key, value in strip_metadata(stored.metadata).items() if key in keys}
    mask = unpack_validity_mask(metadata)
    if mask is not None and mask.ndim == 3:  # Pillow drops extra bands
        metadata |= pack_validity_mask(mask[..., : len(image.getbands())])
    return metadata


def _read_stored_frame(
    image: Image.Image, format_name: str | None, frame_index: int, source: Path | bytes, read_source: SourceReader
) -> Raster | None:
    """Return the frame as its reader gives it, or None if the reader has no counterpart of Pillow's frame."""
    if format_name in _VECTOR_FORMATS:
        return None
    try:
        stored = read_source(source, frame_index)
    except UnsupportedImageError as error:
        raise UnsupportedImageError(f"{error}; {_REMEDY}") from None
    except OSError, ValueError:  # Pillow also counts previews as frames, and may accept a truncated file
        return None
    assert isinstance(stored, Raster)
    if format_name == "TIFF":  # as Pillow does when it loads one
        stored = apply_orientation(stored)
    return stored if stored.samples.shape[:2] == (image.height, image.width) else None


def _has_stored_pixels(image: Image.Image, stored: Raster) -> bool:
    if stored.mode != image.mode:
        return False
    current = from_memory(image)
    has_same_palette = current.metadata.get("palette") == stored.metadata.get("palette")
    return has_same_palette and np.array_equal(current.samples, stored.samples)


def _has_pillow_pixels(image: Image.Image, source: Path | bytes, frame_index: int) -> bool:
    """Return whether Pillow reads the same from the file again. It may scale, invert or truncate the stored values."""
    file = BytesIO(source) if isinstance(source, bytes) else source
    with suppress(OSError, EOFError), Image.open(file) as fresh:
        fresh.seek(frame_index)
        if fresh.tobytes() != image.tobytes():
            return False
        return (fresh.mode, fresh.size, fresh.getpalette("RGBA")) == (image.mode, image.size, image.getpalette("RGBA"))
    return False


def _apply_info_changes(stored: Raster, record: SourceRecord, image: Image.Image) -> Raster:
    """Carry over what the caller has set in `info`, or deleted from it."""
    before = convert_info(record.info)
    after = convert_info(image.info)
    text = _merge_changes(stored.metadata.get("text", {}), before.pop("text", {}), after.pop("text", {}))
    metadata = _merge_changes(stored.metadata, before, after) | {"text": text}
    metadata = {key: value for key, value in metadata.items() if key not in ("duration", "loop", "default_image")}
    if metadata.get("icc_profile") != stored.metadata.get("icc_profile"):
        metadata.pop("icc_profile_name", None)
    if not text:
        del metadata["text"]
    nodata = stored.nodata if image.info.get("nodata") is record.info.get("nodata") else get_nodata(image.info)
    raster = replace(stored, metadata=metadata, nodata=nodata)
    if get_transparency(raster) is None:
        metadata.pop("transparency", None)
    return raster


def _merge_changes(stored: Metadata, before: Metadata, after: Metadata) -> Metadata:
    kept = {key: value for key, value in stored.items() if key in after or key not in before}
    return kept | {key: value for key, value in after.items() if value != before.get(key)}


def _convert_edited(image: Image.Image, is_lossy: bool = False) -> Raster:
    raster = _convert_memory(image, is_lossy)
    return replace(raster, metadata=raster.metadata and select_edited_metadata(raster.metadata))


def _convert_unverifiable(image: Any, record: SourceRecord) -> Raster:
    """The pixels may have been edited, so keep what could not reveal the original."""
    if _may_lack_content(image, record):
        raise ValueError(
            f"Pillow may hold only part of this {image.format} file's depth, bands or georeferencing, and the file "
            f"is closed, gone or replaced: open it again, or {_REMEDY}"
        )
    raster = _convert_memory(image, is_lossy=image.format in _LOSSY_FORMATS)
    metadata = {key: value for key, value in raster.metadata.items() if key not in ("duration", "loop")}
    if not record.is_from_opening:  # it may have been resized, which would make georeferencing stale
        metadata = {key: value for key, value in metadata.items() if key in PICTURE_KEYS}
    return replace(raster, metadata=remove_source_details(metadata))


def _convert_memory(image: Image.Image, is_lossy: bool) -> Raster:
    raster = from_memory(image)
    # Pillow's copies of a TIFF image keep its `compression`, and those of a raster's .svdi file its keys.
    is_measurement = (
        image.format in _MEASUREMENT_FORMATS
        or isinstance(image.info.get("compression"), str)
        or any(key in KEYS and key not in PICTURE_KEYS for key in raster.metadata)
        or getattr(image, "is_exact", False)
    )
    return replace(raster, is_picture=not is_measurement, lossy_source_size=_UNLIMITED_SIZE if is_lossy else None)


def _has_byte_samples(image: Image.Image) -> bool:
    return not image.mode.startswith(("I", "F"))


def _may_lack_content(image: Any, record: SourceRecord) -> bool:
    if image.format == "TIFF" and hasattr(image, "tag_v2"):
        tags = image.tag_v2
        is_deeper = _has_byte_samples(image) and np.max(tags.get(_TIFF_BITS_PER_SAMPLE, 1)) > 8
        has_more_bands = tags.get(_TIFF_SAMPLES_PER_PIXEL, 1) > len(image.getbands())
        return is_deeper or has_more_bands or any(tag in tags for tag in _TIFF_MAP_TAGS)
    if not _has_byte_samples(image):
        return False
    arguments = record.decoder_arguments
    if image.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return image.format in ("AVIF", "HEIF", "JPEG2000") or ";16B" in str(arguments)
