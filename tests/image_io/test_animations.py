"""GIF, APNG, WebP and AVIF animations, judged by Pillow."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence
from support.images import compute_psnr, make_photo
from support.pictures import (
    list_dropped_keys,
    make_camera_exif,
    make_noise,
    open_bytes,
    round_trip,
    save_bytes,
    write_bytes,
)

from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster
from svdcodec.image_io import UnsupportedImageError, read_image

DURATIONS = [40, 70, 1000, 20]


def make_frames(has_alpha):
    """A square that moves over a background, which is transparent if there is alpha."""
    frames = np.zeros((len(DURATIONS), 20, 30, 4), np.uint8)
    frames[..., 1:] = (0, 0, 0) if has_alpha else (90, 10, 255)
    for index, frame in enumerate(frames):
        frame[3:8, 5 * index : 5 * index + 7] = np.dstack([make_noise(3, seed=index), np.full((5, 7), 255)])
    return frames if has_alpha else frames[..., :3].copy()


def make_animation(frames, durations=DURATIONS, **metadata):
    has_alpha = frames.shape[-1] == 4
    rasters = [
        Raster(frame, "rgb", has_alpha, {"duration": float(duration)})
        for frame, duration in zip(frames, durations, strict=True)
    ]
    return FrameSequence(rasters, metadata)


def read_with_pillow(data):
    """Return the RGBA frames, with black for hidden colours, and the durations."""
    frames = []
    durations = []
    for frame in ImageSequence.Iterator(open_bytes(data)):
        pixels = np.asarray(frame.convert("RGBA"))
        frames.append(pixels * (pixels[..., 3:] > 0))
        durations.append(frame.info.get("duration"))
    return np.array(frames), durations


def stack_frames(sequence):
    return np.array([frame.samples for frame in sequence.frames])


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_pillow_reads_exact_frames(suffix, has_alpha):
    frames = make_frames(has_alpha)
    data = write_bytes(make_animation(frames, loop=3), suffix)
    actual_frames, durations = read_with_pillow(data)
    assert_array_equal(actual_frames[..., : frames.shape[-1]], frames)
    assert (durations, open_bytes(data).info["loop"]) == (DURATIONS, 3)


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize(
    ("format_name", "options"),
    [
        ("GIF", {"disposal": 2}),
        ("PNG", {}),
        ("PNG", {"blend": 1}),
        ("WEBP", {"lossless": True}),
        ("AVIF", {"speed": 10}),
    ],
)
def test_reading_matches_pillow(format_name, options, has_alpha):
    first, *others = map(Image.fromarray, make_frames(has_alpha))
    data = save_bytes(first, format_name, append_images=others, duration=DURATIONS, loop=0, **options)
    sequence = read_image(data)
    frames = stack_frames(sequence)
    visible = frames * (frames[..., 3:] > 0) if has_alpha else frames
    assert_array_equal(visible, read_with_pillow(data)[0][..., : frames.shape[-1]])
    assert [frame.metadata for frame in sequence.frames] == [{"duration": duration} for duration in DURATIONS]
    assert sequence.metadata == {"loop": 0}
    assert_array_equal(read_image(data, 2).samples, frames[2])
    with pytest.raises(ValueError, match="no frame 4"):
        read_image(data, 4)


@pytest.mark.parametrize("blend", [0, 1])
@pytest.mark.parametrize("disposal", [0, 1, 2])
def test_apng_compositing_matches_pillow(disposal, blend):
    first, *others = (Image.fromarray(make_noise(4, seed=seed)) for seed in range(4))
    data = save_bytes(first, "PNG", append_images=others, disposal=[0, disposal, disposal, 0], blend=blend)
    expected = [np.asarray(frame) for frame in ImageSequence.Iterator(open_bytes(data))]
    assert_array_equal(stack_frames(read_image(data)), expected)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_equal_frames_are_not_merged(suffix):
    frames = make_frames(False)[[0, 0, 0, 1]]
    assert_array_equal(stack_frames(round_trip(make_animation(frames), suffix)), frames)


@pytest.mark.parametrize("quality", [None, 90])
def test_a_webp_animation_keeps_alpha_and_metadata(quality):
    frames = np.stack([make_noise(4, seed=seed) for seed in range(4)])
    metadata = {"loop": 0, "icc_profile": b"icc", "exif": make_camera_exif(), "xmp": b"<x/>"}
    sequence = round_trip(make_animation(frames, **metadata), ".webp", quality=quality)
    exact_channels = slice(3 if quality else 0, 4)
    assert_array_equal(stack_frames(sequence)[..., exact_channels], frames[..., exact_channels])
    assert sequence.metadata == metadata


def test_a_gif_may_show_more_than_256_colours():
    frames = np.zeros((4, 20, 30, 3), np.uint8)
    for index in range(4):
        frames[index:, 5 * index : 5 * index + 5] = np.random.default_rng(index).integers(0, 256, (5, 30, 3))
        frames[index:, 0, 0] = index  # so that the changed rectangle covers the earlier colours
    assert_array_equal(read_with_pillow(write_bytes(make_animation(frames), ".gif"))[0][..., :3], frames)


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_a_gif_without_a_loop_plays_once(suffix):
    sequence = round_trip(make_animation(make_frames(False)), ".gif")
    assert "loop" not in sequence.metadata
    assert open_bytes(write_bytes(sequence, suffix)).info["loop"] == 1


def test_apng_keeps_16_bits_and_fractional_durations():
    frames = np.stack([make_noise(3, dtype="u2", seed=seed) for seed in range(2)])
    data = write_bytes(make_animation(frames, [1001 / 30, 90_000]), ".png")
    assert_array_equal(imagecodecs.apng_decode(data), frames)
    assert [frame.metadata["duration"] for frame in read_image(data).frames] == pytest.approx([1001 / 30, 90_000])
    assert_array_equal(stack_frames(read_image(imagecodecs.apng_encode(frames))), frames)


def test_apng_keeps_its_default_image():
    first, *others = map(Image.fromarray, make_frames(False))
    source = save_bytes(first, "PNG", append_images=others, default_image=True, duration=50)
    sequence = read_image(source)
    data = write_bytes(sequence, ".png")
    assert open_bytes(data).default_image
    assert_array_equal(read_with_pillow(data)[0], read_with_pillow(source)[0])
    assert open_bytes(write_bytes(sequence, ".gif")).n_frames == 3
    assert list_dropped_keys(sequence, ".gif") == ("default_image",)


def test_avif_animations_keep_their_timing():
    frames = np.stack([make_photo(40, 40)[index : index + 32, :32] for index in range(4)])
    actual_frames, durations = read_with_pillow(write_bytes(make_animation(frames, loop=0), ".avif"))
    assert durations == DURATIONS
    assert compute_psnr(actual_frames[..., :3], frames) > 35


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("loop", [0, 1, 3])
def test_avif_animations_keep_their_loop_count(loop, has_alpha):
    animation = make_animation(make_frames(has_alpha), loop=loop)
    data = write_bytes(animation, ".avif")
    assert read_image(data).metadata["loop"] == loop
    assert read_with_pillow(data)[1] == DURATIONS
    assert list_dropped_keys(animation, ".avif") == ()


def test_a_deep_avif_animation_keeps_its_values():
    data = imagecodecs.avif_encode(make_frames(False).astype(np.uint16) * 4, bitspersample=10, speed=10)
    assert_array_equal(stack_frames(read_image(data)), imagecodecs.avif_decode(data), strict=True)


def test_an_animation_over_the_limit_raises(monkeypatch):
    data = write_bytes(make_animation(make_frames(False)), ".gif")
    monkeypatch.setattr("svdcodec.image_io.pillow_decoding.MAX_PIXEL_COUNT", 2000)
    with pytest.raises(UnsupportedImageError, match="4 frames of 30x20, over 2,000 pixels"):
        read_image(data)
