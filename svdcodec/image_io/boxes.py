"""The boxes of the ISO base media file format, on which HEIF, AVIF, JPEG 2000 and JPEG XL files are built."""

from collections.abc import Iterable
from typing import NamedTuple

_HEADER_SIZE = 8
_EXTENDS_TO_END = 0
_HAS_LONG_SIZE = 1


class Box(NamedTuple):
    box_type: bytes
    body: bytes | memoryview

    def serialize(self) -> bytes:
        return (_HEADER_SIZE + len(self.body)).to_bytes(4) + self.box_type + self.body


def split_boxes(data: bytes | memoryview) -> tuple[list[Box], bytes]:
    """Return the boxes, and the rest of `data` from where it stops being whole boxes."""
    view = memoryview(data)
    boxes = []
    offset = 0
    while offset + _HEADER_SIZE <= len(view):
        size = int.from_bytes(view[offset : offset + 4])
        start = offset + _HEADER_SIZE
        box_type = bytes(view[offset + 4 : start])
        if size == _HAS_LONG_SIZE:
            size = int.from_bytes(view[start : start + 8])
            start += 8
        end = len(view) if size == _EXTENDS_TO_END else offset + size
        if not start <= end <= len(view):
            break
        boxes.append(Box(box_type, view[start:end]))
        offset = end
    return boxes, bytes(view[offset:])


def list_boxes(data: bytes | memoryview) -> list[Box]:
    return split_boxes(data)[0]


def find_body(boxes: Iterable[Box], *path: bytes) -> bytes | memoryview:
    """Return the body of the first box at a path of types, or empty bytes."""
    body = next((box.body for box in boxes if box.box_type == path[0]), b"")
    return find_body(list_boxes(body), *path[1:]) if path[1:] else body
