"""Refuses tensors that a layer's kernels would misread."""

from __future__ import annotations

import torch
from torch import Tensor

from pdelang.errors import InputError
from pdelang.ir import LARGEST_EXTENT, Program
from pdelang.nn.point import as_rows
from pdelang.runtime.operators.base import KERNEL_DTYPES

# Layers compute these in float32.
NARROW_DTYPES = (torch.float16, torch.bfloat16)


def checked_input(program: Program, u: Tensor) -> Tensor:
    """The input, in float32 if it is narrower."""
    if not isinstance(u, Tensor):
        raise InputError(f"{program.name} expected a torch.Tensor, got {type(u).__name__}.")
    if u.is_nested or u.layout != torch.strided:
        raise InputError(f"{program.name} expected a dense tensor, got a sparse or nested one.")
    layout = program.layout
    if not layout.dimensions:
        return widened(program.name, as_rows(program, u))
    rank = 2 + len(layout.fibre_axes) + layout.dimensions
    if u.dim() != rank:
        raise _misfit(program, u, f"{rank} axes", u.dim())
    if u.shape[1] != program.channels:
        raise _misfit(program, u, f"{program.channels} channels", u.shape[1])
    for axis, (noun, length) in enumerate(layout.fibre_axes, 2):
        if u.shape[axis] != length:
            raise _misfit(program, u, f"{length} {noun}", u.shape[axis])
    if layout.pixels and u.shape[2] != layout.pixels:
        raise _misfit(program, u, f"the {layout.pixels} pixels of {layout.sampling}", u.shape[2])
    for extent in u.shape[-layout.dimensions :]:
        if extent < 1 or (not torch.compiler.is_compiling() and extent > LARGEST_EXTENT):
            raise _misfit(program, u, f"1 to {LARGEST_EXTENT} samples along each spatial axis", extent)
    return widened(program.name, u)


def widened(layer: str, u: Tensor) -> Tensor:
    if u.dtype in KERNEL_DTYPES:
        return u
    if u.dtype in NARROW_DTYPES:
        return u.float()
    raise InputError(f"{layer} expected float16, bfloat16, float32 or float64, got {u.dtype}.")


def narrowed(result: Tensor, u: Tensor) -> Tensor:
    """The result in the dtype of the narrow input `u`, unless autocast chooses the dtypes."""
    device = u.device.type
    return result if device != "meta" and torch.is_autocast_enabled(device) else result.to(u.dtype)


def checked_parameter(name: str, parameter: Tensor, shape: tuple[int, ...], u: Tensor) -> Tensor:
    """The parameter, in float32 if it is narrower."""
    if parameter.dtype != u.dtype:
        if parameter.dtype not in NARROW_DTYPES or u.dtype != torch.float32:
            raise InputError(f"Expected an input of {parameter.dtype}, the dtype of {name}, got {u.dtype}.")
        parameter = parameter.float()
    if parameter.device != u.device:
        raise InputError(f"Expected an input on {parameter.device}, the device of {name}, got {u.device}.")
    if parameter.shape != shape:
        raise InputError(f"Expected {name} to have the shape {list(shape)}, got {list(parameter.shape)}.")
    return parameter


def _misfit(program: Program, u: Tensor, expected: str, actual: int) -> InputError:
    layout = program.layout
    fibres = map(str, layout.fibre_shape)
    axes = ["batch", str(program.channels), *fibres, *["depth", "height", "width"][-layout.dimensions :]]
    if layout.pixels:
        axes[-1] = str(layout.pixels)
    return InputError(
        f"{program.name} expected {expected}, got {actual}: "
        f"its input is [{', '.join(axes)}], and this tensor is {list(u.shape)}."
    )
