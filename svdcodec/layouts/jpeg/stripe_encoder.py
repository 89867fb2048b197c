"""Encodes a stripe, and proves that it decodes, without running the networks a second time.

`code_stripe` derives each distribution from the values that the batch coder has already returned, in the encoder as in
the decoder. So if the stream yields the same values under the traced distributions, a decoder derives the same
distributions, batch by batch, and gets the coefficients that `code_stripe` returned here.
"""

from typing import NamedTuple

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import (
    BatchCoder,
    check_batch_decoder_end,
    code_batch,
    create_batch_decoder,
    create_batch_encoder,
    flush_batch_encoder,
)
from svdcodec.entropy.distribution import LANE_COUNT, VALUE
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.simd import count_true, load
from svdcodec.layouts.jpeg.batch_context import create_batch_context, create_trace
from svdcodec.layouts.jpeg.coefficients import ComponentModel, code_stripe, prepare_source
from svdcodec.layouts.jpeg.markers import Frame, UnsupportedJpegError


class EncodedStripe(NamedTuple):
    stream: bytes
    coefficients: Array
    """What a decoder gets from `stream`. They differ from the source's if those exceed `MAX_COEFFICIENT`."""


@kernel
def replay_batches(decoder: BatchCoder, batches: Array) -> bool:
    """Return whether `decoder` yields the values in `batches`, under the distributions there."""
    for index in range(len(batches)):
        batch = batches[index]
        expected = load(batch, VALUE, LANE_COUNT)
        code_batch(decoder, batch)
        if count_true(load(batch, VALUE, LANE_COUNT) == expected) < LANE_COUNT:
            return False
    return True


def encode_stripe(stripe: Frame, models: list[ComponentModel], coefficients: Array) -> EncodedStripe:
    source = prepare_source(stripe, coefficients)
    max_batch_count = source.count_max_batches()
    context = create_batch_context(create_batch_encoder(max_batch_count), create_trace(max_batch_count))
    decoded = code_stripe(context, stripe, models, source)
    stream = flush_batch_encoder(context.coder)
    decoder = create_batch_decoder(stream)
    if not replay_batches(decoder, context.trace.batches[: context.trace.row_count]):
        raise UnsupportedJpegError("a coefficient stream does not decode to its source")
    check_batch_decoder_end(decoder)
    return EncodedStripe(stream, decoded)
