"""Train the coefficient model of the `jpeg` layout on a directory of lossless photos."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from svdcodec.entropy.network import FIRST_MEAN_OUTPUT
from svdcodec.entropy.network_training import Examples, initialize_layers, train_layers
from svdcodec.layouts.jpeg.coefficients import get_component_models
from svdcodec.layouts.jpeg.model import (
    CONSTANT_FEATURE_COUNT,
    FIRST_AC_NETWORK,
    SET_SIZE,
    Layers,
    get_input_counts,
    save_model,
)
from svdcodec.layouts.jpeg.tuning import merge_examples, sample_examples
from svdcodec.training.jpeg_samples import make_sample

_GRID_HIDDEN_COUNT = 8
_AC_HIDDEN_COUNT = 12
_BATCHES_PER_JPEG = 300
"""The same for every JPEG, so that the loss is about the mean of their compression ratios."""
_PIXELS_PER_JPEG = 1 << 17
_MAX_JPEGS_PER_PHOTO = 12
_BATCHES_PER_STEP = 32
_LEARNING_RATE = 0.012


def collect_examples(paths: Iterable[Path], round_count: int, random: np.random.Generator) -> list[list[Examples]]:
    """Return the examples of each JPEG that is made of the photos. They do not depend on the built-in weights."""
    parts = []
    for path in paths:
        with Image.open(path) as image:
            photo = image.convert("RGB")
        jpeg_count = min(-(-photo.width * photo.height // _PIXELS_PER_JPEG), _MAX_JPEGS_PER_PHOTO)
        for _ in range(round_count * jpeg_count):
            structure, coefficients = make_sample(photo, random)
            models = get_component_models(structure, {})
            parts.append(sample_examples(structure.frame, models, coefficients, _BATCHES_PER_JPEG)[0])
    return parts


def train_network(network_index: int, examples: Examples, epoch_count: int, random: np.random.Generator) -> Layers:
    feature_count, term_count = get_input_counts(network_index)
    hidden_count = _GRID_HIDDEN_COUNT if network_index % SET_SIZE < FIRST_AC_NETWORK else _AC_HIDDEN_COUNT
    widths = [feature_count + CONSTANT_FEATURE_COUNT, hidden_count, FIRST_MEAN_OUTPUT + term_count]
    layers = initialize_layers(widths, random)
    step_count = epoch_count * len(examples.batches) // _BATCHES_PER_STEP
    return (
        train_layers(layers, examples, step_count, random, _BATCHES_PER_STEP, _LEARNING_RATE) if step_count else layers
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m svdcodec.training.jpeg", description=__doc__)
    parser.add_argument("photo_directory", type=Path, help="holds .png photos that have never been JPEGs")
    parser.add_argument("model", type=Path, help="the .npz file to write")
    parser.add_argument("--rounds", type=int, default=4, help="scales the number of JPEGs made of each photo")
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args(arguments)
    paths = sorted(args.photo_directory.rglob("*.png"))
    if not paths:
        parser.error(f"there are no .png files in {args.photo_directory}")
    random = np.random.default_rng(0)
    all_examples = merge_examples(collect_examples(tqdm(paths, disable=None), args.rounds, random), random)
    model = [train_network(index, examples, args.epochs, random) for index, examples in enumerate(all_examples)]
    save_model(model, args.model)


if __name__ == "__main__":
    main()
