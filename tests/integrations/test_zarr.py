"""The Zarr codecs. These tests need the package installed, for its entry points."""

import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster
from support.images import assert_same_bits, make_field, make_photo

import svdcodec
from svdcodec.ndarray.lattice import snap_to_lattice
from svdcodec.ndarray.zarr_chunks import decode_chunk
from svdcodec.numcodecs import Svdi
from svdcodec.zarr import SvdiCodec

FOLDED_CHUNKS = {
    "bands": (np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5) * 7 % 101).astype(">i2"),
    "times": np.arange(24).reshape(2, 3, 4).astype("M8[s]"),
    "complex": np.arange(1500).astype("c8") * np.complex64(1 - 2j),
    "scalar": np.array(2.5),
}
"""What version 1.0.0 was given to write the files in `folded_chunks/`."""

both_formats = pytest.mark.parametrize("version", [2, 3])


def create_array(store, version, like, codec=None, **options):
    codec = codec or {}
    codecs = {"compressors": Svdi(**codec)}
    if version == 3:
        codecs = {"serializer": SvdiCodec(**codec), "compressors": None}
    options = {"chunks": like.shape, **codecs, **options}
    return zarr.create_array(store, shape=like.shape, dtype=like.dtype, zarr_format=version, **options)


def make_values(shape, dtype):
    return make_field((int(np.prod(shape[:-1])), *(shape[-1:] or (1,))), dtype).reshape(shape).astype(dtype)


@both_formats
@pytest.mark.parametrize(
    ("shape", "chunks", "dtype", "order"),
    [
        ((), (), "f8", "C"),
        ((5000,), (3001,), "i2", "C"),
        ((50, 70), (40, 48), ">u2", "F"),
        ((40, 40, 4), (40, 40, 4), "u1", "C"),
        ((5, 40, 50), (3, 40, 32), "f4", "F"),
        ((3, 4, 20, 24), (2, 4, 20, 24), ">f8", "C"),
        ((2, 1, 3, 9, 8, 2), (2, 1, 3, 9, 8, 2), "i4", "F"),
        ((5000, 2, 2), (5000, 2, 2), "f2", "C"),
        ((30, 30), (16, 16), "?", "C"),
    ],
)
def test_chunks_are_exact_by_default(version, shape, chunks, dtype, order):
    original = make_values(shape, dtype)
    layout = {"order": order} if version == 2 else {"config": {"order": order}}
    array = create_array({}, version, original, chunks=chunks, **layout)
    array[...] = original
    assert_same_bits(np.asarray(array[...], dtype), original)


@both_formats
@pytest.mark.parametrize("dtype", ["i8", ">u8", "c8", "c16", "M8[ns]", "m8[s]"])
def test_wide_types_stay_exact_even_with_a_bound(version, dtype):
    original = (np.arange(3 * 20 * 30).reshape(3, 20, 30) * (10**15 + 7)).astype(dtype)
    original = original * (1 - 2j) if original.dtype.kind == "c" else original
    array = create_array({}, version, original, {"max_error": 100})
    array[:] = original
    np.testing.assert_array_equal(array[:], original)


@pytest.mark.parametrize(
    ("shape", "channel_axis", "axes"),
    [((6, 20, 30), None, "zyx"), ((20, 30, 2), None, "yxc"), ((20, 6, 30), 1, "ycx"), ((5003,), None, "x")],
)
def test_a_chunk_is_an_array_of_its_own_shape_without_alpha(shape, channel_axis, axes):
    description = svdcodec.info(Svdi(channel_axis=channel_axis).encode(np.zeros(shape, np.uint8)))
    assert (description.shape, description.axes, description.alpha) == (shape, axes, False)


@both_formats
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_fill_value_that_the_codec_is_not_told_of_survives(version, dtype, tmp_path):
    original = make_field((40, 50), "f4").astype(dtype)
    original[:9, :20] = -9999
    codecs = {"compressors": Svdi(max_error=2)}
    if version == 3:
        codecs = {"serializer": SvdiCodec(max_error=2), "compressors": None}
    dataset = xarray.Dataset({"field": (("y", "x"), original, {"_FillValue": np.dtype(dtype).type(-9999)})})
    dataset.to_zarr(tmp_path, encoding={"field": codecs}, zarr_format=version, consolidated=False)
    decoded = xarray.open_zarr(tmp_path, consolidated=False).field.to_numpy()
    np.testing.assert_array_equal(np.isnan(decoded), original == -9999)
    assert 0 < np.nanmax(abs(decoded - original)) <= 2


@pytest.mark.parametrize("name", FOLDED_CHUNKS)
def test_a_chunk_of_version_1_decodes(name):
    expected = FOLDED_CHUNKS[name]
    data = (Path(__file__).with_name("folded_chunks") / f"{name}.svdi").read_bytes()
    assert Svdi().decode(data).tobytes() == expected.tobytes()
    assert_same_bits(decode_chunk(data, expected.dtype, expected.shape), expected)


def test_the_compressor_takes_bytes_and_writes_to_out():
    out = bytearray(6)
    Svdi().decode(Svdi().encode(b"abcdef"), out)
    assert out == b"abcdef"


