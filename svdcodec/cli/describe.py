"""What `svdi info` prints."""

import json
import math
from dataclasses import fields
from typing import Any

from svdcodec.api.info import Info
from svdcodec.base.text import escape_control_characters, format_count
lazy from svdcodec.image_io.exif import get_orientation

_MAX_VALUE_LENGTH = 100


def format_info_json(info: Info) -> str:
    values = {field.name: getattr(info, field.name) for field in fields(info)} | {"dtype": info.dtype.name}
    return json.dumps(_to_json_value(values), indent=2, allow_nan=False)


def format_info_text(info: Info) -> str:
    pixel_count = info.width * info.height * info.frame_count
    properties = {
        "image": f"{info.width}x{info.height}, {info.colour}{' with alpha' if info.alpha else ''}",
        "array": f"{info.shape} of {info.dtype.name}",
        "axes": info.axes,
        "frames": info.frame_count if info.frame_count > 1 else None,
        "mode": info.mode,
        "nodata": info.nodata,
        "orientation": get_orientation(info.metadata),
        "fidelity": _describe_fidelity(info),
        "layout": _describe_layout(info),
        "transforms": _format_value(dict(zip(info.axes, info.axis_transforms, strict=False))) or None,
        "ranks": _format_value(info.ranks) or None,
        "format": info.format,
        "size": f"{format_count(info.size, 'byte')}, {8 * info.size / pixel_count:.3f} bits a pixel",
    }
    rows = [(label, value) for label, value in properties.items() if value is not None]
    rows += [(f"  {name}", f"{size:,}") for name, size in info.parts.items()]
    rows += [(key, _format_value(value)) for key, value in info.metadata.items() if key != "text"]
    rows += [(f"text {key}", _format_value(text)) for key, text in info.metadata.get("text", {}).items()]
    return "\n".join(escape_control_characters(f"{label:<13} {value}") for label, value in rows)


def _describe_fidelity(info: Info) -> str:
    if info.reversible:
        return "reversible: it holds every byte of a JPEG file"
    if info.exact:
        return "exact"
    fidelity = "lossy" if info.max_error is None else f"no error above {info.max_error:g}"
    return f"{fidelity}, truncated" if info.truncated else fidelity


def _describe_layout(info: Info) -> str:
    if info.reversible:
        return info.layout
    if info.axis_transforms or info.frame_count > 1:
        return f"{info.layout}, in chunks of {info.chunks}"
    return f"{info.layout}, in tiles of {info.tile[0]}x{info.tile[1]}"


def _to_json_value(value: Any) -> Any:
    """JSON has no bytes, complex numbers, NaN or infinity."""
    match value:
        case bytes():
            return {"bytes": len(value)}
        case complex():
            return str(value)
        case float() if not math.isfinite(value):
            return str(value)
        case tuple():
            return [_to_json_value(item) for item in value]
        case dict():
            return {key: _to_json_value(item) for key, item in value.items()}
    return value


def _format_value(value: Any) -> str:
    match value:
        case bytes():
            return format_count(len(value), "byte")
        case tuple():
            text = ", ".join(map(_format_value, value[:_MAX_VALUE_LENGTH]))
        case dict():
            text = ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items())
        case _:
            text = str(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "..."
