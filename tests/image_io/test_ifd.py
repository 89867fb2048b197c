import struct
from io import BytesIO

import pytest
import tifffile
from PIL import Image

from svdcodec.image_io.ifd import (
    EXIF_IFD,
    EXIF_PREFIX,
    GPS_IFD,
    MAKER_NOTE,
    Field,
    FieldType,
    Ifd,
    IfdReader,
    create_field,
    create_text_field,
    parse_exif,
    serialize_exif,
)


def create_camera_ifd(byte_order):
    exif_ifd = Ifd(
        {37380: create_field(FieldType.SRATIONAL, [-2, 6]), MAKER_NOTE: Field(FieldType.UNDEFINED, b"maker note")},
        byte_order=byte_order,
        maker_note_offset=40,
    )
    gps_ifd = Ifd({5: create_field(FieldType.BYTE, [1])}, byte_order=byte_order)
    fields = {274: create_field(FieldType.SHORT, [6]), 315: create_text_field("Zoë".encode())}
    return Ifd(fields, {EXIF_IFD: exif_ifd, GPS_IFD: gps_ifd}, byte_order=byte_order)


@pytest.mark.parametrize("byte_order", "<>")
def test_exif_round_trips_and_pillow_reads_it(byte_order):
    ifd = create_camera_ifd(byte_order)
    data = serialize_exif(ifd)
    assert parse_exif(data) == ifd
    assert data.removeprefix(EXIF_PREFIX)[40:50] == b"maker note"
    exif = Image.Exif()
    exif.load(data)
    assert exif[274] == 6
    assert exif[315].encode("latin-1").decode() == "Zoë"
    assert exif.get_ifd(EXIF_IFD)[37380] == pytest.approx(-1 / 3)


def test_thumbnail_round_trips():
    ifd = create_camera_ifd("<")
    ifd.thumbnail = (Ifd({514: create_field(FieldType.LONG, [9])}), b"thumbnail")
    assert parse_exif(serialize_exif(ifd)).thumbnail[1] == b"thumbnail"


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"bigtiff": True}])
def test_reads_fields_that_tifffile_wrote(options):
    stream = BytesIO()
    tifffile.imwrite(stream, [[1]], dtype="u1", extratags=[(60000, "d", 2, (1.5, -2.0))], description="a", **options)
    reader = IfdReader(stream)
    ifd, next_offset = reader.read_ifd(reader.first_offset)
    assert ifd.get_numbers(60000) == (1.5, -2.0)
    assert [tag for tag, _ in ifd.repeated_fields] == [270]
    assert next_offset == 0


def test_ifd_cycle_raises_os_error():
    data = b"II*\0" + struct.pack("<IHHHIII", 8, 1, EXIF_IFD, FieldType.LONG, 1, 8, 0)
    with pytest.raises(OSError, match="nested"):
        parse_exif(data, skips_corrupt_fields=False)
