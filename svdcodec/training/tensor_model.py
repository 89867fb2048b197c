"""Train the state from which the tensor layout's networks and tables start to adapt.

    python -m svdcodec.training.tensor_model PHOTO_DIRECTORY OUTPUT.npz

The method is Reptile: code a block as the codec does, then move the initial weights toward the adapted ones.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.entropy.rans import TOKEN_COUNT
from svdcodec.layouts.tensor.analysis.source import create_source
from svdcodec.layouts.tensor.coding.driver import get_model_name
from svdcodec.layouts.tensor.coding.group import (
    BUCKETS_PER_OCTAVE,
    MIN_LOG_SCALE,
    OFFSET_CLASS_COUNT,
    QUIET_CLASS_COUNT,
    SCALE_BUCKET_COUNT,
)
from svdcodec.layouts.tensor.coding.network import BANK_WEIGHT_COUNT, SCALE_WEIGHTS, create_network
from svdcodec.layouts.tensor.coding.state import Model
from svdcodec.layouts.tensor.coding.symbols import COUNT_UNIT, TOKEN_STARTS, create_tables
from svdcodec.layouts.tensor.modeled_encoder import BlockPlan, run_layer_encoder
from svdcodec.layouts.tensor.quantization import (
    fit_trellis_plan,
    normalize_samples,
    plan_closed_loop,
    plan_transform,
    plan_trellis,
    transform_source,
)
from svdcodec.training.tensor_examples import make_training_block

_PRIOR_TOKEN_COUNT = 200
"""How many tokens of a block weigh as much as a table's initial counts."""
_INITIAL_MOMENT = 10
_BANK_COUNTS = {"closed_loop": 1, "trellis": 1, "wavelet": 2, "spectrum": 1}


def plan_training_layers(block: Array, random: np.random.Generator) -> list[BlockPlan]:
    """Return a layer of each type for `block`, at random rates."""
    source = create_source(block, "zyx", None, 1)
    roughness = float(np.abs(np.diff(block)).mean()) + 1e-4
    units = (roughness * 2 ** random.uniform([-5, -5, -3.5, -3.5], [2, -1, 2, 2])).tolist()
    closed_loop = plan_closed_loop(source, units[0])
    if random.random() < 0.4:
        closed_loop = plan_closed_loop(create_source(np.rint(block / units[0] / 2).astype(np.int32), "zyx", None, 1), 0)
    assert closed_loop
    values = normalize_samples(source, 0.5, units[1], np.float32)
    plans = [closed_loop, fit_trellis_plan(plan_trellis(source, values, 0.5, units[1], 1)[0])]
    for unit, has_wavelet in zip(units[2:], (True, False), strict=True):
        plans.append(plan_transform(source, transform_source(source, unit, 1, has_wavelet), 1, 0.35, math.inf)[0])
    return plans


def _compute_logistic_probabilities() -> Array:
    """Return [context, token] under the distribution that the network assumes, and even odds for the flags."""
    scales = 2 ** (MIN_LOG_SCALE + (np.arange(SCALE_BUCKET_COUNT)[:, None, None] + 0.5) / BUCKETS_PER_OCTAVE)
    means = (np.arange(OFFSET_CLASS_COUNT)[:, None] + 0.5) / (2 * OFFSET_CLASS_COUNT)
    ranks = np.arange(TOKEN_STARTS[-1] + 1)
    distances = np.where(ranks & 1, (ranks + 1) // 2, -ranks // 2) - means
    masses = (np.tanh((distances + 0.5) / scales / 2) - np.tanh((distances - 0.5) / scales / 2)) / 2
    symbols = np.add.reduceat(masses, TOKEN_STARTS, 2).reshape(-1, TOKEN_COUNT)
    flags = np.tile(np.where(np.arange(TOKEN_COUNT) < 2, 0.5, 0), (QUIET_CLASS_COUNT, 1))
    return np.concatenate([symbols, symbols, flags])


def _scale_counts(counts: Array) -> Array:
    return np.rint(counts / counts.sum(1, keepdims=True) * _PRIOR_TOKEN_COUNT * COUNT_UNIT).astype(np.uint16)


def train_initial_state(
    name: str, plans: Sequence[BlockPlan], epoch_count: int, random: np.random.Generator
) -> dict[str, Array]:
    """Return the weights, moments and counts of one model, under their names in the model file."""
    shape = (_BANK_COUNTS[name], BANK_WEIGHT_COUNT)
    weights = random.normal(0, np.where(np.arange(BANK_WEIGHT_COUNT) < SCALE_WEIGHTS, 0.15, 0.05), shape)
    log_moments = np.full(shape, math.log(_INITIAL_MOMENT))
    counts = _compute_logistic_probabilities() * 50 * COUNT_UNIT
    order = np.concatenate([random.permutation(len(plans)) for _ in range(epoch_count)])
    for progress, plan_index in zip(np.linspace(0, 1, len(order)), order, strict=True):
        initial_counts = _scale_counts(counts)
        model = Model(create_network(weights, np.exp(log_moments)), create_tables(initial_counts), 1)
        plan = plans[plan_index]
        run_layer_encoder(plan._replace(values=plan.values.copy()), model)
        weights += (model.network.weights - weights) * (1.02 - progress) ** 2
        log_moments += (np.log(model.network.moments) - log_moments) * 0.02
        if progress > 0.5:
            new_counts = np.maximum(model.tables.counts - initial_counts, 0)
            # A block that uses one context throughout must not decide it alone.
            counts += new_counts / (1 + new_counts.sum(1, keepdims=True) / (1000 * COUNT_UNIT))
    return {
        f"{name}_weights": weights.astype(np.float32),
        f"{name}_moments": np.exp(log_moments).astype(np.float32),
        f"{name}_counts": _scale_counts(counts),
    }


def train_model(photos: Sequence[Array], block_count: int, epoch_count: int) -> dict[str, Array]:
    """Return the arrays of a model file."""
    random = np.random.default_rng(0)
    plans = defaultdict[str, list[BlockPlan]](list)
    for _ in range(block_count):
        for plan in plan_training_layers(make_training_block(random, photos), random):
            assert plan.layer
            plans[get_model_name(plan.layer)].append(plan)
    arrays = dict[str, Array]()
    for name, layer_plans in plans.items():
        arrays |= train_initial_state(name, layer_plans, epoch_count, random)
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the initial model of the tensor layout.")
    parser.add_argument("photo_directory", type=Path, help="PNG photos of at least 256×256 pixels")
    parser.add_argument("output", type=Path)
    parser.add_argument("--blocks", type=int, default=600)
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(arguments.photo_directory.glob("*.png"))]
    np.savez_compressed(arguments.output, allow_pickle=False, **train_model(photos, arguments.blocks, arguments.epochs))


if __name__ == "__main__":
    main()
