import copy
import io
import pickle

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, ImageSequence
from support.images import assert_same_bits, make_field, make_photo
from support.pictures import make_camera_exif, open_bytes, save_bytes
from support.streams import CountingStream

from svdcodec import SvdiError, decode, decode_jpeg, encode, encode_jpeg, info

PHOTO = make_photo(128, 160)


def save_svdi(image, **options):
    return save_bytes(image, "SVDI", **options)


@pytest.fixture(scope="module")
def data():
    return encode(PHOTO, quality=80)


def test_open_reads_only_the_header(data):
    image = Image.open(file := CountingStream(data))
    assert (image.format, image.mode, image.size) == ("SVDI", "RGB", (160, 128))
    assert image.get_format_mimetype() == "image/x-svdi"
    assert not image.getexif()
    assert file.tell() == info(data).parts["head"]
    assert file.bytes_read < 100


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "LAB", "I", "I;16", "F"])
def test_every_mode_round_trips(mode):
    image = Image.frombytes(mode, (33, 21), PHOTO.tobytes() if mode != "F" else make_field((21, 33), "f4").tobytes())
    if mode[0] == "P":
        image.putpalette(PHOTO.tobytes()[:768])
    data = save_svdi(image, lossless=True)
    for actual in (open_bytes(data), pickle.loads(pickle.dumps(open_bytes(data)))):
        assert (actual.mode, actual.getpalette(), actual.tobytes()) == (mode, image.getpalette(), image.tobytes())
    (small := open_bytes(data)).thumbnail((4, 4))
    assert (small.mode, small.im.mode, small.size) == (mode, mode, (4, 3))


