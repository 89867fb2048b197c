"""Each kernel against numpy, libjpeg or the reference decoder."""

import numpy as np
import pytest
from support.images import assert_same_bits
from support.jpegs import (
    is_modelled,
    make_coefficients,
    make_frame,
    make_jpeg,
    make_unusual_jpeg,
    read_pixels,
    write_jpeg,
)

from spec.reference_decoder import jpeg as reference
from spec.reference_decoder import jpeg_coefficients as reference_model
from spec.reference_decoder.dispatch import decode_file
from svdcodec import encode_jpeg
from svdcodec.entropy.batch_coder import create_batch_decoder, create_batch_encoder, flush_batch_encoder
from svdcodec.entropy.distribution import VALUE
from svdcodec.layouts.jpeg.batch_context import create_batch_context, create_trace
from svdcodec.layouts.jpeg.block_order import build_block_order, copy_ac_coefficients, measure_extents
from svdcodec.layouts.jpeg.coefficients import code_stripe, get_component_models, prepare_source
from svdcodec.layouts.jpeg.guides import CodedComponent, build_guide
from svdcodec.layouts.jpeg.markers import parse_structure
from svdcodec.layouts.jpeg.scan_reader import ScanReader, read_coefficients
from svdcodec.layouts.jpeg.stripe_encoder import replay_batches
from svdcodec.layouts.jpeg.stripes import split_components, split_frame
from svdcodec.layouts.jpeg.zigzag import ZIGZAG_INDICES


def read_stripes(jpeg, stripe_mcu_rows):
    structure = parse_structure(jpeg)
    readers = [ScanReader(structure.frame, scan, jpeg) for scan in structure.scans]
    return [read_coefficients(readers, stripe) for stripe in split_frame(structure.frame, stripe_mcu_rows)]


def to_matrices(blocks):
    return blocks[..., ZIGZAG_INDICES].reshape(*blocks.shape[:-1], 8, 8).astype(np.float32)


def make_blocks(row_count, column_count):
    frame = make_frame(8 * row_count, 8 * column_count, [(1, 1)])
    blocks = make_coefficients(frame, np.random.default_rng(0)).reshape(row_count, column_count, 64)
    extents = ((to_matrices(blocks) != 0) * np.add.outer(range(8), range(8))).max(axis=(2, 3))
    return blocks, extents.astype(np.float32)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"progressive": True, "restart_marker_blocks": 5}])
def test_scan_reader_matches_libjpeg(options):
    jpeg = make_jpeg(64, 72, "L", quality=97, **options)
    coefficients = np.concatenate(read_stripes(jpeg, 3)) * parse_structure(jpeg).quant_tables[0]
    dct = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) * np.sqrt([[1 / 8]] + [[1 / 4]] * 7)
    pixels = (dct.T @ to_matrices(coefficients) @ dct + 128).reshape(8, 9, 8, 8).swapaxes(1, 2).reshape(64, 72)
    np.testing.assert_allclose(pixels.clip(0, 255), read_pixels(jpeg), atol=1)


@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize("amplitude", [1, 100])
def test_scan_writer_matches_reference_and_reader(is_progressive, amplitude):
    frame = make_frame(48, 64, [(2, 2), (1, 2), (1, 1)], is_progressive)
    coefficients = make_coefficients(frame, np.random.default_rng(0), amplitude)
    coefficients[3] = 9  # 63 correction bits in one block
    jpeg = write_jpeg(frame, coefficients, restart_interval=7)
    markers = reference.Markers(jpeg)
    matrices = list(map(to_matrices, split_components(frame, coefficients)))
    for scan, reference_scan in zip(parse_structure(jpeg).scans, markers.scans, strict=True):
        assert jpeg[scan.data_start : scan.data_end] == reference.write_scan(markers, reference_scan, matrices, {})
    assert_same_bits(read_stripes(jpeg, 3)[0], coefficients)


