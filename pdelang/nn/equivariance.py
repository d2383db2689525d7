"""Measures how far a model is from commuting with its group."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pdelang.errors import InputError
from pdelang.geometry.sphere_grid import SphereSpace
from pdelang.nn import sphere_action
from pdelang.nn.survey import Survey
from pdelang.nn.symmetries import AXES, Matrix, grid_symmetries, off_grid_maps


@dataclass(frozen=True, repr=False)
class MeasuredEquivariance:
    """Relative L² errors, by the name of the transformation. `skipped` says what could not be measured."""

    group: str
    exact_errors: Mapping[str, float]
    off_grid_errors: Mapping[str, float]
    skipped: tuple[str, ...]

    @property
    def exact(self) -> float:
        """The worst error under a symmetry of the grid, or NaN if there was none to measure."""
        return _worst(self.exact_errors)

    @property
    def off_grid(self) -> float:
        """The worst error under the other transformations."""
        return _worst(self.off_grid_errors)

    def __repr__(self) -> str:
        width = max(map(len, [*self.exact_errors, *self.off_grid_errors]), default=0)
        lines = [f"Equivariance error under {self.group}"]
        for title, errors in (("exact", self.exact_errors), ("off the grid", self.off_grid_errors)):
            lines.append(f"{title}: at worst {_worst(errors):.1e}" if errors else f"{title}: none measured")
            lines += [f"  {name:{width}}  {error:.1e}" for name, error in errors.items()]
        return "\n".join([*lines, *(f"skipped: {reason}" for reason in self.skipped)])


def equivariance_error(model: nn.Module, x: Tensor) -> MeasuredEquivariance:
    """Compares `model(g x)` with `g model(x)` for elements g of the group of the model's first layer.

    The output is a field, or `[batch, features]`, which should be invariant. The model runs in evaluation
    mode, and is left as it was. Off the grid, `x` should be smooth enough to interpolate.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"Expected the model to be a torch.nn.Module, got {type(model).__name__}.")
    _check_values("x", x)
    with _evaluating(model), torch.no_grad():
        survey = Survey(model, x)
        with survey.watching():
            y = _run(model, x)
        _check_values("the model's output", y)
        if isinstance(survey.spaces[0], SphereSpace):
            return _on_sphere(model, x, y, [one for one in survey.spaces if isinstance(one, SphereSpace)])
        trial = _Trial(model, x, y, survey)
        spaces, n = survey.spaces, len(trial.input.extents)
        exact = {name: trial.grid_symmetry(g) for name, g in grid_symmetries(spaces).items()}
        ends = [samples.space for samples in (trial.input, trial.output) if samples]
        off_grid = {name: trial.motion(g, np.zeros(n)) for name, g in off_grid_maps(spaces, ends).items()}
        pixel = trial.input.spacing[::-1]
        off_grid["shift by half a pixel"] = trial.motion(np.eye(n), pixel / 2)
        skipped = []
        for index, letter in enumerate(AXES[:n]):
            axis = -1 - index
            period = survey.period(axis)
            name = f"shift by {period} along {letter}"
            if period > max(1, x.shape[axis] // 4):
                skipped.append(f"{name}, the least that all resolutions share, is too long for this input")
            elif (error := trial.whole_shift(axis, period)) is not None:
                exact[name] = error
            else:
                shift = np.eye(n)[index] * pixel * period
                off_grid[f"{name}, in reach of the border"] = trial.motion(np.eye(n), shift)
    return MeasuredEquivariance(spaces[0].group, exact, off_grid, tuple(skipped))


def _on_sphere(model: nn.Module, x: Tensor, y: Tensor, spaces: list[SphereSpace]) -> MeasuredEquivariance:
    start = sphere_action.holding("x", x, spaces[:1])
    end = sphere_action.holding("the model's output", y, spaces[::-1]) if y.dim() > 2 else None

    def error(g: Matrix) -> float:
        expected = sphere_action.turned(end, y, g) if end else y
        return _relative_error(_run(model, sphere_action.turned(start, x, g)), expected)

    exact = {name: error(g) for name, g in sphere_action.pixel_symmetries(spaces).items()}
    if not sphere_action.is_whole(start):
        return MeasuredEquivariance(start.group, exact, {}, ("other turns move a partial sky off itself",))
    off_grid = {name: error(g) for name, g in sphere_action.generic_turns().items()}
    return MeasuredEquivariance(start.group, exact, off_grid, ())


class _Trial:
    """A model with its input and output, and the ways to compare it with a transformed run."""

    def __init__(self, model: nn.Module, x: Tensor, y: Tensor, survey: Survey) -> None:
        self._run, self.x, self.y = functools.partial(_run, model), x, y
        self.input, self.output = survey.input(), survey.output(y)

    def grid_symmetry(self, g: Matrix) -> float:
        expected = self.output.permuted(self.y, g) if self.output else self.y
        return _relative_error(self._run(self.input.permuted(self.x, g)), expected)

    def whole_shift(self, axis: int, pixels: int) -> float | None:
        """Compares the outputs that the border cannot reach, or gives None if there are none."""
        if self.output is None:
            return None
        extent = self.y.shape[axis]
        step = round(pixels * self.input.spacing[axis] / self.output.spacing[axis])
        # NaN passes through every step, so it marks whatever depends on the two ends of this axis.
        probe = self.x.clone()
        for start in (0, -pixels):
            probe.narrow(axis, start, pixels).fill_(math.nan)
        inside = self._run(probe).isfinite().movedim(axis, 0).flatten(1).all(1)
        inside[: extent // 4] = inside[extent - extent // 4 :] = False
        kept = (inside[: extent - step] & inside[step:]).nonzero()[:, 0]
        if not len(kept):
            return None
        shifted = self._run(self.x.roll(pixels, axis))
        return _relative_error(shifted.index_select(axis, kept + step), self.y.index_select(axis, kept))

    def motion(self, g: Matrix, shift: NDArray[np.float64]) -> float:
        """The error under p ↦ g p + shift, with interpolation."""
        if self.output is None or math.prod(self.output.extents) == 1:
            # Such an output has no interior, so the input fades to zero before the motion can cut it off.
            radius = self.input.radius / max(1.0, float(np.linalg.norm(g, 2)))
            distance = np.linalg.norm(self.input.positions(), axis=-1) / radius
            x = self.x * self.x.new_tensor(np.sin(np.pi / 2 * np.clip(2 - 2 * distance, 0, 1)) ** 2)
            y = self._run(x)
        else:
            x, y = self.x, self.y
        actual = self._run(self.input.moved(x, g, shift))
        if self.output is None:
            return _relative_error(actual, y)
        ends = (self.output.positions(), self.output.origins(g, shift))
        distance = np.linalg.norm(ends, axis=-1).max(0)
        interior = distance <= max(self.input.radius / 2, distance.min())
        kept = torch.as_tensor(
            np.logical_and.outer(self.output.fibres_in_range(g), interior), device=y.device
        )
        return _relative_error(actual[:, :, kept], self.output.moved(y, g, shift)[:, :, kept])


def _run(model: nn.Module, x: Tensor) -> Tensor:
    """On a copy, which the model may overwrite. Every run draws the same random numbers."""
    devices = [] if x.device.type in ("cpu", "meta") else [x.device]
    with torch.random.fork_rng(devices, device_type=x.device.type if devices else "cuda"):
        y: Tensor = model(x.clone())
    return y


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


def _check_values(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        actual = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise InputError(f"Expected {name} to be a floating-point tensor, got {actual}.")
    if tensor.numel() == 0:
        raise InputError(f"Expected {name} to hold values, got the shape {list(tensor.shape)}.")
    if not tensor.isfinite().all():
        raise InputError(f"Expected {name} to be finite, got NaN or infinity.")


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.cpu().double(), expected.cpu().double()
    difference = (actual - expected).norm()
    return float(difference / expected.norm()) if difference != 0 else 0.0


def _worst(errors: Mapping[str, float]) -> float:
    return float(np.max(list(errors.values()))) if errors else math.nan
