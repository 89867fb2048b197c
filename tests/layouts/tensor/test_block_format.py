"""The decoding kernels against the reference decoder, and the errors for invalid blocks."""

import subprocess
import sys

import numpy as np
import pytest
from support.block_cases import CASE_NAMES, build_block_case

from spec.reference_decoder import tensor_block
from svdcodec.errors import CorruptFileError, NewerFormatError, SvdiError
from svdcodec.layouts.tensor.block_decoder import decode_block, describe_block
from svdcodec.layouts.tensor.block_format import encode_split_block, get_storage_dtype, read_modeled_block
from svdcodec.layouts.tensor.block_header import BlockMethod, MapType, PredictiveLayer, TransformLayer


def list_tools(case):
    """Return the names of the format's tools that a case uses."""
    tools = {BlockMethod(case.chunk[0]).name}
    if case.chunk[0] != BlockMethod.MODELED:
        return tools
    header = read_modeled_block(case.chunk, case.block.shape, get_storage_dtype(case.block.dtype)).header
    layer = header.layer
    uses = {
        getattr(header.value_map, "map_type", MapType.FLOAT_BITS).name: True,
        "fold": header.arrangement.fold_width,
        "skipped value": len(header.skipped.values) == 1,
        "skipped values": len(header.skipped.values) > 1,
        "mask lag": header.skipped.lag > 1,
        "patched": len(header.patched.values),
        "low bits": header.key_coding.low_bit_count,
        "constant": layer is None,
        "trellis": isinstance(layer, PredictiveLayer) and layer.has_trellis,
        "guide": isinstance(layer, PredictiveLayer) and len(layer.predictor.lags),
        "corrections": isinstance(layer, TransformLayer) and layer.correction_step,
        "empty plane": isinstance(layer, TransformLayer) and not layer.extents.all(),
    }
    tools |= {axis.transform for axis in describe_block(case.chunk, case.block.shape, case.block.dtype)}
    return tools | {name for name, is_used in uses.items() if is_used}


def test_the_cases_use_every_tool():
    expected = {member.name for enumeration in (BlockMethod, MapType) for member in enumeration}
    expected |= {"fold", "skipped value", "skipped values", "mask lag", "patched", "low bits", "constant", "trellis"}
    expected |= {"guide", "corrections", "empty plane", "svd", "dct", "wavelet", "prediction", "none"}
    assert set().union(*(list_tools(build_block_case(name)) for name in CASE_NAMES)) == expected


@pytest.mark.parametrize("name", CASE_NAMES)
def test_decoder_matches_reference_decoder(name):
    block, _, chunk, nodata = build_block_case(name)
    expected = tensor_block.decode_block(chunk, block.shape, block.dtype, nodata)
    assert decode_block(chunk, block.shape, block.dtype, nodata).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", CASE_NAMES)
def test_selection_matches_indexing(name):
    block, _, chunk, nodata = build_block_case(name)
    decoded = decode_block(chunk, block.shape, block.dtype, nodata)
    for axis, length in enumerate(block.shape):
        for indices in ([length // 2], [length - 1, 0, 0], slice(1, None, 2), slice(0)):
            selection = tuple(indices if other == axis else slice(None) for other in range(block.ndim))
            part = decode_block(chunk, block.shape, block.dtype, nodata, selection)
            assert (part.shape, part.tobytes()) == (decoded[selection].shape, decoded[selection].tobytes())


@pytest.mark.parametrize("name", ["byte-planes", "bool", "svd", "split"])
def test_truncated_and_extended_blocks_raise(name):
    block, _, chunk, nodata = build_block_case(name)
    for damaged in [*(chunk[:length] for length in range(len(chunk))), chunk + b"\0"]:
        with pytest.raises(SvdiError):
            decode_block(damaged, block.shape, block.dtype, nodata)


def test_unknown_method_needs_a_newer_version():
    with pytest.raises(NewerFormatError, match="block method 4"):
        decode_block(b"\4", (1,), np.dtype("u1"), None)


def test_nested_split_raises():
    inner = encode_split_block(0, [b"\0\0\0"] * 2)
    with pytest.raises(CorruptFileError, match="split again"):
        decode_block(encode_split_block(0, [inner] * 2), (4,), np.dtype("u1"), None)


def test_describing_a_block_does_not_import_numba():
    block, _, chunk, _ = build_block_case("svd")
    program = f"""
import sys, numpy
from svdcodec.layouts.tensor.block_decoder import describe_block
print(describe_block(sys.stdin.buffer.read(), {block.shape}, numpy.dtype("f4"))[2].transform, "numba" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", program], input=chunk, capture_output=True, check=True).stdout
    assert output.split() == [b"svd", b"False"]
