"""The plane layout's decoder: each component is one matrix, and the file holds its leading singular triplets."""

from collections.abc import Iterator

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.factors import Factors, normalize_scaled_factors
from svdcodec.base.rect import Rect
from svdcodec.base.threads import Submit
from svdcodec.base.triplets import SingularTriplets
from svdcodec.entropy.integer_decoder import decode_integer_planes
from svdcodec.errors import CorruptFileError
from svdcodec.format.band_transform import BandTransform
from svdcodec.format.byte_io import ByteReader
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.format.model import Model, load_model
from svdcodec.kernels.matmul import multiply_matrices
from svdcodec.layouts.plane.syntax import DCT_SIZE, LAYER_NAME, decode_sigma, get_dct_basis, pad_to_dct_size


def _inverse_dct(coefficients: Array, length: int, model: Model) -> Array:
    """Convert [vector, frequency and block] to [vector, sample]."""
    vector_count = len(coefficients)
    if not vector_count:
        return np.zeros((0, length), np.float32)
    blocks = coefficients.reshape(vector_count, DCT_SIZE, -1).swapaxes(1, 2).reshape(-1, DCT_SIZE)
    return multiply_matrices(blocks, get_dct_basis(model)).reshape(vector_count, -1)[:, :length]


def decode_triplets(file: SvdiFile) -> list[SingularTriplets]:
    """Return each component's triplets, in quantizer steps, from the layers that are present."""
    header = file.header
    model = load_model(header.model)
    left_length = pad_to_dct_size(header.height)
    row_length = left_length + pad_to_dct_size(header.width)
    sigmas = [[np.zeros(0, np.float32)] for _ in header.ranks]
    coefficients = [[np.zeros((0, row_length), np.int32)] for _ in header.ranks]
    missing_counts = np.array(header.ranks)
    for chunk in file.read_chunks(SectionType.VECTORS):
        reader = ByteReader(chunk, LAYER_NAME)
        counts = reader.read_varints(len(header.ranks))
        missing_counts = missing_counts - counts
        if missing_counts.min() < 0:
            raise CorruptFileError("it has more vectors than its ranks")
        sigma = decode_sigma(reader.read_varints(sum(counts)))
        rows = decode_integer_planes(reader, (1, sum(counts), row_length), model.rans_tables)[0]
        for component, (count, end) in enumerate(zip(counts, np.cumsum(counts), strict=True)):
            sigmas[component].append(sigma[end - count : end])
            coefficients[component].append(rows[end - count : end])
    if missing_counts.any() and file.is_complete:
        raise CorruptFileError("it has fewer vectors than its ranks")
    triplets = []
    for sigma, rows in zip(map(np.concatenate, sigmas), map(np.concatenate, coefficients), strict=True):
        left = _inverse_dct(rows[:, :left_length], header.height, model)
        right = _inverse_dct(rows[:, left_length:], header.width, model)
        triplets.append(SingularTriplets(sigma, left, right))
    return triplets


class PlaneDecoder:
    def __init__(self, file: SvdiFile, band_transform: BandTransform, rank: int | None) -> None:
        self.triplets = [component.truncate(rank) for component in decode_triplets(file)]

    def prepare_rect(self, rect: Rect, submit: Submit) -> None:
        """All tiles share the vectors, which are already decoded."""

    def decode_components(self, rect: Rect, prepared: None) -> tuple[Array, Rect]:
        rows, columns = rect.to_slices()
        height, width = rect.shape
        planes = np.zeros((len(self.triplets), height, width + -width % 64), np.float32)
        for plane, (sigma, left, right) in zip(planes, self.triplets, strict=True):
            plane[:, :width] = multiply_matrices((left[:, rows] / sigma[:, None]).T, right[:, columns])
        return planes, rect

    def iter_factors(self, component_scales: Array, component_means: Array) -> Iterator[Factors]:
        for component, (sigma, left, right) in enumerate(self.triplets):
            scaled_u = left.T / sigma.astype(float) * component_scales[component]
            u, singular_values, vt = normalize_scaled_factors(scaled_u, right.astype(float))
            yield Factors(component, u, singular_values, vt, component_means[component])
