"""Writing FITS. A header that still fits its samples is written as it was read."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster
from svdcodec.image_io.array_losses import apply_display_metadata, find_array_losses, has_nodata_value, list_parts
from svdcodec.image_io.fits.cards import (
    BLOCK_SIZE,
    CARD_SIZE,
    format_card,
    get_keyword,
    join_cards,
    parse_numbers,
    split_cards,
)
from svdcodec.image_io.fits.scaling import SIGN_OFFSETS, STORED_DTYPES, Scaling, parse_scaling
from svdcodec.image_io.interface import Losses, WriteOptions, merge_metadata
from svdcodec.image_io.lazy_arrays import ComputedArray, iter_blocks

_HELD_KEYS = ("fits_header", "fits_prefix", "fits_trailer")
_STRUCTURAL_KEYWORDS = re.compile(r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|PCOUNT|GCOUNT|BZERO|BSCALE|BLANK")
_CHECKSUM_MODULUS = 0xFFFFFFFF


def find_losses(image: ImageData, suffix: str) -> Losses:
    for part in list_parts(image):
        dtype = part.samples.dtype
        if dtype.kind not in "iuf" or dtype.name == "float16":
            return Losses(f"{dtype.name} samples")
        if dtype.kind == "f" and has_nodata_value(part):
            return Losses("nodata value")
    if "min_is_white" in merge_metadata(image):
        return Losses("MinIsWhite photometric interpretation")
    return find_array_losses(image, _HELD_KEYS)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    for volume in _iter_volumes(image):
        if file.tell() == 0:
            file.write(volume.metadata.get("fits_prefix", b""))
        _write_hdu(volume, file)
        file.write(volume.metadata.get("fits_trailer", b""))


def _iter_volumes(image: ImageData) -> Iterator[Volume]:
    """Yield the array of each HDU. The frames that came from one cube are joined again."""
    if isinstance(image, Volume):
        yield image
        return
    frames = image.frames if isinstance(image, FrameSequence) else [image]
    index = 0
    while index < len(frames):
        volume = _convert_to_volume(frames[index])
        outer_shape = _get_shape(parse_numbers(volume.metadata.get("fits_header", b"")))[:-2]
        indices = range(index, index + math.prod(outer_shape))
        if outer_shape and 0 < len(indices) <= len(frames) - index and _are_planes(frames, indices):
            volume = replace(volume, samples=_stack_frames(frames, indices, outer_shape))
            index = indices[-1]
        yield volume
        index += 1


def _convert_to_volume(raster: Raster) -> Volume:
    """FITS has one plane for each colour."""
    raster = apply_display_metadata(raster)
    samples = np.moveaxis(raster.samples, 2, 0) if raster.samples.ndim == 3 else raster.samples
    return Volume(samples, "cyx"[-samples.ndim :], metadata=raster.metadata, nodata=raster.nodata)


def _are_planes(frames: Sequence[Raster], indices: range) -> bool:
    first = frames[indices[0]].samples
    others = (frames[index] for index in indices[1:])
    return first.ndim == 2 and all(
        (frame.samples.shape, frame.samples.dtype) == (first.shape, first.dtype) and "fits_header" not in frame.metadata
        for frame in others
    )


def _stack_frames(frames: Sequence[Raster], indices: range, outer_shape: tuple[int, ...]) -> ComputedArray:
    first = frames[indices[0]].samples
    frame_indices = np.reshape(indices, outer_shape)

    def read_part(key: tuple[Any, ...]) -> Array:
        selected = np.asarray(frame_indices[key[:-2]])
        planes = np.stack([frames[index].samples[key[-2:]] for index in selected.ravel().tolist()])
        return planes.reshape(selected.shape + planes.shape[1:])

    return ComputedArray(outer_shape + first.shape, first.dtype, read_part)


def _get_shape(numbers: dict[str, float]) -> tuple[int, ...]:
    axis_count = min(int(numbers.get("NAXIS", 0)), len(numbers))
    return tuple(int(numbers.get(f"NAXIS{axis}", 0)) for axis in range(axis_count, 0, -1))


def _write_hdu(volume: Volume, file: BinaryIO) -> None:
    header = volume.metadata.get("fits_header", b"")
    numbers = parse_numbers(header)
    source_scaling = parse_scaling(numbers) if numbers.get("BITPIX") in STORED_DTYPES else None
    scaling = _choose_scaling(volume, source_scaling)
    header_offset = file.tell()
    is_same_role = header.startswith(b"XTENSION" if header_offset else b"SIMPLE") and len(header) % BLOCK_SIZE == 0
    if not is_same_role or scaling != source_scaling or _get_shape(numbers) != volume.samples.shape:
        header = _create_header(header, volume.samples.shape, scaling, is_primary=header_offset == 0)
    file.write(header)
    data_sum = 0
    for block in iter_blocks(volume.samples):
        data = scaling.encode(block).astype(scaling.stored_dtype.newbyteorder(">")).tobytes()
        data_sum += _sum_words(data, file.tell())
        file.write(data)
    file.write(bytes(-(file.tell() - header_offset) % BLOCK_SIZE))
    end_offset = file.tell()
    file.seek(header_offset)
    file.write(_blank_stale_checksums(header, data_sum))
    file.seek(end_offset)


def _choose_scaling(volume: Volume, source_scaling: Scaling | None) -> Scaling:
    """Return the source's scaling if it still gives every value exactly, which lossy coding undoes."""
    dtype = volume.samples.dtype.newbyteorder("=")
    if dtype.kind == "f" and source_scaling and source_scaling != Scaling(source_scaling.bitpix):
        round_trips = (
            np.array_equal(source_scaling.decode(source_scaling.encode(block), dtype), block, equal_nan=True)
            for block in iter_blocks(volume.samples)
        )
        if all(round_trips):
            return source_scaling
    if dtype.kind == "f":
        return Scaling(-8 * dtype.itemsize)
    zero = SIGN_OFFSETS.get(dtype.name, 0)
    return Scaling(8 * dtype.itemsize, zero, blank=None if volume.nodata is None else int(volume.nodata) - zero)


