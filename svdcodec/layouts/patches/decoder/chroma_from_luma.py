"""Chroma from luma: a multiple of the first component's AC signal is added to another component of a superblock."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.kernels.jit import helper
from svdcodec.kernels.matmul import View
from svdcodec.kernels.simd import load, reduce_sum, splat, store
from svdcodec.layouts.patches.syntax.tile import SUPERBLOCK_AREA


@helper
def apply_cfl(luma: Array, luma_view: View, cfl_alpha: np.float32, chroma: Array, chroma_view: View) -> None:
    """chroma += cfl_alpha × (luma − its mean), over one superblock."""
    luma_offset, luma_stride = luma_view
    chroma_offset, chroma_stride = chroma_view
    sums = splat(0, SUPERBLOCK_SIZE)
    for y in range(SUPERBLOCK_SIZE):
        sums += load(luma, luma_offset + y * luma_stride, SUPERBLOCK_SIZE)
    mean = reduce_sum(sums) * np.float32(1 / SUPERBLOCK_AREA)
    for y in range(SUPERBLOCK_SIZE):
        prediction = (load(luma, luma_offset + y * luma_stride, SUPERBLOCK_SIZE) - mean) * cfl_alpha
        offset = chroma_offset + y * chroma_stride
        store(chroma, offset, load(chroma, offset, SUPERBLOCK_SIZE) + prediction)
