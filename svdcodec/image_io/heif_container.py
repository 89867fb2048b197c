"""The items of a HEIF or AVIF file. The libraries expose too little of them to keep colour signalling and gain maps."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import starmap
from typing import NamedTuple

from svdcodec.image_io.boxes import Box, find_body, list_boxes, split_boxes

_FULL_BOX_HEADER = bytes(4)  # version 0, no flags
_ESSENTIAL_BIT = 0x8000
_IN_ITEM_DATA_BOX = 1
_STRUCTURE_BOXES = (b"ftyp", b"meta", b"mdat", b"free", b"skip")


class ItemProperty(NamedTuple):
    box_type: bytes
    body: bytes
    is_essential: bool = False


@dataclass(slots=True)
class Item:
    item_type: bytes
    data: bytes = b""
    description: bytes = b"\0"
    """The item's name, and the content type of a `mime` item, each with a terminating NUL."""
    is_hidden: bool = False
    properties: list[ItemProperty] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)
    """The IDs of the items that this one refers to, by reference type."""


@dataclass(slots=True)
class HeifContainer:
    brands: bytes
    """The body of the `ftyp` box."""
    primary_id: int
    items: dict[int, Item]
    other_boxes: list[Box] = field(default_factory=list)
    trailer: bytes = b""


class _FullBoxReader:
    """Reads the big-endian fields of a box that starts with a version and flags."""

    def __init__(self, body: bytes | memoryview) -> None:
        self.rest = memoryview(body or bytes(12))  # a missing box reads as an empty table
        self.version = self.read_integer(1)
        self.flags = self.read_integer(3)

    def read_integer(self, size: int) -> int:
        if size > len(self.rest):
            raise OSError("the HEIF container is truncated or corrupt")
        value = int.from_bytes(self.rest[:size])
        self.rest = self.rest[size:]
        return value

    def read_id(self, first_wide_version: int) -> int:
        return self.read_integer(4 if self.version >= first_wide_version else 2)


def parse_container(data: bytes) -> HeifContainer:
    boxes, trailer = split_boxes(data)
    meta_boxes = list_boxes(find_body(boxes, b"meta")[len(_FULL_BOX_HEADER) :])
    items = _parse_item_infos(find_body(meta_boxes, b"iinf"))
    _parse_locations(find_body(meta_boxes, b"iloc"), data, find_body(meta_boxes, b"idat"), items)
    _parse_properties(list_boxes(find_body(meta_boxes, b"iprp")), items)
    _parse_references(find_body(meta_boxes, b"iref"), items)
    primary_id = _FullBoxReader(find_body(meta_boxes, b"pitm")).read_id(1)
    other_boxes = [box for box in boxes if box.box_type not in _STRUCTURE_BOXES]
    return HeifContainer(bytes(find_body(boxes, b"ftyp")), primary_id, items, other_boxes, trailer)


def serialize_container(container: HeifContainer) -> bytes:
    """Return a file of the items. References to items that it does not have are left out."""
    items = container.items
    file_type = Box(b"ftyp", container.brands).serialize()
    tables = [
        _serialize_full_box(b"hdlr", [bytes(4), b"pict", bytes(13)]),
        _serialize_full_box(b"pitm", [container.primary_id.to_bytes(2)]),
        _serialize_full_box(b"iinf", [len(items).to_bytes(2), *starmap(_serialize_item_info, items.items())]),
        _serialize_references(items),
        _serialize_properties(items),
    ]

    def serialize_head(data_offset: int) -> bytes:
        return file_type + _serialize_full_box(b"meta", [*tables, _serialize_locations(items, data_offset)])

    media = Box(b"mdat", b"".join(item.data for item in items.values()))
    return serialize_head(len(serialize_head(0) + Box(b"mdat", b"").serialize())) + media.serialize()


def _parse_item_infos(body: bytes | memoryview) -> dict[int, Item]:
    table = _FullBoxReader(body)
    table.read_id(1)  # the entry count
    items = {}
    for box in list_boxes(table.rest):
        entry = _FullBoxReader(box.body)
        item_id = entry.read_id(3)
        entry.read_integer(2)  # the protection index
        item_type = entry.read_integer(4).to_bytes(4)
        items[item_id] = Item(item_type, description=bytes(entry.rest), is_hidden=bool(entry.flags & 1))
    return items


