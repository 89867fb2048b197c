"""What all kernels build on: compilation and caching, SIMD vectors and matrix products."""
