import logging
import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal, assert_equal
from PIL import ExifTags, Image, IptcImagePlugin
from support.pictures import THUMBNAIL, make_camera_exif
from support.rasters import make_samples, open_with_gdal, read_with_tifffile, round_trip, write_file

from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import BYTE_MODES, Raster, expand_raster
from svdcodec.format.metadata import serialize_metadata
from svdcodec.image_io import adjust_for_region
from svdcodec.image_io.ifd import (
    EXIF_IFD,
    GPS_IFD,
    MAKER_NOTE,
    Field,
    FieldType,
    Ifd,
    IfdWriter,
    create_field,
    create_text_field,
    parse_exif,
    serialize_exif,
)
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.reading import read_image
from svdcodec.image_io.writing import write_image


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.tif"


def make_picture(mode, dtype="u1", **metadata):
    colour, has_alpha, channel_count = BYTE_MODES[mode]
    if colour == "palette":
        metadata["palette"] = np.random.default_rng(1).bytes(768)
    shape = (5, 7, channel_count) if channel_count > 1 else (5, 7)
    return Raster(make_samples(shape, dtype), colour, has_alpha, metadata)


def assert_same_raster(actual, expected):
    assert_array_equal(actual.samples, expected.samples, strict=True)
    assert (actual.colour, actual.alpha, actual.nodata) == (expected.colour, expected.alpha, expected.nodata)
    assert actual.metadata == expected.metadata


def list_tags(path, tags):
    with tifffile.TiffFile(path) as tiff:
        return [(tag.code, tag.dtype, tag.count, tag.value) for tag in tiff.pages.first.tags if tag.code in tags]


@pytest.mark.parametrize(
    ("mode", "dtype"), [*((mode, "u1") for mode in BYTE_MODES), ("L", "?"), ("LA", "u2"), ("RGB", "u2"), ("CMYK", "u2")]
)
def test_pictures_round_trip(mode, dtype, path):
    picture = make_picture(mode, dtype)
    assert_same_raster(read_image(write_file(picture, path)), picture)
    assert_array_equal(tifffile.imread(path), picture.samples)
    if dtype == "u1":
        with Image.open(path) as image:
            assert image.mode == mode or (mode, image.mode) == ("YCbCr", "RGB")


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "f2", "f4", "f8"])
def test_bands_and_nodata_round_trip(dtype, path):
    raster = Raster(make_samples((5, 7, 30), dtype), nodata=-3.4e38 if dtype == "f4" else 7.0)
    assert_same_raster(read_image(write_file(raster, path)), raster)
    assert_array_equal(tifffile.imread(path), raster.samples)


@pytest.mark.parametrize(
    ("options", "colour", "has_alpha", "metadata"),
    [
        ({"photometric": "rgb", "extrasamples": [0]}, "bands", False, {"tiff_layout": (2, 0)}),
        ({"photometric": "rgb", "extrasamples": [1]}, "rgb", True, {"associated_alpha": 1}),
        ({"photometric": "rgb", "extrasamples": [2], "bitspersample": 5}, "rgb", True, {"bit_depth": 5}),
        ({"photometric": "miniswhite", "planarconfig": "contig"}, "bands", False, {"min_is_white": 1}),
        ({"photometric": "separated"}, "cmyk", False, {}),
        ({"photometric": "separated", "extratags": [(332, "H", 1, 2)]}, "bands", False, {"tiff_layout": (5,)}),
    ],
)
def test_samples_keep_their_values_and_meaning(options, colour, has_alpha, metadata, path):
    samples = make_samples((5, 7, 4), bit_depth=5)
    tifffile.imwrite(path, samples, **options)
    raster = read_image(path)
    assert_array_equal(raster.samples, samples)
    assert (raster.colour, raster.alpha) == (colour, has_alpha)
    assert metadata.items() <= raster.metadata.items()
    assert_equal(read_with_tifffile(round_trip(path)), read_with_tifffile(path))


