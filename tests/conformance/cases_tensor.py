"""Every method, layer type, transform and value map of a tensor block."""

from functools import partial

import numpy as np
from support.block_cases import CASE_NAMES, build_block_case

from svdcodec import encode
from svdcodec.format.container import SectionType, open_svdi, serialize_file


def encode_case(name):
    """Return a file whose one chunk is the case's block, whatever the encoder would choose."""
    block, axes, chunk, nodata = build_block_case(name)
    template = encode(np.zeros_like(block), axes=axes, chunks=block.shape, nodata=nodata, lossless=True)
    with open_svdi(template) as file:
        return serialize_file(file.header, [(SectionType.BLOCK, [chunk])])


CASES = {f"block-{name}": partial(encode_case, name) for name in CASE_NAMES}