@pytest.mark.parametrize(("mode", "key"), [("P", 3), ("P", b"\0\x80\xff\x10"), ("L", 0), ("RGB", (0, 0, 0))])
def test_transparency_round_trips(mode, key):
    image = Image.fromarray(PHOTO // 128 * 255).convert(mode)
    image.info["transparency"] = key
    actual = open_bytes(save_svdi(image))
    assert actual.has_transparency_data
    assert actual.convert("RGBA").tobytes() == image.convert("RGBA").tobytes()


@pytest.mark.parametrize(
    "operation",
    [
        lambda image: image.putpixel((1, 2), (3, 4, 5)),
        lambda image: image.paste("red", (0, 0, 9, 9)),
        lambda image: image.putalpha(7),
        lambda image: image.load().__setitem__((0, 0), (1, 2, 3)),
        lambda image: image.convert("RGBA"),
        lambda image: Image.frombytes("RGBA", image.size, image.tobytes("raw", "RGBX")),
        lambda image: image.resize((50, 50)).rotate(30),
        lambda image: image.quantize(16),
        lambda image: image.copy(),
        lambda image: pickle.loads(pickle.dumps(image)).thumbnail((9, 9)),
        copy.copy,
        copy.deepcopy,
    ],
)
def test_an_opened_image_behaves_like_any_image(data, operation):
    actual = open_bytes(data)
    expected = Image.fromarray(decode(data))
    assert_same_bits(np.asarray(operation(actual) or actual), np.asarray(operation(expected) or expected))


@pytest.mark.parametrize("options", [{"quality": 80}, {"lossless": True}, {"rank": 3}])
def test_pillows_padding_byte_is_set(options):
    assert set(open_bytes(encode(PHOTO // 128 * 255, **options)).tobytes("raw", "RGBX")[3::4]) == {255}


@pytest.mark.parametrize("finish", [Image.Image.copy, lambda image: image.verify(), lambda image: image.close()])
def test_an_exclusive_file_is_closed(data, tmp_path, finish):
    (tmp_path / "a.svdi").write_bytes(data)
    file = (image := Image.open(tmp_path / "a.svdi")).fp
    finish(image)
    assert file.closed


def test_pixels_outlive_a_with_block_only_if_loaded(data):
    with Image.open(file := io.BytesIO(data)) as loaded:
        loaded.load()
    with open_bytes(data) as unloaded:
        pass
    assert not file.closed
    assert_same_bits(np.asarray(loaded), decode(data))
    loaded.close()
    for image in (loaded, unloaded):
        with pytest.raises(ValueError, match="closed"):
            image.load()


@pytest.mark.parametrize(("size", "reduce"), [((100, 100), 1), ((80, 60), 2), ((30, 30), 4), ((1, 1), 8)])
def test_draft_decodes_at_a_smaller_size(data, size, reduce):
    image = open_bytes(data)
    assert image.draft(None, size) == ("RGB", (0, 0, 160 / reduce, 128 / reduce))
    assert_same_bits(np.asarray(image), decode(data, reduce=reduce))
    assert image.draft(None, (1, 1)) is None


def test_a_truncated_file_loads_only_on_request(data, monkeypatch):
    truncated = data[:-10]
    with pytest.raises(SvdiError, match="truncated"):
        open_bytes(truncated).load()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same_bits(np.asarray(open_bytes(truncated)), decode(truncated, partial=True))


@pytest.mark.parametrize("operation", ["load", "verify"])
def test_corruption_raises_svdi_error(data, operation):
    for offset in [*range(5, 60), *range(60, len(data), 97)]:
        for corrupt in (data[:offset], data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]):
            with pytest.raises(SvdiError):
                getattr(open_bytes(corrupt), operation)()


def test_pillows_pixel_limit_holds(data, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(Image.DecompressionBombError):
        open_bytes(data)


def test_samples_without_a_mode_point_to_decode():
    with pytest.raises(SvdiError, match=r"svdcodec\.decode"):
        open_bytes(encode(make_field((4, 4, 5), "u2")))


@pytest.mark.parametrize("options", [{"quality": 40, "effort": 1}, {"max_error": 2}, {"rank": 3}])
def test_save_takes_the_options_of_encode(options):
    assert save_svdi(Image.fromarray(PHOTO), optimize=True, **options) == encode(PHOTO, **options)


def test_save_sets_keeps_and_drops_metadata():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = open_bytes(save_svdi(Image.fromarray(PHOTO), exif=exif, icc_profile=b"icc", xmp=b"<x/>", dpi=(72, 96)))
    assert image.info == {"exif": exif.tobytes(), "icc_profile": b"icc", "xmp": b"<x/>", "dpi": (72, 96)}
    assert_same_bits(np.asarray(ImageOps.exif_transpose(image)), np.rot90(np.asarray(image), -1))
    assert open_bytes(save_svdi(image, exif=b"", xmp=None)).info == {"icc_profile": b"icc", "dpi": (72, 96)}
    with pytest.raises(ValueError, match="dpi"):
        save_svdi(image, dpi="fine")


def test_an_image_can_be_saved_over_an_exclusive_file(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.svdi", lossless=True)
    Image.open(path).save(path, quality=50)
    assert path.read_bytes() == encode(PHOTO, quality=50)


@pytest.mark.parametrize("options", [{"lossless": True}, {"max_error": 1}])
def test_an_exact_file_stays_exact_when_saved_again(tmp_path, options):
    path = tmp_path / "a.svdi"
    Image.fromarray(PHOTO).save(path, exif=make_camera_exif(), **options)
    expected = decode(path)
    Image.open(path).save(path, dpi=(300, 300))
    assert_same_bits(decode(path), expected)
    assert info(path).metadata == {"exif": make_camera_exif(), "dpi": (300, 300)}
    image = Image.open(path)
    image.putpixel((0, 0), (1, 2, 3))
    assert_same_bits(decode(save_svdi(image)), np.asarray(image))


def test_a_lossy_file_does_not_grow_when_saved_again():
    data = encode(PHOTO[..., 0], quality=30)
    assert len(save_svdi(open_bytes(data))) <= len(data)


def read_frames(image):
    return [
        (np.asarray(frame.convert("RGB")).tolist(), frame.info.get("duration"))
        for frame in ImageSequence.Iterator(image)
    ]


def test_save_all_stores_frames_durations_and_the_loop():
    first, *others = (Image.fromarray(PHOTO[offset : offset + 20, :30]) for offset in range(3))
    image = open_bytes(save_svdi(first, save_all=True, append_images=others, duration=[40, 50, 60], loop=0))
    assert (image.n_frames, image.is_animated, image.info["loop"]) == (3, True, 0)
    assert read_frames(image) == [(PHOTO[offset : offset + 20, :30].tolist(), 40 + 10 * offset) for offset in range(3)]
    image.seek(1)
    image.paste("red", (0, 0, 9, 9))
    image.seek(2)
    assert image.tell() == 2
    assert_same_bits(np.asarray(image), np.asarray(others[1]))
    with pytest.raises(EOFError):
        image.seek(3)
    with pytest.raises(ValueError, match="each of the 3 frames"):
        save_svdi(first, append_images=others, duration=[40])


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "SVDI"])
def test_save_all_converts_an_opened_animation(format_name):
    first, *others = (Image.fromarray(PHOTO[offset : offset + 20, :30]) for offset in range(3))
    source = save_bytes(first, format_name, append_images=others, duration=[40, 50, 60], loop=2)
    image = open_bytes(save_svdi(open_bytes(source), save_all=True))
    assert image.info["loop"] == 2
    assert read_frames(image) == read_frames(open_bytes(source))
    assert [duration for _, duration in read_frames(open_bytes(save_bytes(image, "GIF", save_all=True)))] == [
        40,
        50,
        60,
    ]


def test_pages_may_differ_in_size_and_mode():
    pages = [
        Image.fromarray(PHOTO[:9, :9]).quantize(4),
        Image.new("I;16", (3, 4), 300),
        Image.new("RGBA", (5, 5), "red"),
    ]
    image = open_bytes(save_svdi(pages[0], append_images=pages[1:]))
    for index in (2, 0, 1):
        image.seek(index)
        expected = pages[index]
        assert (image.mode, image.size, image.tobytes()) == (expected.mode, expected.size, expected.tobytes())
        assert image.getpalette() == expected.getpalette()


def test_the_planes_of_a_stack_are_frames():
    stack = make_field((12, 10, 6), "u2").transpose(2, 0, 1).reshape(2, 3, 12, 10)
    image = open_bytes(encode(stack, axes="tzyx"))
    assert_same_bits(np.array([np.asarray(frame) for frame in ImageSequence.Iterator(image)]), stack.reshape(6, 12, 10))
    assert_same_bits(decode(save_svdi(image, save_all=True)), stack)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_reversible_jpeg_opens_as_the_jpeg_does(mode):
    jpeg = save_bytes(
        Image.fromarray(PHOTO).convert(mode), "JPEG", exif=make_camera_exif(), dpi=(300, 300), progressive=True
    )
    data = encode_jpeg(jpeg)
    for size in ((160, 128), (30, 30)):
        actual = open_bytes(data)
        expected = open_bytes(jpeg)
        actual.thumbnail(size)
        expected.thumbnail(size)
        assert_same_bits(np.asarray(actual), np.asarray(expected))
        assert actual.info == expected.info
    assert decode_jpeg(save_svdi(open_bytes(data))) == jpeg


@pytest.mark.parametrize(("name", "format_name"), [("a.svdi", None), ("A.SVDI", None), ("a.bin", "svdi")])
def test_a_failed_save_keeps_the_existing_file(tmp_path, data, name, format_name):
    path = tmp_path / name
    path.write_bytes(data)
    with pytest.raises(ValueError, match="quality"):
        Image.fromarray(PHOTO).save(path, format_name, quality=500)
    assert path.read_bytes() == data


def test_saving_over_a_file_gives_the_bytes_of_a_new_one(tmp_path, data):
    path = tmp_path / "a.svdi"
    path.write_bytes(data)
    image, second_frame = Image.fromarray(PHOTO), Image.fromarray(PHOTO[::-1])
    image.save(path, lossless=True, append_images=[second_frame])
    assert path.read_bytes() == save_svdi(image, lossless=True, append_images=[second_frame])
    image.save(path, quality=30)
    assert path.read_bytes() == encode(PHOTO, quality=30)
