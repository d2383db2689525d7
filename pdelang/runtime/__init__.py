"""Compiles, loads and runs kernels as differentiable torch operations."""
