"""PBM, PGM, PPM, PAM and PFM files. Pillow scales their samples, and reads no PAM, colour PFM or second image."""

import math
import re
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import FrameSequence, ImageData
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.capabilities import Capabilities
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, Losses, UnsupportedImageError, WriteOptions
from svdcodec.image_io.sample_conversion import create_picture, get_peak

_MAGIC = re.compile(rb"\s*+(P[1-7fF])(?=[\s#])")
_FIELD = re.compile(rb"(?:\s|#[^\r\n]*+)*+([^\s#]{1,32})(?:#[^\r\n]*+)?(?:\s|\Z)")
_COMMENT = re.compile(rb"# ?([^\r\n]*)")
_PAM_HEADER = re.compile(rb"(.*?)^ENDHDR[ \t\r]*\n", re.DOTALL | re.MULTILINE)
_PAM_FIELD = re.compile(rb"^[ \t]*([A-Z]+)[ \t]+(\S+)", re.MULTILINE)
_BILEVEL_MAGICS = (b"P1", b"P4")
_PLAIN_MAGICS = (b"P1", b"P2", b"P3")
_COLOUR_MAGICS = (b"P3", b"P6", b"PF")
_FLOAT_MAGICS = (b"Pf", b"PF")
_TUPLE_TYPES = {1: b"GRAYSCALE", 2: b"GRAYSCALE_ALPHA", 3: b"RGB", 4: b"RGB_ALPHA"}

_PNM_CAPABILITIES = Capabilities("1 L RGB L16 RGB16 float32x1 float32x3", ("comment", "max_value", "pfm_scale"))
_PAM_CAPABILITIES = Capabilities("L LA RGB RGBA L16 LA16 RGB16 RGBA16", ("comment", "max_value"))


class _Header(NamedTuple):
    magic: bytes
    shape: tuple[int, int, int]
    """(height, width, channels)"""
    max_value: float
    """PFM's scale, which is negative for little-endian samples."""
    end_offset: int
    tuple_type: bytes = b""


