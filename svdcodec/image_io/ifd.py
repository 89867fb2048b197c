"""Image file directories (IFDs), the tag tables of TIFF and Exif, with every field's type and bytes intact.

Pillow and tifffile convert values as they read them, so neither can write a field back as it was.
"""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from io import BytesIO
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

type ByteOrder = Literal["<", ">"]

EXIF_PREFIX = b"Exif\0\0"
EXIF_IFD = 34665
GPS_IFD = 34853
INTEROPERABILITY_IFD = 40965
MAKER_NOTE = 37500
MAX_CLASSIC_DATA_BYTES = 3 << 30
"""Classic TIFF ends at 4 GiB. The margin is for the IFDs."""

_GLOBAL_PARAMETERS_IFD = 400
_SUB_IFDS = 330
_THUMBNAIL_OFFSET = 513
_THUMBNAIL_SIZE = 514
_CHILD_TAGS = (EXIF_IFD, GPS_IFD, INTEROPERABILITY_IFD, _GLOBAL_PARAMETERS_IFD)
_MAX_CHILD_DEPTH = 4
_MAX_EXIF_SIZE = 0xFFFF
_CLASSIC_VERSION = 42
_BIG_VERSION = 43


class FieldType(IntEnum):
    BYTE = 1
    ASCII = 2
    SHORT = 3
    LONG = 4
    RATIONAL = 5
    SBYTE = 6
    UNDEFINED = 7
    SSHORT = 8
    SLONG = 9
    SRATIONAL = 10
    FLOAT = 11
    DOUBLE = 12
    IFD = 13
    LONG8 = 16
    SLONG8 = 17
    IFD8 = 18
    UTF8 = 129


# In FieldType's order. A rational is two numbers.
_NUMBER_DTYPES: dict[int, np.dtype] = {
    field_type: np.dtype(f"<{code}") for field_type, code in zip(FieldType, "BBHIIbBhiifdIQqQB", strict=True)
}


def _get_value_size(field_type: int) -> int:
    return _NUMBER_DTYPES[field_type].itemsize * (2 if field_type in (FieldType.RATIONAL, FieldType.SRATIONAL) else 1)


def _convert_byte_order(data: bytes, field_type: int, byte_order: ByteOrder) -> bytes:
    """Convert between little-endian and `byte_order`, in either direction."""
    return data if byte_order == "<" else np.frombuffer(data, _NUMBER_DTYPES[field_type]).byteswap().tobytes()


class Field(NamedTuple):
    field_type: int
    data: bytes
    """Little-endian, whatever the file's byte order. Text includes its terminating NUL."""

    @property
    def numbers(self) -> tuple[Any, ...]:
        """A rational gives its numerator and its denominator."""
        return tuple(np.frombuffer(self.data, _NUMBER_DTYPES[self.field_type]).tolist())


def create_field(field_type: FieldType, numbers: Sequence[float]) -> Field:
    return Field(field_type, np.array(numbers, _NUMBER_DTYPES[field_type]).tobytes())


def create_text_field(text: bytes) -> Field:
    return Field(FieldType.ASCII, text + b"\0")


@dataclass(slots=True)
class Ifd:
    fields: dict[int, Field] = field(default_factory=dict)
    children: dict[int, Ifd] = field(default_factory=dict)
    """The IFDs that tags such as `EXIF_IFD` point to. Those tags are not in `fields`."""
    repeated_fields: list[tuple[int, Field]] = field(default_factory=list)
    """Further fields of a tag in `fields`, such as tifffile's second ImageDescription."""
    byte_order: ByteOrder = "<"
    """Opaque values, such as a maker note or ImageJ's metadata, are valid in this byte order only."""
    maker_note_offset: int | None = None
    """Many maker notes hold offsets from the file's start, and so must not move."""
    thumbnail: tuple[Ifd, bytes] | None = None
    """Exif's second IFD and its JPEG."""

    def get_numbers(self, tag: int) -> tuple[Any, ...]:
        return self.fields[tag].numbers if tag in self.fields else ()

    def get_number(self, tag: int, default: int = 0) -> Any:
        return next(iter(self.get_numbers(tag)), default)


