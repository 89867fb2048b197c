"""The serialization of metadata: a tree of typed values."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader
from svdcodec.format.metadata_keys import KEYS
from svdcodec.format.metadata_keys.validators import Role

Metadata = dict[str, Any]

MAX_DEPTH = 4
MAX_VALUE_COUNT = 1 << 20


def normalize_metadata(metadata: Mapping[str, Any]) -> Metadata:
    """Convert a caller's lists and arrays to tuples, and numpy's scalars to Python's."""
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise TypeError(f"metadata must be a mapping with string keys, not {metadata!r:.80}")
    return {key: _normalize_value(value, key, 1) for key, value in metadata.items()}


def _normalize_value(value: Any, key: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"metadata[{key!r}] is nested more than {MAX_DEPTH} deep")
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in "biufSU" and value.dtype != np.longdouble:
            return _normalize_value(value.tolist(), key, depth)
        case int() if not -(1 << 63) <= value < 1 << 63:
            raise ValueError(f"metadata[{key!r}] has the integer {value}, which is outside the range of int64")
        case int() | float() | str() | bytes():
            return value
        case list() | tuple() | range():
            return tuple(_normalize_value(item, key, depth + 1) for item in value)
        case Mapping() if all(isinstance(name, str | int) for name in value):
            return {name: _normalize_value(item, key, depth + 1) for name, item in value.items()}
    raise TypeError(f"metadata[{key!r}] holds {value!r:.80}: use numbers, strings, bytes, sequences and dictionaries")


def has_critical_keys(metadata: Metadata) -> bool:
    return any(key in KEYS and KEYS[key].role == Role.CRITICAL for key in metadata)


def serialize_metadata(metadata: Metadata) -> bytes:
    if key := _find_invalid_key(metadata):
        raise ValueError(f"the metadata's {key} is not valid: {metadata[key]!r:.80}")
    if _count_values(metadata) > MAX_VALUE_COUNT:
        raise ValueError(f"the metadata has more than {MAX_VALUE_COUNT:,} values")
    return _serialize_value(metadata, 0) if metadata else b""


def parse_metadata(data: bytes) -> Metadata:
    if not data:
        return {}
    parser = _ValueParser(data, "the metadata")
    metadata = parser.read_value(0)
    parser.check_end()
    if not (isinstance(metadata, dict) and all(isinstance(key, str) for key in metadata)):
        raise CorruptFileError("the metadata is not a dictionary with string keys")
    if key := _find_invalid_key(metadata):
        raise CorruptFileError(f"the metadata's {key} is not valid")
    return metadata


def _find_invalid_key(metadata: Metadata) -> str | None:
    return next((key for key, value in metadata.items() if key in KEYS and not KEYS[key].is_valid(value)), None)


def _count_values(value: Any) -> int:
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(_count_values, value.values()))
    return 1 + sum(map(_count_values, value)) if isinstance(value, tuple) else 1


def _serialize_value(value: Any, depth: int) -> bytes:
    if depth > MAX_DEPTH:
        raise ValueError(f"metadata cannot be nested more than {MAX_DEPTH} deep")
    match value:
        case int():
            return b"i" + struct.pack("<q", value)
        case float():
            return b"f" + struct.pack("<d", value)
        case bytes():
            return b"b" + struct.pack("<I", len(value)) + value
        case str():
            text = value.encode()
            return b"s" + struct.pack("<I", len(text)) + text
        case tuple():
            items = [_serialize_value(item, depth + 1) for item in value]
            return b"t" + struct.pack("<I", len(value)) + b"".join(items)
        case dict():
            pairs = [_serialize_value(key, depth + 1) + _serialize_value(value[key], depth + 1) for key in value]
            return b"d" + struct.pack("<I", len(value)) + b"".join(sorted(pairs))
    raise TypeError(f"metadata cannot hold a {type(value).__name__}")


class _ValueParser(ByteReader):
    value_count = 0

    def read_length(self) -> int:
        return int.from_bytes(self.read_bytes(4), "little")

    def read_text(self) -> str:
        try:
            return self.read_bytes(self.read_length()).decode()
        except UnicodeDecodeError:
            raise CorruptFileError("the metadata has text that is not UTF-8") from None

    def read_dict(self, depth: int) -> dict[str | int, Any]:
        pairs = [(self.read_value(depth + 1), self.read_value(depth + 1)) for _ in range(self.read_length())]
        if len({key for key, _ in pairs if isinstance(key, str | int)}) < len(pairs):
            raise CorruptFileError("the metadata has a key that is repeated, or neither text nor an integer")
        return dict(pairs)

    def read_value(self, depth: int) -> Any:
        self.value_count += 1
        if depth > MAX_DEPTH or self.value_count > MAX_VALUE_COUNT:
            raise CorruptFileError(
                f"the metadata is nested more than {MAX_DEPTH} deep or has over {MAX_VALUE_COUNT:,} values"
            )
        match type_code := self.read_bytes(1):
            case b"i":
                return struct.unpack("<q", self.read_bytes(8))[0]
            case b"f":
                return struct.unpack("<d", self.read_bytes(8))[0]
            case b"b":
                return self.read_bytes(self.read_length())
            case b"s":
                return self.read_text()
            case b"t":
                return tuple(self.read_value(depth + 1) for _ in range(self.read_length()))
            case b"d":
                return self.read_dict(depth)
        raise CorruptFileError(f"the metadata has a value of unknown type {type_code[0]}")
