"""The pixels of a `jpeg` file: Pillow decodes them from the restored JPEG."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, JpegImagePlugin

from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect
from svdcodec.errors import SvdiError
from svdcodec.format.container import SvdiFile
from svdcodec.format.header import MAX_PIXELS
from svdcodec.layouts.jpeg.excerpt import build_excerpt, can_excerpt
from svdcodec.layouts.jpeg.metadata import PILLOW_ERRORS
from svdcodec.layouts.jpeg.restore import JpegFile

_COPY_PIXEL_COUNT = 1 << 18
"""Pixels leave Pillow in pieces of this size, because its export makes two temporary copies."""


def _copy_pixels(image: Image.Image, rect: Rect) -> Array:
    height, width = rect.shape
    output = np.empty((height, width, len(image.getbands())), np.uint8)
    row_count = max(1, _COPY_PIXEL_COUNT // width)
    for top in range(rect.top, rect.bottom, row_count):
        piece = Rect(rect.left, top, rect.right, top + row_count).intersect(rect)
        output[piece.to_slices(rect)] = np.atleast_3d(np.asarray(image.crop(piece)))
    return output


class JpegDecoder:
    def __init__(self, file: SvdiFile, thread_count: int) -> None:
        self.header = file.header
        self.source = JpegFile(file, max(MAX_PIXELS, file.header.width * file.header.height), thread_count)

    def _build_jpeg(self, rect: Rect) -> tuple[bytes, Rect]:
        """Return a JPEG that has the right pixels in `rect`, and the part of the image that it covers."""
        image = self.source.image
        if image is not None:
            # Chroma upsampling reads the next row.
            needed = rect.expand(image.structure.frame.mcu_height).intersect(self.header.rect)
            stripe_height = image.stripes[0].height
            indices = range(needed.top // stripe_height, (needed.bottom - 1) // stripe_height + 1)
            if len(indices) < len(image.stripes) and can_excerpt(image.structure):
                extent = Rect(0, indices.start * stripe_height, self.header.width, indices.stop * stripe_height)
                return build_excerpt(image, indices), extent.intersect(self.header.rect)
        return self.source.restore_primary(), self.header.rect

    def _decode_pixels(self, rect: Rect, factor: int) -> Array:
        jpeg, extent = self._build_jpeg(rect)
        height, width = extent.shape
        try:
            image = JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg))
            if image.size != (width, height) or image.mode != self.header.mode:
                raise ValueError(f"its size {image.size} and mode {image.mode} do not match the header")
            is_scaled = image.draft(None, (width // factor, height // factor)) is not None
            image.load()
        except PILLOW_ERRORS as error:
            raise SvdiError(
                f"Pillow cannot decode the JPEG in this file ({error}); decode_jpeg restores its bytes"
            ) from None
        local_rect = rect._replace(top=rect.top - extent.top, bottom=rect.bottom - extent.top)
        # A lossless JPEG has no DCT to scale.
        return _copy_pixels(image if is_scaled or factor == 1 else image.reduce(factor), local_rect.scale_down(factor))

    def decode_rect(self, rect: Rect, channels: Sequence[int]) -> Array:
        pixels = self._decode_pixels(rect, 1)
        return pixels if list(channels) == list(range(self.header.channels)) else np.take(pixels, channels, axis=2)

    def decode_reduced(self, rect: Rect, factor: int) -> Array | None:
        """Use libjpeg's scaled inverse DCT, as `Image.draft` does, if its grid of pixels fits `rect`."""
        if rect.left % factor or rect.top % factor or min(self.header.rect.shape) < factor:
            return None
        return self._decode_pixels(rect, factor)
