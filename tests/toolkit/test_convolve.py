import dataclasses
import itertools

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

import pdelang
from pdelang import ir
from pdelang.ir.algebra import LINEAR
from pdelang.lowering.runs import correlation
from pdelang.nn.convolve import Convolve
from pdelang.nn.correlate import Correlate
from tests.layers.cases import layer_of

MODES = {"edge": "nearest", "zero": "constant", "periodic": "wrap", "reflect": "mirror"}


def by_scipy(module, u):
    step = module.primitive
    fields = u.reshape(*u.shape[:2], -1, *u.shape[-step.layout.dimensions :]).numpy()
    coefficients = module.weight.detach().flatten(2).numpy()[:, :, step.ties]
    kernels = np.einsum("oijk,jfn,kf...->oifn...", coefficients, step.along, step.basis)
    out = np.zeros((len(u), len(kernels), *fields.shape[2:]))
    for b, o, i, f, n in itertools.product(range(len(u)), *map(range, kernels.shape[:4])):
        field = fields[b, i if step.out_channels else o, step.sources[f][n]]
        out[b, o, f] += scipy.ndimage.correlate(field, kernels[o, i, f, n], mode=MODES[step.boundary])
    out = torch.tensor(out).reshape(len(u), -1, *u.shape[2:])
    return out if module.bias is None else out + module.bias.view(-1, *[1] * (u.dim() - 2))


@pytest.mark.parametrize("outputs", [None, 3, 16])
@pytest.mark.parametrize(
    ("fibre_shape", "extents", "boundary"),
    [((), (9,), "reflect"), ((20,), (5, 6), "zero"), ((3, 7), (6, 5), "periodic"), ((4,), (3, 4, 5), "edge")],
)
def test_any_layout_matches_scipy(fibre_shape, extents, boundary, outputs):
    random, n = np.random.default_rng(0), len(extents)
    layout = ir.Layout(n, tuple(("fibres", length) for length in fibre_shape))
    fibres = layout.fibres or 1
    # Irregular neighbours, some of them repeated, and a first fibre that reaches less far than the others.
    sources = tuple(tuple(row) for row in random.integers(0, fibres, (fibres, 2)).tolist())
    along, basis = random.normal(size=(2, fibres, 2)), random.normal(size=(3, fibres, *[5] * n))
    ties = np.array([[0, 1, 2], [2, 1, 1]])
    basis[:, 0, ..., [0, -1]] = 0
    step = ir.Convolve(2, outputs, True, layout, boundary, (3,), sources, ties, along, basis)
    step = dataclasses.replace(step, correlation=correlation(step, LINEAR, "test"))
    module = (Convolve if outputs else Correlate)(step).double()
    u = torch.randn(2, 2, *fibre_shape, *extents, dtype=torch.float64)
    # On the reference back end, the dense form is torch's convolution.
    for backend in {None: ["auto"], 3: ["auto", "reference"], 16: ["reference"]}[outputs]:
        with pdelang.backend(backend):
            assert_close(module(u), by_scipy(module, u))
            # On generated kernels, a second derivative runs the correlation's own interpreter.
            grad = torch.randn_like(module(u))
            first, again = (
                torch.autograd.grad(module(u), module.weight, grad, create_graph=keep)
                for keep in (False, True)
            )
            assert_close(again, first)
            assert torch.autograd.gradcheck(
                lambda u, weight: torch.func.functional_call(module, {"weight": weight}, u),
                (u.detach().requires_grad_(), module.weight),
                fast_mode=True,
            )


@pytest.mark.parametrize("outputs", [None, 3])
def test_under_translations_it_is_torchs_convolution(outputs):
    layer = layer_of(f"boundary zero; convolve(3, {outputs or 'none'}, bias = true)", "R2", "T(2)")
    u = torch.randn(2, 2, 7, 6, dtype=torch.float64)
    weight, bias = layer.convolve.weight, layer.convolve.bias
    assert_close(layer(u), torch.conv2d(u, weight, bias, padding=1, groups=1 if outputs else 2))


@pytest.mark.parametrize(("group", "space"), [("SIM(2)", "principal"), ("SE(3)", "M3(orientations = 162)")])
def test_the_default_size_suits_large_fibres_and_keeps_constants_constant(group, space):
    layer = layer_of("convolve()", space, group, channels=1, dtype=torch.float32)
    layout = layer.program.layout
    out = layer(torch.ones(1, 1, *layout.fibre_shape, *[3] * layout.dimensions)).flatten(-layout.dimensions)
    assert out.any()
    assert_close(out, out[..., :1].expand_as(out))


def test_the_state_is_the_weight_and_the_bias():
    layer = layer_of("convolve(5, 3, bias = true)")
    shapes = {name: list(value.shape) for name, value in layer.state_dict().items()}
    assert shapes == {"convolve.weight": [3, 2, 5, 5, 5], "convolve.bias": [3]}
    with torch.device("meta"):
        other = pdelang.Layer(layer.program).double()
    other.to_empty(device="cpu").load_state_dict(layer.state_dict())
    u = torch.randn(1, 2, 8, 6, 6, dtype=torch.float64)
    assert_close(other(u), layer(u), rtol=0, atol=0)


def test_a_wrong_dtype_is_named():
    with pytest.raises(
        pdelang.InputError, match=r"float64, the dtype of convolve\.weight, got torch\.float32"
    ):
        layer_of("convolve(3)")(torch.randn(1, 2, 8, 4, 4))
