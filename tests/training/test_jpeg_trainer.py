"""The trainer of the JPEG coefficient model."""

import numpy as np
from PIL import Image
from support.images import make_photo

from svdcodec.entropy.network_training import measure_code_length
from svdcodec.layouts.jpeg.model import DC_NETWORK, MODEL_PATH
from svdcodec.layouts.jpeg.tuning import merge_examples
from svdcodec.training.jpeg import collect_examples, main, train_network


def test_trainer_writes_a_model_of_the_built_in_shape(tmp_path):
    Image.fromarray(make_photo(128, 128)).save(tmp_path / "a.png")
    main([str(tmp_path), str(tmp_path / "model.npz"), "--rounds", "12", "--epochs", "1"])
    with np.load(tmp_path / "model.npz") as trained, np.load(MODEL_PATH) as built_in:
        np.testing.assert_array_equal(trained["widths"], built_in["widths"])
        assert trained["weights"].shape == built_in["weights"].shape


def test_training_shortens_the_code(tmp_path):
    Image.fromarray(make_photo(256, 256)).save(tmp_path / "a.png")
    random = np.random.default_rng(0)
    examples = list(merge_examples(collect_examples([tmp_path / "a.png"], 6, random), random))[DC_NETWORK]
    untrained, trained = (train_network(DC_NETWORK, examples, epoch_count, random) for epoch_count in (0, 100))
    assert measure_code_length(trained, examples) < 0.97 * measure_code_length(untrained, examples)
