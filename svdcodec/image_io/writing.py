"""Writing an image in any registered format that holds it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO, NamedTuple

from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster
from svdcodec.base.text import Option, OptionMessage
from svdcodec.format.metadata_keys.pictures import SAMPLE_MEANING_KEYS
from svdcodec.image_io.interface import ObstacleError, Sidecars, WriteOptions, merge_metadata
from svdcodec.image_io.registry import FORMATS, ImageFormat, find_format_by_suffix
from svdcodec.image_io.sample_conversion import flatten_alpha, remove_keys
from svdcodec.image_io.web_output import MAP_KEYS, convert_for_web


class WriteResult(NamedTuple):
    dropped_keys: tuple[str, ...]
    """The metadata that the format has no place for."""
    sidecars: Sidecars
    """Further files, which the caller must write beside the output."""


def can_write(suffix: str) -> bool:
    image_format = find_format_by_suffix(suffix)
    return bool(image_format and image_format.is_writable)


def choose_default_suffix(image: ImageData) -> str:
    """Return the suffix of the most widely read format that holds all of the image, or most of it. Reads no samples."""
    drop_counts = {}
    for suffix in _list_default_candidates(image):
        losses = _get_writable_format(suffix).load_writer().find_losses(image, suffix)
        if not losses.obstacle:
            if not losses.dropped_keys:
                return suffix
            drop_counts[suffix] = len(losses.dropped_keys)
    return min(drop_counts, key=drop_counts.__getitem__, default=".tif")


def write_image(
    image: ImageData, file: BinaryIO, suffix: str, *, quality: float | None = None, background: str | None = None
) -> WriteResult:
    """Write in the format that `suffix` names. Raises ValueError, with the remedy, if the samples would change meaning.

    Args:
        quality: 0 to 100. It asks for a lossy picture: see `convert_for_web`.
        background: A CSS colour to composite transparent pixels over.
    """
    suffix = suffix.lower()
    if not can_write(suffix):
        raise ValueError(
            f"cannot write {suffix or 'a name without a suffix'} files: use {choose_default_suffix(image)}"
        )
    image_format = _get_writable_format(suffix)
    dropped_keys: tuple[str, ...] = ()
    if quality is not None:
        dropped_keys = tuple(key for key in merge_metadata(image) if key in MAP_KEYS)
        image = _prepare_lossy_output(image, image_format, suffix)
    if background is not None:
        image = _map_rasters(image, lambda raster: flatten_alpha(raster, background))
    writer = image_format.load_writer()
    losses = writer.find_losses(image, suffix)
    if losses.obstacle:
        raise _create_obstacle_error(image, suffix, losses.obstacle)
    output = file if file.seekable() and file.tell() == 0 else BytesIO()
    try:
        sidecars = writer.write(image, output, WriteOptions(suffix, quality))
    except ObstacleError as error:
        raise _create_obstacle_error(image, suffix, str(error)) from None
    if output is not file:
        assert isinstance(output, BytesIO)
        file.write(output.getbuffer())
    return WriteResult((*dropped_keys, *losses.dropped_keys), sidecars or {})


def _get_writable_format(suffix: str) -> ImageFormat:
    image_format = find_format_by_suffix(suffix)
    assert image_format
    return image_format


def _list_default_candidates(image: ImageData) -> list[str]:
    metadata = merge_metadata(image)
    tiff_suffix = ".ome.tif" if "ome" in metadata.get("tiff_series", ()) else ".tif"
    has_pages = isinstance(image, FrameSequence) and "duration" not in metadata
    # PNG would scale or invert the stored values. But viewers honour CICP, and open 10-bit photos, only as PNG.
    is_deep_photo = "cicp" in metadata or (metadata.get("bit_depth") == 10 and getattr(image, "colour", "") == "rgb")
    has_stored_meaning = not is_deep_photo and not metadata.keys().isdisjoint(SAMPLE_MEANING_KEYS)
    prefers_tiff = has_pages or has_stored_meaning or isinstance(image, Volume)
    candidates = [tiff_suffix, ".png", ".npy"] if prefers_tiff else [".png", tiff_suffix, ".npy"]
    if "max_value" in metadata and isinstance(image, Raster):  # only Netpbm's viewers scale by it
        return [".ppm" if image.colour == "rgb" else ".pgm", ".pam", *candidates]
    return [".fits", *candidates] if "fits_header" in metadata else candidates


def _map_rasters(image: ImageData, convert: Callable[[Raster], Raster]) -> ImageData:
    if isinstance(image, FrameSequence):
        frames = [convert(replace(frame, metadata=image.metadata | frame.metadata)) for frame in image.frames]
        return FrameSequence(frames, {key: value for key, value in image.metadata.items() if key == "loop"})
    return convert(image) if isinstance(image, Raster) else image


def _prepare_lossy_output(image: ImageData, image_format: ImageFormat, suffix: str) -> ImageData:
    max_bit_depth = image_format.lossy_bit_depth
    if max_bit_depth is None:
        suffixes = ", ".join(entry.suffixes[0] for entry in FORMATS if entry.lossy_bit_depth)
        raise ValueError(OptionMessage(t"{Option('quality')} is for lossy output ({suffixes}), not for {suffix}"))
    bit_depth = 8 if isinstance(image, FrameSequence) else max_bit_depth
    return _map_rasters(image, lambda raster: convert_for_web(raster, bit_depth, image_format.name == "JPEG"))


def _create_obstacle_error(image: ImageData, suffix: str, obstacle: str) -> ValueError:
    """The remedy is a format that holds the image, or an option that makes it fit."""
    message = t"{suffix} cannot hold this image's {obstacle}"
    default_suffix = choose_default_suffix(image)
    if default_suffix != suffix:
        message += t": use {default_suffix}"
    if isinstance(image, Raster) and (option := _find_remedial_option(image, suffix)):
        message += t", or {option}"
    return ValueError(OptionMessage(message))


def _find_remedial_option(raster: Raster, suffix: str) -> Option | None:
    """Try the options on one pixel."""
    image_format = _get_writable_format(suffix)
    pixel = replace(raster, samples=raster.samples[:1, :1], metadata=remove_keys(raster.metadata, "validity_mask"))

    def is_held(image: ImageData) -> bool:
        return not image_format.load_writer().find_losses(image, suffix).obstacle

    with suppress(ValueError):
        if not is_held(pixel) and is_held(flatten_alpha(pixel, "white")):
            return Option("background", "white")
        if not is_held(pixel) and is_held(_prepare_lossy_output(pixel, image_format, suffix)):
            return Option("quality", 90)
    return None