def _create_header(source_header: bytes, shape: tuple[int, ...], scaling: Scaling, is_primary: bool) -> bytes:
    values: dict[str, float | str] = {"SIMPLE": "T"} if is_primary else {"XTENSION": "'IMAGE   '"}
    values |= {"BITPIX": scaling.bitpix, "NAXIS": len(shape)}
    values |= {f"NAXIS{axis}": size for axis, size in enumerate(reversed(shape), 1)}
    values |= {"EXTEND": "T"} if is_primary else {"PCOUNT": 0, "GCOUNT": 1}
    if scaling.zero or scaling.scale != 1:
        values |= {"BSCALE": scaling.scale, "BZERO": scaling.zero}
    if scaling.blank is not None:
        values["BLANK"] = scaling.blank
    other_cards = [card for card in split_cards(source_header) if not _STRUCTURAL_KEYWORDS.fullmatch(get_keyword(card))]
    return join_cards([format_card(keyword, value) for keyword, value in values.items()] + other_cards)


def _sum_words(data: bytes, offset: int) -> int:
    """Return the sum of the big-endian 32-bit words, for data that starts at this file offset."""
    aligned = bytes(offset % 4) + data + bytes(-(offset + len(data)) % 4)
    return int(np.frombuffer(aligned, ">u4").sum(dtype=np.uint64))


def _blank_stale_checksums(header: bytes, data_sum: int) -> bytes:
    """FITS's checksums are sums in ones' complement, which is arithmetic modulo 2^32 - 1."""
    cards = split_cards(header)
    stated_sums = [
        int(b"0" + re.sub(rb"\D", b"", card[10:].split(b"/")[0])) for card in cards if card[:8] == b"DATASUM "
    ]
    is_data_sum_stale = any((stated_sum - data_sum) % _CHECKSUM_MODULUS for stated_sum in stated_sums)
    is_checksum_stale = is_data_sum_stale or (_sum_words(header, 0) + data_sum) % _CHECKSUM_MODULUS != 0
    is_stale = {"DATASUM": is_data_sum_stale, "CHECKSUM": is_checksum_stale}
    kept = b"".join(b" " * CARD_SIZE if is_stale.get(get_keyword(card)) else card for card in cards)
    return kept + header[len(kept) :]
