"""Arrays of any number of dimensions, through `encode` and `decode`."""

import dask.array
import numpy as np
import pytest
import zarr
from support.images import assert_same_bits, compute_psnr, compute_rmse, make_photo
from support.volumes import make_volume

import svdcodec
from svdcodec import CorruptFileError, ImageTooLargeError, decode, encode, factors, info


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "expected_axes"),
    [
        ((500,), None, "i2", "x"),
        ((5, 20, 30), "zyx", "u2", "zyx"),
        ((5, 20, 30), "TYX", ">f4", "TYX"),
        ((20, 5, 30), "yzx", "f8", "yzx"),
        ((2, 5, 20, 30), None, "u1", "tzyx"),
        ((5, 20, 30, 3), None, "u1", "zyxc"),
        ((2, 3, 2, 10, 12, 3), "tzcyxs", "u2", "tzcyxs"),
        ((2, 1, 2, 3, 1, 7), None, "f2", "qqtzyx"),
        ((3, 9, 11), "zyx", "?", "zyx"),
        ((1, 1, 1, 5), None, "i4", "tzyx"),
    ],
)
def test_an_array_is_exact_by_default_and_keeps_its_shape(shape, axes, dtype, expected_axes):
    original = make_volume(shape, dtype)
    data = encode(original, axes=axes)
    assert_same_bits(decode(data), original)
    description = info(data)
    assert (description.shape, description.dtype, description.axes) == (shape, original.dtype, expected_axes)
    assert description.exact
    assert sum(description.parts.values()) == len(data)


@pytest.mark.parametrize("dtype", ["i8", ">i8", "u8", "c8", ">c16"])
@pytest.mark.parametrize("target", [{}, {"max_error": 5}, {"chunks": (2, 5, 4)}])
def test_wide_types_are_exact(dtype, target):
    any_bits = np.frombuffer(np.random.default_rng(0).bytes(3 * 8 * 9 * np.dtype(dtype).itemsize), dtype)
    for original in any_bits.reshape(3, 8, 9), make_volume((3, 8, 9), dtype):
        assert_same_bits(decode(encode(original, **target)), original)


def test_small_int64_values_cost_no_more_than_int32():
    original = make_volume((4, 40, 50), "i8") + 10**15
    assert len(encode(original, axes="zyx")) < 1.05 * len(encode((original - 10**15).astype("i4"), axes="zyx"))


@pytest.mark.parametrize("chunks", [None, (3, 2, 16, 25)])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_error_targets_hold_with_invalid_samples(dtype, chunks):
    original = make_volume((4, 5, 30, 40), dtype)
    original[1, :, :10] = -99
    if dtype == "f4":
        original[2, 3, 5:20, 7] = np.nan
    is_valid = np.isfinite(original) & (original != -99)
    for target in {"max_error": 2}, {"rmse": 1.5}, {"psnr": 35}:
        decoded = decode(encode(original, nodata=-99, chunks=chunks, **target))
        assert_same_bits(decoded[~is_valid], original[~is_valid])
        expected = original[is_valid]
        actual = decoded[is_valid]
        assert 0 < abs(actual - expected).max() <= target.get("max_error", np.inf)
        assert compute_rmse(actual, expected) <= target.get("rmse", np.inf)
        assert compute_psnr(actual, expected, np.ptp(expected)) >= target.get("psnr", 0)


def test_a_size_target_is_met_closely():
    original = make_volume((6, 40, 50))
    assert 4500 < len(encode(original, axes="zyx", size=5000)) <= 5000
    assert info(encode(original, axes="zyx", size=10**6)).exact
    with pytest.raises(ValueError, match="nothing fits in 20 bytes"):
        encode(original, axes="zyx", size=20)


def test_each_channel_keeps_its_own_bound_and_alpha_is_exact():
    original = make_volume((4, 30, 40, 4), "u1", noise=0.05)
    errors = abs(decode(encode(original, max_error=[0, 2, 6])).astype(int) - original).max((0, 1, 2))
    assert errors[0] == errors[3] == 0 < errors[1] <= 2 < errors[2] <= 6


@pytest.mark.parametrize("target", [{"quality": 80}, {"rank": 30}, {"psnr": 32, "layout": "patches"}])
def test_image_targets_apply_to_each_plane(target):
    original = np.stack([make_photo(48, 64), make_photo(48, 64)[::-1]]).transpose(0, 3, 1, 2)
    data = encode(original, axes="tcyx", **target)
    assert decode(data).shape == info(data).shape == original.shape
    assert 28 < compute_psnr(decode(data), original) < 60


def test_an_exact_pan_costs_little_more_than_its_first_frame():
    pan = np.stack([make_photo(200, 200)[index : index + 96, 2 * index : 2 * index + 128] for index in range(6)])
    data = encode(pan, axes="tyxc")
    assert_same_bits(decode(data), pan)
    assert len(data) < 1.6 * len(encode(pan[0]))


def test_decode_options_apply_to_every_plane():
    original = make_volume((3, 4, 20, 30), "f4")
    data = encode(original, axes="zcyx", chunks=(2, 3, 8, 16))
    assert_same_bits(decode(data, region=(3, 4, 25, 11), bands=[3, 0]), original[:, [3, 0], 4:11, 3:25].copy())
    assert_same_bits(decode(data, frame=-1), original[2].transpose(1, 2, 0).copy())
    np.testing.assert_allclose(decode(data, reduce=2), original.reshape(3, 4, 10, 2, 15, 2).mean((3, 5)), rtol=1e-6)


