"""Each family of kernels, beside the same maths in plain torch for `torch.compile`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from catalogue import SPACES
from timing import both_ways, forward, milliseconds
from torch import Tensor, nn

from pdelang import Layer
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
PASSES = ("forward", "forward + backward")
Builder = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]
HEADER = ["Kernel", "Pass", "pdelang (ms)", "Copies", "Peer (ms)", "Speed-up"]


class Family(NamedTuple):
    layer: nn.Module
    peer: Callable[[Tensor], Tensor]
    peer_parameters: Sequence[Tensor]


def family(name: str, u: Tensor, build: Builder = lambda plain: plain) -> Family:
    """`build` compiles the peer."""
    torch.manual_seed(0)
    layer = SPACES["M2"].layer("window 5", BODIES[name], channels=u.shape[1]).to(u.device)
    return beside_peer(name, layer, u, build)


def beside_peer(name: str, layer: Layer, u: Tensor, build: Builder) -> Family:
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
            return Family(layer, build(lambda u: _convect(u, moved)), [moved])
        return Family(layer, _convolution(stencil, weight.requires_grad_(), build), [weight])
    if name == "project":
        return Family(layer, build(lambda u: u.amax(2)), [])
    if name == "pointwise":
        a = layer.get_parameter("a")
        return Family(layer, build(lambda u: u.relu() + a[:, None, None, None] * u.tanh()), [a])
    mix, norm = layer.get_parameter("mix.weight"), copy.deepcopy(layer.get_submodule("batchnorm"))
    return Family(layer, build(lambda u: norm((mix @ u.flatten(2)).view(u.shape))), [mix, *norm.parameters()])


class Comparison:
    """One pass of one family beside its peer, which is "compiled", "eager" or "none"."""

    def __init__(self, name: str, direction: str, u: Tensor, peer: str) -> None:
        self.name, self.direction, self.u, self.peer = name, direction, u, peer
        torch.compiler.reset()
        build: Builder = partial(torch.compile, dynamic=False) if peer == "compiled" else lambda plain: plain
        self.layer, self.rival, self.parameters = family(name, u, build)

    def warm_up(self) -> None:
        """Compiles both sides. Other processes may be using the device's memory."""
        with suppress(torch.OutOfMemoryError):
            self._work(self.layer, self.layer.parameters())()
            if self.peer != "none":
                self._work(self.rival, self.parameters)()

    def row(self, seconds: float = 1.0) -> list[object]:
        u, device = self.u, self.u.device.type
        ours = milliseconds(self._work(self.layer, self.layer.parameters()), device, seconds)
        row: list[object] = [self.name, self.direction, ours, ours / milliseconds(u.clone, device, seconds)]
        if self.peer == "none":
            return [*row, "", ""]
        with torch.set_grad_enabled(self.direction != "forward"):
            start = u.detach().requires_grad_(self.direction != "forward")
            torch.testing.assert_close(
                self.layer(start).detach(), self.rival(start).detach(), rtol=1e-4, atol=1e-4
            )
        theirs = milliseconds(self._work(self.rival, self.parameters), device, seconds)
        return [*row, theirs, theirs / ours]

    def _work(self, model: Callable[[Tensor], Tensor], parameters: Iterable[Tensor]) -> Callable[[], object]:
        return forward(model, self.u) if self.direction == "forward" else both_ways(model, parameters, self.u)


def _convolution(stencil: Stencil, weight: Tensor, build: Builder) -> Callable[[Tensor], Tensor]:
    """Compiles the taps on one orientation, and calls that for each. The field is on M2 or on the plane.

    As one graph, a window's 105 taps take torch.compile minutes to build, and run several times slower.
    """
    order = sorted(
        range(len(stencil.taps)), key=lambda j: (stencil.taps[j].neighbour, stencil.taps[j].offset)
    )
    places, disc = torch.tensor(order, device=weight.device), sorted({tap.offset for tap in stencil.taps})
    fibres, turns, sign = len(stencil.sources), len(stencil.sources[0]) // 2, 1 - 2 * stencil.semiring.negated
    pad, plane = build(partial(_pad, turns, disc[-1][0])), build(partial(_plane, stencil, disc))

    def convolve(u: Tensor) -> Tensor:
        padded = pad(u if fibres > 1 else u[:, :, None])
        so_far: list[Tensor] = []
        for turn, weights in zip(stencil.sources[0], weight[..., places].split(len(disc), 2), strict=True):
            so_far = [plane(padded.narrow(2, (turn + turns) % fibres, fibres), sign * weights, so_far)]
        return so_far[0].view(u.shape)

    return convolve


def _pad(turns: int, radius: int, u: Tensor) -> Tensor:
    wrapped = torch.cat([u[:, :, -turns:], u, u[:, :, :turns]], 2) if turns else u
    return nn.functional.pad(wrapped, (radius, radius, radius, radius, 0, 0), "replicate")


def _plane(
    stencil: Stencil,
    disc: Sequence[tuple[int, ...]],
    padded: Tensor,
    weights: Tensor,
    so_far: Sequence[Tensor],
) -> Tensor:
    r = disc[-1][0]
    height, width = (extent - 2 * r for extent in padded.shape[-2:])
    reads = [padded[..., r + y : r + y + height, r + x : r + x + width] for y, x in disc]
    apply = torch.mul if stencil.semiring.kind == "linear" else torch.add
    return _combine(stencil, [*so_far, *map(apply, reads, weights[..., None, None].unbind(2))])


def _combine(stencil: Stencil, terms: Sequence[Tensor]) -> Tensor:
    kind, mu = stencil.semiring.kind, stencil.semiring.mu
    total, select = terms[0], torch.minimum if stencil.semiring.negated else torch.maximum
    for term in terms[1:]:
        total = total + term if kind == "linear" else select(total, term)
    if kind != "log":
        return total
    best = total.detach()
    total = (mu * (terms[0] - best)).exp()
    for term in terms[1:]:
        total = total + (mu * (term - best)).exp()
    return best + total.log() / mu


def _convect(u: Tensor, moved: Tensor) -> Tensor:
    """Interpolates along one axis after another. `moved` is `[channel, orientation, axis]`."""
    for axis, along in enumerate(moved[None, ..., None, None].unbind(3), 2):
        extent = u.shape[axis]
        index = torch.arange(extent, device=u.device).view(-1, *[1] * (4 - axis)) + along.floor().long()
        sides = [side % extent if axis == 2 else side.clamp(0, extent - 1) for side in (index, index + 1)]
        below, above = (u.gather(axis, side.expand(u.shape)) for side in sides)
        u = below + (above - below) * (along - along.detach().floor())
    return u
