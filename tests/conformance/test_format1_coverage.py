"""Format 1's conformance files use every coding tool, as the reference decoder observes it."""

from collections import defaultdict
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from conformance.files import CONFORMANCE_DIRECTORY, get_hash_list_path, read_hash_list

from spec.reference_decoder import band_transform, container, dispatch, exact, patches, plane, residual, samples
from spec.reference_decoder.conventions import ByteReader, open_compressed
from spec.reference_decoder.patch_syntax import IDENTITY_INDEX

PLANE_LAYOUT = 1
TRUNCATED_FLAG = 4

TRACED_NAMES = {
    dispatch: ["parse_container"],
    exact: ["decode_tile"],
    patches: ["BandTransform", "Tile", "restore_component"],
    plane: ["BandTransform", "read_integers"],
    residual: ["read_integers"],
    samples: ["apply_residual", "compute_base_layer"],
}

REQUIRED_TOOLS = {
    "section type": [0, 2, 3, 5, 7, 8, 9, 11, 64, 65],
    "flag": [1, 2, 4],
    "channel axis": range(4),
    "sample type": [np.dtype(name) for name in container.SAMPLE_TYPES[:10]],
    "colour space": range(7),
    "layout and fidelity": [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 2)],
    "truncated layout": [0, 1],
    "layout with a tile grid": range(3),
    "non-empty mask": [False, True],
    "band transform flags": [0, 1, 3],
    "dropped components": [True],
    "plane layout with a colour SVD": [False, True],
    "restored components": [0, 2, 3],
    "component class restored across tiles": [0, 1],
    "quant matrix slopes": [False, True],
    "nodata avoidance": "if",
    "step indices": [False, True],
    "chroma from luma": [False, True],
    "size index and symmetry": [(size_index, symmetry) for size_index in range(3) for symmetry in (None, *range(8))],
    "size index with over 128 coefficients": [1, 2],
    "rotations": [0, 2],
    "gains": [True],
    "exact method": [*range(16), 32, 33, 64, 65, 96, 97],
    "zstd frame": [0, 1],
    "palette indices": ["bit-packed", "uint8", "uint16"],
    "two digits": [True],
    "three digits": [True],
    "masked integers": [True],
    "residual mode": range(3),
    "residual step by band": [False, True],
    "verbatim residual samples": [False, True],
}


def trace_decoder(data):
    """Return the (arguments, result) pairs of each function in TRACED_NAMES."""
    calls = defaultdict(list)

    def wrap_function(name, function):
        def record_call(*arguments):
            result = function(*arguments)
            calls[name].append((arguments, result))
            return result

        return record_call

    with ExitStack() as stack:
        for module, names in TRACED_NAMES.items():
            for name in names:
                stack.enter_context(patch.object(module, name, wrap_function(name, getattr(module, name))))
        dispatch.decode_file(data)
    return calls


def has_tile_grid(header):
    return header.width > header.tile_width and header.height > header.tile_height


def iter_container_tools(header, sections):
    yield from (("section type", section_type) for section_type in sections)
    yield from (("flag", flag) for flag in (1, 2, 4) if header.flags & flag)
    yield "sample type", header.dtype
    yield "colour space", header.colour_space
    yield "channel axis", header.flags // 8
    yield "layout and fidelity", (header.layout, header.fidelity)
    if header.flags & TRUNCATED_FLAG:
        yield "truncated layout", header.layout
    if has_tile_grid(header):
        yield "layout with a tile grid", header.layout
    for chunks in sections.get(container.SectionType.MASK, []):
        yield from (("non-empty mask", bool(chunk)) for chunk in chunks)


def iter_band_transform_tools(header, calls):
    for _, transform in calls["BandTransform"]:
        yield "band transform flags", transform.flags
        yield "dropped components", len(header.ranks) < header.band_count > 4
        if header.layout == PLANE_LAYOUT:
            yield "plane layout with a colour SVD", np.count_nonzero(transform.matrix) > header.band_count
        else:
            yield "restored components", min(transform.restored_component_count, 3)
            yield "quant matrix slopes", any(transform.quant_matrix_slopes)
    for (components, _, transform), base_layer in calls["compute_base_layer"]:
        if len(header.nodata):
            with patch.object(header, "nodata", ()):
                if (band_transform.compute_base_layer(components, header, transform) != base_layer).any():
                    yield "nodata avoidance", header.dtype.kind


def iter_patch_tools(header, calls):
    for (_, component_class, is_restored, *_), _ in calls["restore_component"]:
        if has_tile_grid(header) and is_restored.any():
            yield "component class restored across tiles", component_class
    for _, tile in calls["Tile"]:
        yield "step indices", (tile.superblock_params[0] != IDENTITY_INDEX).any()
        yield "chroma from luma", (tile.superblock_params[1:] != IDENTITY_INDEX).any()
        for leaf in tile.patches:
            yield "size index and symmetry", (leaf.node.size_index, leaf.symmetry if leaf.coefficient_count else None)
            if leaf.coefficient_count > 128:
                yield "size index with over 128 coefficients", leaf.node.size_index
        for matrix in tile.matrices.values():
            yield "rotations", min(len(matrix.rotations), 2)
            yield "gains", any(gain != 1 for gain in matrix.octave_gains)


def iter_exact_tools(calls):
    for (chunk, *_), _ in calls["decode_tile"]:
        method = chunk[0]
        yield "exact method", method & ~exact.PALETTE
        yield "zstd frame", chunk[1]
        if method & exact.PALETTE:
            index_type = "uint16" if open_compressed(chunk[1:]).read_varint() > 256 else "uint8"
            yield "palette indices", "bit-packed" if method >= exact.FIRST_BIT_PACKED_METHOD else index_type


def iter_residual_tools(calls):
    for (_, _, mask), integers in calls["read_integers"]:
        yield "two digits", abs(integers).max(initial=0) >= 2**17
        yield "three digits", abs(integers).max(initial=0) >= 2**34
        yield "masked integers", mask.any() and integers.any()
    for (chunk, *_), _ in calls["apply_residual"]:
        reader = ByteReader(chunk)
        yield "residual mode", reader.read_varint()
        yield "residual step by band", len(open_compressed(reader.read_length_prefixed()).read_remaining()) > 8
        yield "verbatim residual samples", bool(reader.read_length_prefixed())


def test_files_use_every_tool():
    used_tools = set()
    for name in read_hash_list(get_hash_list_path("format1")):
        calls = trace_decoder((CONFORMANCE_DIRECTORY / name).read_bytes())
        [(_, (header, sections))] = calls["parse_container"]
        used_tools.update(
            iter_container_tools(header, sections),
            iter_band_transform_tools(header, calls),
            iter_patch_tools(header, calls),
            iter_exact_tools(calls),
            iter_residual_tools(calls),
        )
    assert {(tool, value) for tool, values in REQUIRED_TOOLS.items() for value in values} - used_tools == set()