def read(source: InputFile) -> ImageData:
    data = source.stream.read()
    frames = []
    offset = 0
    while match := _MAGIC.match(data, offset):
        header = _parse_pam_header(data, match.end()) if match[1] == b"P7" else _parse_header(data, match)
        comment = b"\n".join(_COMMENT.findall(data, offset, header.end_offset))
        samples, offset = _read_samples(data, header)
        frames.append(_describe_samples(samples, header, {"comment": comment} if comment else {}))
    if not frames:
        raise OSError("the Netpbm magic number is missing")
    if data[offset:].strip():
        frames[-1].metadata["trailer"] = data[offset:]
    return select_frame(FrameSequence(frames) if len(frames) > 1 else frames[0], source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    return _get_capabilities(suffix).find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    """Write the binary variant that holds the samples, whichever of the PNM suffixes the file has."""
    picture = _get_capabilities(options.suffix).convert(image)
    [raster] = picture.frames
    samples = raster.samples
    size = b"%d %d\n" % samples.shape[1::-1]
    comments = b"".join(b"# %s\n" % line for line in picture.metadata.get("comment", b"").splitlines())
    if samples.dtype == np.float32:  # PFM has no comments, and its rows run upward
        magic = b"Pf\n" if raster.channels == 1 else b"PF\n"
        scale = b"%r\n" % -picture.metadata.get("pfm_scale", 1.0)
        file.writelines([magic, size, scale, samples[::-1].astype("<f4").tobytes()])
        return
    if samples.dtype == bool:
        file.writelines([b"P4\n", comments, size, np.packbits(~samples, axis=1).tobytes()])
        return
    peak = get_peak(raster)
    if options.suffix == ".pam":
        fields = b"WIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d\n" % (*samples.shape[1::-1], raster.channels, peak)
        header = b"P7\n%s%sTUPLTYPE %s\nENDHDR\n" % (comments, fields, _TUPLE_TYPES[raster.channels])
    else:
        header = b"P%d\n%s%s%d\n" % (5 if raster.channels == 1 else 6, comments, size, peak)
    file.write(header)
    file.writelines(np.minimum(row, peak).astype(_get_sample_dtype(peak)).tobytes() for row in samples)


def _get_capabilities(suffix: str) -> Capabilities:
    return _PAM_CAPABILITIES if suffix == ".pam" else _PNM_CAPABILITIES


def _get_sample_dtype(max_value: float) -> np.dtype:
    return np.dtype("u1" if max_value < 256 else ">u2")


def _parse_header(data: bytes, magic_match: re.Match[bytes]) -> _Header:
    magic = magic_match[1]
    offset = magic_match.end()
    fields = []
    for _ in range(2 if magic in _BILEVEL_MAGICS else 3):
        match = _FIELD.match(data, offset)
        if match is None:
            raise OSError("the Netpbm header is truncated or corrupt")
        fields.append(match[1])
        offset = match.end()
    if data.startswith(b"\r\n", magic_match.end()) and data.startswith(b"\r\n", offset - 1):
        offset += 1  # a header with Windows line ends
    shape = int(fields[1]), int(fields[0]), 3 if magic in _COLOUR_MAGICS else 1
    return _Header(magic, shape, 1 if magic in _BILEVEL_MAGICS else float(fields[2]), offset)


def _parse_pam_header(data: bytes, offset: int) -> _Header:
    match = _PAM_HEADER.match(data, offset)
    if match is None:
        raise OSError("the PAM header is truncated or corrupt")
    fields = dict(_PAM_FIELD.findall(match[1]))
    shape = int(fields[b"HEIGHT"]), int(fields[b"WIDTH"]), int(fields[b"DEPTH"])
    return _Header(b"P7", shape, int(fields[b"MAXVAL"]), match.end(), fields.get(b"TUPLTYPE", b""))


def _read_samples(data: bytes, header: _Header) -> tuple[Array, int]:
    """Return the (height, width, channels) samples, and the offset after them."""
    is_float = header.magic in _FLOAT_MAGICS
    if min(header.shape) < 1 or not (
        0 < abs(header.max_value) < math.inf if is_float else 1 <= header.max_value < 65536
    ):
        raise OSError(f"the Netpbm header is corrupt: shape {header.shape}, maximum value {header.max_value:g}")
    if header.magic in _PLAIN_MAGICS:
        return _read_plain_samples(data, header)
    height, width, _ = header.shape
    dtype = np.dtype("<f4" if header.max_value < 0 else ">f4") if is_float else _get_sample_dtype(header.max_value)
    stored_shape = (height, -(-width // 8), 1) if header.magic == b"P4" else header.shape
    end_offset = header.end_offset + math.prod(stored_shape) * dtype.itemsize
    if end_offset > len(data):
        raise OSError(f"the Netpbm file is truncated: it has {len(data):,} of {end_offset:,} bytes")
    samples = np.frombuffer(data, dtype, math.prod(stored_shape), header.end_offset).reshape(stored_shape)
    if header.magic == b"P4":
        return np.unpackbits(samples, axis=1, count=width), end_offset
    return np.ascontiguousarray(samples[::-1] if is_float else samples, dtype.newbyteorder("=")), end_offset


def _read_plain_samples(data: bytes, header: _Header) -> tuple[Array, int]:
    """The plain variants hold one image."""
    tokens = _COMMENT.sub(b" ", data[header.end_offset :]).split()
    values = np.frombuffer(b"".join(tokens), "S1") if header.magic == b"P1" else np.array(tokens)
    if values.size != math.prod(header.shape):
        raise OSError(f"the Netpbm file has {values.size:,} samples, not the {math.prod(header.shape):,} of its header")
    return values.astype(_get_sample_dtype(header.max_value).newbyteorder("=")).reshape(header.shape), len(data)


def _describe_samples(samples: Array, header: _Header, metadata: Metadata) -> Raster:
    if header.magic in _BILEVEL_MAGICS:
        return create_picture(samples == 0, metadata)  # 1 is black
    if header.magic in _FLOAT_MAGICS:
        scale = abs(header.max_value)
        return create_picture(samples, metadata if scale == 1 else metadata | {"pfm_scale": scale})
    if samples.max() > header.max_value:
        raise OSError(
            f"the Netpbm file is corrupt: the sample {samples.max()} is over its maxval, {header.max_value:g}"
        )
    if header.max_value not in (0xFF, 0xFFFF):
        metadata["max_value"] = int(header.max_value)
    tuple_type = header.tuple_type.replace(b"BLACKANDWHITE", b"GRAYSCALE")
    channel_count = header.shape[2]
    if header.magic != b"P7" or tuple_type == _TUPLE_TYPES.get(channel_count):
        return create_picture(samples, metadata)
    if (tuple_type, channel_count) == (b"CMYK", 4):
        return replace(create_picture(samples, metadata), colour="cmyk", alpha=False)
    if tuple_type:
        raise UnsupportedImageError(f"the PAM tuple type {tuple_type.decode('latin-1')!a} is not supported")
    return Raster(samples, metadata=metadata)