def _parse_locations(
    body: bytes | memoryview, data: bytes, item_data: bytes | memoryview, items: dict[int, Item]
) -> None:
    table = _FullBoxReader(body)
    offset_size, length_size = divmod(table.read_integer(1), 16)
    base_offset_size, index_size = divmod(table.read_integer(1), 16)
    remaining_size = 4 * len(data)  # extents may overlap, which must not multiply the memory or the time
    for _ in range(table.read_id(2)):
        item_id = table.read_id(2)
        method = table.read_integer(2) & 15 if table.version else 0
        table.read_integer(2)  # the data reference index
        base_offset = table.read_integer(base_offset_size)
        source = item_data if method == _IN_ITEM_DATA_BOX else data
        extents = []
        for _ in range(table.read_integer(2)):
            table.read_integer(index_size if table.version else 0)
            start = base_offset + table.read_integer(offset_size)
            length = table.read_integer(length_size) or len(source) - start
            remaining_size -= max(length, 1)
            if start + length > len(source) or remaining_size < 0:
                raise OSError(f"the HEIF container is truncated or corrupt: item {item_id} lies past its end")
            extents.append(source[start : start + length])
        if item_id in items:
            items[item_id].data = b"".join(extents)


def _parse_properties(boxes: list[Box], items: dict[int, Item]) -> None:
    properties = [ItemProperty(box.box_type, bytes(box.body)) for box in list_boxes(find_body(boxes, b"ipco"))]
    for table in (_FullBoxReader(box.body) for box in boxes if box.box_type == b"ipma"):
        entry_size = 2 if table.flags & 1 else 1
        for _ in range(table.read_integer(4)):
            item = items.get(table.read_id(1))
            for _ in range(table.read_integer(1)):
                is_essential, number = divmod(table.read_integer(entry_size), 1 << 8 * entry_size - 1)
                if item and number:
                    item.properties.append(properties[number - 1]._replace(is_essential=bool(is_essential)))


def _parse_references(body: bytes | memoryview, items: dict[int, Item]) -> None:
    table = _FullBoxReader(body)
    for box in list_boxes(table.rest if body else b""):
        table.rest = memoryview(box.body)
        item = items.get(table.read_id(1))
        target_ids = [table.read_id(1) for _ in range(table.read_integer(2))]
        if item:
            item.references.setdefault(box.box_type, []).extend(target_ids)


def _serialize_full_box(box_type: bytes, fields: Iterable[bytes], version: int = 0, flags: int = 0) -> bytes:
    return Box(box_type, b"".join([bytes([version]), flags.to_bytes(3), *fields])).serialize()


def _serialize_item_info(item_id: int, item: Item) -> bytes:
    fields = [item_id.to_bytes(2), bytes(2), item.item_type, item.description]
    return _serialize_full_box(b"infe", fields, version=2, flags=item.is_hidden)


def _serialize_locations(items: dict[int, Item], data_offset: int) -> bytes:
    fields = [b"\x44\0", len(items).to_bytes(2)]  # 4-byte offsets and lengths
    for item_id, item in items.items():
        extent = struct.pack(">II", data_offset, len(item.data)) if item.data else b""
        fields.append(struct.pack(">H2xH", item_id, bool(extent)) + extent)
        data_offset += len(item.data)
    return _serialize_full_box(b"iloc", fields)


def _serialize_references(items: dict[int, Item]) -> bytes:
    boxes = []
    for item_id, item in items.items():
        for reference_type, all_target_ids in item.references.items():
            if target_ids := [target_id for target_id in all_target_ids if target_id in items]:
                body = struct.pack(f">HH{len(target_ids)}H", item_id, len(target_ids), *target_ids)
                boxes.append(Box(reference_type, body).serialize())
    return _serialize_full_box(b"iref", boxes) if boxes else b""


def _serialize_properties(items: dict[int, Item]) -> bytes:
    numbers: dict[bytes, int] = {}
    entries = []
    for item_id, item in sorted(items.items()):
        associations = [
            numbers.setdefault(Box(box_type, body).serialize(), len(numbers) + 1) | _ESSENTIAL_BIT * is_essential
            for box_type, body, is_essential in item.properties
        ]
        if associations:
            entries.append(struct.pack(f">HB{len(associations)}H", item_id, len(associations), *associations))
    association_box = _serialize_full_box(b"ipma", [len(entries).to_bytes(4), *entries], flags=1)
    return Box(b"iprp", Box(b"ipco", b"".join(numbers)).serialize() + association_box).serialize()
