"""The metadata keys that have TIFF tags of their own: each `FieldGroup` converts some, in both directions."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.image_io import photoshop
from svdcodec.image_io.ifd import Field, FieldType, Ifd, create_field, create_text_field
from svdcodec.image_io.tiff.tags import Tag

type Fields = dict[int, Field]

_NO_UNIT = 1
_INCH = 2
_CENTIMETRE = 3
_MAX_RATIONAL_TERM = 0xFFFFFFFF
# GDAL records how a file was compressed, which is not true of the next file.
_COMPRESSION_ITEM = re.compile(rb'\s*<Item name="(?!NODATA_VALUES)[^"]*" domain="IMAGE_STRUCTURE">[^<]*</Item>')


class FieldGroup(NamedTuple):
    tags: tuple[int, ...]
    keys: tuple[str, ...]
    parse_fields: Callable[[Fields], Metadata]
    create_fields: Callable[[Metadata], Fields]

    def select_fields(self, fields: Fields) -> Fields:
        return {tag: fields[tag] for tag in self.tags if tag in fields}

    def decode(self, fields: Fields) -> Metadata:
        """Return the group's keys that have valid values."""
        own_fields = self.select_fields(fields)
        values = self.parse_fields(own_fields) if own_fields else {}
        return {key: value for key, value in values.items() if KEYS[key].is_valid(value)}

    def encode(self, metadata: Metadata, source_fields: Fields) -> Fields:
        """Return the source's own fields while they state what the metadata does, and else new ones."""
        values = {key: metadata[key] for key in self.keys if key in metadata}
        if self.decode(source_fields) == values:
            return self.select_fields(source_fields)
        return self.create_fields(values) if values else {}


def _define_number_group(key: str, tag: Tag, field_type: FieldType) -> FieldGroup:
    number_type = float if field_type == FieldType.DOUBLE else int
    return FieldGroup(
        (tag,),
        (key,),
        lambda fields: {key: tuple(map(number_type, fields[tag].numbers))},
        lambda metadata: {tag: create_field(field_type, metadata[key])},
    )


def _define_bytes_group(key: str, tag: Tag, field_type: FieldType) -> FieldGroup:
    terminator = b"\0" if field_type == FieldType.ASCII else b""
    return FieldGroup(
        (tag,),
        (key,),
        lambda fields: {key: fields[tag].data.removesuffix(terminator)},
        lambda metadata: {tag: Field(field_type, metadata[key] + terminator)},
    )


def _parse_ratios(field: Field) -> tuple[float, ...]:
    numbers = field.numbers
    if field.field_type not in (FieldType.RATIONAL, FieldType.SRATIONAL):
        return tuple(map(float, numbers))
    pairs = zip(numbers[::2], numbers[1::2], strict=True)
    return tuple(numerator / denominator if denominator else 0.0 for numerator, denominator in pairs)


def _create_ratios(*values: float) -> Field:
    ratios = [Fraction(value).limit_denominator(int(_MAX_RATIONAL_TERM / (value + 1))) for value in values]
    return create_field(FieldType.RATIONAL, [term for ratio in ratios for term in ratio.as_integer_ratio()])


def _parse_resolution(fields: Fields) -> Metadata:
    if Tag.X_RESOLUTION not in fields or Tag.Y_RESOLUTION not in fields:
        return {}
    unit = Ifd(fields).get_number(Tag.RESOLUTION_UNIT, _INCH)
    scale = 2.54 if unit == _CENTIMETRE else 1
    density = tuple(_parse_ratios(fields[tag])[0] * scale for tag in (Tag.X_RESOLUTION, Tag.Y_RESOLUTION))
    return {"dpi" if unit in (_INCH, _CENTIMETRE) else "resolution": density}


def _create_resolution(metadata: Metadata) -> Fields:
    x_density, y_density = metadata.get("dpi") or metadata["resolution"]
    return {
        Tag.X_RESOLUTION: _create_ratios(x_density),
        Tag.Y_RESOLUTION: _create_ratios(y_density),
        Tag.RESOLUTION_UNIT: create_field(FieldType.SHORT, [_INCH if "dpi" in metadata else _NO_UNIT]),
    }


def _parse_chromaticity(fields: Fields) -> Metadata:
    return {"chromaticity": tuple(ratio for field in fields.values() for ratio in _parse_ratios(field))}