class _Variant(NamedTuple):
    """The struct codes in which classic TIFF and BigTIFF differ."""

    entry_count_code: str
    offset_code: str
    offset_size: int


_CLASSIC = _Variant("H", "I", 4)
_BIG = _Variant("Q", "Q", 8)


class IfdReader:
    """Reads the IFDs of a TIFF structure. Raises OSError if it is corrupt, unless `skips_corrupt_fields`."""

    def __init__(self, stream: BinaryIO, skips_corrupt_fields: bool = False) -> None:
        self._stream = stream
        self._skips_corrupt_fields = skips_corrupt_fields
        self._fields_by_extent: dict[tuple[int, int, int], Field] = {}
        self.size = stream.seek(0, os.SEEK_END)
        self.end_offset = 0
        """The end of the last byte that has been read."""
        # Overlapping values must not multiply the memory that a small file takes.
        self._byte_budget = 4 * self.size + (1 << 20)
        byte_order_mark = self.read_bytes(0, 2)
        self.byte_order: ByteOrder = "<" if byte_order_mark == b"II" else ">"
        version = self._read_number(2, "H")
        if byte_order_mark not in (b"II", b"MM") or version not in (_CLASSIC_VERSION, _BIG_VERSION):
            raise OSError("the TIFF header is corrupt")
        self._variant = _BIG if version == _BIG_VERSION else _CLASSIC
        self.first_offset = self._read_number(self._variant.offset_size, self._variant.offset_code)

    def read_bytes(self, offset: int, size: int) -> bytes:
        if offset < 0 or offset + size > self.size:
            raise OSError(f"the TIFF is truncated or corrupt: {size} bytes at offset {offset} lie past its end")
        self._byte_budget -= size
        if self._byte_budget < 0:
            raise OSError("the TIFF is corrupt: its tag values overlap")
        self.end_offset = max(self.end_offset, offset + size)
        self._stream.seek(offset)
        return self._stream.read(size)

    def read_ifd(self, offset: int, depth: int = 0) -> tuple[Ifd, int]:
        """Return the IFD at `offset`, and the offset of the next one or 0."""
        if depth > _MAX_CHILD_DEPTH:
            raise OSError(f"the TIFF is corrupt: its IFDs are nested more than {_MAX_CHILD_DEPTH} deep")
        variant = self._variant
        entry_format = struct.Struct(f"{self.byte_order}HH{variant.offset_code}{variant.offset_size}s")
        table_offset = offset + struct.calcsize(variant.entry_count_code)
        table = self.read_bytes(table_offset, self._read_number(offset, variant.entry_count_code) * entry_format.size)
        ifd = Ifd(byte_order=self.byte_order)
        for tag, field_type, count, value in entry_format.iter_unpack(table):
            try:
                if count:
                    self._read_entry(ifd, tag, field_type, count, value, depth)
            except OSError as error:
                if not self._skips_corrupt_fields:
                    raise OSError(f"{error} (tag {tag})") from None
        link_offset = table_offset + len(table)
        # Some writers omit the link of an IFD that cannot have a successor.
        if link_offset + variant.offset_size > self.size and (depth or self._skips_corrupt_fields):
            return ifd, 0
        return ifd, self._read_number(link_offset, variant.offset_code)

    def _read_number(self, offset: int, code: str) -> int:
        return struct.unpack(self.byte_order + code, self.read_bytes(offset, struct.calcsize(code)))[0]

    def _read_entry(self, ifd: Ifd, tag: int, field_type: int, count: int, value: bytes, depth: int) -> None:
        if field_type not in _NUMBER_DTYPES:
            raise OSError(f"the TIFF is corrupt: field type {field_type} is unknown")
        size = count * _get_value_size(field_type)
        if size <= len(value):
            entry = Field(field_type, _convert_byte_order(value[:size], field_type, self.byte_order))
        else:
            [offset] = struct.unpack(self.byte_order + self._variant.offset_code, value)
            entry = self._read_field(field_type, offset, size)
            if tag == MAKER_NOTE:
                ifd.maker_note_offset = offset
        is_pointer = tag in _CHILD_TAGS or (field_type in (FieldType.IFD, FieldType.IFD8) and tag != _SUB_IFDS)
        if is_pointer and count == 1:
            if child_offset := int.from_bytes(entry.data, "little"):
                ifd.children[tag] = self.read_ifd(child_offset, depth + 1)[0]
        elif tag in ifd.fields:
            ifd.repeated_fields.append((tag, entry))
        else:
            ifd.fields[tag] = entry

    def _read_field(self, field_type: int, offset: int, size: int) -> Field:
        """Pages often share a value, which is read once."""
        extent = (field_type, offset, size)
        if extent not in self._fields_by_extent:
            data = _convert_byte_order(self.read_bytes(offset, size), field_type, self.byte_order)
            self._fields_by_extent[extent] = Field(field_type, data)
        return self._fields_by_extent[extent]


