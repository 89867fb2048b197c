import json
import re

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image
from support.rasters import make_samples, read_with_tifffile, round_trip, write_file

from svdcodec.base.image_data import FrameSequence, Volume
from svdcodec.base.raster import Raster
from svdcodec.base.rect import Rect
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.raster_metadata import resample_metadata, select_band_metadata
from svdcodec.image_io.reading import read_image

HYPERSTACK = make_samples((2, 3, 2, 9, 11), "u2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.tif"


def assert_round_trips(path):
    assert_equal(read_with_tifffile(round_trip(path)), read_with_tifffile(path))


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_imagej_hyperstack_round_trips(options, path):
    metadata = {"axes": "TZCYX", "Info": "objective=40×", "spacing": 0.5, "unit": "um", "Ranges": (0.0, 9.0, 1.0, 8.0)}
    tifffile.imwrite(path, HYPERSTACK, imagej=True, resolution=(2.5, 2.5), metadata=metadata, **options)
    volume = read_image(path)
    assert volume.axes == "tzcyx"
    assert_array_equal(volume.samples, HYPERSTACK, strict=True)
    assert_round_trips(path)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}])
def test_stack_of_channels_round_trips(options, path):
    tifffile.imwrite(path, HYPERSTACK[0, 0], metadata={"axes": "CYX"}, **options)
    assert_round_trips(path)


