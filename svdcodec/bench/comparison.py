"""Crops of a photo side by side, from files of one size."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from svdcodec.base.arrays import Array
from svdcodec.bench.codec import create_svdi_codec
from svdcodec.bench.lossy import LossyBenchmark
from svdcodec.bench.metrics import compute_psnr
from svdcodec.bench.picture_peers import PERCEPTUALLY_TUNED_PEERS

_CROP_SIZE = 128
_ZOOM = 2
_CAPTION_HEIGHT = 28
_FONT_SIZE = 15
_COLUMN_GAP = 6
_COLUMN_COUNT = 3
_JPEG_QUALITY = 20
"""Sets the common file size, low enough for the differences to show."""


class _Panel(NamedTuple):
    caption: str
    pixels: Array


def draw_comparison(benchmark: LossyBenchmark) -> Image.Image:
    samples = benchmark.image.samples
    size = benchmark.peers["JPEG"].get_size(_JPEG_QUALITY)
    window = _find_most_detailed_window(samples)
    svdi = create_svdi_codec(benchmark.image, "size", effort=benchmark.config.effort)
    peers = [peer for name, peer in benchmark.peers.items() if name in PERCEPTUALLY_TUNED_PEERS]
    panels = [_Panel("original", samples[window])]
    for codec in (svdi, *peers):
        with benchmark.result.catch_peer_errors(codec.name):
            setting = size if codec is svdi else codec.find_setting(size)
            decoded = codec.round_trip(setting)
            caption = f"{codec.name}: {codec.get_size(setting):,} B, {compute_psnr(samples, decoded):.1f} dB"
            panels.append(_Panel(caption, decoded[window]))
    return _draw_grid(panels)


def _draw_grid(panels: list[_Panel]) -> Image.Image:
    cell_width = _CROP_SIZE * _ZOOM + _COLUMN_GAP
    cell_height = _CROP_SIZE * _ZOOM + _CAPTION_HEIGHT
    row_count = math.ceil(len(panels) / _COLUMN_COUNT)
    grid = Image.new("RGB", (_COLUMN_COUNT * cell_width - _COLUMN_GAP, row_count * cell_height), "white")
    font = ImageFont.load_default(_FONT_SIZE)
    for index, panel in enumerate(panels):
        left = index % _COLUMN_COUNT * cell_width
        top = index // _COLUMN_COUNT * cell_height
        enlarged = panel.pixels.repeat(_ZOOM, 0).repeat(_ZOOM, 1)
        grid.paste(Image.fromarray(enlarged), (left, top + _CAPTION_HEIGHT))
        ImageDraw.Draw(grid).text((left + 2, top + _FONT_SIZE // 2), panel.caption, "black", font)
    return grid


def _find_most_detailed_window(samples: Array) -> tuple[slice, slice]:
    """Choose by the original's vertical gradients, so that the choice favours no codec."""
    tops, lefts = (range(0, max(side - _CROP_SIZE, 0) + 1, _CROP_SIZE // 2) for side in samples.shape[:2])
    windows = [np.s_[top : top + _CROP_SIZE, left : left + _CROP_SIZE] for top in tops for left in lefts]
    return max(windows, key=lambda window: np.abs(np.diff(samples[window].astype(np.int16), axis=0)).sum())
