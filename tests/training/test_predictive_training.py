"""The trainer of the predictive method."""

import numpy as np
from PIL import Image
from support.predictive_tiles import make_textured_tile

from svdcodec.layouts.exact.predictive.model import MODEL_PATH
from svdcodec.training.predictive import train_model


def test_trained_arrays_have_the_layout_of_the_built_in_model(tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(make_textured_tile((48, 64, 3))).save(path)
    arrays = train_model([path] * 24, step_count=5)
    with np.load(MODEL_PATH) as model:
        expected = {name: (array.shape, array.dtype) for name, array in model.items()}
    assert {name: (array.shape, array.dtype) for name, array in arrays.items()} == expected
    assert all(array.any() for array in arrays.values())
