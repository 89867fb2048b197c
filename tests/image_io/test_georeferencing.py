import sys
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer
from support.rasters import (
    GEOREFERENCING,
    TRANSFORM,
    create_with_gdal,
    make_samples,
    open_with_gdal,
    read_with_gdal,
    round_trip,
    write_file,
)

from svdcodec.base.rect import Rect
from svdcodec.image_io.georeferencing import compute_coordinates, get_affine_transform, get_crs
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.raster_metadata import resample_metadata, select_band_metadata
from svdcodec.image_io.reading import read_image
from svdcodec.image_io.sidecars import has_essential_sidecars
from svdcodec.image_io.validity_mask import pack_validity_mask, unpack_validity_mask

BANDS = make_samples((3, 32, 48))
MASK = make_samples((32, 48), "?")
EQUAL_EARTH = rasterio.CRS.from_proj4("+proj=eqearth +lon_0=11 +datum=WGS84")
ROTATED_TRANSFORM = TRANSFORM @ rasterio.Affine.rotation(30)
CONTROL_POINTS = [GroundControlPoint(row, column, column * 2.0, row * -3.0, 0.0) for row, column in [(0, 0), (9, 5)]]
RPCS = RPC(
    *(0.0, 1.0, 45.0, 0.5),
    *([1.0] + [0.0] * 19, [0.0, 0.1, -1.0] + [0.0] * 17, 16.0, 16.0),
    *(10.0, 0.5),
    *([1.0] + [0.0] * 19, [0.0, 1.0, 0.1] + [0.0] * 17, 24.0, 24.0),
    *(1.0, 1.0),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.tif"


def write_bands(path, bands=BANDS, **profile):
    with create_with_gdal(path, bands, **profile):
        pass


def write_reduced_region(path):
    """Return the path of the region from (8, 4), at half size."""
    raster = read_image(path)
    metadata = resample_metadata(raster.metadata, (32, 48), Rect(8, 4, 48, 32), (2, 2))
    return write_file(
        replace(raster, samples=raster.samples[4::2, 8::2], metadata=metadata), path.with_name("part.tif")
    )


@pytest.mark.parametrize(
    "profile",
    [
        {"crs": EQUAL_EARTH, "transform": TRANSFORM},
        {**GEOREFERENCING, "profile": "baseline"},
        {**GEOREFERENCING, "profile": "baseline", "tfw": "yes", "nodata": 3},
        {"gcps": CONTROL_POINTS, "crs": "EPSG:4326", "profile": "baseline"},
        {"rpcs": RPCS},
        {"rpcs": RPCS, "profile": "baseline"},
        {"rpcs": RPCS, "profile": "baseline", "rpctxt": "yes"},
    ],
)
def test_georeferencing_in_sidecars_moves_into_the_tiff(profile, path):
    write_bands(path, **profile)
    output_path = round_trip(path)
    expected = read_with_gdal(path)
    expected["tags"].pop("METADATATYPE", None)  # the name of GDAL's parser for the RPC file
    assert_equal(read_with_gdal(output_path), expected)
    assert [file.name for file in path.parent.glob("output*")] == ["output.tif"]


def test_world_file_and_prj_are_read(path):
    write_bands(path)
    path.with_suffix(".TFW").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    path.with_suffix(".prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    with open_with_gdal(round_trip(path)) as dataset:
        assert (dataset.transform, dataset.crs.to_epsg()) == (TRANSFORM, 32633)


def test_aux_xml_that_tiff_has_no_tag_for_is_written_back(path):
    write_bands(path, **GEOREFERENCING)
    band = (
        '<PAMRasterBand band="2"><NoDataValue>5</NoDataValue><CategoryNames><Category>Forêt</Category></CategoryNames>'
    )
    aux_xml = f"<PAMDataset>{band}</PAMRasterBand></PAMDataset>".encode()
    path.with_name("input.tif.aux.xml").write_bytes(aux_xml)
    assert_equal(read_with_gdal(round_trip(path)), read_with_gdal(path))
    assert path.with_name("output.tif.aux.xml").read_bytes() == aux_xml


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("input.tfw", b"not numbers", "world file"),
        ("input.tif.aux.xml", b"<PAMDataset>", "aux.xml"),
        ("input.tif.msk", b"<VRTDataset/>", "input.tif.msk"),
        ("input.aux", b"EHFA_HEADER_TAG\0", "ERDAS"),
    ],
)
def test_unreadable_sidecar_is_named(name, data, message, path):
    write_bands(path)
    path.with_name(name).write_bytes(data)
    with pytest.raises((OSError, UnsupportedImageError), match=message):
        read_image(path)


