"""The trainer of the tensor layout's initial model."""

import numpy as np
from support.images import make_photo

from svdcodec.layouts.tensor.coding.driver import MODEL_PATH
from svdcodec.training.tensor_model import train_model


def test_trainer_makes_the_arrays_of_the_model_file():
    arrays = train_model([make_photo(256, 256)], block_count=3, epoch_count=2)
    with np.load(MODEL_PATH) as archive:
        expected = {name: (array.shape, array.dtype) for name, array in archive.items()}
    assert {name: (array.shape, array.dtype) for name, array in arrays.items()} == expected
    assert all(np.isfinite(array).all() and array.any(-1).all() for array in arrays.values())
