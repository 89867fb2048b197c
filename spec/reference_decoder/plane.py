"""plane.md: the singular triplets of whole components."""

import numpy as np

from spec.reference_decoder.band_transform import BandTransform
from spec.reference_decoder.container import Header, Sections, SectionType
from spec.reference_decoder.conventions import (
    SUPERBLOCK_SIZE,
    Array,
    ByteReader,
    bits_to_float,
    count_superblocks,
    require,
)
from spec.reference_decoder.integer_planes import read_integers
from spec.reference_decoder.model import load_model
from spec.reference_decoder.samples import reconstruct_samples


def decode_image(header: Header, sections: Sections) -> Array:
    require(header.model_number == 1, "unknown model")
    height = SUPERBLOCK_SIZE * count_superblocks(header.height)
    width = SUPERBLOCK_SIZE * count_superblocks(header.width)
    components = np.zeros((len(header.ranks), height, width), np.float32)
    for (chunk,) in sections[SectionType.VECTORS]:
        add_triplets(components, ByteReader(chunk))
    transform = BandTransform(sections[SectionType.BAND_TRANSFORM][0][0], header)
    return reconstruct_samples(components, transform, header, sections)


def add_triplets(components: Array, reader: ByteReader) -> None:
    component_count, height, width = components.shape
    component_indices = np.repeat(range(component_count), [reader.read_varint() for _ in range(component_count)])
    sigmas = [bits_to_float(reader.read_varint() << 12) for _ in component_indices]
    shape = (1, len(component_indices), height + width)
    rows = read_integers(reader, np.zeros(shape, np.float32), np.zeros(shape, bool))[0].astype(np.float32)
    for component_index, sigma, row in zip(component_indices, sigmas, rows, strict=True):
        left_vector = apply_inverse_dct(row[:height])
        right_vector = apply_inverse_dct(row[height:])
        components[component_index] += np.outer(left_vector / sigma, right_vector)


def apply_inverse_dct(coefficients: Array) -> Array:
    by_frequency = coefficients.reshape(SUPERBLOCK_SIZE, -1)
    dct_basis = load_model().dct_basis[2]
    return np.ravel(sum(np.outer(by_frequency[u], dct_basis[u]) for u in range(SUPERBLOCK_SIZE)))
