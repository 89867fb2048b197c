"""JPEG's marker segments, and the metadata in its application segments."""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from svdcodec.format.jpeg_markers import (
    SEGMENT_HEADER_SIZE,
    START_OF_IMAGE,
    Marker,
    Segment,
    build_segment,
    is_metadata_marker,
    scan_segments,
)
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.image_io.exif import load_exif
from svdcodec.image_io.ifd import EXIF_PREFIX, Field, FieldType, Ifd, create_field, parse_exif, serialize_exif
from svdcodec.image_io.photoshop import parse_resources, serialize_resources

MULTI_PICTURE_PREFIX = b"MPF\0"

_MAX_PAYLOAD_SIZE = 65533

_JFIF_PREFIX = b"JFIF\0"
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_ICC_PREFIX = b"ICC_PROFILE\0"
_PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
_EXTENDED_XMP_HEADER = struct.Struct(">32sII")  # digest, total size, offset
_XMP_STUB = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%s"/>'
    b"</rdf:RDF></x:xmpmeta>"
)

_CENTIMETRES_PER_INCH = 2.54
_RESOLUTION_TAGS = (0x011A, 0x011B)
_RESOLUTION_UNIT_TAG = 0x0128
_MP_VERSION = 0xB000
_MP_COUNT = 0xB001
_MP_ENTRIES = 0xB002
_MP_ENTRY_FORMAT = "3I4x"  # attributes, size, offset
_MP_PRIMARY = 0x030000


class EmbeddedPicture(NamedTuple):
    """An entry of the multi-picture index."""

    category: int
    """1 for a preview, 2 for another view, and else a gain map, a depth map or the like."""
    start: int
    end: int


def split_segments(data: bytes) -> tuple[list[Segment], int]:
    """Return the segments of the first picture, and the offset after its end."""
    segments = list(scan_segments(data))
    if segments and segments[-1].marker == Marker.EOI:
        return segments[:-1], segments[-1].end
    return segments, len(data)


def parse_segment_metadata(segments: Sequence[Segment]) -> Metadata:
    """Return the metadata. Application segments of other kinds are kept whole, in `jpeg_segments`."""
    remaining = [segment for segment in segments if is_metadata_marker(segment.marker)]

    def take_payloads(marker: int, prefix: bytes, max_count: int | None = None) -> list[bytes]:
        taken = [segment for segment in remaining if segment.marker == marker and segment.payload.startswith(prefix)]
        taken_offsets = {segment.start for segment in taken[:max_count]}
        remaining[:] = [segment for segment in remaining if segment.start not in taken_offsets]
        return [segment.payload[len(prefix) :] for segment in taken[:max_count]]

    # These describe how the pixels and the further pictures are stored.
    take_payloads(Marker.APP14, b"Adobe")
    take_payloads(Marker.APP2, MULTI_PICTURE_PREFIX)
    exif = b"".join(take_payloads(Marker.APP1, EXIF_PREFIX))
    metadata: Metadata = {
        "exif": exif and EXIF_PREFIX + exif,
        "xmp": b"".join(take_payloads(Marker.APP1, _XMP_PREFIX, 1)),
        "icc_profile": b"".join(body[2:] for body in sorted(take_payloads(Marker.APP2, _ICC_PREFIX))),
        "photoshop": parse_resources(b"".join(take_payloads(Marker.APP13, _PHOTOSHOP_PREFIX))),
        "comment": _join_comments(take_payloads(Marker.COM, b"")),
    }
    if re.fullmatch(re.escape(_XMP_STUB) % rb"\w{32}", metadata["xmp"]):
        parts = sorted(take_payloads(Marker.APP1, _EXTENDED_XMP_PREFIX))
        metadata["xmp"] = b"".join(part[_EXTENDED_XMP_HEADER.size :] for part in parts)
    metadata |= _parse_density(b"".join(take_payloads(Marker.APP0, _JFIF_PREFIX)), metadata)
    metadata["jpeg_segments"] = tuple(build_segment(segment.marker, segment.payload) for segment in remaining)
    return {key: value for key, value in metadata.items() if value and KEYS[key].is_valid(value)}


def list_embedded_pictures(segments: Sequence[Segment], data: bytes) -> list[EmbeddedPicture]:
    """Return the pictures after the first that the multi-picture index lists and the file still has."""
    index = next((s for s in segments if s.marker == Marker.APP2 and s.payload.startswith(MULTI_PICTURE_PREFIX)), None)
    if index is None:
        return []
    try:
        ifd = parse_exif(index.payload.removeprefix(MULTI_PICTURE_PREFIX))
        entries = list(struct.iter_unpack(ifd.byte_order + _MP_ENTRY_FORMAT, ifd.fields[_MP_ENTRIES].data))
    except OSError, KeyError, struct.error:
        return []  # the pictures are then part of the trailer
    pictures: list[EmbeddedPicture] = []
    for attributes, size, offset in sorted(entries[1:], key=lambda entry: entry[-1]):
        start = index.start + SEGMENT_HEADER_SIZE + len(MULTI_PICTURE_PREFIX) + offset
        if data.startswith(START_OF_IMAGE, start) and (not pictures or start >= pictures[-1].end):
            pictures.append(EmbeddedPicture(attributes >> 16 & 0xFF, start, start + size))
    return pictures


