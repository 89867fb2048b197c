"""PNG's chunk structure, and the metadata in its ancillary chunks."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from svdcodec.errors import CorruptFileError
from svdcodec.format.metadata import Metadata, parse_metadata, serialize_metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.format.metadata_keys.pictures import MAX_PNG_KEYWORD_SIZE, METRES_PER_INCH
from svdcodec.image_io.ifd import EXIF_PREFIX
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.photoshop import parse_resources, serialize_resources
from svdcodec.image_io.pillow_images import EXIF_KEYWORD, XMP_KEYWORD, add_exif_prefix, parse_raw_profile

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_TEXT_SIZE = 1 << 28
"""Of all compressed text and profiles, in bytes."""
PRIVATE_KEYS = ("jpeg_attachments", "jpeg_segments", "heif_attachments", "unparsed_blocks", "resolution")
"""PNG has no place for these. They go in a private chunk, which editors must drop if they change the pixels."""

_PRIVATE_CHUNK = b"svDI"
_VERBATIM_CHUNKS = {b"cICP": "cicp", b"mDCV": "mdcv", b"cLLI": "clli", b"sBIT": "significant_bits"}
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
# Apple's iDOT holds offsets into the compressed pixels.
_PIXEL_CHUNKS = (b"IHDR", b"IDAT", b"IEND", b"tRNS", b"acTL", b"fcTL", b"fdAT", b"iDOT")
_PHOTOSHOP_KEYWORD = "Raw profile type 8bim"
_FIXED_POINT_SCALE = 100_000
_DEFAULT_PROFILE_NAME = b"ICC Profile"


class Chunk(NamedTuple):
    chunk_type: bytes
    body: bytes | memoryview


class _Text(NamedTuple):
    keyword: str
    value: bytes
    """UTF-8, unless the file is malformed."""
    has_language: bool


def split_chunks(data: bytes) -> tuple[list[Chunk], bytes]:
    """Return the chunks, whose checksums it checks, and the bytes after IEND."""
    if not data.startswith(SIGNATURE):
        raise OSError("the PNG signature is missing")
    view = memoryview(data)
    chunks: list[Chunk] = []
    offset = len(SIGNATURE)
    while not chunks or chunks[-1].chunk_type != b"IEND":
        end = offset + 8 + int.from_bytes(view[offset : offset + 4])
        if end + 4 > len(data):
            raise OSError("the PNG is truncated")
        chunk_type = data[offset + 4 : offset + 8]
        if zlib.crc32(view[offset + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise OSError(f"the PNG is corrupt: the checksum of its chunk {chunk_type.decode('latin-1')!a} is wrong")
        chunks.append(Chunk(chunk_type, view[offset + 8 : end]))
        offset = end + 4
    return chunks, data[offset:]


def write_chunks(file: BinaryIO, chunks: Iterable[Chunk]) -> None:
    """Write a whole file: the signature, `chunks` and IEND."""
    file.write(SIGNATURE)
    for chunk_type, body in (*chunks, Chunk(b"IEND", b"")):
        file.write(len(body).to_bytes(4) + chunk_type)
        file.write(body)
        file.write(zlib.crc32(body, zlib.crc32(chunk_type)).to_bytes(4))


def parse_chunk_metadata(chunks: Iterable[Chunk]) -> Metadata:
    """Return the metadata. A chunk that is unknown, malformed or repeated is kept whole, in `png_chunks`."""
    parser = _MetadataParser()
    unparsed = []
    for chunk_type, body in chunks:
        if chunk_type in _PIXEL_CHUNKS:
            continue
        if chunk_type[:1].isupper() and chunk_type != b"PLTE":
            raise UnsupportedImageError(f"the PNG has the unknown critical chunk {chunk_type.decode('latin-1')!a}")
        if not parser.add_chunk(chunk_type, bytes(body)):
            unparsed.append(chunk_type + body)
    optional = {"text": parser.text, "png_chunks": tuple(unparsed)}
    return parser.metadata | {key: value for key, value in optional.items() if value}


class _MetadataParser:
    def __init__(self) -> None:
        self.metadata: Metadata = {}
        self.text: dict[str, str] = {}
        self._remaining_text_size = MAX_TEXT_SIZE

    def add_chunk(self, chunk_type: bytes, body: bytes) -> bool:
        """Return whether the metadata now holds all of the chunk."""
        try:
            if chunk_type in _TEXT_CHUNKS:
                return self._add_text(self.parse_text(chunk_type, body))
            return self._add_keys(self._parse_keys(chunk_type, body))
        except UnsupportedImageError:
            raise
        except ValueError, IndexError, struct.error, zlib.error, CorruptFileError:
            return False

    def parse_text(self, chunk_type: bytes, body: bytes) -> _Text:
        keyword, value = body.split(b"\0", 1)
        if chunk_type != b"iTXt":
            value = self._decompress(value[1:]) if chunk_type == b"zTXt" else value
            return _Text(keyword.decode("latin-1"), value.decode("latin-1").encode(), has_language=False)
        language, translated_keyword, text = value[2:].split(b"\0", 2)
        text = self._decompress(text) if value[0] else text
        return _Text(keyword.decode("latin-1"), text, has_language=bool(language or translated_keyword))

    def _add_keys(self, metadata: Metadata) -> bool:
        is_new = bool(metadata) and self.metadata.keys().isdisjoint(metadata)
        if is_new and all(key not in KEYS or KEYS[key].is_valid(value) for key, value in metadata.items()):
            self.metadata |= metadata
            return True
        return False

    def _parse_keys(self, chunk_type: bytes, body: bytes) -> Metadata:
        match chunk_type:
            case b"iCCP":
                name, profile = body.split(b"\0", 1)
                has_name = name != _DEFAULT_PROFILE_NAME and KEYS["icc_profile_name"].is_valid(name)
                return {"icc_profile": self._decompress(profile[1:])} | ({"icc_profile_name": name} if has_name else {})
            case b"sRGB":
                return {"srgb": body[0]}
            case b"gAMA":
                return {"gamma": struct.unpack(">I", body)[0] / _FIXED_POINT_SCALE}
            case b"cHRM":
                return {"chromaticity": tuple(value / _FIXED_POINT_SCALE for value in struct.unpack(">8I", body))}
            case b"pHYs":
                *densities, is_metric = struct.unpack(">IIB", body)
                if is_metric:
                    return {"dpi": tuple(density * METRES_PER_INCH for density in densities)}
                return {"aspect": tuple(densities)}
            case b"eXIf":
                return {"exif": add_exif_prefix(body)}
        if chunk_type == _PRIVATE_CHUNK:
            return {key: value for key, value in parse_metadata(body).items() if is_private_key(key)}
        return {_VERBATIM_CHUNKS[chunk_type]: body} if chunk_type in _VERBATIM_CHUNKS else {}

    def _add_text(self, text: _Text) -> bool:
        if text.keyword == XMP_KEYWORD:
            return self._add_keys({"xmp": text.value})
        if text.keyword == "comment":
            return self._add_keys({"comment": text.value})
        value = text.value.decode()
        with suppress(ValueError):  # text that is not a profile after all stays text
            if text.keyword == EXIF_KEYWORD and (exif := parse_raw_profile(value)):
                return self._add_keys({"exif": add_exif_prefix(exif)})
            if text.keyword == _PHOTOSHOP_KEYWORD and (resources := parse_resources(parse_raw_profile(value))):
                return self._add_keys({"photoshop": resources})
        is_new = text.keyword not in self.text
        self.text.setdefault(text.keyword, value)
        return is_new and not text.has_language

    def _decompress(self, data: bytes) -> bytes:
        decompressor = zlib.decompressobj()
        output = decompressor.decompress(data, self._remaining_text_size + 1)
        self._remaining_text_size -= len(output)
        if self._remaining_text_size < 0:
            raise UnsupportedImageError(f"the PNG has over {MAX_TEXT_SIZE:,} bytes of compressed text and profiles")
        if not decompressor.eof:
            raise ValueError("the compressed data is truncated")
        return output


def is_private_key(key: str) -> bool:
    """Return whether the key goes in the private chunk, as those that a caller of `encode` made up do."""
    return key in PRIVATE_KEYS or key not in KEYS


def create_metadata_chunks(metadata: Metadata) -> Iterator[Chunk]:
    """Yield the chunks that may come directly after IHDR."""
    if "icc_profile" in metadata:
        name = metadata.get("icc_profile_name", _DEFAULT_PROFILE_NAME)
        yield Chunk(b"iCCP", name + b"\0\0" + zlib.compress(metadata["icc_profile"]))
    if "srgb" in metadata:
        yield Chunk(b"sRGB", bytes([metadata["srgb"]]))
    if "gamma" in metadata:
        yield Chunk(b"gAMA", _pack_integers([metadata["gamma"]], _FIXED_POINT_SCALE))
    if "chromaticity" in metadata:
        yield Chunk(b"cHRM", _pack_integers(metadata["chromaticity"], _FIXED_POINT_SCALE))
    yield from (Chunk(chunk_type, metadata[key]) for chunk_type, key in _VERBATIM_CHUNKS.items() if key in metadata)
    if "dpi" in metadata:
        yield Chunk(b"pHYs", _pack_integers(metadata["dpi"], 1 / METRES_PER_INCH) + b"\1")
    elif "aspect" in metadata:
        yield Chunk(b"pHYs", _pack_integers(metadata["aspect"], 1) + b"\0")
    if "exif" in metadata:
        yield Chunk(b"eXIf", metadata["exif"].removeprefix(EXIF_PREFIX))
    if "xmp" in metadata:
        yield _create_international_text(XMP_KEYWORD.encode(), metadata["xmp"])
    yield from (_create_text_chunk(keyword, value) for keyword, value in _collect_text(metadata).items())
    if private_metadata := {key: value for key, value in metadata.items() if is_private_key(key)}:
        yield Chunk(_PRIVATE_CHUNK, serialize_metadata(private_metadata))


def list_unparsed_chunks(metadata: Metadata) -> list[Chunk]:
    """Return those of `png_chunks` that may be written: the ancillary ones, and a suggested palette."""
    chunks = (Chunk(data[:4], data[4:]) for data in metadata.get("png_chunks", ()) if data[:4].isalpha())
    return [
        chunk
        for chunk in chunks
        if chunk.chunk_type == b"PLTE" or (chunk.chunk_type[:1].islower() and chunk.chunk_type not in _PIXEL_CHUNKS)
    ]


def _collect_text(metadata: Metadata) -> dict[str, str]:
    text = dict(metadata.get("text", {}))
    parser = _MetadataParser()
    for chunk_type, body in list_unparsed_chunks(metadata):
        if chunk_type == b"iTXt":
            parser.add_chunk(chunk_type, bytes(body))
    # A text with a language tag is written from its own chunk.
    text = {keyword: value for keyword, value in text.items() if parser.text.get(keyword) != value}
    if "comment" in metadata:
        try:
            text["comment"] = metadata["comment"].decode()
        except UnicodeDecodeError:
            text["comment"] = metadata["comment"].decode("latin-1")
    if "photoshop" in metadata:
        block = serialize_resources(metadata["photoshop"])
        text[_PHOTOSHOP_KEYWORD] = f"\n8bim\n{len(block):8}\n{block.hex('\n', -36)}\n"
    return text


def _create_text_chunk(keyword: str, value: str) -> Chunk:
    encoded_keyword = keyword.encode("latin-1", "replace").replace(b"\0", b"?")[:MAX_PNG_KEYWORD_SIZE]
    try:
        return Chunk(b"tEXt", encoded_keyword + b"\0" + value.encode("latin-1"))
    except UnicodeEncodeError:
        return _create_international_text(encoded_keyword, value.encode())


def _create_international_text(keyword: bytes, value: bytes) -> Chunk:
    return Chunk(b"iTXt", keyword + bytes(5) + value)  # uncompressed, without a language


def _pack_integers(values: Iterable[float], scale: float) -> bytes:
    return b"".join(round(value * scale).to_bytes(4) for value in values)