@pytest.mark.parametrize("byte_order", "<>")
def test_unknown_tags_keep_their_types_and_bytes(byte_order, path):
    tags = [
        (315, "s", 0, "Zoë".encode()),
        (34118, "s", 0, "0\r\nAP_WD\r\nWD = 8.5 µm\r\n".encode("latin-1")),
        (33723, "I", 2, b"\x1c\x02\x05\0\3Cat"),
        (60000, "2i", 2, (-1, 3, 4, 6)),
        (60001, "f", 1, 0.1),
        (60002, "h", 3, (-1, 2, 3)),
    ]
    tifffile.imwrite(
        path, make_samples((5, 7)), byteorder=byte_order, extratags=tags, resolution=(10 / 3, 5), resolutionunit=3
    )
    codes = {282, 283, 296, *(tag[0] for tag in tags)}
    assert list_tags(round_trip(path), codes) == list_tags(path, codes)
    assert read_image(path).metadata["photoshop"] == {1028: b"\x1c\x02\x05\0\3Cat"}


@pytest.mark.parametrize("byte_order", "<>")
def test_exif_keeps_its_field_types_and_text(byte_order, path):
    exif_fields = {37380: create_field(FieldType.SRATIONAL, [0, 3]), MAKER_NOTE: Field(FieldType.UNDEFINED, b"offsets")}
    children = {
        EXIF_IFD: Ifd(exif_fields, byte_order=byte_order, maker_note_offset=30),
        GPS_IFD: Ifd({5: create_field(FieldType.BYTE, [1])}, byte_order=byte_order),
    }
    fields = {274: create_field(FieldType.SHORT, [6]), 315: create_text_field("Zoë".encode())}
    exif = Ifd(fields, children, byte_order=byte_order)
    iptc = {1028: b"\x1c\x02\x05\0\3Cat"}
    picture = make_picture("RGB", exif=serialize_exif(exif), xmp=b"<x/>", icc_profile=b"icc", photoshop=iptc)
    write_file(picture, path)
    assert_same_raster(read_image(path), picture)
    assert parse_exif(read_image(path).metadata["exif"]) == exif
    assert path.read_bytes()[30:37] == b"offsets"
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages.first.tags["Artist"].value == "Zoë"
        assert tiff.pages.first.tags["ExifTag"].value["ExposureBiasValue"] == (0, 3)
    with Image.open(path) as image:
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 5): b"Cat"}


def test_exif_thumbnail_survives_tiff(path):
    exif = make_camera_exif()
    with open(path, "wb") as file:
        assert write_image(make_picture("CMYK", exif=exif), file, ".tif").dropped_keys == ()
    with Image.open(path) as image:
        assert image.n_frames == 1
    with Image.open(round_trip(path, "output.jpg")) as image:
        fields = image.getexif().get_ifd(ExifTags.IFD.IFD1)
        assert image.info["exif"][6 + fields[513] :][: fields[514]] == THUMBNAIL


def test_metadata_without_a_tag_round_trips(path):
    metadata = {"cicp": b"\x0c\x0d\0\1", "text": {"Title": "☃"}, "wavelengths": (0.4, 0.5), "exif": b"malformed"}
    picture = make_picture("RGB", "u2", bit_depth=8, dpi=(300.0, 72.009), chromaticity=(0.3127,) * 8, **metadata)
    assert_same_raster(read_image(write_file(picture, path)), picture)


def test_palette_transparency_becomes_alpha(path):
    picture = make_picture("P", transparency=bytes(range(256)))
    assert_array_equal(tifffile.imread(write_file(picture, path)), expand_raster(picture).samples)


def test_overviews_are_not_frames(path):
    samples = make_samples((20, 30))
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(samples[::4, ::4], subfiletype=1, metadata=None)
        tiff.write(samples, metadata=None)
    assert_array_equal(read_image(path).samples, samples)


