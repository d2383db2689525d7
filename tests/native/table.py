"""The layers of layers.pde, and an input for each."""

from pathlib import Path

import torch
from torch.testing import assert_close

import pdelang

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SPEC = Path(__file__).with_name("layers.pde")
# An input's axes after the batch. A string is an extent that may be any other.
SHAPES = {
    "Orientations": (2, "7", "6"),
    "Toolkit": (2, "9", "12"),
    "Line": (2, "11"),
    "Directions": (2, 12, "4", "5", "6"),
    "Scales": (2, 2, 4, "5", "6"),
    "Sphere": (2, 48),
    "Flow": (2, "6", "7"),
    "Point": ("4", 2),
    "Widest": (2, "6", "7"),
}


def layer_named(name):
    """In evaluation, with statistics that are not the initial ones."""
    layer = pdelang.load(SPEC).layers[name](2).to(DEVICE).eval()
    for buffer in layer.state_dict().values():
        if buffer.is_floating_point():
            buffer.mul_(0.9).add_(0.05)
    return layer


def field_for(name, batch=3, more=0):
    extents = [int(one) + more if isinstance(one, str) else one for one in SHAPES[name]]
    return torch.randn(batch, *extents, device=DEVICE)


def loss_of(out):
    weights = torch.linspace(0, 50, out.numel(), device=out.device).cos().view(out.shape)
    return (out * weights.bfloat16().to(out.dtype)).sum()


def results(model, u):
    """The output, and the gradients of the input and of each parameter."""
    u = u.detach().requires_grad_()
    out = model(u)
    return [out, *torch.autograd.grad(loss_of(out), [u, *model.parameters()])]


def assert_alike(found, expected):
    assert_close(found, expected, rtol=2e-4, atol=2e-4)
