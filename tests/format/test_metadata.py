import random
from pathlib import Path

import pytest

from svdcodec.errors import CorruptFileError
from svdcodec.format import metadata
from svdcodec.format.metadata_keys import KEYS

ALL_TYPES = {
    "icc_profile": bytes(range(256)),
    "dpi": (72.009, 300.0),
    "transparency": (1, 2, 65535),
    "text": {"Title": "Größe ☃", "Empty": ""},
    "photoshop": {1028: b"\x1c\x02"},
    "geo_scale": (28.49999999927454, 0.1, 0.0),
    "from a later version": (-(2**63), (), {"a": float("inf")}),
}


def test_values_keep_their_types():
    actual = metadata.parse_metadata(metadata.serialize_metadata(ALL_TYPES))
    assert actual == ALL_TYPES
    assert type(actual["dpi"][1]) is float


def test_bytes_are_fixed_and_ignore_key_order():
    assert metadata.serialize_metadata({}) == b""
    assert metadata.serialize_metadata({"srgb": 1}) == b"d\1\0\0\0" + b"s\4\0\0\0srgb" + b"i\1" + bytes(7)
    assert metadata.serialize_metadata(dict(reversed(ALL_TYPES.items()))) == metadata.serialize_metadata(ALL_TYPES)


def test_an_invalid_value_is_not_written():
    with pytest.raises(ValueError, match="dpi"):
        metadata.serialize_metadata({"dpi": 300})


@pytest.mark.parametrize(
    "data",
    [
        b"t\1\0\0\0" * 100_000,
        b"d\xff\xff\xff\xff",
        b"i" + bytes(8),
        b"d\0\0\0\0extra",
        b"d\1\0\0\0" + b"d\0\0\0\0" * 2,
        b"d\2\0\0\0" + b"s\0\0\0\0" * 4,
        b"d\1\0\0\0s\1\0\0\0\xffb\0\0\0\0",
        b"d\1\0\0\0s\7\0\0\0paletteb\1\0\0\0x",
    ],
    ids=["deep", "huge", "no table", "trailing", "table as key", "repeated key", "not UTF-8", "bad palette"],
)
def test_malformed_bytes_raise_corrupt_file_error(data):
    with pytest.raises(CorruptFileError):
        metadata.parse_metadata(data)


def test_mutations_raise_only_corrupt_file_error():
    rng = random.Random(0)
    valid = metadata.serialize_metadata(ALL_TYPES)
    for _ in range(2000):
        data = bytearray(valid)
        data[rng.randrange(len(data))] = rng.choice(b"ifbstd\0\1\xff")
        try:
            assert isinstance(metadata.parse_metadata(bytes(data)), dict)
        except CorruptFileError:
            continue


def test_the_specification_lists_every_key_under_its_role():
    page = (Path(__file__).parents[2] / "spec" / "metadata.md").read_text("utf-8")
    sections = {section.split()[0].upper(): section for section in page.split("\n## ")[1:]}
    assert [key for key, spec in KEYS.items() if f"`{key}`" not in sections[spec.role.name]] == []