def test_reordered_channels_do_not_keep_their_ome_names(path):
    tifffile.imwrite(path, HYPERSTACK, ome=True, metadata={"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    metadata = select_band_metadata(read_image(path).metadata, [1, 0], 2)
    with tifffile.TiffFile(write_file(Volume(HYPERSTACK[:, :, ::-1], "tzcyx", metadata=metadata), path)) as tiff:
        assert not tiff.is_ome
        assert tiff.series[0].axes == "TZCYX"


def test_plane_of_an_ome_stack_keeps_its_pixel_size(path):
    tifffile.imwrite(path, HYPERSTACK, ome=True, metadata={"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"})
    with tifffile.TiffFile(write_file(read_image(path, frame=1), path.with_name("plane.ome.tif"))) as tiff:
        assert (tiff.series[0].shape, tiff.series[0].coord_scales["X"]) == ((9, 11, 2), 0.25)


def test_stack_without_y_and_x_round_trips(path):
    tifffile.imwrite(path, HYPERSTACK[0, 0], metadata={"axes": "TEH"})
    assert read_image(path).axes == "tyx"
    assert_round_trips(path)


def test_ome_with_pyramid_round_trips(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(HYPERSTACK, subifds=1, metadata={"axes": "TCZYX", "PhysicalSizeX": 0.25})
        tiff.write(HYPERSTACK[..., ::2, ::2], subfiletype=1)
    assert read_image(path).axes == "tczyx"
    assert_round_trips(path)


def test_ome_planes_in_another_order_round_trip(path):
    samples = HYPERSTACK[0, :, 0]
    tifffile.imwrite(path, samples, ome=True, photometric="minisblack", metadata={"axes": "ZYX"})
    planes = "".join(f'<TiffData IFD="{index}" FirstZ="{z}" PlaneCount="1"/>' for index, z in enumerate([1, 2, 0]))
    tifffile.tiffcomment(path, re.sub("<TiffData[^>]*>", planes, tifffile.tiffcomment(path)))
    assert_array_equal(read_image(path).samples, samples[[2, 0, 1]])
    assert_round_trips(path)


@pytest.mark.parametrize("options", [{"ome": True}, {}])
@pytest.mark.parametrize("second_shape", [(2, 9, 11), (5, 6)])
def test_several_series_round_trip(options, second_shape, path):
    with tifffile.TiffWriter(path, **options) as tiff:
        tiff.write(HYPERSTACK[0])
        tiff.write(make_samples(second_shape, "u2"))
    assert isinstance(read_image(path), FrameSequence)
    assert_round_trips(path)


def test_file_of_a_multi_file_ome_set_keeps_its_own_planes(path):
    tifffile.imwrite(path, HYPERSTACK[0, 0], ome=True, metadata={"axes": "ZYX"})
    other_file = '<TiffData FirstT="1" PlaneCount="2"><UUID FileName="other.tif">urn:uuid:1</UUID></TiffData></Pixels>'
    ome_xml = tifffile.tiffcomment(path).replace('SizeT="1"', 'SizeT="2"').replace("</Pixels>", other_file)
    tifffile.tiffcomment(path, ome_xml)
    with tifffile.TiffFile(round_trip(path)) as tiff:
        assert tiff.ome_metadata == ome_xml
        assert_array_equal([page.asarray() for page in tiff.pages], HYPERSTACK[0, 0])


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("description", ["ImageJ=1.54\nimages=6\nslices=6", '{"shape": [6, 9, 11]}'])
def test_plane_with_its_former_stacks_description_is_read(description, compression, path):
    tifffile.imwrite(path, HYPERSTACK[0, 0, 0], description=description, metadata=None, compression=compression)
    assert_array_equal(read_image(path).samples, HYPERSTACK[0, 0, 0], strict=True)


def test_each_page_keeps_its_own_tags(path):
    with tifffile.TiffWriter(path) as tiff:
        for index, plane in enumerate(HYPERSTACK[0, :, 0]):
            tiff.write(plane, description=f"exposure {index}", metadata=None)
    assert read_image(path).axes == "iyx"
    assert b"exposure 2" in read_image(path, frame=2).metadata["exif"]
    with tifffile.TiffFile(round_trip(path)) as tiff:
        assert [page.description for page in tiff.pages] == ["exposure 0", "exposure 1", "exposure 2"]


def test_pages_of_different_sizes_and_modes_round_trip(path):
    picture = Image.fromarray(make_samples((9, 11, 3)))
    pages = [picture.convert("1"), picture.resize((4, 20)), picture.quantize(5), picture.convert("1")]
    pages[0].save(path, save_all=True, append_images=pages[1:], dpi=(200, 100))
    with Image.open(round_trip(path)) as image:
        assert image.n_frames == len(pages)
        for index, page in enumerate(pages):
            image.seek(index)
            assert (image.mode, image.size, image.info["dpi"]) == (page.mode, page.size, (200, 100))
            assert image.convert("RGB").tobytes() == page.convert("RGB").tobytes()
    assert read_image(path, frame=1).samples.shape == (20, 4, 3)


def test_animation_keeps_its_timing(path):
    frames = [Raster(make_samples((5, 7), seed=index), "grey", metadata={"duration": 10.0 * index}) for index in (1, 2)]
    sequence = read_image(write_file(FrameSequence(frames, {"loop": 3}), path))
    assert sequence.metadata == {"loop": 3}
    assert [frame.metadata for frame in sequence.frames] == [frame.metadata for frame in frames]


def test_image_depth_round_trips(path):
    samples = make_samples((4, 16, 16, 3))
    tifffile.imwrite(path, samples, volumetric=True, tile=(2, 16, 16), metadata=None)
    with tifffile.TiffFile(round_trip(path)) as tiff:
        assert tiff.series[0].axes == "ZYXS"
        assert_array_equal(tiff.asarray(), samples)


def test_metamorph_stack_keeps_its_planes_and_metadata(path):
    samples = HYPERSTACK[0, :, 0]
    plane_records = np.tile(np.array([1, 2, 2451545, 0, 2451545, 0], "<u4"), len(samples)).tobytes()
    tags = [(33628, 4, 2, (0, 1)), (33629, 5, 9, plane_records)]
    tifffile.imwrite(path, samples[0], metadata=None, extratags=tags)
    with tifffile.TiffFile(path) as tiff:
        count_offsets = [tiff.pages.first.tags[code].offset + 4 for code in (33628, 33629)]
    data = bytearray(path.read_bytes() + samples[1:].tobytes())
    data[count_offsets[1]] = len(samples)  # MetaMorph counts planes here, not rationals
    path.write_bytes(data)
    volume = read_image(round_trip(path))
    assert volume.axes == "zyx"
    assert_array_equal(volume.samples, samples)
    assert json.loads(volume.metadata["instrument_metadata"]["stk"])["ZDistance"] == [0.5] * 3


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "colour"),
    [
        ((7,), "x", "f4", "bands"),
        ((5, 7), "yx", "i8", "bands"),
        ((1, 5, 7), "tyx", "u1", "grey"),
        ((5, 7, 9), "yxt", "c8", "bands"),
        ((3, 5, 1), "zyx", "f8", "bands"),
        ((2, 1, 1), "zyx", "f8", "bands"),
        ((2, 5, 7), "zyx", "?", "grey"),
        ((2, 5, 7, 1), "tyxc", "i2", "bands"),
        ((2, 5, 7, 3), "tyxc", "u1", "rgb"),
        ((2, 3, 5, 7), "tcyx", "u1", "rgb"),
        ((3, 2, 5, 7), "ctyx", "u1", "rgb"),
        ((2, 2, 3, 5, 7), "tzcyx", "u2", "bands"),
    ],
)
@pytest.mark.parametrize("max_block_bytes", [20, 200, 1 << 20])
def test_any_volume_round_trips(shape, axes, dtype, colour, max_block_bytes, path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "MAX_BLOCK_BYTES", max_block_bytes)
    samples = make_samples(shape, dtype)
    volume = read_image(write_file(Volume(samples, axes, colour, metadata={"units": "K"}), path))
    assert_array_equal(tifffile.imread(path), samples, strict=True)
    assert_array_equal(volume.samples, samples, strict=True)
    assert (volume.axes, volume.colour, volume.metadata["units"]) == (axes, colour, "K")


@pytest.mark.parametrize(
    ("image", "axes"),
    [
        (Volume(HYPERSTACK, "tzcyx"), "TZCYX"),
        (Volume(make_samples((2, 5, 7, 3)), "iyxc", "rgb"), "ZYXS"),
        (Raster(make_samples((5, 7, 3)), "rgb"), "YXS"),
        (FrameSequence([Raster(make_samples((5, 7))), Raster(make_samples((6, 8)))]), "YX"),
    ],
)
def test_ome_suffix_adds_ome_xml(image, axes, tmp_path):
    with tifffile.TiffFile(write_file(image, tmp_path / "output.ome.tif")) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("ome", axes)
        for series, part in zip(tiff.series, getattr(image, "frames", [image]), strict=True):
            assert_array_equal(series.asarray(), part.samples)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_large_stack_is_read_lazily(options, path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "MAX_BLOCK_BYTES", 300)
    tifffile.imwrite(path, HYPERSTACK, **options)
    samples = read_image(path).samples
    assert type(samples) is not np.ndarray
    for key in [np.s_[1, :, 0, 2:5], np.s_[..., 3], np.s_[::-1, 1:, :, -1, ::2], np.s_[1, 2, 1, 3, 4], np.s_[:]]:
        assert_array_equal(samples[key], HYPERSTACK[key], strict=True)
    assert_round_trips(path)


def test_plane_cache_decodes_each_plane_once():
    decoded_indices = []

    def decode_plane(index):
        decoded_indices.append(index)
        return HYPERSTACK[0, index, 0]

    cache = lazy_arrays.PlaneCache((3,), (9, 11), HYPERSTACK.dtype, decode_plane)
    for row in range(9):
        assert_array_equal(cache.read_part(np.s_[1:, row, :]), HYPERSTACK[0, 1:, 0, row])
    assert decoded_indices == [1, 2]


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {}])
def test_one_plane_does_not_claim_the_whole_stack(options, path):
    tifffile.imwrite(path, HYPERSTACK, metadata={"axes": "TZCYX"}, **options)
    output_path = write_file(read_image(path, frame=3), path.with_name("plane.tif"))
    assert tifffile.imread(output_path).shape == (9, 11, 2)
    assert_array_equal(read_image(output_path).samples, np.moveaxis(HYPERSTACK[1, 0], 0, 2))


