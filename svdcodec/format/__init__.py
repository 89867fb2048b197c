"""The bytes of a file, apart from the coded pixels. Nothing here loads numba."""
