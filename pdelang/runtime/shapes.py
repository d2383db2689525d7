"""The last check before a kernel is handed a pointer.

A layer checks its own input, but a hook, a resampled field or an exported graph can bring any shape here.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.codegen.render import Generated
from pdelang.errors import InputError
from pdelang.ir import (
    LARGEST_EXTENT,
    Bank,
    Correlation,
    Evolve,
    Flow,
    Mix,
    Pointwise,
    Product,
    Project,
    Rescale,
)
from pdelang.runtime.graph_shapes import check_graph_shapes


def check_shapes(primitive: Generated, inputs: Sequence[Tensor]) -> None:
    """`inputs` are the primitive's fields and then its parameters."""
    u = inputs[0]
    # Not a match statement, which torch 2.10 cannot compile.
    if isinstance(primitive, Product | Correlation):
        _check_weighted(primitive, inputs)
    elif u.dim() < 3 and isinstance(primitive, Evolve | Flow | Pointwise | Project | Mix):
        raise _misfit(primitive, "at least 3 axes", u)
    elif isinstance(primitive, Evolve | Flow | Pointwise | Project):
        _check_fields(primitive, inputs)
    elif isinstance(primitive, Mix):
        if u.shape[1] != primitive.in_channels:
            raise _misfit(primitive, f"{primitive.in_channels} channels", u)
    elif isinstance(primitive, Bank):
        _check_bank(primitive, u, inputs[1])
    elif isinstance(primitive, Rescale):
        _check_rescaling(primitive, u, inputs[1])
    else:
        check_graph_shapes(primitive, inputs)


def _check_fields(primitive: Evolve | Flow | Pointwise | Project, inputs: Sequence[Tensor]) -> None:
    u, fields = inputs[0], primitive.fields if isinstance(primitive, Pointwise | Flow) else 1
    for parameter in inputs[fields:]:
        if parameter.shape[0] != u.shape[1]:
            raise _misfit(primitive, f"{parameter.shape[0]} channels", u)
    for field in inputs[1:fields]:
        if field.shape != u.shape or field.dtype != u.dtype or field.device != u.device:
            raise _misfit(primitive, f"each field to be {list(u.shape)}, {u.dtype}, like the first", field)
    if not isinstance(primitive, Pointwise):
        _check_layout(primitive, u, may_be_empty=True)


def _check_layout(primitive: Evolve | Flow | Project | Correlation, u: Tensor, may_be_empty: bool) -> None:
    fibres, dimensions = primitive.layout.fibre_shape, primitive.layout.dimensions
    if (
        u.shape[2:-dimensions] != fibres
        or u.dim() < 2 + dimensions
        or (not may_be_empty and 0 in u.shape[-dimensions:])
    ):
        raise _misfit(primitive, f"the fibres {list(fibres)} and {dimensions} spatial axes", u)


def _check_weighted(primitive: Product | Correlation, inputs: Sequence[Tensor]) -> None:
    u = inputs[0]
    shapes: list[tuple[int, ...]]
    if isinstance(primitive, Product):
        channels, shapes = primitive.terms, [(primitive.out_channels, primitive.terms)]
        if u.dim() != 2 if primitive.features_last else u.dim() < 3:
            raise _misfit(primitive, "2 axes" if primitive.features_last else "at least 3 axes", u)
    else:
        channels = primitive.in_channels
        shapes = [primitive.table_shape, primitive.table_shape[:1]][: 1 + primitive.bias]
        _check_layout(primitive, u, may_be_empty=False)
    if u.shape[1] != channels:
        raise _misfit(primitive, f"{primitive.in_channels} channels", u)
    for parameter, shape in zip(inputs[1:], shapes, strict=True):
        if parameter.shape != shape:
            raise _misfit(primitive, f"a parameter of {list(shape)}", parameter)


def _check_bank(step: Bank, u: Tensor, kernels: Tensor) -> None:
    shape = step.out_channels, step.kernels, step.in_channels, *step.extents
    if kernels.shape != shape:
        raise _misfit(step, f"kernels of {list(shape)}", kernels)
    if u.dim() != len(shape) - 1 or u.shape[1] != step.in_channels:
        raise _misfit(step, f"{step.in_channels} channels and {len(step.extents)} spatial axes", u)
    for padded, extent in zip(u.shape[2:], step.extents, strict=True):
        if padded < extent:
            raise _misfit(step, f"at least {list(step.extents)} samples", u)


def _check_rescaling(step: Rescale, u: Tensor, size: Tensor) -> None:
    if u.dim() < step.dimensions + 2 or size.dim() != step.dimensions + 1:
        raise _misfit(step, f"{step.dimensions} spatial axes", u)
    if torch.compiler.is_compiling():
        return
    for old, new in zip(u.shape[-step.dimensions :], size.shape[1:], strict=True):
        fits = 0 < min(old, new) <= max(old, new) <= LARGEST_EXTENT
        if not fits or (step.factor and new != -(-old // step.factor)):
            raise _misfit(step, f"a field that gives the size {list(size.shape[1:])}", u)


def _misfit(primitive: Generated, expected: str, actual: Tensor) -> InputError:
    return InputError(f"{primitive.origin}: expected {expected}, got {list(actual.shape)}, {actual.dtype}.")
