"""Animations and pages."""

import numpy as np
import pytest
from support.images import assert_same_bits, compute_psnr, make_field, make_photo

from svdcodec import decode, encode, info
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster
from svdcodec.format.container import open_svdi
from svdcodec.ndarray.frames import open_frames
from svdcodec.ndarray.image import decode_image, read_outline


def make_moving_square(frame_count, side=10):
    """Return frames in which a square of noise crosses a photo, and pauses at the third frame."""
    frames = np.tile(make_photo(64, 96), (frame_count, 1, 1, 1))
    for index, frame in enumerate(frames):
        position = 1 if index == 2 else index
        left = 3 * position % (96 - side)
        frame[20 : 20 + side, left : left + side] = np.random.default_rng(position).integers(0, 256, (side, side, 3))
    return frames


def make_animation(frames):
    rasters = [Raster(frame, "rgb", metadata={"duration": 10.0 + index}) for index, frame in enumerate(frames)]
    return FrameSequence(rasters, {"loop": 2})


def test_an_animation_keeps_its_frames_durations_and_loop():
    frames = make_moving_square(5)
    data = encode(make_animation(frames))
    assert_same_bits(decode(data), frames)
    assert (info(data).frame_count, info(data).axes, info(data).exact) == (5, "tyxc", True)
    with open_svdi(data) as file:
        for sequence in decode_image(file), read_outline(file):
            assert sequence.metadata == {"loop": 2}
            assert [frame.metadata for frame in sequence.frames] == [{"duration": 10.0 + index} for index in range(5)]


@pytest.mark.parametrize("target", [{}, {"quality": 80}, {"max_error": 3}])
def test_a_frame_stores_only_what_changed(target):
    frames = make_moving_square(6, side=4)
    data = encode(make_animation(frames), **target)
    assert len(data) < len(encode(frames[0], **target)) + 5 * 250
    assert compute_psnr(decode(data), frames) > 30
    assert abs(decode(data).astype(int) - frames).max() <= target.get("max_error", 255)


def test_frames_can_be_read_in_any_order_across_key_frames():
    frames = make_moving_square(60, side=40)
    with open_svdi(encode(make_animation(frames), effort=0)) as file:
        reader = open_frames(file)
        for index in np.random.default_rng(0).permutation(60)[:20].tolist():
            assert_same_bits(reader.decode_frame(index).samples, frames[index])


def test_a_size_target_covers_the_whole_animation():
    assert 3000 < len(encode(make_animation(make_moving_square(6)), size=5000)) <= 5000


def test_frames_of_mixed_modes_decode_to_one_array():
    indices = np.array([[0, 1], [1, 0]], np.uint8)
    palette = {"palette": bytes([1, 2, 3, 4, 5, 6]), "duration": 1.0}
    rgba = np.full((2, 2, 4), 9, np.uint8)
    frames = [Raster(indices, "palette", metadata=palette), Raster(rgba, "rgb", True, {"duration": 1.0})]
    expected = np.array([[1, 2, 3, 255], [4, 5, 6, 255]], np.uint8)[indices]
    assert_same_bits(decode(encode(FrameSequence(frames))), np.stack([expected, rgba]))
    frames[1] = Raster(indices, "palette", metadata=palette | {"transparency": 0})
    data = encode(FrameSequence(frames))
    assert decode(data)[:, 0, 0].tolist() == [[1, 2, 3, 255], [1, 2, 3, 0]]
    assert_same_bits(decode(data, palette_indices=True), np.stack([indices, indices]))


def test_pages_of_different_sizes_are_decoded_one_at_a_time():
    pages = [make_photo(20, 30), make_field((9, 7), "f4")]
    data = encode(FrameSequence([Raster(pages[0], "rgb"), Raster(pages[1], nodata=-1)]))
    assert (info(data).shape, info(data).frame_count) == ((20, 30, 3), 2)
    for index, page in enumerate(pages):
        assert_same_bits(decode(data, frame=index), page)
    with pytest.raises(ValueError, match="2 frames differ in size or type"):
        decode(data)
    with pytest.raises(ValueError, match="frame must be from -2 to 1, not 2"):
        decode(data, frame=2)
