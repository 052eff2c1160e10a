"""SIMD vector types for Numba, loops over them, and the compilation and caching of kernels."""