def test_reduced_page_of_another_picture_is_a_frame(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(make_samples((20, 60)), metadata=None)
        tiff.write(make_samples((10, 10)), subfiletype=1, metadata=None)
    assert isinstance(read_image(path), FrameSequence)
    assert_equal(read_with_tifffile(round_trip(path)), read_with_tifffile(path))


def test_image_in_a_subifd_is_read_with_its_thumbnails_tags(path):
    samples = make_samples((20, 32, 3))
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(samples[::4, ::4], subfiletype=1, subifds=1, metadata=None, extratags=[(271, "s", 0, "Maker")])
        tiff.write(samples, metadata=None)
    output_path = round_trip(path)
    assert_array_equal(tifffile.imread(output_path), samples)
    assert list_tags(output_path, {254, 271}) == list_tags(path, {271})


def test_trailer_is_kept(path):
    tifffile.imwrite(path, make_samples((5, 7)))
    path.write_bytes(path.read_bytes() + b"<SemSettings/>")
    assert round_trip(path).read_bytes().endswith(b"<SemSettings/>")


def test_large_output_is_tiled_and_may_be_bigtiff(path, monkeypatch):
    monkeypatch.setattr("svdcodec.image_io.ifd.MAX_CLASSIC_DATA_BYTES", 1000)
    samples = np.add.outer(np.arange(2050), np.arange(2100)).astype("u1")
    write_file(Raster(samples, "grey", metadata={"exif": serialize_exif(Ifd({}, {GPS_IFD: Ifd()}))}), path)
    with tifffile.TiffFile(path) as tiff, open_with_gdal(path) as dataset:
        assert tiff.is_bigtiff
        assert tiff.pages.first.is_tiled
        assert_array_equal(tiff.asarray(), samples)
        assert_array_equal(dataset.read(1), samples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extratags": [(50706, "B", 4, (1, 4, 0, 0))]}, "DNG"),
        ({"photometric": "cfa"}, "camera raw"),
        ({"extratags": [(65420, "I", 1, 1)]}, "NDPI"),
        ({"photometric": "logl"}, "LogLuv"),
    ],
)
def test_variants_are_refused_by_name(options, message, path):
    tifffile.imwrite(path, make_samples((5, 7), "u2"), **options)
    with pytest.raises(UnsupportedImageError, match=message):
        read_image(path)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"II*\0".ljust(128) + b"DICM", "DICOM"),
        (bytes(344) + b"n+1\0", "NIfTI"),
        (b"v/1\x01\x02\0\0\0", "OpenEXR"),
    ],
)
def test_other_scientific_formats_are_refused_by_name(data, name):
    with pytest.raises(UnsupportedImageError, match=f"{name} is not supported"):
        read_image(data)


def test_mask_of_another_size_is_refused(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(make_samples((5, 7)))
        tiff.write(make_samples((9, 9), "?"), subfiletype=4)
    with pytest.raises(UnsupportedImageError, match="9x9 mask"):
        read_image(path)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True, "truncate": True}, {"ome": True}])
def test_truncated_file_raises_os_error(options):
    stream = BytesIO()
    tifffile.imwrite(stream, make_samples((2, 9, 11), "u2"), **options)
    data = stream.getvalue()
    # A single-IFD stack that ends exactly with its first plane is a valid file of one plane.
    first_plane_end = tifffile.TiffFile(BytesIO(data)).pages.first.dataoffsets[0] + 9 * 11 * 2
    for size in set(range(4, len(data.rstrip(b"\0")) - 16, 13)) - {first_plane_end}:
        with pytest.raises(OSError, match=r"truncated|corrupt"):
            read_image(data[:size])


def test_strip_that_decodes_short_raises_os_error(path):
    tifffile.imwrite(path, make_samples((8, 8)), compression="packbits")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["StripByteCounts"].overwrite(27)
    with pytest.raises(OSError, match="truncated"):
        read_image(path)


