"""Train the networks of the predictive exact method.

    python -m svdcodec.training.predictive PHOTO_DIRECTORY OUTPUT.npz

Crops of the photos are also converted to what else the method meets: deep samples, quantized chroma, decoded JPEG
files, flat backgrounds and an error bound.
"""

import argparse
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.entropy.candidate_coder import CANDIDATE_COUNT
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.entropy.network import FIRST_MEAN_OUTPUT
from svdcodec.entropy.network_training import (
    Examples,
    initialize_layers,
    measure_code_length,
    shuffle_examples,
    train_layers,
)
from svdcodec.layouts.exact.predictive.channel_kernel import FEATURE_COUNT, TERM_COUNT
from svdcodec.layouts.exact.predictive.fitting import remove_candidates
from svdcodec.layouts.exact.predictive.model import LAYER_NAMES
from svdcodec.layouts.exact.predictive.network_encoder import iter_channels
from svdcodec.layouts.exact.predictive.taps import RANK_COUNT
from svdcodec.layouts.exact.predictive.tile_planes import TilePlanes

_HIDDEN_WIDTH = 16
_STEP_COUNT = 10_000
"""Longer training gains under 0.2%, and makes larger weights that fine-tune worse."""
_CROP_HEIGHT = 160
_CROP_WIDTH = 320
_PIXELS_PER_CROP = 250_000
_EXAMPLE_PERIOD = 7
_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def _quantize_chroma(crop: Array, random: np.random.Generator) -> Array:
    steps = random.uniform([0.6, 1, 1], [1.3, 2.5, 2.5])
    quantized = np.rint(crop @ _RGB_TO_YCBCR.T / steps) * steps
    return np.rint(quantized @ np.linalg.inv(_RGB_TO_YCBCR).T).clip(0, 255).astype(np.uint8)


def _recompress_jpeg(crop: Array, random: np.random.Generator) -> Array:
    file = io.BytesIO()
    Image.fromarray(crop).save(file, "JPEG", quality=int(random.integers(75, 98)), subsampling=int(random.integers(3)))
    return np.asarray(Image.open(file))


def _deepen(crop: Array, random: np.random.Generator) -> Array:
    """Simulate a sensor of 9 to 16 bits: decode a gamma, blur, and add shot noise."""
    light = ((crop + random.random(crop.shape)) / 256) ** random.uniform(1, 2.2)
    for axis in (0, 1) * int(random.integers(3)):
        light = (light + np.roll(light, 1, axis)) / 2
    light += random.normal(0, 2 ** random.uniform(-13, -5), light.shape) * np.sqrt(light + 0.01)
    return np.rint(light.clip(0, 1) * (2 ** random.integers(9, 17) - 1)).astype(np.uint16)


def _flatten_background(crop: Array, random: np.random.Generator) -> Array:
    """Give the darker or the brighter pixels one colour, as in a cutout or a raster with nodata."""
    is_background = (crop[..., 1] > np.median(crop[..., 1])) == random.integers(2)
    return np.where(is_background[..., None], random.choice([0, 128, 255]), crop).astype(np.uint8)


def _iter_tiles(paths: Sequence[Path], random: np.random.Generator) -> Iterator[tuple[Array, int]]:
    """Yield tiles, each with its `max_error`."""
    for path in paths:
        photo = np.asarray(Image.open(path).convert("RGB"))
        height, width, _ = photo.shape
        for _ in range(max(height * width // _PIXELS_PER_CROP, 1)):
            y, x = random.integers([max(height - _CROP_HEIGHT, 1), max(width - _CROP_WIDTH, 1)])
            crop = photo[y : y + _CROP_HEIGHT, x : x + _CROP_WIDTH]
            yield crop, 0
            match random.integers(8):
                case 0:
                    yield _quantize_chroma(crop, random), 0
                case 1:
                    yield _recompress_jpeg(crop, random), 0
                case 2 | 3:
                    yield _deepen(crop, random), 0
                case 4 | 5:
                    yield crop, int(random.integers(1, 5))
                case 6:
                    yield _flatten_background(crop, random), 0


def _train_network(
    examples: Examples, has_candidates: bool, step_count: int, random: np.random.Generator
) -> list[Array]:
    candidate_count = CANDIDATE_COUNT * has_candidates
    absent_count = CANDIDATE_COUNT - candidate_count
    if not has_candidates:
        examples = remove_candidates(examples)
    widths = (FEATURE_COUNT - absent_count, _HIDDEN_WIDTH, FIRST_MEAN_OUTPUT + TERM_COUNT - absent_count)
    layers = initialize_layers(widths, random)
    layers = train_layers(layers, examples, step_count, random, learning_rate=0.008, candidate_count=candidate_count)
    bit_count = measure_code_length(layers, examples, candidate_count)
    print(f"{candidate_count} candidates: {bit_count / len(examples.batches) / LANE_COUNT:.4f} bits for each example")
    return layers


def train_model(paths: Sequence[Path], step_count: int) -> dict[str, Array]:
    """Return the arrays of a model file."""
    random = np.random.default_rng(0)
    examples_by_rank: list[list[Examples]] = [[] for _ in range(RANK_COUNT)]
    for tile, max_error in _iter_tiles(paths, random):
        height, width, channel_count = tile.shape
        planes = TilePlanes(height, width, channel_count, max_error)
        for channel in iter_channels(tile, planes):
            if channel.range.max_index:
                planes.load_source(channel.indices)
                examples = planes.collect_examples(channel.range.max_index, channel.weights, _EXAMPLE_PERIOD)
                examples_by_rank[planes.rank].append(examples)
    layers_by_name = defaultdict(list)
    for parts in examples_by_rank:
        examples = shuffle_examples(parts, random)
        for has_candidates, names in LAYER_NAMES.items():
            layers = _train_network(examples, has_candidates, step_count, random)
            for name, layer in zip(names, layers, strict=True):
                layers_by_name[name].append(layer)
    return {name: np.stack(layers) for name, layers in layers_by_name.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the networks of the predictive exact method.")
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=_STEP_COUNT, help="steps of 1,024 examples for each network")
    arguments = parser.parse_args()
    arrays = train_model(sorted(arguments.photo_directory.iterdir()), arguments.steps)
    np.savez_compressed(arguments.output, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
