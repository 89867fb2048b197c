"""How a metadata key is declared, and predicates for its value."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

type Validator = Callable[[Any], bool]


class Role(IntEnum):
    DESCRIPTIVE = 0
    """Stripping removes it."""
    ESSENTIAL = 1
    """The image's appearance or meaning depends on it, so stripping keeps it."""
    CRITICAL = 2
    """Essential, and a reader that does not know the key must refuse the file."""


class KeySpec(NamedTuple):
    is_valid: Validator
    role: Role = Role.DESCRIPTIVE


def match_type(value_type: type) -> Validator:
    return lambda value: isinstance(value, value_type)


def match_number(number_type: type[int] | type[float], minimum: float, maximum: float) -> Validator:
    return lambda value: isinstance(value, number_type) and minimum <= value <= maximum


def match_tuple(is_item: Validator, length: int | None = None) -> Validator:
    """Match a non-empty tuple, of any length unless `length` is given."""
    return lambda value: (
        isinstance(value, tuple) and len(value) == (length or len(value)) > 0 and all(map(is_item, value))
    )


def match_dict(is_key: Validator, is_item: Validator) -> Validator:
    return lambda value: isinstance(value, dict) and all(is_key(key) and is_item(item) for key, item in value.items())


is_bytes = match_type(bytes)
is_text = match_type(str)
is_uint16 = match_number(int, 0, 0xFFFF)
