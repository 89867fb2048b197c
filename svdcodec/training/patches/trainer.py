"""Alternate between encoding the training pictures and refitting every part of the model."""

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.base.threads import parallel_map
from svdcodec.entropy.rans import TOKEN_COUNT
from svdcodec.format.model import (
    BASIS_COUNT,
    CONTEXT_COLUMN_COUNT,
    DC_ONLY,
    DCT_STRIDE,
    PATCH_SIZES,
    SIZE_COUNT,
    SYMMETRY_COUNT,
    TOTAL_COLUMN_COUNT,
    TRANSFORM_TYPE_COUNT,
    VT_SCALE,
    VT_STRIDE,
    Model,
    get_size_slice,
)
from svdcodec.layouts.patches.decoder.restoration import WEIGHT_SCALE
from svdcodec.layouts.patches.encoder.classifier import INPUT_SIDES, WEIGHT_FRACTION_BITS
from svdcodec.layouts.patches.syntax.context_rows import COMPONENT_CLASS_COUNT, COUNT_TOKEN_COUNT, TOTAL_ROW_COUNT
from svdcodec.layouts.patches.syntax.partition import COUNT_RAW_BIT_COUNTS, TOKEN_BY_COUNT
from svdcodec.layouts.patches.syntax.tile import MATRICES_PER_COMPONENT, PATCH_INFO
from svdcodec.training.patches import contexts, restoration
from svdcodec.training.patches.bases import BasisTrainer
from svdcodec.training.patches.classifier import ClassifierTrainer, concatenate_examples
from svdcodec.training.patches.constants import build_constant_arrays, to_fixed_point
from svdcodec.training.patches.dc_prediction import DC_SAMPLE, fit_dc_weights
from svdcodec.training.patches.logits import run_adagrad
from svdcodec.training.patches.stats import CROP_SIZE, TrainingStats, collect_stats

WORKER_COUNT = 2
"""Fixed, so that the model does not depend on the number of cores."""
MAX_CROPS_PER_IMAGE = 6
RESTART_END = 0.12
"""Until this fraction of the iterations, each V comes from a fresh SVD. After it, V is refined."""
REFINEMENT_END = 0.8
"""From this fraction on, the bases are final, and the other parts adapt to them."""
CONTEXT_BITS_RATIO = 0.85
"""A token's code length given its contexts, over that without them."""


