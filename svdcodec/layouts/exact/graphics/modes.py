"""The first byte of a graphics payload."""

DIRECT = 0
WITH_REFERENCE = 1
WITH_PALETTE = 2
"""For pixels of over four bytes."""