@pytest.mark.parametrize("options", [{"ome": True}, {}])
def test_descriptions_follow_a_reduced_region(options, path):
    tifffile.imwrite(path, HYPERSTACK, metadata={"axes": "TZCYX", "PhysicalSizeX": 0.25}, **options)
    metadata = resample_metadata(read_image(path).metadata, (9, 11), Rect(2, 0, 11, 8), (2, 2))
    part = HYPERSTACK[..., :8:2, 2::2]
    with tifffile.TiffFile(write_file(Volume(part, "tzcyx", metadata=metadata), path)) as tiff:
        assert_array_equal(tiff.asarray(), part)
        assert 'PhysicalSizeX="0.5"' in tiff.ome_metadata if options else "PhysicalSizeX" in tiff.shaped_metadata[0]


def test_a_mask_sidecar_belongs_to_the_first_page_alone(path):
    pages = make_samples((2, 9, 11, 3))
    tifffile.imwrite(path, pages, metadata=None)
    tifffile.imwrite(path.with_suffix(".tif.msk"), make_samples((9, 11), "?") * np.uint8(255))
    for index, frame in enumerate(read_image(path).frames):
        assert ("validity_mask" in frame.metadata) == (index == 0)
        assert read_image(path, frame=index).metadata == frame.metadata
