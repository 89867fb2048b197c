"""The first row of each context in the model's logits. spec/patches.md gives the index within each."""

from itertools import accumulate

from svdcodec.entropy.context_mixing import ADAPTIVE_ROW_COUNT
from svdcodec.format.model import BASIS_COUNT, DC_ONLY, SIZE_COUNT, SYMMETRY_COUNT
from svdcodec.layouts.patches.syntax.tile import INDEX_COUNT

COMPONENT_GROUP_COUNT = 3
"""The first component, the second, and all others."""
COMPONENT_CLASS_COUNT = 2
ACTIVITY_COUNT = 32
COARSE_ACTIVITY_COUNT = 8
LOG_BUCKET_COUNT = 24
GRADIENT_BUCKET_COUNT = 7
COUNT_TOKEN_COUNT = 28
QUADRANT_COUNT = 4
NEIGHBOR_COUNT = 3
"""Above, left, and in the previous component."""
TRANSFORM_CONTEXTS_PER_SIZE = DC_ONLY + 1
TRANSFORM_CONTEXT_COUNT = SIZE_COUNT * TRANSFORM_CONTEXTS_PER_SIZE
"""A patch's transform context is 257 × size index + transform type."""

ADAPTIVE_NODE = 0
ADAPTIVE_SYMMETRY = 9
ADAPTIVE_BASIS = 18
ADAPTIVE_DC = 27
ADAPTIVE_PARAMETER = 36
ADAPTIVE_HAS_PARAMETERS = 39
ADAPTIVE_GAIN = 40
ADAPTIVE_ROTATION_COUNT = 41
ADAPTIVE_ROTATION_FIELD = 42

_ROW_COUNTS = {
    "node above": SIZE_COUNT * ACTIVITY_COUNT,
    "node left": SIZE_COUNT * ACTIVITY_COUNT,
    "node sizes": SIZE_COUNT**3 * QUADRANT_COUNT,
    "node previous component": COMPONENT_GROUP_COUNT * SIZE_COUNT**2 * ACTIVITY_COUNT,
    "node dc error": SIZE_COUNT * LOG_BUCKET_COUNT,
    "node neighbor activity": COMPONENT_CLASS_COUNT * SIZE_COUNT * ACTIVITY_COUNT,
    "symmetry neighbors": SIZE_COUNT * NEIGHBOR_COUNT * TRANSFORM_CONTEXT_COUNT,
    "symmetry count": SIZE_COUNT * COUNT_TOKEN_COUNT,
    "symmetry gradient": SIZE_COUNT * GRADIENT_BUCKET_COUNT**2,
    "basis neighbors": SIZE_COUNT * NEIGHBOR_COUNT * TRANSFORM_CONTEXT_COUNT,
    "basis count": COMPONENT_CLASS_COUNT * SIZE_COUNT * COUNT_TOKEN_COUNT,
    "basis gradient": SIZE_COUNT * GRADIENT_BUCKET_COUNT**2,
    "basis activity": SIZE_COUNT * SYMMETRY_COUNT * COARSE_ACTIVITY_COUNT,
    "dc error": SIZE_COUNT * LOG_BUCKET_COUNT,
    "dc count": SIZE_COUNT * COUNT_TOKEN_COUNT,
    "dc previous component": COMPONENT_GROUP_COUNT * LOG_BUCKET_COUNT,
    "dc difference": SIZE_COUNT * LOG_BUCKET_COUNT,
    "dc basis": SIZE_COUNT * (BASIS_COUNT + 1),
    "dc activity": SIZE_COUNT * ACTIVITY_COUNT,
    "parameter neighbors": COMPONENT_CLASS_COUNT * NEIGHBOR_COUNT * INDEX_COUNT,
    "parameter activity": ACTIVITY_COUNT,
    "previous gain": INDEX_COUNT,
    "rotation field": 3,
    "rotation count": 1,
}
(
    NODE_ABOVE,
    NODE_LEFT,
    NODE_SIZES,
    NODE_PREVIOUS_COMPONENT,
    NODE_DC_ERROR,
    NODE_NEIGHBOR_ACTIVITY,
    SYMMETRY_NEIGHBORS,
    SYMMETRY_COUNT_TOKEN,
    SYMMETRY_GRADIENT,
    BASIS_NEIGHBORS,
    BASIS_COUNT_TOKEN,
    BASIS_GRADIENT,
    BASIS_ACTIVITY,
    DC_ERROR,
    DC_COUNT_TOKEN,
    DC_PREVIOUS_COMPONENT,
    DC_DIFFERENCE,
    DC_BASIS,
    DC_ACTIVITY,
    PARAMETER_NEIGHBORS,
    PARAMETER_ACTIVITY,
    PREVIOUS_GAIN,
    ROTATION_FIELD,
    ROTATION_COUNT,
    TOTAL_ROW_COUNT,
) = accumulate(_ROW_COUNTS.values(), initial=ADAPTIVE_ROW_COUNT)