def serialize_metadata_segments(metadata: Metadata) -> bytes:
    """Return the segments of all metadata but the density. Long values take several."""
    segments = list(_split_value(Marker.APP1, EXIF_PREFIX, metadata.get("exif", b"").removeprefix(EXIF_PREFIX)))
    segments += _create_xmp_segments(metadata.get("xmp", b""))
    profile_parts = _split_bytes(metadata.get("icc_profile", b""), _MAX_PAYLOAD_SIZE - len(_ICC_PREFIX) - 2)
    for number, part in enumerate(profile_parts, 1):
        segments.append(build_segment(Marker.APP2, _ICC_PREFIX + bytes([number, len(profile_parts)]) + part))
    segments += _split_value(Marker.APP13, _PHOTOSHOP_PREFIX, serialize_resources(metadata.get("photoshop", {})))
    segments += _split_value(Marker.COM, b"", metadata.get("comment", b""))
    return b"".join([*segments, *metadata.get("jpeg_segments", ())])


def serialize_picture_index(attachments: Sequence[bytes], index_offset: int, following_size: int) -> bytes:
    """Return the multi-picture segment for `index_offset` in a picture that has `following_size` bytes after it."""

    def serialize_index(primary_size: int) -> bytes:
        base_offset = index_offset + SEGMENT_HEADER_SIZE + len(MULTI_PICTURE_PREFIX)
        starts = accumulate(map(len, attachments), initial=max(0, primary_size - base_offset))
        entries = [(_MP_PRIMARY, primary_size, 0)]
        entries += [(0, len(attachment), start) for attachment, start in zip(attachments, starts, strict=False)]
        fields = {
            _MP_VERSION: Field(FieldType.UNDEFINED, b"0100"),
            _MP_COUNT: create_field(FieldType.LONG, [len(entries)]),
            _MP_ENTRIES: Field(FieldType.UNDEFINED, b"".join(struct.pack("<" + _MP_ENTRY_FORMAT, *e) for e in entries)),
        }
        return build_segment(Marker.APP2, MULTI_PICTURE_PREFIX + serialize_exif(Ifd(fields)).removeprefix(EXIF_PREFIX))

    return serialize_index(index_offset + len(serialize_index(0)) + following_size)


def _join_comments(comments: Sequence[bytes]) -> bytes:
    """A full segment continues in the next one. Other comments are separate lines."""
    lines = (comment if len(comment) == _MAX_PAYLOAD_SIZE else comment + b"\n" for comment in comments[:-1])
    return b"".join([*lines, *comments[-1:]])


def _parse_density(jfif: bytes, metadata: Metadata) -> Metadata:
    unit, *densities = struct.unpack_from(">2xBHH", jfif.ljust(7, b"\0"))
    if unit:
        return {"dpi": tuple(density * (_CENTIMETRES_PER_INCH if unit == 2 else 1.0) for density in densities)}
    ifd = load_exif(metadata)
    rationals = [ifd.get_numbers(tag) for tag in _RESOLUTION_TAGS]
    if all(len(rational) == 2 and all(rational) for rational in rationals):
        scale = _CENTIMETRES_PER_INCH if ifd.get_number(_RESOLUTION_UNIT_TAG) == 3 else 1.0
        return {"dpi": tuple(numerator / denominator * scale for numerator, denominator in rationals)}
    return {"aspect": tuple(densities)} if len(set(densities)) > 1 else {}


def _create_xmp_segments(packet: bytes) -> list[bytes]:
    """A packet that does not fit one segment goes whole into Extended XMP."""
    if len(packet) <= _MAX_PAYLOAD_SIZE - len(_XMP_PREFIX):
        return list(_split_value(Marker.APP1, _XMP_PREFIX, packet))
    digest = hashlib.md5(packet, usedforsecurity=False).hexdigest().upper().encode()
    part_size = _MAX_PAYLOAD_SIZE - len(_EXTENDED_XMP_PREFIX) - _EXTENDED_XMP_HEADER.size
    segments = [build_segment(Marker.APP1, _XMP_PREFIX + _XMP_STUB % digest)]
    for index, part in enumerate(_split_bytes(packet, part_size)):
        header = _EXTENDED_XMP_HEADER.pack(digest, len(packet), index * part_size)
        segments.append(build_segment(Marker.APP1, _EXTENDED_XMP_PREFIX + header + part))
    return segments


def _split_value(marker: int, prefix: bytes, value: bytes) -> Iterator[bytes]:
    return (build_segment(marker, prefix + part) for part in _split_bytes(value, _MAX_PAYLOAD_SIZE - len(prefix)))


def _split_bytes(data: bytes, part_size: int) -> list[bytes]:
    return [data[start : start + part_size] for start in range(0, len(data), part_size)]
