"""From IR primitives to C++ and CUDA source."""
