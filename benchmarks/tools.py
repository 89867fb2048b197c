"""What each coding tool is worth: how much files grow, at equal PSNR, without it. Nothing is retrained."""

from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from harness import Paths, load_images, run_benchmark

from svdcodec.analysis.tuning import TUNE_PARAMS, TuneParams, convert_quality_to_step
from svdcodec.base.arrays import Array
from svdcodec.bench.curves import Curve, compute_size_ratio
from svdcodec.bench.metrics import compute_psnr
from svdcodec.format.model import Model, load_model
from svdcodec.layouts.patches.encoder.params import ALL_TOOLS, CodingTools
from svdcodec.training.patches.constants import make_dct_basis
from svdcodec.training.patches.evaluation import create_photo_context, round_trip_photo

QUALITIES = (15, 45, 75, 92)


class Configuration(NamedTuple):
    tools: CodingTools = ALL_TOOLS
    has_band_svd: bool = True
    """Without it, the band transform is a DCT."""
    model: Model = load_model()
    tune: TuneParams = TUNE_PARAMS["psnr"]


def build_unlapped_model() -> Model:
    arrays = load_model().arrays
    postfilter_taps = np.zeros_like(arrays["postfilter_taps"])
    unit_norms = np.full_like(arrays["dct_norms"], 1 << 16)
    return Model(arrays | {"postfilter_taps": postfilter_taps, "dct_norms": unit_norms})


ABLATIONS = {
    "every SVD, leaving the plain DCT": Configuration(
        CodingTools(trained_bases=False, rotations=False, gains=False, chroma_from_luma=False), has_band_svd=False
    ),
    "the trained bases": Configuration(CodingTools(trained_bases=False)),
    "the trained bases and the rotations": Configuration(CodingTools(trained_bases=False, rotations=False)),
    "the rotations": Configuration(CodingTools(rotations=False)),
    "the gains on Σ": Configuration(CodingTools(gains=False)),
    "the colour SVD": Configuration(has_band_svd=False),
    "chroma from luma": Configuration(CodingTools(chroma_from_luma=False)),
    "the colour SVD and chroma from luma": Configuration(CodingTools(chroma_from_luma=False), has_band_svd=False),
    "the lapped transform": Configuration(model=build_unlapped_model()),
    "restoration": Configuration(tune=replace(TUNE_PARAMS["psnr"], restored_component_count=0)),
}


def measure_curve(pixels: Array, configuration: Configuration) -> Curve:
    context = create_photo_context(pixels, configuration.model, configuration.tune)
    if not configuration.has_band_svd:
        context.statistics.vt = make_dct_basis(pixels.shape[2])
    curve = []
    for quality in QUALITIES:
        quant_step = convert_quality_to_step(quality, "psnr")
        size, decoded = round_trip_photo(context, quant_step, configuration.model, configuration.tools)
        curve.append((size, compute_psnr(pixels, decoded)))
    return curve


def measure_ablations(paths: Paths) -> None:
    """Growth in size without each tool."""
    photos = [image.samples for image in load_images(paths)]
    reference_curves = [measure_curve(pixels, Configuration()) for pixels in photos]
    for name, configuration in ABLATIONS.items():
        ratios = [
            compute_size_ratio(measure_curve(pixels, configuration), reference_curve, (-np.inf, np.inf))
            for pixels, reference_curve in zip(photos, reference_curves, strict=True)
        ]
        print(f"{name:48} {geometric_mean(filter(None, ratios)) - 1:+.1%}", flush=True)


if __name__ == "__main__":
    run_benchmark(worth=measure_ablations)
