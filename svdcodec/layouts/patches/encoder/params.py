"""The encoder's parameters. No file records them."""

from dataclasses import dataclass
from typing import NamedTuple

from svdcodec.analysis.tuning import TuneParams
from svdcodec.format.model import Model


class Effort(NamedTuple):
    """The width of the partition search. A margin is a fraction of the best partition's cost."""

    dct_prune_margin: float
    """A node that loses by more than this with the plain DCT is dropped."""
    stage1_count: int
    """The transform types that each remaining node evaluates. With 0, it takes the classifier's first, without CfL."""
    stage2_count: int
    """The total that a node evaluates if it loses stage 1 by less than `stage1_margin`."""
    stage1_margin: float
    trellis_count: int
    """The best of those, which a node that is still close evaluates with the trellis."""
    trellis_pass_count: int
    """The trellis passes over the chosen rows. Each takes its contexts from the pass before."""


EFFORTS = (
    Effort(0, 0, 1, 0, 0, 1),
    Effort(0.03, 1, 3, 0.01, 0, 1),
    Effort(0.06, 1, 4, 0.02, 0, 1),
    Effort(0.06, 1, 8, 0.02, 0, 1),
    Effort(0.06, 1, 7, 0.02, 2, 1),
    Effort(0.07, 2, 10, 0.03, 2, 2),
    Effort(0.1, 2, 16, 0.04, 4, 2),
    Effort(0.15, 4, 32, 0.05, 6, 2),
    Effort(0.2, 6, 64, 0.06, 12, 3),
    Effort(0.2, 8, 128, 0.08, 24, 3),
)


class CodingTools(NamedTuple):
    """The tools that the encoder may use. Ablations and training turn some off."""

    trained_bases: bool = True
    """Without them, every patch uses basis 0, the plain DCT."""
    rotations: bool = True
    gains: bool = True
    chroma_from_luma: bool = True


ALL_TOOLS = CodingTools()


@dataclass(frozen=True, slots=True)
class EncoderParams:
    model: Model
    tune: TuneParams
    effort: Effort
    quant_step: float
    tools: CodingTools = ALL_TOOLS
