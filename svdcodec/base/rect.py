"""Rectangles of pixels."""

from typing import NamedTuple

SUPERBLOCK_SIZE = 32
PREVIEW_SCALE = 8


class Rect(NamedTuple):
    """Pixel coordinates; `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> tuple[int, int]:
        """(height, width)"""
        return self.bottom - self.top, self.right - self.left

    @property
    def superblock_shape(self) -> tuple[int, int]:
        """The rows and columns of superblocks that cover `shape`."""
        height, width = self.shape
        return -(-height // SUPERBLOCK_SIZE), -(-width // SUPERBLOCK_SIZE)

    @property
    def preview_rect(self) -> Rect:
        """The rectangle that covers this one at 1/8 scale."""
        return self.scale_down(PREVIEW_SCALE)

    def scale_down(self, factor: int) -> Rect:
        """Return the rectangle that covers this one in an image that is `factor` times smaller."""
        return Rect(self.left // factor, self.top // factor, -(-self.right // factor), -(-self.bottom // factor))

    def intersect(self, other: Rect) -> Rect:
        return Rect(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def expand(self, margin: int) -> Rect:
        return Rect(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def to_slices(self, extent: Rect | None = None) -> tuple[slice, slice]:
        """Return the row and column slices of this rectangle in an array that covers `extent`, or the image."""
        y = extent.top if extent else 0
        x = extent.left if extent else 0
        return slice(self.top - y, self.bottom - y), slice(self.left - x, self.right - x)
