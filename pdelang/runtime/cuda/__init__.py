"""Compiles CUDA source and launches its kernels. Only `module` imports torch."""