def test_deviations_do_not_change_what_libjpeg_decodes():
    factors = [(2, 2), (1, 1), (1, 1)]
    plain = make_unusual_jpeg(factors, True, restart_interval=9)
    deviating = make_unusual_jpeg(factors, True, restart_interval=9, random=np.random.default_rng(0))
    assert len(deviating) > len(plain)
    assert_same_bits(read_pixels(deviating), read_pixels(plain))


def test_extents_match_numpy():
    blocks, expected = make_blocks(9, 11)
    extents = np.empty(99, np.uint8)
    measure_extents(blocks.reshape(99, 64), extents)
    np.testing.assert_array_equal(extents, expected.ravel())


def test_block_order_matches_numpy():
    _, extents = make_blocks(9, 11)
    order = build_block_order(extents)
    parities = np.indices(extents.shape).sum(axis=0).ravel() % 2
    lanes = np.empty(99, int)
    for parity in range(2):
        blocks = sorted(np.flatnonzero(parities == parity), key=lambda block: -extents.flat[block])
        lanes[blocks] = order.lane_starts[parity] + np.arange(len(blocks))
        counts = (extents.flat[blocks] >= np.arange(15)[:, None]).sum(axis=1)
        np.testing.assert_array_equal(order.lane_ends[parity] - order.lane_starts[parity], counts)
    np.testing.assert_array_equal(order.blocks[lanes], np.arange(99))
    padded = np.pad(lanes.reshape(9, 11), 1, constant_values=len(order.blocks) - 1)
    expected = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
    np.testing.assert_array_equal(order.neighbors[:, lanes], np.reshape(expected, (4, 99)))


def test_copy_transposes_ac_coefficients():
    blocks, extents = make_blocks(9, 11)
    blocks[..., 0] = 0
    order = build_block_order(extents)
    planes = np.zeros((64, len(order.blocks)), np.int16)
    copy_ac_coefficients(order, blocks, planes, True)
    lanes = np.concatenate([np.arange(order.lane_starts[parity], order.lane_ends[parity, 0]) for parity in range(2)])
    assert_same_bits(planes.T[lanes], blocks.reshape(99, 64)[order.blocks[lanes]])
    restored = np.zeros_like(blocks)
    copy_ac_coefficients(order, restored, planes, False)
    assert_same_bits(restored, blocks)


@pytest.mark.parametrize("shape", [(12, 8), (12, 4), (6, 8), (6, 4), (3, 2), (4, 8), (24, 8)])
def test_guide_matches_reference(shape):
    blocks, extents = make_blocks(12, 8)
    steps = np.arange(1, 65, dtype=np.float32)
    guide = build_guide(CodedComponent(blocks, extents, steps), shape)
    source = reference_model.Component(steps.reshape(8, 8), 1, to_matrices(blocks), extents)
    for actual, expected in zip(guide, reference_model.build_guide(source, *shape), strict=True):
        np.testing.assert_array_equal(actual.ravel(), expected.ravel())


@pytest.mark.parametrize("seed", range(6))
def test_coefficient_coders_match_reference(seed):
    random = np.random.default_rng(seed)
    options = {"qtables": random.integers(1, 30, (2, 64)).tolist(), "subsampling": seed % 3, "progressive": seed > 3}
    jpeg = make_jpeg(*random.integers(40, 120, 2), "CMYK" if seed == 3 else None, **options)
    svdi = encode_jpeg(jpeg)
    assert is_modelled(svdi)
    assert decode_file(svdi).tobytes() == jpeg


def test_replay_detects_a_wrong_value():
    jpeg = make_jpeg()
    structure = parse_structure(jpeg)
    source = prepare_source(structure.frame, read_stripes(jpeg, 8)[0])
    context = create_batch_context(
        create_batch_encoder(source.count_max_batches()), create_trace(source.count_max_batches())
    )
    code_stripe(context, structure.frame, get_component_models(structure, {}), source)
    stream = flush_batch_encoder(context.coder)
    batches = context.trace.batches[: context.trace.row_count]
    assert replay_batches(create_batch_decoder(stream), batches)
    batches[-1, VALUE + 31] += 1
    assert not replay_batches(create_batch_decoder(stream), batches)
