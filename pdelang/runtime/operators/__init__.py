"""Launchers: each allocates a primitive's results and calls its generated kernels."""
