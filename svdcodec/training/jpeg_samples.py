"""JPEGs for training, made from lossless photos by imitating cameras, phones and web encoders."""

import io
import string
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from svdcodec.base.arrays import Array
from svdcodec.layouts.jpeg.markers import COEFFICIENT_COUNT, JpegStructure, parse_structure
from svdcodec.layouts.jpeg.scan_reader import ScanReader, read_coefficients
from svdcodec.layouts.jpeg.stripes import split_components

_CROP_SIZE = 512
_LETTERS = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 24)
_FREQUENCY_SUMS = np.add.outer(np.arange(8), np.arange(8))
_FREQUENCY_RADII = np.hypot.outer(np.arange(8), np.arange(8))


def _sample_log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _crop_at_scale(photo: Image.Image, scale: float, random: np.random.Generator) -> Image.Image:
    """Return a random crop of `photo`, enlarged by `scale`, in a random orientation."""
    width = min(photo.width, int(_CROP_SIZE / scale))
    height = min(photo.height, int(_CROP_SIZE / scale))
    left = int(random.integers(photo.width - width + 1))
    top = int(random.integers(photo.height - height + 1))
    crop = photo.crop((left, top, left + width, top + height))
    crop = crop.resize((round(width * scale), round(height * scale)), Image.Resampling.LANCZOS)
    return crop.transpose(Image.Transpose.ROTATE_90) if random.random() < 0.15 else crop


def _differentiate_twice(pixels: Array, axis: int) -> Array:
    return np.roll(pixels, 1, axis) + np.roll(pixels, -1, axis) - 2 * pixels


def _blur(plane: Array, strength: float) -> Array:
    for axis in (0, 1):
        plane = plane + strength * _differentiate_twice(plane, axis)
    return plane


def _imitate_demosaicing(pixels: Array, random: np.random.Generator) -> Array:
    """Attenuate the highest horizontal, vertical and diagonal frequencies, each by a random amount."""
    for axis in (0, 1):
        pixels = pixels + random.uniform(-0.1, 0.25) * _differentiate_twice(pixels, axis)
    return pixels - random.uniform(0, 1 / 16) * _differentiate_twice(_differentiate_twice(pixels, 0), 1)


