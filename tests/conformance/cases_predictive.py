"""Both modes of the predictive method, with each of their options."""

from dataclasses import replace

import numpy as np
from support.images import make_photo
from support.predictive_tiles import make_coarse_chroma_tile, make_textured_tile

from svdcodec import encode
from svdcodec.format.container import SectionType, open_svdi, serialize_file
from svdcodec.layouts.exact.methods import PREDICTIVE
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile


def encode_as_predictive(samples, effort, max_error=0):
    """Return an exact file of one predictive tile, whatever the encoder would choose for `samples`."""
    height, width, channel_count = samples.shape
    chunk = bytes([PREDICTIVE]) + encode_predictive_tile(samples, effort, max_error)
    with open_svdi(encode(np.zeros((height, width, 3), np.uint8), lossless=True)) as file:
        header = replace(file.header, channels=channel_count, dtype=samples.dtype, colour="bands")
    return serialize_file(header, [(SectionType.SAMPLES, [chunk])])


def make_spiky_tile():
    """Return deep samples with outliers, which take the escape."""
    tile = make_textured_tile((20, 40, 1), np.int16, noise=0.002)
    tile[5::7, 3::11] = -32768
    return tile


def make_sparse_tile():
    """Return a channel with uneven gaps, one with a stride, a constant one, and two more."""
    tile = make_textured_tile((24, 24, 5)) // 4
    return np.rint(tile * np.array([15.7, 64, 0, 1, 1])).astype(np.uint16)


CASES = {
    "predictive-light-rgb": lambda: encode_as_predictive(make_photo(20, 40), 0),
    "predictive-light-bands": lambda: encode_as_predictive(make_textured_tile((9, 7, 6), np.int8), 0),
    "predictive-light-int16": lambda: encode_as_predictive(make_spiky_tile(), 0),
    "predictive-network-rgb": lambda: encode_as_predictive(make_photo(33, 24), 7),
    "predictive-network-int16": lambda: encode_as_predictive(make_spiky_tile(), 7),
    "predictive-network-sparse": lambda: encode_as_predictive(make_sparse_tile(), 7),
    "predictive-network-tuned": lambda: encode_as_predictive(make_coarse_chroma_tile(64, 128), 9),
    "predictive-network-quantized": lambda: encode_as_predictive(make_photo(24, 32), 7, max_error=2),
    "predictive-network-lattice": lambda: encode_as_predictive(make_spiky_tile(), 7, max_error=20),
}
