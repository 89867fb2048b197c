"""JPEG 2000 files. Pillow codes plain 8-bit pictures and 16-bit grey, and imagecodecs all others."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Colour, Raster
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys.pictures import METRES_PER_INCH
from svdcodec.image_io.boxes import Box, find_body, list_boxes, split_boxes
from svdcodec.image_io.capabilities import Capabilities
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, Losses, UnsupportedImageError, WriteOptions
from svdcodec.image_io.pillow_decoding import decode_still
from svdcodec.image_io.pillow_images import add_exif_prefix, to_pillow

_CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
_CODESTREAM_SUFFIXES = (".j2k", ".j2c", ".jpc")
_SIZE_MARKER = b"\xff\x51"
_CODING_STYLE_MARKER = b"\xff\x52"
_COMMENT_MARKER = b"\xff\x64"
_TILE_MARKER = b"\xff\x90"
_COMPONENTS_OFFSET = 36
_WAVELET_OFFSET = 9
_IRREVERSIBLE_WAVELET = b"\0"
_ENCODER_COMMENTS = (b"Created by OpenJPEG", b"Kakadu-", b"Kdu-Layer-Info")
_MAX_COMMENT_SIZE = 65531

_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_EXIF_UUID = b"JpgTiffExif->JP2"
_STRUCTURE_BOXES = (b"jP  ", b"ftyp", b"rreq", b"jp2h", b"jp2c", b"free")
_ENUMERATED_METHOD = 1
_SYCC = 18
_ENUMERATED_COLOURS: dict[int, Colour] = {12: "cmyk", 16: "rgb", 17: "grey", _SYCC: "rgb"}
_PROFILE_COLOURS: dict[bytes, Colour] = {b"CMYK": "cmyk", b"RGB ": "rgb", b"GRAY": "grey"}
_CHANNEL_COUNTS = {"grey": 1, "rgb": 3, "cmyk": 4}
_STRAIGHT_ALPHA = 1
_ASSOCIATED_ALPHA = 2
_PICTURE_MODES = "L LA RGB RGBA L16 LA16 RGB16 RGBA16 int8x1 int16x1"

_CODESTREAM_CAPABILITIES = Capabilities(_PICTURE_MODES, ("bit_depth", "comment"))
_FILE_CAPABILITIES = Capabilities(_PICTURE_MODES, ("bit_depth", "comment", "icc_profile", "xmp"))


class _Component(NamedTuple):
    precision: int
    """The bit depth minus 1, plus 128 if the samples are signed."""
    x_subsampling: int
    y_subsampling: int


class _ChannelDefinition(NamedTuple):
    channel: int
    channel_type: int
    association: int


def read(source: InputFile) -> ImageData:
    data = source.stream.read()
    boxes, trailer = ([], b"") if data.startswith(_CODESTREAM_SIGNATURE) else split_boxes(data)
    codestreams = [box.body for box in boxes if box.box_type == b"jp2c"] if boxes else [data]
    if len(codestreams) > 1:
        raise UnsupportedImageError(f"the JPEG 2000 file has {len(codestreams)} codestreams, of which one is supported")
    if not codestreams:
        raise OSError("the JPEG 2000 file is truncated: it has no whole codestream")
    segments = _split_main_header(codestreams[0])
    header_boxes = list_boxes(find_body(boxes, b"jp2h"))
    metadata = _parse_boxes(boxes, header_boxes)
    comments = (body[2:] for marker, body in segments if marker == _COMMENT_MARKER and body[2:])
    metadata["comment"] = b"\n".join(comment for comment in comments if not comment.startswith(_ENCODER_COMMENTS))
    metadata["trailer"] = trailer
    components = [_Component(*c) for c in struct.iter_unpack("3B", dict(segments)[_SIZE_MARKER][_COMPONENTS_OFFSET:])]
    raster = _decode_raster(data, components, header_boxes, {key: value for key, value in metadata.items() if value})
    wavelet = dict(segments)[_CODING_STYLE_MARKER][_WAVELET_OFFSET : _WAVELET_OFFSET + 1]
    # Deeper lossy files are mostly satellite and medical data, which must not lose more.
    if wavelet == _IRREVERSIBLE_WAVELET and raster.samples.dtype == np.uint8:
        raster = replace(raster, lossy_source_size=len(data))
    return select_frame(raster, source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    return _get_capabilities(suffix).find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    picture = _get_capabilities(options.suffix).convert(image)
    metadata = picture.metadata
    boxes = list_boxes(_encode_file(picture.frames[0], metadata))
    codestream = _insert_comment(bytes(find_body(boxes, b"jp2c")), metadata.get("comment", b""))
    if options.suffix in _CODESTREAM_SUFFIXES:
        file.write(codestream)
        return
    boxes = [box for box in boxes if box.box_type != b"jp2c"]
    if "xmp" in metadata:
        boxes.append(Box(b"uuid", _XMP_UUID + metadata["xmp"]))
    file.writelines(box.serialize() for box in (*boxes, Box(b"jp2c", codestream)))


def parse_profile(header_boxes: Sequence[Box]) -> Metadata:
    profiles = [box.body[3:] for box in header_boxes if box.box_type == b"colr" and box.body[0] != _ENUMERATED_METHOD]
    return {"icc_profile": bytes(profiles[-1])} if profiles else {}


def _get_capabilities(suffix: str) -> Capabilities:
    return _CODESTREAM_CAPABILITIES if suffix in _CODESTREAM_SUFFIXES else _FILE_CAPABILITIES


def _split_main_header(codestream: bytes | memoryview) -> list[tuple[bytes, bytes]]:
    """Return the marker and body of each segment before the first tile."""
    segments = []
    offset = 2
    while (marker := bytes(codestream[offset : offset + 2])) != _TILE_MARKER:
        end = offset + 2 + int.from_bytes(codestream[offset + 2 : offset + 4])
        if not offset + 4 <= end <= len(codestream):
            raise OSError("the JPEG 2000 codestream is truncated or corrupt")
        segments.append((marker, bytes(codestream[offset + 4 : end])))
        offset = end
    return segments


def _parse_boxes(boxes: Sequence[Box], header_boxes: Sequence[Box]) -> Metadata:
    metadata: Metadata = {}
    unparsed = []
    for box in boxes:
        uuid = bytes(box.body[:16]) if box.box_type == b"uuid" else None
        if uuid == _XMP_UUID:
            metadata["xmp"] = bytes(box.body[16:])
        elif uuid == _EXIF_UUID:
            metadata["exif"] = add_exif_prefix(bytes(box.body[16:]))
        elif box.box_type not in _STRUCTURE_BOXES and uuid != _GEOTIFF_UUID:  # `georeferencing` reads that one
            unparsed.append(box.serialize())
    metadata["unparsed_blocks"] = tuple(unparsed)
    metadata |= parse_profile(header_boxes)
    if resolution := find_body(header_boxes, b"res ", b"resc") or find_body(header_boxes, b"res ", b"resd"):
        y_numerator, y_denominator, x_numerator, x_denominator, y_exponent, x_exponent = struct.unpack(
            ">4H2b", resolution
        )
        x_density = x_numerator / max(x_denominator, 1) * 10**x_exponent * METRES_PER_INCH
        y_density = y_numerator / max(y_denominator, 1) * 10**y_exponent * METRES_PER_INCH
        if all(1 <= density <= 1e8 for density in (x_density, y_density)):
            metadata["dpi"] = (x_density, y_density)
    return metadata


def _decode_raster(data: bytes, components: list[_Component], header_boxes: list[Box], metadata: Metadata) -> Raster:
    if len({component.precision for component in components}) > 1:
        raise UnsupportedImageError("the JPEG 2000 file has components of different bit depths, which is not supported")
    colour = _parse_colour(header_boxes, len(components))
    definitions = [_ChannelDefinition(*d) for d in struct.iter_unpack(">3H", find_body(header_boxes, b"cdef")[2:])]
    is_plain = (
        all(component in ((7, 1, 1), (15, 1, 1))[: 1 + (len(components) == 1)] for component in components)
        and len(components) - _CHANNEL_COUNTS.get(colour, -1) in (0, colour != "cmyk")
        and not find_body(header_boxes, b"pclr")
        and all(d.channel_type or d.association == d.channel + 1 for d in definitions)
    )
    samples = decode_still(BytesIO(data), "JPEG2000").samples if is_plain else _decode_any(data, metadata)
    channel_count = np.atleast_3d(samples).shape[2]
    if header_boxes:
        alpha_type = next((d.channel_type for d in definitions if d.channel == channel_count - 1), None)
    else:
        alpha_type = _STRAIGHT_ALPHA if channel_count in (2, 4) and samples.dtype == np.uint8 else None
    has_alpha = alpha_type in (_STRAIGHT_ALPHA, _ASSOCIATED_ALPHA)
    if alpha_type == _ASSOCIATED_ALPHA:
        metadata["associated_alpha"] = 1
    if samples.dtype.char in "BH" and channel_count - has_alpha == _CHANNEL_COUNTS.get(colour):
        return Raster(samples, colour, has_alpha, metadata, is_picture=True)
    return Raster(samples, "bands", has_alpha, metadata)


def _decode_any(data: bytes, metadata: Metadata) -> Array:
    """Decode the stored values, and add their bit depth to `metadata`."""
    imagecodecs = require_extra("imagecodecs", "tiff")
    samples = imagecodecs.jpeg2k_decode(data, planar=False)
    bit_depth = imagecodecs.jpeg2k_info(data)["bitspersample"]
    if bit_depth != 8 * samples.itemsize:
        metadata["bit_depth"] = bit_depth
    return samples


def _parse_colour(header_boxes: Sequence[Box], component_count: int) -> Colour:
    specification = bytes(find_body(header_boxes, b"colr"))
    if not specification:
        return "grey" if component_count < 3 else "rgb"
    if specification[0] != _ENUMERATED_METHOD:
        return _PROFILE_COLOURS.get(specification[19:23], "bands")
    code = int.from_bytes(specification[3:7])
    if code and code not in _ENUMERATED_COLOURS:
        raise UnsupportedImageError(
            f"the JPEG 2000 file has the enumerated colour space {code}, which is not supported"
        )
    return _ENUMERATED_COLOURS.get(code, "bands")


def _encode_file(raster: Raster, metadata: Metadata) -> bytes:
    if raster.mode in ("L", "LA", "RGB", "RGBA", "I;16") and metadata.keys().isdisjoint(("bit_depth", "icc_profile")):
        file = BytesIO()
        to_pillow(replace(raster, metadata={})).save(file, "JPEG2000")
        return file.getvalue()
    return require_extra("imagecodecs", "tiff").jpeg2k_encode(
        np.ascontiguousarray(raster.samples),
        codecformat="jp2",
        colorspace="srgb" if raster.colour == "rgb" else "gray",
        planar=False,
        bitspersample=metadata.get("bit_depth"),
        iccprofile=metadata.get("icc_profile"),
    )


def _insert_comment(codestream: bytes, comment: bytes) -> bytes:
    """Insert comment segments after SIZ, which is the first segment."""
    offset = len(_CODESTREAM_SIGNATURE) + int.from_bytes(codestream[4:6])
    parts = (comment[start : start + _MAX_COMMENT_SIZE] for start in range(0, len(comment), _MAX_COMMENT_SIZE))
    segments = (_COMMENT_MARKER + struct.pack(">HH", len(part) + 4, 1) + part for part in parts)
    return b"".join([codestream[:offset], *segments, codestream[offset:]])