class IfdWriter:
    """Writes a TIFF structure to an empty, seekable stream, in the byte order of `first_ifd`.

    With `may_be_big`, it is BigTIFF if more than `MAX_CLASSIC_DATA_BYTES` precede its first IFD.
    """

    def __init__(self, stream: BinaryIO, first_ifd: Ifd, may_be_big: bool = False) -> None:
        self._stream = stream
        self._may_be_big = may_be_big
        self._variant = _CLASSIC
        self.byte_order = first_ifd.byte_order
        self._link_offset = 0
        self._end_offset = 2 * (_BIG if may_be_big else _CLASSIC).offset_size
        self._maker_note = b""
        self._maker_note_offset = 0
        self._write_maker_note(first_ifd.children.get(EXIF_IFD, Ifd()))

    def append_bytes(self, data: bytes) -> int:
        """Write `data` at an even offset after what was written before, and return that offset."""
        offset = self._end_offset + self._end_offset % 2
        maker_note_end = self._maker_note_offset + len(self._maker_note)
        if offset < maker_note_end and offset + len(data) > self._maker_note_offset:
            offset = maker_note_end + maker_note_end % 2
        self._write_at(offset, data)
        self._end_offset = offset + len(data)
        return offset

    def append_ifd(self, ifd: Ifd, sub_ifds: Sequence[Ifd] = ()) -> None:
        """Write `ifd` as the next of the top-level chain."""
        if not self._link_offset:
            self._write_header()
        if sub_offsets := [self._write_ifd(sub_ifd)[0] for sub_ifd in sub_ifds]:
            pointers = create_field(FieldType.IFD8 if self._variant is _BIG else FieldType.IFD, sub_offsets)
            ifd = replace(ifd, fields=ifd.fields | {_SUB_IFDS: pointers})
        offset, link_offset = self._write_ifd(ifd)
        self._write_at(self._link_offset, self._pack(self._variant.offset_code, offset))
        self._link_offset = link_offset

    def append_trailer(self, data: bytes) -> None:
        """Write `data` at the very end, with no padding before it."""
        self._stream.seek(0, os.SEEK_END)
        self._stream.write(data)

    def _pack(self, codes: str, *values: object) -> bytes:
        return struct.pack(self.byte_order + codes, *values)

    def _write_at(self, offset: int, data: bytes) -> None:
        self._stream.seek(offset)
        self._stream.write(data)

    def _write_header(self) -> None:
        version = self._pack("H", _CLASSIC_VERSION)
        if self._may_be_big and self._end_offset > MAX_CLASSIC_DATA_BYTES:
            self._variant = _BIG
            version = self._pack("HHH", _BIG_VERSION, _BIG.offset_size, 0)
        self._write_at(0, (b"II" if self.byte_order == "<" else b"MM") + version)
        self._link_offset = self._variant.offset_size

    def _write_maker_note(self, exif_ifd: Ifd) -> None:
        offset = exif_ifd.maker_note_offset
        if offset is None or MAKER_NOTE not in exif_ifd.fields:
            return
        maker_note = exif_ifd.fields[MAKER_NOTE]
        if self._end_offset <= offset <= _MAX_EXIF_SIZE - len(maker_note.data):
            self._maker_note = _convert_byte_order(maker_note.data, maker_note.field_type, self.byte_order)
            self._maker_note_offset = offset
            self._write_at(offset, self._maker_note)

    def _write_ifd(self, ifd: Ifd) -> tuple[int, int]:
        """Return the offsets of the IFD and of its link to the next."""
        variant = self._variant
        entries = [*ifd.fields.items(), *ifd.repeated_fields]
        table = self._pack(variant.entry_count_code, len(entries) + len(ifd.children))
        table_size = len(table) + (len(entries) + len(ifd.children)) * (4 + 2 * variant.offset_size)
        offset = self.append_bytes(bytes(table_size + variant.offset_size))
        for tag, child in ifd.children.items():
            classic_type = FieldType.LONG if tag in _CHILD_TAGS else FieldType.IFD
            pointer_type = FieldType.IFD8 if variant is _BIG else classic_type
            entries.append((tag, create_field(pointer_type, [self._write_ifd(child)[0]])))
        entries.sort(key=lambda entry: entry[0])
        self._write_at(offset, table + b"".join([self._write_value(tag, entry) for tag, entry in entries]))
        return offset, offset + table_size

    def _write_value(self, tag: int, entry: Field) -> bytes:
        """Write the value, unless it fits in its table entry, and return that entry."""
        variant = self._variant
        value = _convert_byte_order(entry.data, entry.field_type, self.byte_order)
        count = len(value) // _get_value_size(entry.field_type)
        if len(value) > variant.offset_size:
            is_written = tag == MAKER_NOTE and value == self._maker_note
            value = self._pack(variant.offset_code, self._maker_note_offset if is_written else self.append_bytes(value))
        return self._pack(f"HH{variant.offset_code}{variant.offset_size}s", tag, entry.field_type, count, value)


