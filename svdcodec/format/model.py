"""The built-in model: integer arrays in a data file, and the tables that follow from them."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned, copy_aligned
from svdcodec.errors import NewerFormatError

LATEST_MODEL = 1

PATCH_SIZES = (8, 16, 32)
"""By size index."""
SIZE_COUNT = len(PATCH_SIZES)
DCT_STRIDE = 32
"""The DCT coefficient of vertical frequency u and horizontal frequency v has the position 32 u + v, at every size."""
DCT_AREA = DCT_STRIDE**2

BASIS_COUNT = 32
SYMMETRY_BITS = 3
SYMMETRY_COUNT = 1 << SYMMETRY_BITS
MIRROR = 1
FLIP = 2
TRANSPOSE = 4
"""The bits of a symmetry. The transposition comes last."""
TRANSFORM_TYPE_COUNT = SYMMETRY_COUNT * BASIS_COUNT
"""A transform type is 8 × basis index + symmetry."""
DC_ONLY = TRANSFORM_TYPE_COUNT
"""The transform type of a patch without coefficients."""

SECONDARY_TRANSFORM_SIZES = np.array([64, 128, 128])
"""By size index: how many leading scan positions V transforms. The 64th of an 8×8 patch is padding."""
VT_STRIDE = 128
VT_SCALE = 128
SIZE_OFFSETS = np.array([0, 64, 320])
"""Tables by column or scan position concatenate the patch sizes, at these offsets."""
TOTAL_COLUMN_COUNT = 1344
SIZE_INDEX_BY_COLUMN = np.repeat(np.arange(SIZE_COUNT, dtype=np.int16), np.square(PATCH_SIZES))
ROTATION_COLUMN_COUNT = 32
"""A matrix's Givens rotations act on this many leading columns."""

# The entries of `Model.context_terms`.
CONSTANT_WEIGHT = 0
LINEAR_WEIGHT = 1
QUADRATIC_WEIGHT = 2
MEAN_MAGNITUDE_WEIGHT = 3
FIRST_COLUMN_WEIGHT = 4
CONTEXT_COLUMN_COUNT = 6
CONTEXT_WEIGHT_COUNT = FIRST_COLUMN_WEIGHT + CONTEXT_COLUMN_COUNT
CONTEXT_TERM_COUNT = CONTEXT_WEIGHT_COUNT + CONTEXT_COLUMN_COUNT

NONZERO_BOUNDS = np.dtype([("secondary_count", "u1"), ("height", "u1"), ("width", "u1"), ("padding", "u1")])
"""What the leading columns of a basis can make non-zero: outputs of V, and a rectangle of DCT coefficients."""
CLASSIFIER_LAYER_COUNT = 3

_NAMES_IN_FILE = {
    "scan_order": "spots",
    "dct_basis": "cosines",
    "dct_norms": "norms",
    "postfilter_taps": "unlap",
    "rotations": "turns",
    "index_tables": "notches",
    "column_order": "schedule",
    "context_weights": "terms",
    "context_columns": "taps",
    "frequency_tables": "tables",
    "dc_weights": "mean_weights",
    "restoration_weights": "restoration",
    "count_bits": "rank_bits",
    "transform_type_bits": "label_bits",
} | {
    f"classifier_{size_index}_{layer}": f"guess_{size_index}_{layer}"
    for size_index in range(SIZE_COUNT)
    for layer in range(CLASSIFIER_LAYER_COUNT)
}

type QuantMatrixSlopes = tuple[int, int]
"""How the step grows with frequency, by component class."""
SLOPE_CACHE_SIZE = 32
"""The perceptual tuning fits the slopes to each picture, so a directory of photos has many."""


def get_size_slice(size_index: int) -> slice:
    """Return one patch size's part of a table by column or scan position."""
    offset = SIZE_OFFSETS[size_index]
    return slice(offset, offset + PATCH_SIZES[size_index] ** 2)


def get_symmetry_signs(u: Array, v: Array, symmetries: Array | int) -> Array:
    """Return the float32 factor that mirroring and flipping a patch applies to its DCT coefficient (u, v)."""
    is_negated = (symmetries & MIRROR > 0) & (v % 2 > 0) ^ (symmetries & FLIP > 0) & (u % 2 > 0)
    return np.where(is_negated, np.float32(-1), np.float32(1))