def _estimate_count_bits(patches: Array) -> Array:
    """Return [component class, size index, coefficient count], relative to a count of 0."""
    counts = np.ones((COMPONENT_CLASS_COUNT, SIZE_COUNT, COUNT_TOKEN_COUNT))
    component_classes = np.minimum(patches["matrix_index"] // MATRICES_PER_COMPONENT, 1)
    np.add.at(counts, (component_classes, patches["size_index"], TOKEN_BY_COUNT[patches["coefficient_count"]]), 1)
    token_bits = np.log2(counts[..., :1] / counts) * CONTEXT_BITS_RATIO + COUNT_RAW_BIT_COUNTS[:COUNT_TOKEN_COUNT]
    return token_bits[..., TOKEN_BY_COUNT]


def _estimate_transform_type_bits(patches: Array, progress: float) -> Array:
    """Return [size index, transform type].

    At their true cost, rare bases would lose their rows and never improve, so early iterations favour them.
    """
    counts = np.full((SIZE_COUNT, TRANSFORM_TYPE_COUNT), 5.0)
    coded = patches[patches["transform_type"] != DC_ONLY]
    np.add.at(counts, (coded["size_index"], coded["transform_type"]), 1)
    true_bits = np.log2(counts.sum(1, keepdims=True) / counts)
    basis_counts = counts.reshape(SIZE_COUNT, BASIS_COUNT, SYMMETRY_COUNT).sum(2).repeat(SYMMETRY_COUNT, 1)
    log_popularity = np.log2(basis_counts / basis_counts.mean(1, keepdims=True)).clip(-3) * (progress > 0)
    balancing_bits = np.log2(TRANSFORM_TYPE_COUNT) + log_popularity / 2
    true_weight = np.interp(progress, (0.3, REFINEMENT_END - 0.1), (0, 1))
    return (true_weight * true_bits + (1 - true_weight) * balancing_bits) * CONTEXT_BITS_RATIO


class Trainer:
    def __init__(self, images: list[Image.Image], iteration_count: int, classifier_step_count: int = 300) -> None:
        """`images` are RGB. Call `run_iteration` `iteration_count` times, and then `build_model`."""
        crop_counts = (np.clip(image.width * image.height // CROP_SIZE**2, 1, MAX_CROPS_PER_IMAGE) for image in images)
        self.images = [image for image, count in zip(images, crop_counts, strict=True) for _ in range(count)]
        self.iteration_count = iteration_count
        self.classifier_step_count = classifier_step_count
        """In each iteration but the first and the last, which take more."""
        self.iteration = 0
        self.progress = 0.0
        """Of the last iteration that ran, from 0 to 1."""
        self.bases = [[BasisTrainer(size, index) for index in range(BASIS_COUNT)] for size in range(SIZE_COUNT)]
        self.classifiers = [ClassifierTrainer(side * side) for side in INPUT_SIDES]
        self.context_equations = np.zeros(contexts.EQUATIONS_SHAPE, np.float32)
        self.token_counts = np.zeros((contexts.TABLE_COUNT, TOKEN_COUNT))
        self.restoration_equations = np.zeros(restoration.EQUATIONS_SHAPE)
        self.logits = np.zeros((TOTAL_ROW_COUNT, TOKEN_COUNT), np.float32)
        self.gradient_energies = np.zeros_like(self.logits)
        self.patches = np.zeros(0, PATCH_INFO)
        self.dc_samples = np.zeros(0, DC_SAMPLE)

    def _build_basis_arrays(self) -> dict[str, Array]:
        vt = np.zeros((SIZE_COUNT, BASIS_COUNT, VT_STRIDE, VT_STRIDE), np.int8)
        scan_order = np.zeros((BASIS_COUNT, TOTAL_COLUMN_COUNT), np.int16)
        context_columns = np.zeros((TOTAL_COLUMN_COUNT, BASIS_COUNT, CONTEXT_COLUMN_COUNT), np.int16)
        for size_index, basis_index in np.ndindex(SIZE_COUNT, BASIS_COUNT):
            basis = self.bases[size_index][basis_index]
            leading = slice(basis.secondary_size)
            vt[size_index, basis_index, leading, leading] = to_fixed_point(basis.v.T * VT_SCALE, 0, np.int8)
            u, v = np.divmod(basis.scan_order, PATCH_SIZES[size_index])
            scan_order[basis_index, get_size_slice(size_index)][:-1] = u * DCT_STRIDE + v
            context_columns[get_size_slice(size_index), basis_index][:-1] = basis.context_columns
        return {"vt": vt, "scan_order": scan_order, "context_columns": context_columns}

    def build_model(self) -> Model:
        restoration_weights = restoration.fit_restoration_weights(self.restoration_equations)
        transform_type_bits = _estimate_transform_type_bits(self.patches, self.progress)
        arrays = {
            **build_constant_arrays(),
            **self._build_basis_arrays(),
            "context_weights": to_fixed_point(contexts.fit_context_weights(self.context_equations), 9, np.int16),
            "frequency_tables": contexts.fit_frequency_tables(self.token_counts),
            "logits": to_fixed_point(self.logits, 4, np.int8),
            "dc_weights": to_fixed_point(fit_dc_weights(self.dc_samples), 7, np.int16),
            "restoration_weights": to_fixed_point(restoration_weights * WEIGHT_SCALE, 0, np.int8),
            "count_bits": to_fixed_point(_estimate_count_bits(self.patches), 8, np.int16),
            "transform_type_bits": to_fixed_point(transform_type_bits, 8, np.int16),
        }
        for size_index, classifier in enumerate(self.classifiers):
            for index, layer in enumerate(classifier.layers):
                arrays[f"classifier_{size_index}_{index}"] = to_fixed_point(layer, WEIGHT_FRACTION_BITS, np.int16)
        return Model(arrays)

    def _update_entropy_statistics(self, parts: list[TrainingStats]) -> None:
        """Older statistics decay the faster, the more the bases still change."""
        decay = 0 if self.progress < RESTART_END else 0.4 if self.progress < REFINEMENT_END + 0.03 else 0.9
        self.context_equations = self.context_equations * decay + sum(part.context_equations for part in parts)
        self.token_counts = self.token_counts * min(decay, 0.5) + sum(part.token_counts for part in parts)
        if self.progress < REFINEMENT_END:
            self.gradient_energies *= 0.5
        for part in parts:
            for token_log in part.token_logs:
                run_adagrad(token_log, self.logits, self.gradient_energies)
        self.patches = np.concatenate([patches for part in parts for patches in part.patches])
        self.dc_samples = np.concatenate([samples for part in parts for samples in part.dc_samples])

    def _train_bases(self, parts: list[TrainingStats], size_index: int) -> None:
        rows = np.concatenate([rows for part in parts for rows in part.by_size[size_index].rows])
        indices = np.concatenate([indices for part in parts for indices in part.by_size[size_index].basis_indices])

        def train_basis(basis_index: int) -> None:
            self.bases[size_index][basis_index].train(rows[indices == basis_index], self.progress < RESTART_END)

        # Basis 0 stays the plain DCT, for content that is unlike any photo.
        parallel_map(train_basis, range(1, BASIS_COUNT), WORKER_COUNT)

    def _train_classifiers(self, parts: list[TrainingStats]) -> None:
        step_count = self.classifier_step_count * (1 if self.iteration else 4)
        history_length = round(12 * self.progress)
        if self.progress == 1:
            step_count = self.classifier_step_count * self.iteration_count * 2 // 3
            history_length = 14

        def train_classifier(size_index: int) -> None:
            examples = [examples for part in parts for examples in part.by_size[size_index].examples]
            self.classifiers[size_index].train(concatenate_examples(examples), step_count, history_length)

        parallel_map(train_classifier, range(SIZE_COUNT), WORKER_COUNT)

    def run_iteration(self) -> None:
        model = self.build_model()
        self.progress = self.iteration / max(self.iteration_count - 1, 1)
        are_bases_final = self.progress >= REFINEMENT_END

        def collect_part(worker: int) -> TrainingStats:
            return collect_stats(self.images[worker::WORKER_COUNT], model, are_bases_final, [self.iteration, worker])

        parts = parallel_map(collect_part, range(WORKER_COUNT), WORKER_COUNT)
        self._update_entropy_statistics(parts)
        self.restoration_equations += sum(part.restoration_equations for part in parts)
        if self.iteration and not are_bases_final:  # in the first iteration, the classifiers are untrained
            for size_index in range(SIZE_COUNT):
                self._train_bases(parts, size_index)
        self._train_classifiers(parts)
        self.iteration += 1