def _imitate_camera(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Add sensor noise, as demosaicing correlates it, and then some noise reduction and sharpening."""
    pixels = np.asarray(image, np.float32)
    luma_noise = _blur(random.standard_normal((*pixels.shape[:2], 1), np.float32), random.uniform(0, 0.3))
    chroma_noise = random.standard_normal(pixels.shape, np.float32)
    for _ in range(random.integers(1, 4)):
        chroma_noise = _blur(chroma_noise, 0.3)
    noise = luma_noise + chroma_noise * random.uniform(0, 2)
    gain = _sample_log_uniform(random, 0.7, 6) * (pixels / 128 + 0.2) ** random.uniform(-0.5, 0.5)
    pixels = pixels + noise * gain
    if random.random() < 0.6:
        pixels = _imitate_demosaicing(pixels, random)
    image = Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))
    if random.random() < 0.4:
        image = Image.blend(image, image.filter(ImageFilter.MedianFilter(3)), random.uniform(0.4, 1))
    if random.random() < 0.6:
        radius = random.uniform(0.6, 1.6)
        image = image.filter(ImageFilter.UnsharpMask(radius, int(random.integers(30, 130)), int(random.integers(3))))
    return image


def _sample_colour(random: np.random.Generator, grey_level: int) -> tuple[int, ...]:
    return tuple(random.integers(0, 256, 3).tolist()) if random.random() < 0.3 else (grey_level,) * 3


def _imitate_screenshot(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Cover most of `image` with flat panels and lines of text."""
    draw = ImageDraw.Draw(image)
    is_dark = random.random() < 0.3
    for panel_index in range(random.integers(2, 6)):
        left, top = random.integers(0, _CROP_SIZE * 3 // 4 if panel_index else 1, 2).tolist()
        width, height = random.integers(_CROP_SIZE // (6 if panel_index else 1), _CROP_SIZE + 1, 2).tolist()
        background = _sample_colour(random, 30 if is_dark else 255)
        draw.rectangle((left, top, left + width, top + height), background, _sample_colour(random, 128))
        font_size = int(_sample_log_uniform(random, 10, 40))
        lines = [
            "".join(random.choice(_LETTERS, random.integers(2 * width // font_size + 1)))
            for _ in range(height // font_size // 2)
        ]
        text_colour = _sample_colour(random, 230 if is_dark else 0)
        draw.text((left + 8, top + 8), "\n".join(lines), text_colour, ImageFont.load_default(font_size))
    return image


def _add_heavy_noise(image: Image.Image, random: np.random.Generator) -> Image.Image:
    noise = random.standard_normal((image.height, image.width, random.choice([1, 3])), np.float32)
    pixels = np.asarray(image) + noise * _sample_log_uniform(random, 4, 80)
    return Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))


def _sample_quant_tables(random: np.random.Generator) -> list[list[int]]:
    """Return tables that rise with frequency at a random rate, in natural order."""
    base_step = _sample_log_uniform(random, 1, 12)
    distances = _FREQUENCY_SUMS / 14 if random.random() < 0.5 else _FREQUENCY_RADII / 10
    slope = _sample_log_uniform(random, 0.5, 20)
    luma = base_step * (1 + slope * distances ** random.uniform(1, 2.2))
    chroma = base_step * random.uniform(0.9, 1.6) * (1 + slope * np.minimum(distances * random.uniform(1, 3), 1) ** 1.5)
    return [np.rint(table).clip(1, 255).astype(int).ravel().tolist() for table in (luma, chroma)]


def _encode_and_parse(image: Image.Image, **options: Any) -> tuple[JpegStructure, Array]:
    output = io.BytesIO()
    image.save(output, "JPEG", **options)
    jpeg = output.getvalue()
    structure = parse_structure(jpeg)
    readers = [ScanReader(structure.frame, scan, jpeg) for scan in structure.scans]
    return structure, read_coefficients(readers, structure.frame)


def _quantize_with_dead_zone(structure: JpegStructure, coefficients: Array, rounding_offset: float) -> Array:
    """Quantize `coefficients`, whose steps are 1, in place. Optimizing encoders round toward zero in this way."""
    offsets = np.full(COEFFICIENT_COUNT, rounding_offset)
    offsets[0] = 0.5
    for blocks, steps in zip(split_components(structure.frame, coefficients), structure.quant_tables, strict=True):
        blocks[...] = np.sign(blocks) * np.floor(np.abs(blocks) / steps + offsets)
    return coefficients


def make_sample(photo: Image.Image, random: np.random.Generator) -> tuple[JpegStructure, Array]:
    """Return the structure and the coefficients of a JPEG of at most 512x512 pixels from an RGB `photo`."""
    is_camera = random.random() < 0.55
    if is_camera:
        image = _imitate_camera(_crop_at_scale(photo, _sample_log_uniform(random, 1, 3), random), random)
    else:
        image = _crop_at_scale(photo, 1 if random.random() < 0.7 else _sample_log_uniform(random, 0.5, 1.5), random)
        if random.random() < 0.15:
            image = _imitate_screenshot(image, random)
        elif random.random() < 0.1:
            image = _add_heavy_noise(image, random)
    if random.random() < 0.03:
        image = image.convert("CMYK")
    subsampling = int(random.choice(3, p=[0.1, 0.45, 0.45] if is_camera else [0.35, 0.1, 0.55]))
    if random.random() < 0.35:
        structure, coefficients = _encode_and_parse(
            image, qtables=_sample_quant_tables(random), subsampling=subsampling
        )
    else:
        quality = round(101 - _sample_log_uniform(random, 2, 30 if is_camera else 80))
        structure, coefficients = _encode_and_parse(image, quality=quality, subsampling=subsampling)
    if random.random() < 0.12:
        _, coefficients = _encode_and_parse(image, quality=100, subsampling=subsampling)
        coefficients = _quantize_with_dead_zone(structure, coefficients, random.uniform(0.25, 0.45))
    return structure, coefficients
