"""Small spheres, and layers on them."""

import functools

import numpy as np

import pdelang


def fibonacci(count):
    index = np.arange(count) + 0.5
    z, around = 1 - 2 * index / count, np.pi * (1 + 5**0.5) * index
    return np.stack([np.sqrt(1 - z * z) * np.cos(around), np.sqrt(1 - z * z) * np.sin(around), z], axis=1)


# A space's arguments, and the array `p` that they may name. No count of vertices but 192 divides into packs.
SAMPLINGS = {
    "nested": ("healpix = 4", None),
    "ring": ("healpix = 4, order = ring", None),
    "partial": ("healpix = 8, pixels = p", np.random.default_rng(0).permutation(np.r_[0:200, 256:332])),
    "equiangular": ("equiangular = [8, 11]", None),
    "points": ("points = p", fibonacci(301)),
}


@functools.cache
def _spec(arguments, body):
    body = body.replace(";", "\n")
    return pdelang.loads(f"group SO(3)\nlayer L(channels, p) {{\nspace S2({arguments})\n{body}\n}}")


def build(body, sampling="nested", channels=3, laplacian="cotan", p=None):
    """`sampling` is a name from SAMPLINGS, or the arguments themselves."""
    arguments, array = SAMPLINGS.get(sampling, (sampling, p))
    return _spec(f"{arguments}, laplacian = {laplacian}", body).L(channels, array)


def space(sampling, laplacian="cotan", p=None):
    return build("mix(1)", sampling, 1, laplacian, p).space