def _create_chromaticity(metadata: Metadata) -> Fields:
    values = metadata["chromaticity"]
    return {Tag.WHITE_POINT: _create_ratios(*values[:2]), Tag.PRIMARY_CHROMATICITIES: _create_ratios(*values[2:])}


def _parse_photoshop(fields: Fields) -> Metadata:
    resources = photoshop.parse_resources(fields[Tag.PHOTOSHOP].data) if Tag.PHOTOSHOP in fields else {}
    # IPTC is bytes, though often typed as LONG. Then a big-endian file's copy has been byte-swapped.
    if iptc := fields.get(Tag.IPTC):
        is_swapped = iptc.field_type == FieldType.LONG and iptc.data[0] != 0x1C
        swapped = b"".join(number.to_bytes(4) for number in iptc.numbers) if is_swapped else None
        resources[photoshop.IPTC] = swapped or iptc.data
    return {"photoshop": resources} if resources else {}


def _create_photoshop(metadata: Metadata) -> Fields:
    resources = metadata["photoshop"]
    fields: Fields = {Tag.PHOTOSHOP: Field(FieldType.BYTE, photoshop.serialize_resources(resources))}
    if photoshop.IPTC in resources:
        fields[Tag.IPTC] = Field(FieldType.UNDEFINED, resources[photoshop.IPTC])
    return fields


def remove_compression_items(fields: Fields) -> Fields:
    """Return the fields without what GDAL's metadata says of the source's compression."""
    if Tag.GDAL_METADATA not in fields:
        return fields
    text = _COMPRESSION_ITEM.sub(b"", fields[Tag.GDAL_METADATA].data.removesuffix(b"\0"))
    other_fields = {tag: field for tag, field in fields.items() if tag != Tag.GDAL_METADATA}
    is_empty = re.fullmatch(rb"\s*<GDALMetadata>\s*</GDALMetadata>\s*", text)
    return other_fields if is_empty else other_fields | {Tag.GDAL_METADATA: create_text_field(text)}


GEOTIFF_GROUPS = (
    _define_number_group("geo_scale", Tag.MODEL_PIXEL_SCALE, FieldType.DOUBLE),
    _define_number_group("geo_tiepoints", Tag.MODEL_TIEPOINT, FieldType.DOUBLE),
    _define_number_group("geo_transform", Tag.MODEL_TRANSFORMATION, FieldType.DOUBLE),
    _define_number_group("geo_keys", Tag.GEO_KEY_DIRECTORY, FieldType.SHORT),
    _define_number_group("geo_doubles", Tag.GEO_DOUBLE_PARAMS, FieldType.DOUBLE),
    _define_bytes_group("geo_ascii", Tag.GEO_ASCII_PARAMS, FieldType.ASCII),
    _define_number_group("geo_rpc", Tag.RPC_COEFFICIENTS, FieldType.DOUBLE),
)
SHARED_GROUPS = (
    *GEOTIFF_GROUPS,
    _define_bytes_group("gdal_metadata", Tag.GDAL_METADATA, FieldType.ASCII),
    _define_bytes_group("icc_profile", Tag.ICC_PROFILE, FieldType.UNDEFINED),
    FieldGroup(
        (Tag.X_RESOLUTION, Tag.Y_RESOLUTION, Tag.RESOLUTION_UNIT),
        ("dpi", "resolution"),
        _parse_resolution,
        _create_resolution,
    ),
    FieldGroup(
        (Tag.WHITE_POINT, Tag.PRIMARY_CHROMATICITIES), ("chromaticity",), _parse_chromaticity, _create_chromaticity
    ),
)
"""What holds for every page of a stack."""
GROUPS = (
    *SHARED_GROUPS,
    _define_bytes_group("xmp", Tag.XMP, FieldType.BYTE),
    FieldGroup((Tag.IPTC, Tag.PHOTOSHOP), ("photoshop",), _parse_photoshop, _create_photoshop),
)


def decode_geotiff_fields(fields: Fields) -> Metadata:
    return {key: value for group in GEOTIFF_GROUPS for key, value in group.decode(fields).items()}


def encode_geotiff_fields(metadata: Metadata) -> Fields:
    return {tag: field for group in GEOTIFF_GROUPS for tag, field in group.encode(metadata, {}).items()}