def test_missing_tile_offsets_raise_os_error(path):
    tifffile.imwrite(path, make_samples((32, 32)), tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["TileOffsets"].overwrite(tiff.pages.first.dataoffsets[:3])
    with pytest.raises(OSError, match="4 strips or tiles"):
        read_image(path)


def test_old_style_jpeg_is_read_as_libtiff_reads_it(path):
    jpeg = BytesIO()
    Image.fromarray(make_samples((32, 48, 3))).save(jpeg, "JPEG")
    with open(path, "wb") as file:
        ifd_writer = IfdWriter(file, Ifd())
        offset = ifd_writer.append_bytes(jpeg.getvalue())
        values = {256: 48, 257: 32, 258: 8, 259: 6, 262: 6, 273: offset, 277: 3, 279: jpeg.tell(), 513: offset}
        ifd_writer.append_ifd(Ifd({tag: create_field(FieldType.LONG, [value]) for tag, value in values.items()}))
    with Image.open(path) as image:
        assert_array_equal(tifffile.imread(round_trip(path)), image)


def test_region_keeps_no_copy_of_the_whole_picture(path):
    layers = [(37724, 7, 12, b"whole layers"), (34377, 7, 28, b"8BIM\x04\x0c\0\0\0\0\0\x10whole thumbnail.")]
    tifffile.imwrite(path, make_samples((5, 7)), extratags=layers)
    path.write_bytes(path.read_bytes() + b"whole trailer")
    metadata = adjust_for_region(read_image(path), (5, 7), (0, 0, 2, 2)).metadata
    assert b"whole" not in serialize_metadata(metadata)


def test_region_of_a_stack_has_no_gps_on_any_page(path):
    page = Image.fromarray(make_samples((5, 7), "u2"))
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "SECRET"}
    page.save(path, append_images=[page, page], exif=exif.tobytes())
    stack = read_image(path)
    assert b"SECRET" in stack.metadata["tiff_page_tags"][0]
    assert b"SECRET" not in serialize_metadata(adjust_for_region(stack, (5, 7), (0, 0, 2, 2)).metadata)


def test_a_short_strip_raises_while_logging_is_disabled(path):
    tifffile.imwrite(path, make_samples((8, 8)), compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag_name in ("ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag_name].overwrite(9)
        tiff.pages[0].tags["ImageDescription"].overwrite("")
    logging.disable()
    try:
        with pytest.raises(OSError, match="truncated or corrupt"):
            read_image(path)
    finally:
        logging.disable(logging.NOTSET)


def test_netpbm_maxval_becomes_max_sample_value(path):
    write_file(read_image(b"P5 2 1 100\n\0\x64"), path)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages[0].tags.valueof("MaxSampleValue") == 100


def test_ordinary_files_need_no_extra(tmp_path):
    cases = [("1", "group4"), ("L", "tiff_lzw"), ("I;16", "tiff_lzw"), ("P", "tiff_lzw"), ("RGB", "jpeg")]
    cases += [("YCbCr", "jpeg"), ("LA", "tiff_lzw"), ("CMYK", "tiff_lzw"), ("RGBA", "tiff_adobe_deflate")]
    for index, (mode, compression) in enumerate(cases):
        Image.fromarray(make_samples((20, 30, 3))).convert(mode).save(
            tmp_path / f"{index}.tif", compression=compression
        )
    tifffile.imwrite(tmp_path / "4-bit.tif", make_samples((5, 7), bit_depth=4), bitspersample=4)
    tifffile.imwrite(tmp_path / "float.tiff", make_samples((5, 7), "f4"), compression="lzw")
    program = """
import pathlib, sys, numpy
sys.modules.update(imagecodecs=None, rasterio=None)
from svdcodec.image_io.raster_metadata import resample_metadata
from svdcodec.image_io.reading import read_image
for path in pathlib.Path(sys.argv[1]).glob("*.tif"):
    numpy.save(path.with_suffix(".npy"), read_image(path).samples)
try:
    read_image(pathlib.Path(sys.argv[1], "float.tiff"))
except ImportError as error:
    pathlib.Path(sys.argv[1], "error.txt").write_text(str(error))
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    for path in tmp_path.glob("*.tif"):
        assert_array_equal(np.load(path.with_suffix(".npy")), tifffile.imread(path), strict=True, err_msg=path.name)
    assert '"tiff" extra' in (tmp_path / "error.txt").read_text()
