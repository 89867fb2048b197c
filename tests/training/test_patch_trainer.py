"""The patch layout's trainer makes a model that works, and the built-in model is small."""

import numpy as np
from PIL import Image
from support.images import compute_psnr, make_photo

from svdcodec.analysis.tuning import TUNE_PARAMS
from svdcodec.format.model import LATEST_MODEL, get_model_path, load_model, read_model, write_model
from svdcodec.training.patches.constants import build_constant_arrays
from svdcodec.training.patches.evaluation import create_photo_context, round_trip_photo
from svdcodec.training.patches.trainer import Trainer


def describe_file(path):
    with np.load(path) as file:
        return {name: (array.shape, array.dtype) for name, array in file.items()}


def measure_model(model):
    pixels = make_photo(128, 128)
    size, decoded = round_trip_photo(create_photo_context(pixels, model, TUNE_PARAMS["psnr"]), 30, model)
    return size, compute_psnr(pixels, decoded)


def test_three_iterations_give_a_model_that_codes_a_photo(tmp_path):
    trainer = Trainer([Image.fromarray(make_photo(side, side)) for side in (384, 256)], 3, classifier_step_count=25)
    for _ in range(3):
        trainer.run_iteration()
    path = tmp_path / "model.npz"
    write_model(trainer.build_model(), path)
    assert describe_file(path) == describe_file(get_model_path(LATEST_MODEL))
    size, psnr = measure_model(read_model(path))
    built_in_size, built_in_psnr = measure_model(load_model())
    assert built_in_size != size < 1.3 * built_in_size
    assert psnr > built_in_psnr - 0.5


def test_designed_arrays_equal_the_built_in_ones():
    for name, array in build_constant_arrays().items():
        np.testing.assert_array_equal(array, load_model().arrays[name], name)


def test_built_in_model_is_integers_in_under_4_mb():
    assert all(np.issubdtype(array.dtype, np.integer) for array in load_model().arrays.values())
    assert get_model_path(LATEST_MODEL).stat().st_size < 4_000_000
