"""JPEG XL files."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster
from svdcodec.base.text import Option, OptionMessage
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.boxes import Box, find_body, split_boxes
from svdcodec.image_io.colour_space import HDR_TRANSFERS, SRGB_PRIMARIES, SRGB_TRANSFER, create_cicp
from svdcodec.image_io.exif import set_orientation
from svdcodec.image_io.frames import check_frame_index
from svdcodec.image_io.heif_metadata import parse_exif_block
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.sample_conversion import create_picture

_CODESTREAM_SIGNATURE = b"\xff\x0a"
_STRUCTURE_BOXES = (b"JXL ", b"ftyp", b"jxll", b"jxli", b"jxlc", b"jxlp", b"jbrd")
_MAX_BOX_SIZE = 1 << 28
_ALPHA_CHANNEL = 0
_D65 = 1
_CICP_PRIMARIES = {1: 1, 9: 9, 11: 12}  # JPEG XL's P3 with a D65 white point is Display P3


def read(source: InputFile) -> ImageData:
    imagecodecs = require_extra("imagecodecs", "tiff")
    data = source.stream.read()
    info = imagecodecs.jpegxl_info(data, keeporientation=True)
    if info["frames"] > 1 and source.frame is None:
        raise UnsupportedImageError(
            OptionMessage(
                t"the JPEG XL file is an animation of {info['frames']} frames, whose durations cannot be read: "
                t"select one with {Option('frame')}"
            )
        )
    check_frame_index(source.frame or 0, info["frames"])
    boxes, trailer = ([], b"") if data.startswith(_CODESTREAM_SIGNATURE) else split_boxes(data)
    samples = imagecodecs.jpegxl_decode(data, index=source.frame or 0, planar=False, keeporientation=True)
    metadata = set_orientation(_parse_boxes(boxes, imagecodecs), info["orientation"]) | _describe_colour(info)
    if trailer:
        metadata["trailer"] = trailer
    if samples.dtype.kind == "u" and info["bitspersample"] != 8 * samples.itemsize:
        metadata["bit_depth"] = info["bitspersample"]
    extra_channels = tuple(info["extrachannels"])
    if extra_channels not in ((), (_ALPHA_CHANNEL,)):
        if names := [channel.name for channel in extra_channels if channel.name not in ("OPTIONAL", "UNKNOWN")]:
            raise UnsupportedImageError(f"the JPEG XL file has unsupported extra channels: {', '.join(names).lower()}")
        return Raster(samples, metadata=metadata)
    codestream = find_body(boxes, b"jxlc") or find_body(boxes, b"jxlp")[4:] or data
    if extra_channels and _HeaderReader(codestream).has_associated_alpha():
        metadata["associated_alpha"] = 1
    is_lossy = info["xyb"] or bool(find_body(boxes, b"jbrd"))
    return replace(create_picture(samples, metadata), lossy_source_size=len(data) if is_lossy else None)


def _parse_boxes(boxes: Sequence[Box], imagecodecs: ModuleType) -> Metadata:
    metadata: Metadata = {}
    unparsed = []
    for box in boxes:
        box_type = box.box_type
        body = box.body
        if box_type == b"brob" and body[:4] in (b"Exif", b"xml "):
            box_type = bytes(body[:4])
            body = imagecodecs.brotli_decode(body[4:], out=_MAX_BOX_SIZE)
        if box_type == b"Exif" and "exif" not in metadata:
            metadata["exif"] = parse_exif_block(bytes(body))
        elif box_type == b"xml " and "xmp" not in metadata:
            metadata["xmp"] = bytes(body)
        elif box_type not in _STRUCTURE_BOXES:
            unparsed.append(box.serialize())
    return metadata | {"unparsed_blocks": tuple(unparsed)} if unparsed else metadata


def _describe_colour(info: dict[str, Any]) -> Metadata:
    """libjxl makes a profile for every colour space. sRGB needs none, and HDR needs CICP."""
    primaries = _CICP_PRIMARIES.get(info["primaries"] or SRGB_PRIMARIES) if info["whitepoint"] == _D65 else None
    if primaries and info["transfer"] in (SRGB_TRANSFER, *HDR_TRANSFERS):
        return create_cicp(primaries, info["transfer"])
    return {"icc_profile": bytes(info["iccprofile"])} if info["iccprofile"] else {}


class _HeaderReader:
    """Reads the image header (ISO 18181-1, annex D) up to the one field that imagecodecs does not report."""

    def __init__(self, codestream: bytes | memoryview) -> None:
        self._bits = int.from_bytes(codestream[len(_CODESTREAM_SIGNATURE) : 2048], "little")

    def has_associated_alpha(self) -> bool:
        """For a file whose only extra channel is alpha."""
        self._skip_size()
        self._read_bits(1)  # all_default, which is false with an extra channel
        if self._read_bits(1):
            self._skip_extra_fields()
        self._skip_bit_depth()
        self._read_bits(1)  # modular_16bit_buffers
        self._read_choice(0, 0, 4, 12)  # num_extra
        if self._read_bits(1):  # the default alpha channel
            return False
        self._read_choice(0, 0, 4, 6)  # type
        self._skip_bit_depth()
        self._read_choice(0, 0, 0, 3)  # dim_shift
        selector = self._read_bits(2)
        name_length = (0, 0, 16, 48)[selector] + self._read_bits((0, 4, 5, 10)[selector])
        self._read_bits(8 * name_length)
        return bool(self._read_bits(1))

    def _read_bits(self, count: int) -> int:
        value = self._bits & (1 << count) - 1
        self._bits >>= count
        return value

    def _read_choice(self, *bit_counts: int) -> int:
        """Read a U32 field, without adding its offset."""
        return self._read_bits(bit_counts[self._read_bits(2)])

    def _skip_size(self, is_preview: bool = False) -> None:
        is_multiple_of_8 = self._read_bits(1)

        def skip_side() -> None:
            if is_preview:
                self._read_choice(*((0, 0, 5, 9) if is_multiple_of_8 else (6, 8, 10, 12)))
            elif is_multiple_of_8:
                self._read_bits(5)
            else:
                self._read_choice(9, 13, 18, 30)

        skip_side()
        if not self._read_bits(3):  # no fixed aspect ratio
            skip_side()

    def _skip_extra_fields(self) -> None:
        self._read_bits(3)  # orientation
        if self._read_bits(1):  # the intrinsic size
            self._skip_size()
        if self._read_bits(1):
            self._skip_size(is_preview=True)
        if self._read_bits(1):  # the animation's tick rate, loop count and have_timecodes
            self._read_choice(0, 0, 10, 30)
            self._read_choice(0, 0, 8, 10)
            self._read_choice(0, 3, 16, 32)
            self._read_bits(1)

    def _skip_bit_depth(self) -> None:
        is_float = self._read_bits(1)
        self._read_choice(0, 0, 0, 6)
        self._read_bits(4 * is_float)