def test_lazy_sources_give_the_bytes_of_an_array(tmp_path):
    original = make_volume((6, 30, 40), "f4")
    np.save(tmp_path / "a.npy", original)
    options = {"axes": "zyx", "max_error": 0.5, "chunks": (4, 16, 40)}
    expected = encode(original, threads=1, **options)
    assert encode(np.load(tmp_path / "a.npy", "r"), threads=3, **options) == expected
    assert encode(dask.array.from_array(original, (2, 30, 7)), **options) == expected
    assert encode(zarr.create_array({}, data=original, chunks=(3, 8, 8)), **options) == expected


def test_a_lazy_source_is_read_one_chunk_at_a_time():
    class RecordingArray:
        samples = make_volume((8, 20, 30), "i2")
        shape = samples.shape
        dtype = samples.dtype
        chunks = shape
        largest_read = 0

        def __getitem__(self, key):
            self.largest_read = max(self.largest_read, self.samples[key].size)
            return self.samples[key]

        def __array__(self):
            raise AssertionError("the whole array was loaded")

    source = RecordingArray()
    encode(source, axes="zyx", psnr=40, chunks=(2, 20, 30))
    assert source.largest_read == 2 * 20 * 30


def test_a_copy_on_write_memmap_keeps_its_changes(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((4, 40, 50), "i4"))
    mapped = np.load(tmp_path / "a.npy", "c")
    mapped[:] = 7
    assert (decode(encode(mapped, axes="zyx", chunks=(1, 40, 50))) == 7).all()
    assert (mapped == 7).all()


def test_metadata_comes_back_and_survives_reencoding():
    metadata = {"wavelengths": np.array([450.5, 550.0]), "stage": {"x": 3, "names": ["a", "é"]}}
    expected = {"wavelengths": (450.5, 550.0), "stage": {"x": 3, "names": ("a", "é")}}
    assert info(encode(make_photo(8, 8), metadata=metadata)).metadata == expected
    data = encode(make_volume((2, 8, 9)), axes="tyx", metadata=metadata, nodata=-1)
    description = info(encode(svdcodec.open(data), max_error=1))
    assert (description.metadata, description.axes, description.nodata) == (expected, "tyx", -1)


def test_factors_give_the_singular_vectors_along_an_svd_axis():
    mixtures = np.random.default_rng(0).standard_normal((12, 2))
    cube = np.einsum("zk,kyx->zyx", mixtures, make_volume((2, 96, 96), noise=0.3) - 60).astype("f4")
    cube += np.random.default_rng(1).normal(0, 0.3, cube.shape).astype("f4")
    data = encode(cube, axes="zyx", rmse=2)
    assert info(data).axis_transforms[0] == "svd"
    (matrix,) = (matrix for matrix in factors(data) if matrix.axis == 0)
    unfolding = cube.reshape(12, -1).T
    # They are fitted to differences between neighbours, so they span the same plane as numpy's at another angle.
    expected_vt = np.linalg.svd(unfolding - unfolding.mean(0), full_matrices=False).Vh[:2]
    np.testing.assert_allclose(np.linalg.svdvals(matrix.vt[:2] @ expected_vt.T), 1, atol=1e-3)
    assert compute_rmse((matrix.u * matrix.sigma) @ matrix.vt + matrix.mean, decode(data).reshape(12, -1).T) < 0.2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axes": "yx"}, ValueError, r"each dimension of the shape \(2, 3, 4\), not 'yx'"),
        ({"axes": "zy1"}, ValueError, "ASCII letter"),
        ({"axes": "yYx"}, ValueError, "has y more than once"),
        ({"axes": "tzx"}, ValueError, "has no y"),
        ({"axes": ["z", "y", "x"]}, TypeError, "axes must be a string"),
        ({"axes": "zyx", "channel_axis": 0}, ValueError, "not both"),
        ({"chunks": (2, 2)}, ValueError, "each of the 3 axes"),
        ({"chunks": (2, 0, 2)}, ValueError, "chunks must be 1 or more, not 0"),
        ({"chunks": (1, 1, 1), "rank": 1}, ValueError, "chunks is for arrays"),
        ({"axes": "zyx", "quality": 80}, ValueError, "quality is for 8- and 16-bit pictures"),
        ({"metadata": {"stage": None}}, TypeError, r"metadata\['stage'\] holds None"),
        ({"metadata": {"dpi": 3}}, ValueError, "dpi is not valid"),
    ],
)
def test_a_wrong_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        encode(make_volume((2, 3, 4)), **options)


def test_a_corrupt_chunk_is_named_and_spares_the_others():
    original = make_volume((4, 20, 30), "i2")
    data = bytearray(encode(original, axes="zyx", chunks=(2, 20, 30)))
    data[-20] ^= 1
    array = svdcodec.open(data)
    assert_same_bits(array[:2], original[:2])
    with pytest.raises(CorruptFileError, match=r"in chunk 1, at \[2:4, 0:20, 0:30\]"):
        array[3]


def test_max_pixels_counts_every_plane():
    data = encode(make_volume((4, 20, 30), "i2"), axes="zyx")
    with pytest.raises(ImageTooLargeError, match="max_pixels=2400"):
        decode(data, max_pixels=2399)
    assert svdcodec.open(data, max_pixels=600)[1].shape == (20, 30)
