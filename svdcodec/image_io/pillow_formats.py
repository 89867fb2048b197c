"""The simpler formats, which Pillow reads and writes whole: BMP, TGA, ICO, QOI and others."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster
from svdcodec.base.text import Option, OptionMessage
from svdcodec.format.metadata import Metadata
from svdcodec.image_io import pcx
from svdcodec.image_io.capabilities import Capabilities
from svdcodec.image_io.colour_space import D65_WHITE_POINT
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, Losses, UnsupportedImageError, WriteOptions
from svdcodec.image_io.pillow_decoding import (
    assemble_image,
    check_pixel_count,
    convert_frame,
    decode_animation_frames,
    decode_still,
)
from svdcodec.image_io.pillow_images import add_exif_prefix, convert_info, to_pillow
from svdcodec.image_io.registry import FORMATS, PILLOW_MODULE, find_format_by_suffix
from svdcodec.image_io.trailers import END_FINDERS, find_trailer

_ICNS_SIDE = 1024
_BMP_CAPABILITIES = Capabilities("1 L P RGB", ("dpi",))
_CAPABILITIES = {
    "BMP": _BMP_CAPABILITIES,
    "DIB": _BMP_CAPABILITIES,
    "TGA": Capabilities("L LA P RGB RGBA", max_side=0xFFFF),
    "PCX": Capabilities("1 L P RGB", max_side=0xFFFF),
    "SGI": Capabilities("L RGB RGBA", max_side=0xFFFF),
    "DDS": Capabilities("L LA RGB RGBA"),
    "QOI": Capabilities("RGB RGBA"),
    "ICO": Capabilities("RGB RGBA", max_side=256),
    "ICNS": Capabilities("RGB RGBA", max_side=_ICNS_SIDE),
    "IM": Capabilities("1 L LA RGB RGBA CMYK YCbCr L16 int32x1 float32x1"),
    "EPS": Capabilities("L RGB CMYK"),
    "PDF": Capabilities("L RGB CMYK", ("dpi",)),
    "BLP": Capabilities("P"),
    "PALM": Capabilities("1 P"),
    "MSP": Capabilities("1"),
    "XBM": Capabilities("1"),
}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"PDF": {"quality": 95}, "QOI": {"colorspace": "sRGB"}}

_PREFIX_SIZE = 148
BMP_FILE_HEADER_SIZE = 14
_BMP_COLOUR = struct.Struct("<I52x4s9i3I4xII")  # header size; colour space, endpoints, gammas; profile offset, size
_BMP_V4_HEADER_SIZE = 108
_DDS_MIPMAP_COUNT = slice(28, 32)
_DDS_CUBE_OR_VOLUME = 0x200200
_DDS_HALF_FLOAT_FORMATS = (94, 95, 96)
_PHOTOSHOP_KEYS = {1039: "icc_profile", 1058: "exif", 1060: "xmp"}


def read(source: InputFile) -> ImageData:
    prefix = source.stream.read(_PREFIX_SIZE).ljust(_PREFIX_SIZE, b"\0")
    readable_names = [entry.name for entry in FORMATS if entry.module_name == PILLOW_MODULE and entry.is_readable]
    with Image.open(source.stream, formats=readable_names) as image:
        check_pixel_count(1, image.width, image.height)
        if image.format == "PCX":
            return select_frame(_read_pcx(source.stream, image.info), source.frame)
        content = _find_unread_content(image, prefix)
        if content and (source.frame is None or not content.is_optional):
            remedy = t": {Option('frame', 0)} takes the main picture alone" if content.is_optional else t""
            message = t"the {image.format} file has {content.name}, which svdcodec cannot read" + remedy
            raise UnsupportedImageError(OptionMessage(message))
        metadata = convert_info(image.info) | _read_header_metadata(image, source.stream, prefix)
        metadata.pop("transparency", None)
        frames = list(_decode_frames(image))
        if image.format in END_FINDERS:
            source.stream.seek(0)
            if trailer := find_trailer(image.format, source.stream.read()):
                metadata["trailer"] = trailer
    return select_frame(assemble_image(frames, metadata), source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    format_name = _get_format_name(suffix)
    if format_name == "ICNS" and isinstance(image, Raster) and min(image.samples.shape[:2]) != _ICNS_SIDE:
        return Losses(f"size, which is not {_ICNS_SIDE}x{_ICNS_SIDE}")  # Pillow would scale it
    return _CAPABILITIES[format_name].find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    format_name = _get_format_name(options.suffix)
    picture = _CAPABILITIES[format_name].convert(image)
    pillow_image = to_pillow(replace(picture.frames[0], metadata=picture.metadata))
    save_options = picture.metadata | _SAVE_OPTIONS.get(format_name, {})
    save_options.pop("palette", None)
    if format_name == "ICO":
        save_options["sizes"] = [pillow_image.size]
    pillow_image.save(file, format_name, **save_options)


def _read_pcx(stream: BinaryIO, info: dict[Any, Any]) -> ImageData:
    stream.seek(0)
    data, trailer = pcx.split_trailer(stream.read())
    metadata = convert_info(info) | ({"trailer": trailer} if trailer.strip(b"\0") else {})
    return assemble_image([decode_still(BytesIO(data), "PCX")], metadata)


def _get_format_name(suffix: str) -> str:
    image_format = find_format_by_suffix(suffix)
    assert image_format
    return image_format.name


class _UnreadContent(NamedTuple):
    name: str
    is_optional: bool
    """Whether the picture that Pillow reads is right without it."""


def _find_unread_content(image: Any, prefix: bytes) -> _UnreadContent | None:
    """Name what Pillow would skip or truncate."""
    match image.format:
        case "SGI" if prefix[3] > 1:
            return _UnreadContent("16-bit samples", is_optional=False)
        case "DDS":
            cube_flags, dxgi_format, array_size = struct.unpack_from("<112xI12xI8xI", prefix)
            has_dx10_header = prefix[84:88] == b"DX10"
            if has_dx10_header and dxgi_format in _DDS_HALF_FLOAT_FORMATS:
                return _UnreadContent("floating-point samples", is_optional=False)
            if cube_flags & _DDS_CUBE_OR_VOLUME or (has_dx10_header and array_size > 1):
                return _UnreadContent("a cube map, a volume or an array of textures", is_optional=True)
        case "PSD" if image.layers:
            return _UnreadContent("layers", is_optional=True)
        case "PSD" if int.from_bytes(prefix[12:14]) > len(image.getbands()):
            return _UnreadContent("extra channels", is_optional=True)
        case "CUR" if int.from_bytes(prefix[4:6], "little") > 1:
            return _UnreadContent("several cursors", is_optional=True)
        case "PCD":
            return _UnreadContent("resolutions above 768x512", is_optional=True)
    return None


def _read_header_metadata(image: Any, stream: BinaryIO, prefix: bytes) -> Metadata:
    """Return the metadata that Pillow does not put in `info` under our keys."""
    match image.format:
        case "BMP":
            return read_bmp_colour(stream, BMP_FILE_HEADER_SIZE)
        case "DIB":
            return read_bmp_colour(stream, 0)
        case "TGA" if "id_section" in image.info:
            return {"comment": image.info["id_section"]}
        case "DDS":
            return _describe_mipmaps(prefix, image.height, image.width)
        case "PSD":
            resources = {code: data for code, _, data in image.resources}
            metadata = {key: resources.pop(code) for code, key in _PHOTOSHOP_KEYS.items() if code in resources}
            if "exif" in metadata:
                metadata["exif"] = add_exif_prefix(metadata["exif"])
            return metadata | {"photoshop": resources} if resources else metadata
    return {}


def _describe_mipmaps(prefix: bytes, height: int, width: int) -> Metadata:
    """Record a DDS file's mipmaps as overviews, which TIFF output computes again."""
    level_count = min(int.from_bytes(prefix[_DDS_MIPMAP_COUNT], "little"), max(height, width).bit_length())
    shapes = tuple((max(height >> level, 1), max(width >> level, 1)) for level in range(1, level_count))
    return {"tiff_overviews": {"shapes": shapes, "resampling": "mean", "sub_ifds": 0}} if shapes else {}


