"""N-dimensional arrays, frame sequences and Zarr chunks."""