def test_special_floats_keep_their_bits():
    original = make_field((64, 64), "f4")
    original[5, :6] = 0.0, -0.0, np.nan, np.inf, -3.4e38, 1e-44
    array = create_array({}, 3, original)
    array[:] = original
    assert_same_bits(array[:], original)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("bound", [5e-324, 1e-7, 0.3, 1, 6.5, 1e4, 1e308])
def test_snapping_keeps_the_bound_and_is_idempotent(dtype, bound):
    any_bits = np.frombuffer(np.random.default_rng(0).bytes(40_000), dtype)
    samples = np.concatenate([any_bits, np.linspace(0, 120, 999).astype(dtype), np.array([-0.0], dtype)])
    reserved = list(np.array([0, 3], dtype))
    snapped, finite = snap_to_lattice(samples, bound, reserved), np.isfinite(samples)
    assert abs(snapped[finite].astype(float) - samples[finite]).max() <= bound
    assert_same_bits(snapped[~finite], samples[~finite])
    assert_same_bits(snap_to_lattice(snapped, bound, reserved), snapped)
    for value in reserved:
        np.testing.assert_array_equal(snapped[finite] == value, samples[finite] == value)


@pytest.mark.parametrize(
    ("version", "dtype", "fill", "options"),
    [(2, "f4", np.nan, {}), (3, "f4", np.nan, {"shards": (4, 80, 80)}), (3, "f4", 0, {}), (3, "i2", 7, {})],
)
def test_the_bound_holds_however_often_a_chunk_is_rewritten(version, dtype, fill, options):
    original, bound = make_field((50, 60, 4), "f4").transpose(2, 0, 1).astype(dtype), 2.5
    original[:, 3, 3] = -99
    codec = {"max_error": bound, "nodata": -99}
    array = create_array({}, version, original, codec, chunks=(4, 40, 40), fill_value=fill, **options)
    array[:, :30] = original[:, :30]
    first = array[:, :30]
    for row in range(30, 35):
        array[:, row] = original[:, row] * 3
    # Only samples at or beside a chunk's former extremes, which were off the lattice, may move, and only onto it.
    assert (array[:, :30] != first).mean() < 0.01
    for decoded in first, array[:, :30]:
        assert 0 < abs(decoded - original[:, :30]).max() <= bound
    for reserved_value in (fill, -99):
        np.testing.assert_array_equal(first == reserved_value, original[:, :30] == reserved_value)
    np.testing.assert_array_equal(array[:, 35:], fill)


@pytest.mark.parametrize(("original", "bound"), [(make_field((96, 96, 8), "f4"), 1), (make_photo(128, 128), 4)])
def test_a_bound_saves_bytes(original, bound):
    exact, bounded = (len(SvdiCodec(max_error=e).encode_chunk(original, 0)) for e in (None, bound))
    assert bounded < 0.7 * exact < 0.7 * original.nbytes


@pytest.mark.parametrize("options", [{}, {"shards": (8, 8)}])
def test_what_cannot_be_stored_is_refused_at_creation(options):
    with pytest.raises(TypeError, match="another codec"):
        create_array({}, 3, np.zeros((4, 4), "U3"), **options)
    with pytest.raises(ValueError, match="channel_axis must be from -2 to 1"):
        create_array({}, 3, np.zeros((4, 4)), {"channel_axis": 2}, **options)
    with pytest.raises(ValueError, match="not a value of uint8"):
        create_array({}, 3, np.zeros((4, 4), "u1"), {"nodata": -1}, **options)
    with pytest.raises(ValueError, match="max_error"):
        SvdiCodec(max_error=-1)


@pytest.mark.parametrize(
    "foreign_chunk",
    [
        Svdi().encode(np.ones((2, 8), "i2")),
        Svdi().encode(np.ones((4, 4), "u2")),
    ],
    ids=["shape", "type"],
)
def test_a_chunk_from_elsewhere_is_refused(tmp_path, foreign_chunk):
    array = create_array(tmp_path, 3, np.ones((4, 4), "i2"))
    array[:] = 1
    (tmp_path / "c/0/0").write_bytes(foreign_chunk)
    with pytest.raises(svdcodec.CorruptFileError, match="chunk"):
        array[:]


def test_a_process_that_never_imports_svdcodec_finds_both_codecs(tmp_path):
    original = np.arange(12, dtype="i2").reshape(3, 4)
    for version in (2, 3):
        create_array(tmp_path / str(version), version, original, {"max_error": np.float32(0.5)})[:] = original
    script = "import zarr\nfor name in '23': print(zarr.open_array(name)[:].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == [str(original.tolist())] * 2


def test_dask_workers_write_and_xarray_reads(tmp_path):
    original = make_field((64, 80, 24), "f4").transpose(2, 0, 1)
    dataset = xarray.Dataset({"cube": (("band", "y", "x"), dask.array.from_array(original, (24, 32, 48)))})
    encoding = {"cube": {"serializer": SvdiCodec(max_error=0.5), "compressors": None}}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        dataset.to_zarr(tmp_path, encoding=encoding, consolidated=False)
        back = xarray.open_zarr(tmp_path, consolidated=False).cube.to_numpy()
    assert 0 < abs(back - original).max() <= 0.5
    assert svdcodec.info(tmp_path / "cube/c/0/0/0").shape == (24, 32, 48)
