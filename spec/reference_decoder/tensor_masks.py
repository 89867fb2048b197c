"""tensor_block.md, "Binary streams"."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from spec.reference_decoder.conventions import Array, require

CELL_WIDTH = 8
MASK_OFFSETS = [(0, -1), (0, -2), (-1, -1), (-1, 0), (-1, 1), (-1, 2), (-2, 0)]
REFERENCE_OFFSETS = [(0, -1), (0, 0), (0, 1), (-1, 0), (1, 0)]


class BinaryDecoder:
    def __init__(self, data: bytes) -> None:
        self.data = data + bytes(3)
        self.position = 4
        self.low = 0
        self.high = 2**32 - 1
        self.code = int.from_bytes(self.data[:4], "big")
        self.contexts = defaultdict[Hashable, tuple[int, int]](lambda: (2**20, 0))

    def read_bit(self, *context: Hashable) -> bool:
        probability, count = self.contexts[context]
        middle = self.low + (self.high - self.low) * probability // 2**21
        bit = self.code <= middle
        rate = 2**17 // (2 * count + 3)
        if bit:
            self.high = middle
            probability += (2**21 - 1 - probability) * rate // 2**16
        else:
            self.low = middle + 1
            probability -= probability * rate // 2**16
        self.contexts[context] = (probability, min(count + 1, 1023))
        while self.low >> 24 == self.high >> 24:
            require(self.position < len(self.data), "a binary stream ends early")
            self.low = 256 * self.low % 2**32
            self.high = (256 * self.high + 255) % 2**32
            self.code = (256 * self.code + self.data[self.position]) % 2**32
            self.position += 1
        return bit

    def check_end(self) -> None:
        require(self.position == len(self.data), "bytes after the end of a binary stream")


def get_cell(planes: Array, z: int, y: int, x: int) -> int:
    _, height, width = planes.shape
    return int(planes[z, y, x]) if z >= 0 and 0 <= y < height and 0 <= x < width else 0


def decode_mask(data: bytes, shape: tuple[int, int, int], lag: int) -> Array:
    decoder = BinaryDecoder(data)
    mask = np.zeros(shape, bool)
    is_copy = False
    for z, y in np.ndindex(shape[:2]):
        is_copy = decoder.read_bit("row", is_copy)
        for x in range(shape[2]):
            if is_copy:
                mask[z, y, x] = get_cell(mask, z - lag, y, x) if z >= lag else get_cell(mask, z, y - 1, x)
            else:
                context = [get_cell(mask, z, y + dy, x + dx) for dy, dx in MASK_OFFSETS]
                context += [get_cell(mask, z - lag, y + dy, x + dx) for dy, dx in REFERENCE_OFFSETS]
                mask[z, y, x] = decoder.read_bit(*context)
    decoder.check_end()
    return mask


def classify_density(density: int) -> int:
    return min((int(density) // 256).bit_length(), 7)


def read_correction(decoder: BinaryDecoder, corrections: Array, z: int, y: int, x: int) -> int:
    neighbors = [(z, y, x - 1), (z, y - 1, x), (z - 1, y, x)]
    is_negative = decoder.read_bit("sign", *(np.sign(get_cell(corrections, *cell)) for cell in neighbors))
    magnitude = 1
    while magnitude < 127 and decoder.read_bit("magnitude", min(magnitude, 4)):
        magnitude += 1
    return -magnitude if is_negative else magnitude


def read_cell(decoder: BinaryDecoder, corrections: Array, history: Array, z: int, y: int, first_x: int) -> None:
    width = corrections.shape[2]
    stop = min(first_x + CELL_WIDTH, width)
    for x in range(first_x, stop):
        state = 8 + bool(corrections[z, y, x - 1]) if corrections[z, y, first_x:x].any() else stop - 1 - x
        history_class = classify_density(history[y * width + x]) // 2
        if decoder.read_bit("position", state, history_class, get_cell(corrections, z, y - 1, x) != 0):
            corrections[z, y, x] = read_correction(decoder, corrections, z, y, x)


def decode_corrections(data: bytes, shape: tuple[int, int, int]) -> Array:
    decoder = BinaryDecoder(data)
    plane_count, height, width = shape
    corrections = np.zeros(shape, int)
    history = np.zeros(height * width + CELL_WIDTH, int)
    is_empty = False
    for z in range(plane_count):
        nearby = [0] * len(range(0, width, CELL_WIDTH))
        for y in range(height):
            is_empty = decoder.read_bit("row", is_empty)
            if is_empty:
                continue
            density = nearby[0]
            for cell, x in enumerate(range(0, width, CELL_WIDTH)):
                density = (density + 2 * nearby[cell] + nearby[min(cell + 1, len(nearby) - 1)]) // 4
                earlier_density = history[y * width + x :][:CELL_WIDTH].sum() // CELL_WIDTH
                if decoder.read_bit("cell", classify_density(earlier_density), classify_density(density)):
                    read_cell(decoder, corrections, history, z, y, x)
                density += (8192 * int(np.count_nonzero(corrections[z, y, x : x + CELL_WIDTH])) - density) // 4
                nearby[cell] = density
        targets = 65536 * (corrections[z].ravel() != 0)
        history[:-CELL_WIDTH] += (targets - history[:-CELL_WIDTH]) * (256 // min(z + 4, 32)) // 256
    decoder.check_end()
    return corrections