def test_only_georeferencing_in_a_sidecar_needs_rasterio(path, monkeypatch):
    with create_with_gdal(path, BANDS, **GEOREFERENCING, compress="lerc", tfw="yes") as dataset:
        dataset.write_mask(MASK)
    with open_with_gdal(path) as dataset:
        dataset.stats()
    write_bands(path.with_name("world.tif"), **GEOREFERENCING, profile="baseline")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert get_crs(read_image(path).metadata) == "EPSG:32633"
    with pytest.raises(ImportError, match='"geo" extra'):
        read_image(path.with_name("world.tif"))


@pytest.mark.parametrize("options", [{}, {"geojp2": "no"}, {"gmljp2": "no"}])
def test_jpeg_2000_georeferencing_is_read(options, tmp_path):
    path = tmp_path / "input.jp2"
    write_bands(path, make_samples((1, 32, 48), "i2"), driver="JP2OpenJPEG", **GEOREFERENCING, **options)
    actual = read_with_gdal(round_trip(path))
    expected = read_with_gdal(path, "JP2OpenJPEG")
    for key in ("samples", "crs", "transform"):
        assert_equal(actual[key], expected[key])


def test_statistics_alone_are_no_essential_sidecar(tmp_path):
    path = tmp_path / "input.jpg"
    write_bands(path, driver="JPEG")
    with open_with_gdal(path, driver="JPEG") as dataset:
        dataset.stats()
    assert path.with_name("input.jpg.aux.xml").exists()
    assert not has_essential_sidecars(path)
    path.with_suffix(".jgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert has_essential_sidecars(path)


def test_png_with_a_world_file_is_georeferenced(tmp_path):
    write_bands(tmp_path / "input.png", driver="PNG", **GEOREFERENCING, worldfile="yes")
    with open_with_gdal(round_trip(tmp_path / "input.png")) as dataset:
        assert (dataset.transform, dataset.crs.to_epsg()) == (TRANSFORM, 32633)


@pytest.mark.parametrize("is_internal", [True, False])
def test_validity_mask_is_read(is_internal, path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), create_with_gdal(path, BANDS) as dataset:
        dataset.write_mask(MASK)
    assert_array_equal(unpack_validity_mask(read_image(path).metadata), MASK, strict=True)
    assert_equal(read_with_gdal(round_trip(path)), read_with_gdal(path))


def test_mask_of_each_band_reaches_gdal(path):
    write_bands(path)
    raster = read_image(path)
    mask = make_samples((32, 48, 3), "?")
    write_file(replace(raster, metadata=pack_validity_mask(mask)), path)
    assert_array_equal(np.moveaxis(read_with_gdal(path)["masks"], 0, 2) > 0, mask)
    metadata = select_band_metadata(read_image(path).metadata, [2], 3)
    assert_array_equal(unpack_validity_mask(metadata), mask[..., 2])


def test_lerc_mask_of_integers_becomes_the_validity_mask(path):
    segments = iter([imagecodecs.lerc_encode(BANDS[0], masks=MASK)])
    tifffile.imwrite(path, segments, shape=MASK.shape, dtype="u1", compression="lerc")
    raster = read_image(path)
    assert_array_equal(unpack_validity_mask(raster.metadata), MASK)
    assert_array_equal(raster.samples, BANDS[0] * MASK)


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
@pytest.mark.parametrize("transform", [TRANSFORM, ROTATED_TRANSFORM])
def test_region_keeps_its_map_position(raster_type, transform, path):
    with create_with_gdal(path, BANDS, crs="EPSG:32633", transform=transform) as dataset:
        dataset.update_tags(AREA_OR_POINT=raster_type)
        dataset.update_tags(1, STATISTICS_MEAN=5, WAVELENGTH=440)
        dataset.write_mask(MASK)
    assert_allclose(get_affine_transform(read_image(path).metadata), transform[:6])
    part_path = write_reduced_region(path)
    part = read_with_gdal(part_path)
    assert_allclose(part["transform"], transform @ rasterio.Affine.translation(8, 4) @ rasterio.Affine.scale(2))
    assert part["band_tags"][0] == {"WAVELENGTH": "440"}
    assert_array_equal(part["masks"][0] > 0, MASK[4:, 8:].reshape(14, 2, 20, 2).all(axis=(1, 3)))
    assert read_image(part_path).metadata.get("geo_tiepoints", (0, 0))[:2] == (0, 0)


def test_region_moves_control_points_and_rpcs(path):
    write_bands(path, gcps=CONTROL_POINTS, crs="EPSG:4326", rpcs=RPCS)
    with open_with_gdal(write_reduced_region(path)) as dataset:
        assert [(point.row, point.col) for point in dataset.gcps[0]] == [(-2, -4), (2.5, -1.5)]
        with RPCTransformer(RPCS) as source, RPCTransformer(dataset.rpcs) as part:
            row, column = source.rowcol(10.1, 45.2, 0, op=float)
            assert_allclose(part.rowcol(10.1, 45.2, 0, op=float), ((row - 4) / 2, (column - 8) / 2))


def test_region_drops_the_statistics_of_a_sidecar(path):
    write_bands(path, **GEOREFERENCING)
    with open_with_gdal(path) as dataset:
        dataset.stats()
    assert "STATISTICS_MEAN" in read_with_gdal(round_trip(path))["band_tags"][0]
    assert read_with_gdal(write_reduced_region(path))["band_tags"] == [{}] * 3


@pytest.mark.parametrize("profile", ["gdalgeotiff", "baseline"])
def test_band_subset_keeps_each_bands_facts(profile, path):
    with create_with_gdal(path, BANDS, profile=profile, photometric="minisblack") as dataset:
        dataset.descriptions = ("blue", "green", "red")
        dataset.scales = (1, 2, 3)
    raster = read_image(path)
    metadata = select_band_metadata(raster.metadata, [2, 0], 3)
    part_path = write_file(replace(raster, samples=raster.samples[..., [2, 0]], metadata=metadata), path)
    with open_with_gdal(part_path) as dataset:
        assert (dataset.descriptions, dataset.scales) == (("red", "blue"), (3, 1))


def test_resized_mask_is_valid_only_over_valid_pixels():
    mask = np.array([[True, True, False, True, True]])
    metadata = resample_metadata(pack_validity_mask(mask), (1, 5), Rect(0, 0, 5, 1), (1.25, 1))
    assert unpack_validity_mask(metadata).tolist() == [[True, False, False, True]]


def test_coordinates_and_crs_match_gdal(path):
    write_bands(path, **GEOREFERENCING)
    metadata = read_image(path).metadata
    y, x = compute_coordinates(metadata, 32, 48)
    assert (x[7], y[5]) == rasterio.transform.xy(TRANSFORM, 5, 7)
    assert get_crs(metadata) == "EPSG:32633"
    write_bands(path, crs=EQUAL_EARTH, transform=ROTATED_TRANSFORM)
    metadata = read_image(path).metadata
    assert rasterio.CRS.from_wkt(get_crs(metadata)) == EQUAL_EARTH
    assert compute_coordinates(metadata, 32, 48) is None
    assert get_crs({}) is None
