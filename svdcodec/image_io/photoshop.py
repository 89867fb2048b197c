"""Photoshop's image resources, in which JPEG, TIFF and PNG all carry IPTC."""

import struct

IPTC = 0x0404

_SIGNATURE = b"8BIM"
_HEADER = struct.Struct(">4sHHI")  # signature, code, an empty name, size


def serialize_resources(resources: dict[int, bytes]) -> bytes:
    return b"".join(
        _HEADER.pack(_SIGNATURE, code, 0, len(data)) + data + bytes(len(data) % 2)
        for code, data in sorted(resources.items())
    )


def parse_resources(block: bytes) -> dict[int, bytes]:
    """Return each resource's data by its code."""
    resources = {}
    offset = 0
    while block.startswith(_SIGNATURE, offset) and offset + _HEADER.size <= len(block):
        code, name_length = struct.unpack_from(">HB", block, offset + len(_SIGNATURE))
        start = offset + _HEADER.size + name_length - name_length % 2
        size = int.from_bytes(block[start - 4 : start])
        resources[code] = block[start : start + size]
        offset = start + size + size % 2
    return resources
