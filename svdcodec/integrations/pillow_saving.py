"""`Image.save` for .svdi: the options of `encode`, Pillow's metadata options, and `save_all`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from PIL import Image, ImageSequence

from svdcodec.api.codec import encode
from svdcodec.api.sources import read_source
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.options import TARGETS
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.image_io.opened_images import find_unchanged_source, read_all_frames, read_pillow_image
from svdcodec.image_io.pillow_images import convert_info
lazy from svdcodec.image_io.frames import count_planes, select_frame

_ENCODE_OPTIONS = (*TARGETS, "layout", "tune", "effort", "threads", "nodata", "metadata")
_FRAME_KEYS = ("duration", "palette", "transparency")


def encode_current_frame(image: Image.Image) -> bytes:
    options = {key: value for key, value in image.encoderinfo.items() if key not in ("duration", "loop")}
    changes_content = any(
        key in KEYS or key in (*TARGETS, "nodata", "metadata") for key in options.keys() - {"lossless"}
    )
    if getattr(image, "is_reversible", False) and not changes_content and (source := find_unchanged_source(image)):
        return source
    return _encode_with_options(read_pillow_image(image, read_source), options)


def encode_all_frames(image: Image.Image) -> bytes:
    options = dict(image.encoderinfo)
    images = [image, *options.get("append_images", ())]
    parts = list(map(_read_frames, images))
    duration = options.pop("duration", None)
    if len(parts) == 1 and duration is None:
        return _encode_with_options(parts[0], options)
    frames = [frame for part, source in zip(parts, images, strict=True) for frame in _list_frames(part, source)]
    if duration is not None:
        frames = _set_durations(frames, duration)
    return _encode_with_options(_create_sequence(frames), options)


def _read_frames(image: Image.Image) -> ImageData:
    if stored := read_all_frames(image, read_source):
        return stored
    current_index = image.tell()
    frames = []
    for frame in ImageSequence.Iterator(image):
        raster = read_pillow_image(frame, read_source)
        timing = convert_info({key: frame.info[key] for key in ("duration", "loop") if key in frame.info})
        frames.append(replace(raster, metadata=raster.metadata | timing))
    image.seek(current_index)
    return _create_sequence(frames)


def _list_frames(image: ImageData, source: Image.Image) -> list[Raster]:
    """Return each frame with all the metadata that applies to it."""
    if isinstance(image, Raster):
        return [image]
    if isinstance(image, Volume) and count_planes(image) < getattr(source, "n_frames", 1):
        image = replace(image, axes=image.axes.replace("c", "q"))  # Pillow has a frame for each page of a hyperstack
    frame_count = count_planes(image) if isinstance(image, Volume) else len(image.frames)
    return [select_frame(image, index) for index in range(frame_count)]


def _set_durations(frames: list[Raster], duration: object) -> list[Raster]:
    durations = list(duration) if isinstance(duration, Sequence) else [duration] * len(frames)
    if len(durations) != len(frames) or not all(isinstance(value, Real) and float(value) >= 0 for value in durations):
        raise ValueError(
            f"duration must be milliseconds, once or for each of the {len(frames)} frames, not {duration!r}"
        )
    return [
        replace(frame, metadata=frame.metadata | convert_info({"duration": value}))
        for frame, value in zip(frames, durations, strict=True)
    ]


def _create_sequence(frames: list[Raster]) -> ImageData:
    """Store once what all frames share, and the first frame's loop count."""
    if len(frames) == 1:
        return frames[0]
    shared = {
        key: value
        for key, value in frames[0].metadata.items()
        if key == "loop" or (key not in _FRAME_KEYS and all(frame.metadata.get(key) == value for frame in frames))
    }
    return FrameSequence([_replace_keys(frame, [*shared, "loop"], {}) for frame in frames], shared)


def _encode_with_options(image: ImageData, options: Mapping[str, Any]) -> bytes:
    """A metadata option replaces the image's own value, and removes it if it is None or empty."""
    given = {key: value for key, value in options.items() if key in KEYS}
    metadata = {key: value for key, value in convert_info(given).items() if key in given}
    if invalid_keys := [key for key, value in given.items() if key not in metadata and value]:
        raise ValueError(f"{invalid_keys[0]} cannot be {given[invalid_keys[0]]!r}")
    if given.get("icc_profile", image.metadata.get("icc_profile")) != image.metadata.get("icc_profile"):
        given["icc_profile_name"] = None
    if isinstance(image, FrameSequence) and given:
        image = replace(image, frames=[_replace_keys(frame, list(given), {}) for frame in image.frames])
    image = _replace_keys(image, list(given), metadata)
    return encode(image, **{name: options[name] for name in _ENCODE_OPTIONS if name in options})


def _replace_keys[T: ImageData](image: T, removed_keys: list[str], added: Metadata) -> T:
    kept = {key: value for key, value in image.metadata.items() if key not in removed_keys}
    return replace(image, metadata=kept | added)
