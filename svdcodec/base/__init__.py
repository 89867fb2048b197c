"""Arrays, rasters, options and threads. Imports neither numba nor Pillow."""