def read_bmp_colour(stream: BinaryIO, header_offset: int) -> Metadata:
    """Return the profile or calibration of the bitmap header at `header_offset`. Moves the stream's position."""
    stream.seek(header_offset)
    header = stream.read(_BMP_COLOUR.size).ljust(_BMP_COLOUR.size, b"\0")
    header_size, colour_space, *calibration, profile_offset, profile_size = _BMP_COLOUR.unpack(header)
    if header_size < _BMP_V4_HEADER_SIZE:
        return {}
    if colour_space == b"KNIL":
        raise UnsupportedImageError("the BMP file links to a colour profile in another file, which is not supported")
    if colour_space == b"DEBM":
        stream.seek(header_offset + profile_offset)
        profile = stream.read()[:profile_size]
        if len(profile) < profile_size:
            raise OSError("the BMP file is truncated: its colour profile lies past its end")
        return {"icc_profile": profile}
    endpoints = np.reshape(calibration[:9], (3, 3)).astype(float)  # X, Y and Z of red, green and blue
    green_gamma = calibration[10] / 0x10000
    if colour_space != bytes(4) or not (endpoints.min() >= 0 and endpoints.sum(axis=1).all() and green_gamma > 0.1):
        return {}
    primaries = endpoints[:, :2] / endpoints.sum(axis=1, keepdims=True)
    return {"gamma": 1 / green_gamma, "chromaticity": (*D65_WHITE_POINT, *primaries.ravel().tolist())}


def _decode_frames(image: Any) -> Iterator[Raster]:
    """An icon's sizes are pages, the largest first."""
    match image.format:
        case "ICO":
            yield from (convert_frame(image.ico.frame(index)) for index in range(len(image.ico.entry)))
        case "ICNS":
            yield from (convert_frame(image.icns.getimage(size)) for size in sorted(image.info["sizes"], reverse=True))
        case "PSD":  # its frames are the layers
            yield convert_frame(image)
        case "FLI":
            yield from (replace(frame, is_picture=False) for frame in decode_animation_frames(image))
        case _:
            yield from map(convert_frame, ImageSequence.Iterator(image))
