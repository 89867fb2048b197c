"""Zeiss LSM and Micro-Manager files, as tifffile reads them before and after a round trip."""

import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from support.microscopes import COMMENTS, DISPLAY_SETTINGS, VOXEL_SIZES, make_lsm, make_micro_manager_stack
from support.rasters import make_samples, open_with_gdal, round_trip

from svdcodec.image_io.reading import read_image

STACK = make_samples((2, 3, 2, 9, 11), "u2")
CHANNELS_FIRST = list(np.ndindex(STACK.shape[:3]))
SLICES_FIRST = sorted(CHANNELS_FIRST, key=lambda position: (position[0], position[2]))


def read_planes(path):
    """Return the first series with its axes in the order TZCYX. Samples count as channels."""
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        return tifffile.transpose_axes(series.asarray(), series.axes.replace("S", "C"), "TZCYX")


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("outer_shape", [(1, 1), (1, 3), (2, 3)])
def test_lsm_round_trips(outer_shape, channel_count, dtype, is_compressed, tmp_path):
    samples = make_samples((*outer_shape, channel_count, 9, 11), dtype)
    path = tmp_path / "a.lsm"
    path.write_bytes(make_lsm(samples, is_compressed))
    assert_array_equal(read_planes(path), samples)
    output_path = round_trip(path)
    assert_array_equal(read_planes(output_path), samples, strict=True)
    with open_with_gdal(output_path) as dataset:
        assert dataset.read_masks().all()  # no channel is taken for alpha
        assert_array_equal(dataset.read(), samples[0, 0, :1])
    with tifffile.TiffFile(output_path) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [0.2, 0.2, 1.5]
        assert np.atleast_1d(pixels["Channel"])[-1]["Name"] == f"Ch{channel_count - 1}"
        assert tiff.pages.first.resolution == pytest.approx((127_000, 127_000))
    assert read_image(path).metadata == read_image(path).metadata
    instrument = json.loads(read_image(output_path).metadata["instrument_metadata"]["lsm"])
    assert instrument.items() >= VOXEL_SIZES.items()
    assert instrument["ChannelColors"]["ColorNames"][-1] == f"Ch{channel_count - 1}"


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("bit_depth_count", [2, 3])
def test_a_plane_of_an_lsm_has_both_channels(bit_depth_count, is_compressed, tmp_path):
    path = tmp_path / "a.lsm"
    path.write_bytes(make_lsm(STACK, is_compressed, bit_depth_count))
    assert_array_equal(read_image(path, frame=4).samples, np.moveaxis(STACK[1, 1], 0, 2))


def test_an_lsm_mosaic_keeps_its_tiles_and_pixel_size(tmp_path):
    samples = make_samples((1, 6, 2, 9, 11), "u2")
    path = tmp_path / "a.lsm"
    path.write_bytes(make_lsm(samples, DimensionZ=3, DimensionM=2))
    with tifffile.TiffFile(round_trip(path)) as tiff:
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == ("MZCYX", pytest.approx((127_000, 127_000)))
        assert_array_equal(tiff.asarray(), samples.reshape(STACK.shape))


def test_a_smooth_compressed_lsm_is_not_taken_for_truncated(tmp_path):
    samples = np.full((1, 2, 2, 200, 200), 7, "u2")
    path = tmp_path / "a.lsm"
    path.write_bytes(make_lsm(samples, is_compressed=True))
    assert_array_equal(read_planes(round_trip(path)), samples)


@pytest.mark.parametrize("make_file", [make_lsm, lambda samples: make_micro_manager_stack(samples, SLICES_FIRST, "a")])
def test_a_truncated_file_is_refused(make_file, tmp_path):
    data = make_file(STACK)
    (tmp_path / "a.tif").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(OSError, match="truncated"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("has_ome_xml", [True, False])
@pytest.mark.parametrize("positions", [CHANNELS_FIRST, SLICES_FIRST])
@pytest.mark.parametrize("name", ["a_MMStack.ome.tif", "renamed.tif"])
def test_micro_manager_stack_round_trips(name, positions, has_ome_xml, tmp_path):
    path = tmp_path / name
    path.write_bytes(make_micro_manager_stack(STACK, positions, "a_MMStack.ome.tif", has_ome_xml))
    assert_array_equal(read_planes(path), STACK)
    volume = read_image(path)
    assert_array_equal(tifffile.transpose_axes(volume.samples, volume.axes.upper(), "TZCYX"), STACK)
    output_path = round_trip(path, "output.ome.tif" if has_ome_xml else "output.tif")
    assert_array_equal(read_planes(output_path), STACK, strict=True)
    with tifffile.TiffFile(output_path) as tiff:
        for page in tiff.pages:
            tags = page.aspage().tags[51123].value
            assert_array_equal(page.asarray(), STACK[tags["Frame"], tags["Slice"], tags["ChannelIndex"]])
    instrument = json.loads(read_image(output_path).metadata["instrument_metadata"]["micromanager"])
    assert instrument["Summary"]["Prefix"] == "Zoë"
    assert (instrument["DisplaySettings"], instrument["Comments"]) == (DISPLAY_SETTINGS, COMMENTS)


def test_an_aborted_micro_manager_acquisition_keeps_the_planes_that_it_has(tmp_path):
    path = tmp_path / "a_MMStack.ome.tif"
    path.write_bytes(make_micro_manager_stack(STACK, SLICES_FIRST[:7], path.name))
    with tifffile.TiffFile(round_trip(path)) as tiff:
        assert_array_equal([page.asarray() for page in tiff.pages], [STACK[position] for position in SLICES_FIRST[:7]])
    assert_array_equal(read_planes(tmp_path / "output.tif"), read_planes(path))
