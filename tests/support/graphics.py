"""Rendered graphics for the exact layout's tests."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from support.images import make_photo

TEXT = "the quick brown fox jumps over the lazy dog " * 8


def make_page(height=48, width=64):
    """Return RGB with repeated anti-aliased text in two colours, a rule, a gradient and a small photo."""
    image = Image.new("RGB", (width, height), (250, 248, 240))
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(10)
    for line_index, y in enumerate(range(2, height - 20, 12)):
        colour = (20, 20, 30) if line_index % 3 < 2 else (200, 40, 10)
        draw.text((3, y), TEXT[4 * (line_index // 2) % 40 :], colour, font)
    draw.line((width // 8, height - 14, width - 5, height - 14), (0, 90, 200))
    pixels = np.array(image)
    pixels[-10:, : width // 2] = (np.arange(width // 2) * 3 % 256)[:, None]
    pixels[-10:, -10:] = make_photo(10, 10)
    return pixels


def make_labels(height=40, width=50, label_count=12):
    """Return [row, column, 1]: the index of the nearest of `label_count` random points."""
    points = np.random.default_rng(1).uniform(0, (height, width), (label_count, 2))
    y, x = np.ogrid[:height, :width]
    return np.argmin([np.hypot(y - point_y, x - point_x) for point_y, point_x in points], axis=0)[..., None]


def make_next_frame(frame):
    """Return `frame` with its upper half scrolled and a block changed."""
    next_frame = frame.copy()
    half = len(frame) // 2
    next_frame[:half] = np.roll(frame[:half], -3, axis=0)
    next_frame[half + 2 : half + 6, 5:12] = frame[0, 0] // 2
    return next_frame
