"""The planes of the last three channels of a tile, and the calls of the kernel that fill them."""

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.entropy.batch_coder import BatchCoder, create_batch_encoder
from svdcodec.entropy.candidate_coder import CANDIDATE_COUNT
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.entropy.network import Network, create_network
from svdcodec.entropy.network_training import Examples, create_examples
from svdcodec.layouts.exact.predictive.channel_kernel import (
    FEATURE_COUNT,
    TERM_COUNT,
    Channel,
    code_channel,
    create_scratch,
)
from svdcodec.layouts.exact.predictive.syntax import WEIGHT_ONE, ChannelModel, get_anchor_indices
from svdcodec.layouts.exact.predictive.taps import ERRORS, RANK_COUNT, TAPS_BY_RANK, Taps
from svdcodec.layouts.exact.predictive.wavefront import create_wavefront, get_tap_offset, view_strips

_NO_EXAMPLES = create_examples(0, FEATURE_COUNT, TERM_COUNT)
_NO_NETWORK = create_network([np.zeros((FEATURE_COUNT + 1, 2), np.int16)])


def _expand_weights(stored_weights: Array, rank: int) -> Array:
    """Insert each plane's first weight, so that the channel's own weights sum to 1 and each other plane's to 0."""
    anchor_indices = get_anchor_indices(rank)
    weights = np.zeros(len(anchor_indices))
    weights[anchor_indices != np.arange(len(weights))] = stored_weights
    weights -= np.bincount(anchor_indices, weights, len(weights))
    weights[0] += WEIGHT_ONE
    return (weights / WEIGHT_ONE).astype(np.float32)


class TilePlanes:
    def __init__(self, height: int, width: int, channel_count: int, max_error: int) -> None:
        self.wavefront = create_wavefront(height, width)
        self.max_error = max_error
        self._slot_count = min(channel_count, RANK_COUNT)
        self._planes = allocate_aligned(2 * self._slot_count * self.wavefront.plane_size)
        self._planes[:] = 0
        self._coded_count = 0

    @property
    def rank(self) -> int:
        """The rank of the next channel."""
        return min(self._coded_count, RANK_COUNT - 1)

    def load_source(self, indices: Array) -> None:
        """Set the next channel's [row, column] samples. An encoder must call this before each pass."""
        padding = -len(indices) % LANE_COUNT
        strips = self._view_samples()
        strips[...] = np.pad(indices, ((0, padding), (0, 0))).reshape(strips.shape)

    def collect_examples(self, max_index: int, weights: Array, period: int) -> Examples:
        """Run the next channel without coding it, and return the batch of each `period`-th step."""
        examples = create_examples(-(-self.wavefront.step_count // period), FEATURE_COUNT, TERM_COUNT)
        self._run_kernel(
            create_batch_encoder(0), self._create_channel(max_index, weights, True), _NO_NETWORK, examples, period
        )
        return examples

    def code_channel(self, coder: BatchCoder, max_index: int, model: ChannelModel) -> None:
        network = create_network(model.create_layers(self.rank), candidate_count=CANDIDATE_COUNT * model.has_candidates)
        self._run_kernel(
            coder, self._create_channel(max_index, model.weights, model.has_candidates), network, _NO_EXAMPLES, 0
        )

    def get_indices(self) -> Array:
        """Return the [row, column] samples of the channel that was just run."""
        strips = self._view_samples().astype(np.uint16, order="C")
        return strips.reshape(-1, self.wavefront.width)[: self.wavefront.height]

    def finish_channel(self) -> None:
        self._coded_count += 1

    def _view_samples(self) -> Array:
        return view_strips(self.wavefront, self._planes[self._get_plane_starts()[0] :])

    def _get_plane_starts(self) -> Array:
        """Return where each plane of a tap starts. The channels take turns in the slots, so nothing is copied."""
        slots = (self._coded_count - np.arange(RANK_COUNT)) % self._slot_count
        return np.concatenate([slots, slots + self._slot_count]) * self.wavefront.plane_size

    def _create_channel(self, max_index: int, weights: Array, has_candidates: bool) -> Channel:
        starts = self._get_plane_starts()
        offsets = (
            starts[taps[..., 0]] + get_tap_offset(taps[..., 1], taps[..., 2]) for taps in TAPS_BY_RANK[self.rank]
        )
        return Channel(
            taps=Taps(*offsets),
            weights=_expand_weights(weights, self.rank),
            sample_start=int(starts[0]),
            error_start=int(starts[ERRORS]),
            maximum=float(max_index),
            quant_step=float(2 * self.max_error + 1),
            has_candidates=has_candidates,
        )

    def _run_kernel(
        self, coder: BatchCoder, channel: Channel, network: Network, examples: Examples, period: int
    ) -> None:
        code_channel(coder, self.wavefront, channel, network, self._planes, create_scratch(network), examples, period)
