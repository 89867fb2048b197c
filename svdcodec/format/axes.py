"""The letters that name an array's axes."""

from svdcodec.base.options import check_integer
from svdcodec.format.chunk_grid import MAX_DIMENSIONS

MAX_IMPLIED_CHANNELS = 4
"""Without `axes`, a last axis of at most this length holds channels."""


def _infer_axes(shape: tuple[int, ...], channel_axis: int) -> str:
    dimension_count = len(shape)
    if dimension_count <= 2:
        return "yx"[-dimension_count:]
    has_channels = dimension_count == 3 or channel_axis != -1 or shape[-1] <= MAX_IMPLIED_CHANNELS
    letters = list("tzyx".rjust(dimension_count, "q")[has_channels - dimension_count :])
    if has_channels:
        letters.insert(
            check_integer("channel_axis", channel_axis, -dimension_count, dimension_count - 1) % dimension_count, "c"
        )
    return "".join(letters)


def resolve_axes(shape: tuple[int, ...], axes: str | None, channel_axis: int = -1) -> str:
    """Validate `axes`, or infer them from the shape."""
    if not 1 <= len(shape) <= MAX_DIMENSIONS:
        raise ValueError(f"an array must have 1 to {MAX_DIMENSIONS} dimensions, not the shape {shape}")
    if 0 in shape:
        raise ValueError(f"the array is empty: its shape is {shape}")
    if axes is None:
        return _infer_axes(shape, channel_axis)
    if not isinstance(axes, str):
        raise TypeError(f'axes must be a string such as "zyx", not {axes!r}')
    if channel_axis != -1:
        raise ValueError(f"give axes={axes!r} or channel_axis={channel_axis}, not both")
    if len(axes) != len(shape) or not (axes.isascii() and axes.isalpha()):
        raise ValueError(f"axes must have one ASCII letter for each dimension of the shape {shape}, not {axes!r}")
    for letter in "yxcs":
        letter_count = axes.lower().count(letter)
        if letter_count > 1:
            raise ValueError(f"axes={axes!r} has {letter} more than once")
        if letter in "yx" and not letter_count and len(shape) > 1:
            raise ValueError(f"axes={axes!r} has no {letter}")
    return axes
