"""The backend through which `xarray.open_dataset` reads .svdi files."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from svdcodec.base.arrays import Array
from svdcodec.format.metadata_keys import KEYS
from svdcodec.image_io.georeferencing import compute_coordinates, get_affine_transform, get_crs
from svdcodec.image_io.validity_mask import unpack_validity_mask
from svdcodec.ndarray.lazy_array import LazyArray

VARIABLE_NAME = "data"


class _SvdiBackendArray(BackendArray):
    def __init__(self, array: LazyArray) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read_basic)

    def _read_basic(self, key: tuple[Any, ...]) -> Array:
        return np.asarray(self.array[key])


def _name_dimensions(axes: str) -> list[str]:
    """A repeated letter gets a number."""
    counts = Counter[str]()
    names = []
    for letter in axes.lower():
        names.append(f"{letter}{counts[letter] or ''}")
        counts[letter] += 1
    return names


def _add_georeferencing(dataset: xarray.Dataset, metadata: dict[str, Any]) -> None:
    if {"y", "x"} <= dataset.sizes.keys():
        if coordinates := compute_coordinates(metadata, dataset.sizes["y"], dataset.sizes["x"]):
            dataset.coords["y"], dataset.coords["x"] = coordinates
        if transform := get_affine_transform(metadata):
            dataset.attrs["transform"] = tuple(transform)
        if (mask := unpack_validity_mask(metadata)) is not None:
            dataset["valid"] = ("y", "x", "c")[: mask.ndim], mask
    if crs := get_crs(metadata):
        dataset.attrs["crs"] = crs


class SvdiBackend(BackendEntrypoint):
    description = "Open .svdi images and arrays lazily"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "mask_and_scale")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return isinstance(filename_or_obj, str | os.PathLike) and os.fspath(filename_or_obj).lower().endswith(".svdi")

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: str | Iterable[str] | None = None, mask_and_scale: bool = True
    ) -> xarray.Dataset:
        """With `mask_and_scale`, nodata reads as NaN, as in xarray's other backends."""
        array = LazyArray(filename_or_obj, palette_indices=True)
        dimensions = _name_dimensions(array.axes)
        attributes = {key: value for key, value in array.metadata.items() if key not in KEYS}
        if array.nodata is not None:
            attributes["_FillValue"] = array.dtype.type(array.nodata)
        encoding = {"preferred_chunks": dict(zip(dimensions, array.chunks, strict=True))}
        variable = xarray.Variable(
            dimensions, indexing.LazilyIndexedArray(_SvdiBackendArray(array)), attributes, encoding
        )
        dataset = xarray.Dataset({VARIABLE_NAME: variable})
        _add_georeferencing(dataset, array.metadata)
        dataset = xarray.decode_cf(
            dataset,
            mask_and_scale=mask_and_scale,
            decode_times=False,
            decode_timedelta=False,
            drop_variables=drop_variables,
        )
        dataset.set_close(array.close)
        return dataset
