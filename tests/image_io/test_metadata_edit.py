import pytest
from PIL import Image
from support.pictures import ARTIST, GPS_DATUM, THUMBNAIL, make_camera_exif, make_picture

from svdcodec.image_io import adjust_for_bands, adjust_for_region
from svdcodec.image_io.exif import get_orientation, is_adobe_rgb, load_exif, set_orientation
from svdcodec.image_io.metadata_edit import strip_metadata

XMP = (
    b'<rdf:Description exif:GPSLatitude="SECRET" dc:format=\'image/jpeg\' GCamera:MotionPhoto="1">'
    b"<exif:GPSLongitude>SECRET</exif:GPSLongitude><xmp:Thumbnails><rdf:Alt>SECRET</rdf:Alt></xmp:Thumbnails>"
    b"<dc:rights>Ada</dc:rights></rdf:Description>"
)


def test_strip_keeps_only_appearance_and_meaning():
    essential = {"icc_profile": b"icc", "transparency": (1, 2, 3), "geo_scale": (1.0, 1.0, 0.0), "bit_depth": 4}
    stripped = strip_metadata(essential | {"exif": make_camera_exif(6), "xmp": XMP, "trailer": b"video", "own": 1})
    exif = Image.Exif()
    exif.load(stripped.pop("exif"))
    assert (stripped, dict(exif)) == (essential, {0x0112: 6})


def test_strip_keeps_the_adobe_rgb_marker():
    stripped = strip_metadata({"exif": make_camera_exif(1, is_adobe_rgb=True)})
    exif = Image.Exif()
    exif.load(stripped["exif"])
    assert (exif.get_ifd(0x8769)[0xA001], exif.get_ifd(0xA005)) == (0xFFFF, {1: "R03"})
    assert is_adobe_rgb(stripped)
    assert GPS_DATUM not in stripped["exif"]


def test_strip_finds_the_orientation_in_xmp_and_accepts_malformed_exif():
    assert get_orientation(strip_metadata({"xmp": b'<x tiff:Orientation="8"/>'})) == 8
    assert strip_metadata({"exif": b"Exif\0\0nonsense"}) == {}


def test_setting_the_orientation_changes_no_other_field():
    source = {"exif": make_camera_exif(6), "xmp": b"<x><tiff:Orientation>6</tiff:Orientation></x>"}
    updated = set_orientation(source, 1)
    assert (get_orientation(updated), updated["xmp"]) == (1, b"<x></x>")
    assert load_exif(updated).fields[ARTIST] == load_exif(source).fields[ARTIST]


@pytest.mark.parametrize(("region", "reduce"), [((0, 0, 7, 5), 1), (None, 2)])
def test_a_part_reveals_nothing_of_the_rest(region, reduce):
    attachments = {"jpeg_attachments": (b"map",), "trailer": b"video", "png_chunks": (b"prVtSECRET",)}
    photoshop = {1028: b"iptc", 1036: THUMBNAIL}
    raster = make_picture(
        "RGB", exif=make_camera_exif(), xmp=XMP, photoshop=photoshop, dpi=(300.0, 200.0), **attachments
    )
    metadata = adjust_for_region(raster, (10, 14), region, reduce).metadata
    assert not any(secret in repr(metadata) for secret in ("SECRET", "THUMBNAIL", "MAKER-NOTE", "video", "map"))
    assert metadata["xmp"] == b"<rdf:Description dc:format='image/jpeg'><dc:rights>Ada</dc:rights></rdf:Description>"
    assert (get_orientation(metadata), load_exif(metadata).fields[ARTIST].data) == (6, "Zoë\0".encode())
    assert (metadata["photoshop"], metadata["dpi"]) == ({1028: b"iptc"}, (300 / reduce, 200 / reduce))


def test_a_band_subset_loses_the_colour_space():
    raster = adjust_for_bands(make_picture("RGB", icc_profile=b"icc", cicp=bytes(4), dpi=(1.0, 1.0)), [2, 1, 0], 4)
    assert (raster.colour, raster.metadata) == ("rgb", {"dpi": (1, 1)})
