"""A compiler from equivariant PDE layers to CUDA and CPU kernels for PyTorch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from pdelang.errors import BackendError, EquivarianceError, Error, InputError, SpecError
from pdelang.spec import Spec, builtin, load, loads

if TYPE_CHECKING:
    from pdelang.nn import Layer
    from pdelang.nn.equivariance import equivariance_error
    from pdelang.nn.semirings import parameter_groups
    from pdelang.runtime.backends import backend

__all__ = [
    "BackendError",
    "EquivarianceError",
    "Error",
    "InputError",
    "Layer",
    "Spec",
    "SpecError",
    "backend",
    "builtin",
    "equivariance_error",
    "load",
    "loads",
    "parameter_groups",
]

# These import torch, which checking a spec does not need.
_LAZY = {
    "Layer": "pdelang.nn",
    "parameter_groups": "pdelang.nn.semirings",
    "backend": "pdelang.runtime.backends",
    "equivariance_error": "pdelang.nn.equivariance",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
