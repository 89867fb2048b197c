"""Decoding a page with the libtiff inside Pillow, for the layouts of which Pillow keeps every value."""

from io import BytesIO

import numpy as np
from PIL.TiffImagePlugin import TiffImageFile

from svdcodec.base.arrays import Array
from svdcodec.image_io.ifd import FieldType, Ifd, IfdWriter, create_field
from svdcodec.image_io.tiff.pages import Page
from svdcodec.image_io.tiff.tags import CONTIGUOUS, STORAGE_TAGS, Compression, ExtraSample, Photometric, Tag

# Fax, LZW, JPEG, Deflate and PackBits, which every build of Pillow has.
_COMPRESSIONS = (
    Compression.NONE,
    2,
    3,
    4,
    5,
    Compression.OLD_JPEG,
    Compression.JPEG,
    Compression.DEFLATE,
    32773,
    32946,
)
_JPEG_COMPRESSIONS = (Compression.OLD_JPEG, Compression.JPEG)
# By (channel count, bit depth): a photometric interpretation and extra samples under which Pillow changes no value.
_NEUTRAL_LAYOUTS = {
    (1, 1): (Photometric.MIN_IS_BLACK, ()),
    (1, 2): (Photometric.PALETTE, ()),
    (1, 4): (Photometric.PALETTE, ()),
    (1, 8): (Photometric.MIN_IS_BLACK, ()),
    (1, 16): (Photometric.MIN_IS_BLACK, ()),
    (2, 8): (Photometric.MIN_IS_BLACK, (ExtraSample.ALPHA,)),
    (3, 8): (Photometric.RGB, ()),
    (4, 8): (Photometric.RGB, (ExtraSample.ALPHA,)),
}
_HEADER_SIZE = 8


def can_decode(page: Page) -> bool:
    stored = page.stored.keyframe
    is_jpeg = stored.compression in _JPEG_COMPRESSIONS
    return (
        stored.compression in _COMPRESSIONS
        and (stored.samplesperpixel, stored.bitspersample) in _NEUTRAL_LAYOUTS
        and stored.dtype.kind in "bu"
        and stored.imagedepth == 1
        and all(page.stored.databytecounts)
        and (not is_jpeg or stored.samplesperpixel == 1 or _is_colour_jpeg(page))
    )


def decode_page(page: Page) -> Array:
    """Return (1, height, width, channels). Pillow gets a file with only the page's storage tags and segments."""
    stored = page.stored.keyframe
    handle = stored.parent.filehandle
    fields = {tag: field for tag, field in page.ifd.fields.items() if tag in STORAGE_TAGS and tag != Tag.SUB_IFDS}
    ifd = Ifd(fields, byte_order=page.ifd.byte_order)
    stream = BytesIO()
    writer = IfdWriter(stream, ifd)
    if stored.compression == Compression.OLD_JPEG:  # its tags point to tables anywhere in the file
        handle.seek(_HEADER_SIZE)
        writer.append_bytes(handle.read())
    else:
        segments = handle.read_segments(page.stored.dataoffsets, page.stored.databytecounts, sort=False)
        offsets = create_field(FieldType.LONG, [writer.append_bytes(data) for data, _ in segments])
        fields[Tag.TILE_OFFSETS if Tag.TILE_OFFSETS in fields else Tag.STRIP_OFFSETS] = offsets
        sizes = create_field(FieldType.LONG, page.stored.databytecounts)
        fields[Tag.TILE_BYTE_COUNTS if Tag.TILE_OFFSETS in fields else Tag.STRIP_BYTE_COUNTS] = sizes
    if not _is_colour_jpeg(page):
        _set_neutral_layout(ifd, stored.samplesperpixel, stored.bitspersample)
    writer.append_ifd(ifd)
    stream.seek(0)
    with TiffImageFile(stream) as image:
        # Pillow's bool arrays hold the byte 255 for true.
        samples = np.asarray(image).view(np.uint8) != 0 if image.mode == "1" else np.asarray(image)
    return samples.reshape(1, *page.shape, -1)


def _is_colour_jpeg(page: Page) -> bool:
    stored = page.stored.keyframe
    is_interleaved = stored.planarconfig == CONTIGUOUS and stored.samplesperpixel == 3
    is_colour = stored.photometric in (Photometric.RGB, Photometric.YCBCR)
    return stored.compression in _JPEG_COMPRESSIONS and is_interleaved and is_colour


def _set_neutral_layout(ifd: Ifd, channel_count: int, bit_depth: int) -> None:
    photometric, extra_samples = _NEUTRAL_LAYOUTS[channel_count, bit_depth]
    ifd.fields[Tag.PHOTOMETRIC] = create_field(FieldType.SHORT, [photometric])
    ifd.fields.pop(Tag.EXTRA_SAMPLES, None)
    if extra_samples:
        ifd.fields[Tag.EXTRA_SAMPLES] = create_field(FieldType.SHORT, extra_samples)
    if photometric == Photometric.PALETTE:
        ifd.fields[Tag.COLOR_MAP] = create_field(FieldType.SHORT, [0] * (3 << bit_depth))
