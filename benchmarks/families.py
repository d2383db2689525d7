"""Each family of kernels, beside the same maths in plain torch for `torch.compile`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from timing import both_ways, forward, milliseconds
from torch import Tensor, nn

import pdelang
from pdelang.ir import Evolve, Stencil
from pdelang.runtime.reference.tables import build_table

BODIES = {
    "dilation": "metric G = diagonal\ndu/dt = dilation(G)",
    "convection": "vector c = invariant\ndu/dt = convection(c)",
    "diffusion": "metric G = diagonal\ndu/dt = diffusion(G)",
    "dilation in log(4)": "metric G = diagonal\ndu/dt = dilation(G, semiring = log(4))",
    "mix + batchnorm": "mix(channels)\nbatchnorm()",
    "project": "project(max)",
    "pointwise": "param a = 0.5\nu = max(u, 0) + a*tanh(u)",
}
HEADER = ["Kernel", "Pass", "pdelang (ms)", "Copies", "Peer (ms)", "Speed-up"]


class Family(NamedTuple):
    layer: nn.Module
    peer: Callable[[Tensor], Tensor]
    peer_parameters: Sequence[Tensor]


def family(name: str, u: Tensor) -> Family:
    torch.manual_seed(0)
    text = f"group SE(2)\nspace M2(orientations = 8)\nwindow 5\nlayer L(channels) {{\n{BODIES[name]}\n}}"
    layer = pdelang.loads(text).L(u.shape[1]).to(u.device)
    primitive = layer.program.steps[0].primitive
    if isinstance(primitive, Evolve):
        # The peer is handed its weights, and is spared computing them.
        (stencil,) = primitive.stencils
        table = build_table(stencil, primitive.layout, dict(layer.named_parameters()), u)
        weight = table.weight.detach()
        if name == "convection":
            sides = u.new_tensor([(tap.neighbour - 1, *tap.offset) for tap in stencil.taps])
            turn = table.sources[..., 1:2] - torch.arange(8, device=u.device)[:, None]
            moved = (torch.cat([turn, table.shift], -1) + weight @ sides).requires_grad_()
            return Family(layer, lambda u: _convect(u, moved), [moved])
        weight.requires_grad_()
        return Family(layer, lambda u: _convolve(u, stencil, weight), [weight])
    if name == "project":
        return Family(layer, lambda u: u.amax(2), [])
    if name == "pointwise":
        a = layer.get_parameter("a")
        return Family(layer, lambda u: u.relu() + a[:, None, None, None] * u.tanh(), [a])
    mix, norm = layer.get_parameter("mix.weight"), copy.deepcopy(layer.get_submodule("batchnorm"))
    return Family(layer, lambda u: norm((mix @ u.flatten(2)).view(u.shape)), [mix, *norm.parameters()])


class Comparison:
    """One family beside its peer, which is "compiled", "eager" or "none"."""

    def __init__(self, name: str, u: Tensor, peer: str) -> None:
        self.name, self.u = name, u
        self.layer, plain, self.parameters = family(name, u)
        torch.compiler.reset()
        self.rival = {"compiled": torch.compile(plain, dynamic=False), "eager": plain, "none": None}[peer]

    def warm_up(self) -> None:
        """Compiles both sides. Other processes may be using the device's memory."""
        for model, parameters in ((self.layer, self.layer.parameters()), (self.rival, self.parameters)):
            with suppress(torch.OutOfMemoryError):
                if model is not None:
                    forward(model, self.u)()
                    both_ways(model, parameters, self.u)()

    def rows(self, seconds: float = 1.0) -> Iterator[list[object]]:
        u = self.u

        def time(model: Callable[[Tensor], Tensor], parameters: Iterable[Tensor], both: bool) -> float:
            return milliseconds(
                both_ways(model, parameters, u) if both else forward(model, u), u.device.type, seconds
            )

        copying = milliseconds(u.clone, u.device.type, seconds)
        if self.rival is not None:
            torch.testing.assert_close(
                forward(self.layer, u)(), forward(self.rival, u)(), rtol=1e-4, atol=1e-4
            )
        for both in (False, True):
            ours = time(self.layer, self.layer.parameters(), both)
            row: list[object] = [self.name, "forward + backward" if both else "forward", ours, ours / copying]
            try:
                theirs = self.rival and time(self.rival, self.parameters, both)
            except torch.OutOfMemoryError:
                yield [*row, "out of memory", ""]
            else:
                yield [*row, theirs, theirs / ours] if isinstance(theirs, float) else [*row, "", ""]


def _convolve(u: Tensor, stencil: Stencil, weight: Tensor) -> Tensor:
    height, width = u.shape[-2:]
    padded = nn.functional.pad(torch.cat([u[:, :, -2:], u, u[:, :, :2]], 2), (2, 2, 2, 2, 0, 0), "replicate")
    kind, mu = stencil.semiring.kind, stencil.semiring.mu
    terms = []
    for tap, weights in zip(stencil.taps, weight[..., None, None].unbind(2), strict=True):
        turn, y, x = (stencil.sources[0][tap.neighbour] + 2) % 8, tap.offset[0] + 2, tap.offset[1] + 2
        read = padded[:, :, turn : turn + 8, y : y + height, x : x + width]
        terms.append(read * weights if kind == "linear" else read + weights)
    best = terms[0]
    for term in terms[1:]:
        best = best + term if kind == "linear" else torch.maximum(best, term)
    if kind != "log":
        return best
    best = best.detach()
    return best + torch.as_tensor(sum((mu * (term - best)).exp() for term in terms)).log() / mu


def _convect(u: Tensor, moved: Tensor) -> Tensor:
    """Interpolates along one axis after another. `moved` is `[channel, orientation, axis]`."""
    for axis, along in enumerate(moved[None, ..., None, None].unbind(3), 2):
        extent = u.shape[axis]
        index = torch.arange(extent, device=u.device).view(-1, *[1] * (4 - axis)) + along.floor().long()
        sides = [side % extent if axis == 2 else side.clamp(0, extent - 1) for side in (index, index + 1)]
        below, above = (u.gather(axis, side.expand(u.shape)) for side in sides)
        u = below + (above - below) * (along - along.detach().floor())
    return u
