"""What a layer's plot shows, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pdelang import ir
from pdelang.analysis import checked
from pdelang.analysis.declarations import INFINITE
from pdelang.analysis.freezing import evaluate, freeze
from pdelang.builds import Build
from pdelang.expression import Expression, Number, entries
from pdelang.geometry import laplacians
from pdelang.geometry.invariants import gram_matrix
from pdelang.ir import sphere as sphere_ir
from pdelang.nn.correlate import Correlate
from pdelang.nn.lift import Lift
from pdelang.runtime.reference.tables import build_table

_POINTS = 200
# Stands in for an infinite weight, and draws a flat ball.
_FORBIDDING = 1e6


class Sketch(NamedTuple):
    """One row of the plot. The channel is the first axis of `values`.

    A kernel is `[channel, plane, y, x]`, a metric `[channel, n, n]` and a vector `[channel, n]`, in `frame`.
    A curve is `[channel, 2, point]`, and its `frame` names both axes.
    """

    kind: Literal["kernel", "metric", "vector", "curve"]
    title: str
    values: NDArray[np.float64]
    frame: tuple[str, ...] = ()


@torch.no_grad()
@np.errstate(all="ignore")
def sketches(layer: nn.Module, build: Build) -> list[Sketch]:
    parameters = {one.name: getattr(layer, one.name).cpu().double() for one in build.program.parameters}
    found = [_tensor(tensor, build.layer, parameters) for tensor in build.layer.tensors]
    for step in build.program.steps:
        for part in step.primitive.parts if isinstance(step.primitive, ir.Flow) else [step.primitive]:
            found += _stencils(part, parameters) if isinstance(part, ir.Evolve) else ()
        if isinstance(step.primitive, sphere_ir.SphereEvolve):
            found += _sphere_terms(step.primitive, parameters)
        if isinstance(step.primitive, sphere_ir.Chebyshev):
            found.append(_chebyshev(step.name, getattr(layer, step.name).weight))
        elif (kernel := _trained_kernel(getattr(layer, step.name, None))) is not None:
            found.append(Sketch("kernel", step.name, _planes(kernel)))
    return found


def _tensor(tensor: checked.Invariant, layer: checked.Layer, parameters: Mapping[str, Tensor]) -> Sketch:
    frame, leaves = tensor.space.frame, {**layer.leaves, INFINITE: Number(_FORBIDDING)}
    is_metric = tensor.kind == "metric"
    parts = gram_matrix(tensor.value, tensor.space.coframe) if is_metric else map(tensor.value.diff, frame)
    values = _by_channel([freeze(part, leaves) for part in parts], parameters)
    names = tuple(map(str, frame))
    if is_metric:
        return Sketch("metric", f"unit ball of {tensor.label}", values.reshape(-1, *[len(frame)] * 2), names)
    return Sketch("vector", f"vector {tensor.label}", values, names)


def _by_channel(expressions: Sequence[Expression], parameters: Mapping[str, Tensor]) -> NDArray[np.float64]:
    """`[channel, expression]`, with one channel if they are all constant."""
    rows = {name: value.reshape(len(value), -1).numpy() for name, value in parameters.items()}
    leaves = {entry: rows[entry.parameter][:, entry.index] for entry in entries(*expressions)}
    return np.stack(np.broadcast_arrays([0.0], *(evaluate(one, leaves) for one in expressions))[1:], -1)


def _sphere_terms(evolve: sphere_ir.SphereEvolve, parameters: Mapping[str, Tensor]) -> Iterator[Sketch]:
    for term in evolve.terms:
        squared, spacing = _by_channel([term.squared], parameters), laplacians.spacing(evolve.sphere)
        if isinstance(term, sphere_ir.SphereDiffusion):
            degree = np.arange(np.pi / spacing)
            rate = (degree * (degree + 1) / squared.clip(term.least)) ** term.nu
            yield _curve(term.origin, degree, np.exp(-term.duration * rate), "harmonic degree", "gain")
            continue
        angle = np.linspace(0, min(term.window / 2 * spacing, np.pi), _POINTS)
        reach = np.sqrt(squared) * angle / term.duration
        cost = (
            term.duration / term.beta * reach**term.beta if term.alpha > 1 else np.where(reach > 1, np.inf, 0)
        )
        yield _curve(term.origin, angle, np.exp(-cost), "distance in radians", "exp(−cost)")


def _chebyshev(name: str, weight: Tensor) -> Sketch:
    share = np.linspace(0, 1, _POINTS)
    gain = np.polynomial.chebyshev.chebval(2 * share - 1, weight[:, 0].cpu().double().numpy().T)
    return _curve(name, share, gain, "eigenvalue / largest", "gain")


def _curve(title: str, x: NDArray[np.float64], y: NDArray[np.float64], *axes: str) -> Sketch:
    return Sketch("curve", title, np.stack(np.broadcast_arrays(x, y), 1), axes)


def _stencils(evolve: ir.Evolve, parameters: Mapping[str, Tensor]) -> Iterator[Sketch]:
    """The weights of the first fibre, with a plane for each fibre that it reads."""
    for stencil in evolve.stencils:
        if not isinstance(stencil.weights, ir.Radial):
            continue
        channels = max((len(parameters[entry.parameter]) for entry in stencil.weights.entries), default=1)
        like = torch.empty(1, channels, dtype=torch.float64)
        weights = build_table(stencil, evolve.layout, parameters, like).weight[:, 0]
        present = np.flatnonzero(np.array(stencil.weights.poses[0]) >= 0)
        places = torch.tensor([[stencil.taps[j].neighbour, *stencil.taps[j].offset] for j in present])
        places[:, 1:] += places[:, 1:].abs().amax(0)
        kernel = torch.full((channels, *(places.amax(0) + 1).tolist()), torch.nan, dtype=torch.float64)
        linear = stencil.semiring.kind == "linear"
        kernel[:, *places.T] = weights[:, present] if linear else weights[:, present].exp()
        yield Sketch("kernel", f"{stencil.term}: {'weights' if linear else 'exp(−cost)'}", _planes(kernel))


def _trained_kernel(step: nn.Module | None) -> Tensor | None:
    """`[out, plane, ...]`. A spatial kernel is that of the first input channel."""
    if isinstance(step, Lift):
        return step.kernels()[:, :, 0]
    if isinstance(step, Correlate):
        # An absent tap is left blank: outside the linear semiring, a weight of 0 is a full one.
        return torch.where(step.basis[:, 0].any(0), step.kernels()[:, 0, 0], torch.nan)
    weight = getattr(step, "weight", None)
    if weight is None or weight.dim() < 2:
        return None
    planes: Tensor = weight.reshape(len(weight), 1, -1, weight.shape[-1])
    return planes


def _planes(kernel: Tensor) -> NDArray[np.float64]:
    """A line is one row, and a volume is cut through its centre."""
    if kernel.dim() == 5:
        kernel = kernel[:, :, kernel.shape[2] // 2]
    return kernel.reshape(*kernel.shape[:2], -1, kernel.shape[-1]).cpu().double().numpy()