@dataclass(frozen=True, eq=False)
class Model:
    arrays: dict[str, Array]
    """Integers, as the file stores them."""

    def read_fixed_point(self, name: str, fraction_bits: int) -> Array:
        """Return one of `arrays` as float32."""
        return copy_aligned(self.arrays[name].astype(np.float32) * np.float32(2.0**-fraction_bits))

    @cached_property
    def vt(self) -> Array:
        """int8 [size index, basis, column, scan position], times VT_SCALE."""
        return copy_aligned(self.arrays["vt"], np.int8)

    @cached_property
    def scan_order(self) -> Array:
        """int16 [basis, size offset + scan position]: the DCT position."""
        return self.arrays["scan_order"].astype(np.int16)

    @cached_property
    def nonzero_bounds(self) -> Array:
        """NONZERO_BOUNDS [basis, size offset + the last coded column]"""
        bounds = np.zeros((BASIS_COUNT, TOTAL_COLUMN_COUNT), NONZERO_BOUNDS)
        for size_index, secondary_size in enumerate(SECONDARY_TRANSFORM_SIZES):
            columns = get_size_slice(size_index)
            is_nonzero = self.vt[size_index, :, :secondary_size, :secondary_size] != 0
            last_outputs = secondary_size - 1 - is_nonzero[..., ::-1].argmax(2)
            last_positions = np.tile(np.arange(PATCH_SIZES[size_index] ** 2), (BASIS_COUNT, 1))
            last_positions[:, :secondary_size] = np.maximum.accumulate(last_outputs, 1)
            bounds["secondary_count"][:, columns] = np.minimum(last_positions + 1, secondary_size)
            frequencies = np.divmod(self.scan_order[:, columns], DCT_STRIDE)
            for field, frequency in zip(("height", "width"), frequencies, strict=True):
                highest = np.maximum.accumulate(frequency, 1)
                bounds[field][:, columns] = np.take_along_axis(highest, last_positions, 1) + 1
        return bounds

    @cached_property
    def dct_basis(self) -> Array:
        """float32 [size index, frequency, position], padded with zeros to 32×32."""
        return self.read_fixed_point("dct_basis", 24)

    @cached_property
    def context_terms(self) -> Array:
        """float32 [size offset + column, basis, term]: the context weights, then the context columns as int32 bits."""
        terms = allocate_aligned((TOTAL_COLUMN_COUNT, BASIS_COUNT, CONTEXT_TERM_COUNT))
        terms[..., :CONTEXT_WEIGHT_COUNT] = self.arrays["context_weights"] * np.float32(2.0**-9)
        terms.view(np.int32)[..., CONTEXT_WEIGHT_COUNT:] = self.arrays["context_columns"]
        return terms

    @cached_property
    def rans_tables(self) -> Array:
        """int16 [table, token]: cumulative frequencies. A last row of zeros ends the table before it."""
        frequencies = self.arrays["frequency_tables"]
        return copy_aligned(np.pad(frequencies.cumsum(1) - frequencies, ((0, 1), (0, 0))), np.int16)

    @cached_property
    def dc_weights(self) -> Array:
        """float32 [transform context, neighbour]"""
        return self.read_fixed_point("dc_weights", 7)

    @cached_property
    def rotations(self) -> Array:
        """float32 [angle index, (cosine, sine)]"""
        return self.read_fixed_point("rotations", 24)

    @cached_property
    def step_factors(self) -> Array:
        """float32 [step index]: a superblock's factor on the quantizer step."""
        return self.read_fixed_point("index_tables", 16)[0]

    @cached_property
    def gains(self) -> Array:
        """float32 [gain index]: a matrix's Σ over its basis's."""
        return self.read_fixed_point("index_tables", 16)[1]

    @cached_property
    def cfl_alphas(self) -> Array:
        """float32 [alpha index]: the factor of chroma from luma."""
        return self.read_fixed_point("index_tables", 16)[2]

    @cached_property
    def restoration_weights(self) -> Array:
        """int16 [whether the quant matrix has a slope, component class, cell class, term], in 256ths."""
        return copy_aligned(self.arrays["restoration_weights"], np.int16)

    @cached_property
    def column_order(self) -> Array:
        """int16 [schedule index]: size offset + column, in coding order."""
        return self.arrays["column_order"].astype(np.int16)

    @cached_property
    def postfilter_taps(self) -> Array:
        """float32 [difference, sample], for the four samples before an edge. Those after it get the opposite."""
        return self.read_fixed_point("postfilter_taps", 16)


@lru_cache(SLOPE_CACHE_SIZE)
def build_quant_matrices(model: Model, slopes: QuantMatrixSlopes) -> Array:
    """Return float32 [component class, size index, u, v]: each DCT coefficient's step."""
    norms = model.read_fixed_point("dct_norms", 16)
    matrices = copy_aligned(np.zeros((len(slopes), SIZE_COUNT, DCT_STRIDE, DCT_STRIDE)))
    for size_index, size in enumerate(PATCH_SIZES):
        frequencies = np.arange(size, dtype=np.float32) / np.float32(size)
        radii = np.sqrt(frequencies[:, None] * frequencies[:, None] + frequencies * frequencies)
        basis_norms = norms[size_index, :size, None] * norms[size_index, :size]
        for component_class, slope in enumerate(slopes):
            growth = np.float32(1) + radii * np.float32(slope / 8)
            matrices[component_class, size_index, :size, :size] = growth / basis_norms
    return matrices


def get_model_path(number: int) -> Path:
    return Path(__file__).with_name(f"model-{number}.npz")


def read_model(path: Path) -> Model:
    names = {name_in_file: name for name, name_in_file in _NAMES_IN_FILE.items()}
    with np.load(path, allow_pickle=False) as file:
        return Model({names.get(name, name): array for name, array in file.items()})


def write_model(model: Model, path: Path) -> None:
    arrays = {_NAMES_IN_FILE.get(name, name): array for name, array in model.arrays.items()}
    np.savez_compressed(path, allow_pickle=False, **arrays)


@cache
def _load_built_in_model(number: int) -> Model:
    path = get_model_path(number)
    if not path.exists():
        raise NewerFormatError(f"model {number}")
    return read_model(path)


def load_model(number: int = LATEST_MODEL) -> Model:
    """Return the built-in model that a header names."""
    return _load_built_in_model(number)
