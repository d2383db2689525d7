"""Stencils beside `torch.compile` and, where they are linear, torch's grouped convolution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from catalogue import SPACES
from families import PASSES, Family, beside_peer
from timing import both_ways, forward, markdown, side_by_side
from torch import Tensor, nn

from pdelang import Layer

MORPHOLOGICAL = [
    *(("M2", "dilation(G)", window) for window in (3, 5, 7)),
    ("M2", "erosion(G)", 5),
    ("M2", "dilation(G, semiring = log(4))", 5),
    ("R2", "dilation(G)", 5),
]
LINEAR = [
    ("M2", "convection(c)", 5),
    *(("M2", "diffusion(G)", window) for window in (3, 5, 7)),
    ("R2", "diffusion(G)", 5),
]
_LARGEST_RADIUS = 8


def _layer(space: str, term: str, window: int) -> tuple[Layer, Tensor]:
    torch.manual_seed(0)
    declaration = "metric G = diagonal" if "G" in term else "vector c = invariant"
    return SPACES[space].layer(declaration, f"window {window}", f"du/dt = {term}"), torch.randn(
        SPACES[space].shape
    )


def _compiled(term: str, layer: Layer, u: Tensor) -> Family:
    torch.compiler.reset()
    return beside_peer(term.partition("(")[0], layer, u, partial(torch.compile, dynamic=False))


def grouped(layer: Layer, u: Tensor) -> Family:
    """A linear layer as one grouped convolution, whose kernel is its response to impulses."""
    channels, fibres, size = u.shape[1], u.shape[2:-2].numel(), 2 * _LARGEST_RADIUS + 1
    impulses = torch.zeros(fibres, channels, fibres, size, size)
    impulses[..., _LARGEST_RADIUS, _LARGEST_RADIUS] = torch.eye(fibres)[:, None]
    response = layer(impulses.view(fibres, *u.shape[1:-2], size, size)).detach()
    kernel = response.reshape(fibres, channels * fibres, size, size).transpose(0, 1).flip(2, 3)
    radius = int((kernel.nonzero()[:, 2:] - _LARGEST_RADIUS).abs().max())
    kept = slice(_LARGEST_RADIUS - radius, _LARGEST_RADIUS + radius + 1)
    kernel = kernel[..., kept, kept].contiguous().requires_grad_()

    def convolve(u: Tensor) -> Tensor:
        padded = nn.functional.pad(u.flatten(1, -3), [radius] * 4, "replicate")
        return torch.conv2d(padded, kernel, groups=channels).view(u.shape)

    return Family(layer, convolve, [kernel])


def _times(layer: Layer, u: Tensor, *peers: Family) -> Iterator[tuple[str, list[float]]]:
    models: list[Callable[[Tensor], Tensor]] = [layer, *(family.peer for family in peers)]
    for model in models[1:]:
        torch.testing.assert_close(forward(model, u)(), forward(layer, u)(), rtol=1e-4, atol=1e-4)
    yield PASSES[0], side_by_side([forward(model, u) for model in models], 0.6)
    trained = [list(layer.parameters()), *(family.peer_parameters for family in peers)]
    yield PASSES[1], side_by_side([both_ways(*pair, u) for pair in zip(models, trained, strict=True)], 0.6)


def morphological() -> str:
    """Under so small a metric no tap is pruned."""
    rows = []
    for space, term, window in MORPHOLOGICAL:
        layer, u = _layer(space, term, window)
        nn.init.constant_(layer.get_parameter("G"), 1e-3)
        for name, (ours, theirs) in _times(layer, u, _compiled(term, layer, u)):
            rows.append((f"{space}: `{term}`, window {window}", name, ours, theirs, theirs / ours))
    return markdown(["Stencil", "Pass", "pdelang (ms)", "`torch.compile` (ms)", "Speed-up"], rows)


def linear() -> str:
    rows = []
    for space, term, window in LINEAR:
        layer, u = _layer(space, term, window)
        for name, (ours, *theirs) in _times(layer, u, _compiled(term, layer, u), grouped(layer, u)):
            title = f"{space}: `{term}`" + f", window {window}" * ("G" in term)
            rows.append((title, name, ours, *theirs, min(theirs) / ours))
    for space in ("M2", "R2"):
        layer, u = SPACES[space].layer("convolve(5)"), torch.randn(SPACES[space].shape)
        for name, (ours, other) in _times(layer, u, grouped(layer, u)):
            rows.append((f"{space}: `convolve(5)`", name, ours, "", other, other / ours))
    header = ["pdelang (ms)", "`torch.compile` (ms)", "Grouped convolution (ms)", "Speed-up"]
    return markdown(["Stencil", "Pass", *header], rows)
