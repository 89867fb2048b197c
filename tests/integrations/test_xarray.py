"""The xarray backend. These tests need the package installed, for its entry point."""

import numpy as np
import xarray
from support.volumes import make_volume

from svdcodec import encode


def test_open_dataset_names_the_dimensions_and_masks_nodata(tmp_path):
    original = make_volume((3, 4, 10, 12), "i2")
    original[0, 0, 0] = -9
    data = encode(original, axes="TZYX", nodata=-9, chunks=(1, 4, 10, 12), metadata={"units": "K"})
    (tmp_path / "a.svdi").write_bytes(data)
    with xarray.open_dataset(tmp_path / "a.svdi", chunks={}) as dataset:
        variable = dataset["data"]
        assert (variable.dims, variable.attrs, variable.chunks[0]) == (("t", "z", "y", "x"), {"units": "K"}, (1, 1, 1))
        np.testing.assert_array_equal(variable, np.where(original == -9, np.nan, original))
    with xarray.open_dataset(tmp_path / "a.svdi", mask_and_scale=False) as dataset:
        np.testing.assert_array_equal(dataset["data"].isel(t=0, z=[3, 0]), original[0, [3, 0]], strict=True)


def test_a_georeferenced_file_has_pixel_centre_coordinates(tmp_path):
    georeferencing = {
        "geo_scale": (30.0, 30.0, 0.0),
        "geo_tiepoints": (0.0, 0.0, 0.0, 500_000.0, 4_000_000.0, 0.0),
        "geo_keys": (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633),
    }
    (tmp_path / "a.svdi").write_bytes(encode(make_volume((2, 3)), metadata=georeferencing))
    with xarray.open_dataset(tmp_path / "a.svdi") as dataset:
        assert dataset.x.to_numpy().tolist() == [500_015, 500_045, 500_075]
        assert dataset.y.to_numpy().tolist() == [3_999_985, 3_999_955]
        assert dataset.attrs["crs"] == "EPSG:32633"