def parse_exif(data: bytes, skips_corrupt_fields: bool = True) -> Ifd:
    """Parse an Exif block, with or without `EXIF_PREFIX`. Raises OSError if its first IFD cannot be read."""
    reader = IfdReader(BytesIO(data.removeprefix(EXIF_PREFIX)), skips_corrupt_fields)
    ifd, next_offset = reader.read_ifd(reader.first_offset)
    try:
        if next_offset:
            ifd.thumbnail = _read_thumbnail(reader, next_offset)
    except OSError:
        pass  # editors often leave the link to a thumbnail that they removed
    return ifd


def _read_thumbnail(reader: IfdReader, offset: int) -> tuple[Ifd, bytes] | None:
    ifd = reader.read_ifd(offset)[0]
    jpeg = reader.read_bytes(int(ifd.get_number(_THUMBNAIL_OFFSET)), max(int(ifd.get_number(_THUMBNAIL_SIZE)), 0))
    return (ifd, jpeg) if jpeg else None


def serialize_exif(ifd: Ifd) -> bytes:
    """Return an Exif block that starts with `EXIF_PREFIX`."""
    stream = BytesIO()
    writer = IfdWriter(stream, ifd)
    writer.append_ifd(ifd)
    if ifd.thumbnail:
        thumbnail_ifd, jpeg = ifd.thumbnail
        offset_field = create_field(FieldType.LONG, [writer.append_bytes(jpeg)])
        writer.append_ifd(Ifd(thumbnail_ifd.fields | {_THUMBNAIL_OFFSET: offset_field}))
    return EXIF_PREFIX + stream.getvalue()
