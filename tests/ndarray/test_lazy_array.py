"""`svdcodec.open`, judged by numpy's indexing."""

import multiprocessing
import pickle
from functools import cache

import dask.array
import numpy as np
import pytest
from PIL import Image
from support.images import assert_same_bits, make_photo
from support.streams import CountingStream
from support.volumes import make_volume

import svdcodec
from svdcodec import decode, encode
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster

ENCODERS = {
    "tensor": lambda: encode(make_volume((5, 3, 20, 30)), axes="zcyx", chunks=(2, 2, 8, 16), max_error=0.5),
    "complex": lambda: encode(make_volume((5, 9, 7), ">c8") * (1 + 2j), chunks=(2, 4, 4)),
    "vector": lambda: encode(make_volume((100,), "i2"), chunks=(30,)),
    "photo": lambda: encode(make_photo(40, 50), quality=50),
    "bands first": lambda: encode(make_photo(40, 50).transpose(2, 0, 1), channel_axis=0),
    "grey": lambda: encode(make_photo(40, 50)[..., 0]),
    "palette": lambda: encode(Image.fromarray(make_photo(20, 30)).quantize(9)),
    "planes": lambda: encode(make_volume((16, 3, 20), "u1"), axes="xzy", quality=50),
    "sequence": lambda: encode(FrameSequence([Raster(make_photo(20, 30) >> shift, "rgb") for shift in range(4)])),
}


@cache
def encode_case(name):
    return ENCODERS[name]()


def draw_index(random, shape):
    def draw_entry(length):
        if random.random() < 0.3:
            return int(random.integers(-length, length))
        start, stop = (None if random.random() < 0.4 else random.integers(-length - 2, length + 2) for _ in range(2))
        return slice(start, stop, random.choice([1, 1, 2, 7, -1, -3]))

    entries = list(map(draw_entry, shape))
    start, stop = sorted(random.integers(0, len(shape) + 1, 2))
    if random.random() < 0.4:
        entries[start:stop] = [Ellipsis]
    if random.random() < 0.2:
        entries.insert(start, None)
    return tuple(entries)


@pytest.mark.parametrize("name", ENCODERS)
def test_indexing_matches_numpy(name):
    expected = decode(encode_case(name))
    array = svdcodec.open(encode_case(name))
    assert (array.shape, array.dtype, len(array.axes), len(array.chunks)) == (
        expected.shape,
        expected.dtype,
        expected.ndim,
        expected.ndim,
    )
    assert_same_bits(np.asarray(array), expected)
    random = np.random.default_rng(0)
    for _ in range(80):
        index = draw_index(random, expected.shape)
        np.testing.assert_array_equal(array[index], expected[index], str(index), strict=True)


def test_palette_indices_are_those_of_the_source():
    expected = np.asarray(Image.fromarray(make_photo(20, 30)).quantize(9))
    assert_same_bits(svdcodec.open(encode_case("palette"), palette_indices=True)[2:, :9], expected[2:, :9].copy())
    assert_same_bits(decode(encode_case("palette"), palette_indices=True), expected)


def test_a_slice_reads_only_its_chunks():
    stream = CountingStream(encode(make_volume((16, 40, 50)), axes="zyx", chunks=(2, 40, 50)))
    svdcodec.open(stream)[5]
    assert stream.bytes_read < len(stream.getvalue()) / 7


def test_changing_a_result_does_not_change_the_next():
    array = svdcodec.open(encode_case("tensor"))
    expected = decode(encode_case("tensor"))[0, 0, :8, :16]
    for _ in range(3):
        result = array[0, 0, :8, :16]
        np.testing.assert_array_equal(result, expected)
        result[:] = 0


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (5, IndexError, r"index 5 is out of range for axis 0 \(z\) of length 5"),
        ((0, -4), IndexError, r"index -4 is out of range for axis 1 \(c\)"),
        ((0, 0, 0, 0, 0), IndexError, "5 indices are too many"),
        ([0, 1], TypeError, r"not \[0, 1\]"),
        (1.0, TypeError, r"not 1\.0"),
        (True, TypeError, "not True"),
    ],
)
def test_a_wrong_index_is_named(index, error, message):
    with pytest.raises(error, match=message):
        svdcodec.open(encode_case("tensor"))[index]


def test_dask_wraps_it_and_it_pickles(tmp_path):
    (tmp_path / "a.svdi").write_bytes(encode_case("tensor"))
    expected = decode(encode_case("tensor"))
    for source in tmp_path / "a.svdi", encode_case("tensor"):
        with svdcodec.open(source) as array:
            assert_same_bits(dask.array.from_array(array, array.chunks).compute(), expected)
            assert_same_bits(pickle.loads(pickle.dumps(array))[...], expected)
        with pytest.raises(ValueError, match="closed"):
            array[0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_do_not_share_a_file_position(tmp_path):
    original = make_volume((200, 8, 8), "i2")
    (tmp_path / "a.svdi").write_bytes(encode(original, axes="tyx", chunks=(1, 8, 8)))
    array = svdcodec.open(tmp_path / "a.svdi")
    assert_same_bits(array[0], original[0])
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=lambda: assert_same_bits(array[...], original)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
