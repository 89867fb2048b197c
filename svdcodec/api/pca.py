"""`principal_components`: the SVD of an image's colours or bands."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.decoder.image import decode_raster
from svdcodec.format.container import FileSource, open_svdi
lazy from svdcodec.api.inputs import ImageInput, prepare_input


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """The SVD of the mean-centred matrix that has a row for each valid pixel and a column for each band."""

    mean: Array
    axes: Array
    """Vᵀ: one principal axis in each row."""
    sigma: Array
    scores: Array
    """UΣ, with a row for each valid pixel, in raster order."""
    valid: Array
    """[row, column]: the pixels that have a row. The others are transparent, or invalid in some band."""

    @property
    def shares(self) -> Array:
        """Each axis's fraction of the variance."""
        relative_variances = (self.sigma / (self.sigma[0] or 1)) ** 2
        return relative_variances / (relative_variances.sum() or 1)

    @property
    def whitened(self) -> Array:
        """The scores with a sample variance of 1: U √(n - 1). An axis without variance has zeros."""
        has_variance = self.sigma > self.sigma[0] * np.finfo(float).eps * max(self.scores.shape)
        scales = np.divide((len(self.scores) - 1) ** 0.5, self.sigma, np.zeros_like(self.sigma), where=has_variance)
        return self.scores * scales


def principal_components(
    image: ImageInput | FileSource, *, channel_axis: int = -1, nodata: float | None = None
) -> PrincipalComponents:
    """Analyse an array, a Pillow image or an .svdi file. Alpha is not a band."""
    if not isinstance(image, Image.Image | Raster) and not hasattr(image, "__array__"):
        with open_svdi(image) as file:
            image = decode_raster(file)
    raster = expand_raster(prepare_input(image, channel_axis, nodata).raster)  # type: ignore[arg-type]
    samples = np.atleast_3d(raster.samples)
    bands = samples[..., : raster.channels - raster.alpha]
    is_valid = np.isfinite(bands).all(2)
    if raster.alpha:
        is_valid &= samples[..., -1] != 0
    if (nodata_sample := cast_to_sample(raster.nodata, samples.dtype)) is not None:
        is_valid &= (bands != nodata_sample).all(2)
    if not is_valid.any():
        raise ValueError("the image has no pixel that is visible and valid in every band")
    a = bands[is_valid].astype(float)
    mean = a.mean(0)
    a -= mean
    # A and its triangular factor have the same Σ and V.
    _, sigma, vt = np.linalg.svd(np.linalg.qr(a, "r"), full_matrices=False)
    vt *= np.sign(np.take_along_axis(vt, np.abs(vt).argmax(1)[:, None], 1))
    return PrincipalComponents(mean, vt, sigma, a @ vt.T, is_valid)
