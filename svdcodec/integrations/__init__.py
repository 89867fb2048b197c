"""Adapters for Pillow, Zarr, numcodecs and xarray."""
