"""PNG and animated PNG files."""

import struct
from dataclasses import replace
from typing import BinaryIO

from svdcodec.base.image_data import ImageData
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys.pictures import PICTURE_KEYS, SAMPLE_MEANING_KEYS
from svdcodec.image_io import apng
from svdcodec.image_io.capabilities import Capabilities
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, Losses, WriteOptions, merge_metadata
from svdcodec.image_io.pillow_decoding import assemble_image
from svdcodec.image_io.png_chunks import (
    Chunk,
    create_metadata_chunks,
    is_private_key,
    list_unparsed_chunks,
    parse_chunk_metadata,
    split_chunks,
    write_chunks,
)
from svdcodec.image_io.png_pixels import (
    ColourType,
    EncodedPixels,
    PngHeader,
    collect_pixels,
    create_plain_png,
    decode_plain_png,
    encode_pixels,
)
from svdcodec.image_io.sample_conversion import remove_keys

_CAPABILITIES = Capabilities(
    "1 L LA P RGB RGBA L16 LA16 RGB16 RGBA16",
    tuple(key for key in PICTURE_KEYS if key not in (*SAMPLE_MEANING_KEYS, "pfm_scale")),
    has_animation=True,
)
# By colour type
_SIGNIFICANT_BITS_SIZES = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_BACKGROUND_SIZES = {0: 2, 2: 6, 3: 1, 4: 2, 6: 6}


def read(source: InputFile) -> ImageData:
    chunks, trailer = split_chunks(source.stream.read())
    metadata = parse_chunk_metadata(chunk for chunk in chunks if not _is_required_palette(chunk, chunks[0]))
    if trailer:
        metadata["trailer"] = trailer
    pixels = collect_pixels(chunks)
    header = pixels.header
    if header.colour_type == ColourType.GREY and header.bit_depth in (2, 4):
        metadata["png_bit_depth"] = header.bit_depth
    if controls := [body for chunk_type, body in chunks if chunk_type == b"acTL"]:
        frame_count, metadata["loop"] = struct.unpack(">II", controls[0])
        frames = apng.decode_frames(chunks, pixels, frame_count)
        if len(frames) > frame_count:
            metadata["default_image"] = 1
    else:
        plain_file = create_plain_png(pixels)
        del chunks, pixels  # they hold the whole file
        frames = [decode_plain_png(plain_file, header)]
    return select_frame(assemble_image(frames, metadata), source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    return _get_capabilities(image).find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    picture = _get_capabilities(image).convert(image)
    first_frame = picture.frames[0]
    if len(picture.frames) > 1:
        pixels = encode_pixels(replace(first_frame, samples=first_frame.samples[:1, :1], metadata={}))
        height, width = first_frame.samples.shape[:2]
        pixels = pixels._replace(header=pixels.header._replace(width=width, height=height))
        data_chunks = list(apng.encode_frames(picture))
    else:
        pixels = encode_pixels(first_frame)
        data_chunks = [Chunk(b"IDAT", body) for body in pixels.data]
    write_chunks(file, [*_create_leading_chunks(pixels, picture.metadata), *data_chunks])
    file.write(picture.metadata.get("trailer", b""))


def _get_capabilities(image: ImageData) -> Capabilities:
    return replace(_CAPABILITIES, keys=(*_CAPABILITIES.keys, *filter(is_private_key, merge_metadata(image))))


def _is_required_palette(chunk: Chunk, header_chunk: Chunk) -> bool:
    return chunk.chunk_type == b"PLTE" and PngHeader.parse(header_chunk).colour_type == ColourType.PALETTE


def _create_leading_chunks(pixels: EncodedPixels, metadata: Metadata) -> list[Chunk]:
    """Return the chunks before the pixels, without those that a change of colour type has made invalid."""
    header = pixels.header
    significant_bits = metadata.get("significant_bits", b"")
    sample_depth = 8 if header.colour_type == ColourType.PALETTE else header.bit_depth
    if len(significant_bits) != _SIGNIFICANT_BITS_SIZES[header.colour_type] or max(significant_bits) > sample_depth:
        metadata = remove_keys(metadata, "significant_bits")
    unparsed = [chunk for chunk in list_unparsed_chunks(metadata) if _suits_colour_type(chunk, header.colour_type)]
    suggested_palette = [chunk for chunk in unparsed if chunk.chunk_type == b"PLTE"]
    others = [chunk for chunk in unparsed if chunk.chunk_type != b"PLTE"]
    return [
        header.create_chunk(),
        *create_metadata_chunks(metadata),
        *suggested_palette,
        *pixels.colour_chunks,
        *others,
    ]


def _suits_colour_type(chunk: Chunk, colour_type: int) -> bool:
    match chunk.chunk_type:
        case b"bKGD":
            return len(chunk.body) == _BACKGROUND_SIZES[colour_type]
        case b"hIST":
            return colour_type == ColourType.PALETTE
        case b"PLTE":
            return colour_type in (ColourType.RGB, ColourType.RGB_ALPHA)
    return True
