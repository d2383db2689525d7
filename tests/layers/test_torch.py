"""Layers as torch modules, on the GPU where there is one."""

import warnings

import pytest
import torch
from torch.testing import assert_close

import pdelang
from pdelang.runtime import backends, cpu
from tests.layers.cases import layer_of

pytestmark = pytest.mark.cuda
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def layer():
    return pdelang.builtin("m2").CDE(2, 3).to(DEVICE)


@pytest.fixture
def u():
    return torch.randn(2, 2, 8, 9, 12, device=DEVICE)


def results(model, u):
    u = u.detach().requires_grad_()
    out = model(u)
    weights = torch.linspace(0, 50, out.numel(), device=out.device).cos().view(out.shape)
    return [out, *torch.autograd.grad((out * weights).sum(), [u, *model.parameters()])]


def test_parameters_have_their_declared_names(layer):
    shapes = {name: tuple(value.shape) for name, value in layer.named_parameters()}
    norm = {"batchnorm.weight": (3,), "batchnorm.bias": (3,)}
    assert shapes == {"c": (2, 3), "Gd": (2, 3), "Ge": (2, 3), "mix.weight": (3, 2), **norm}
    assert 0.4 <= layer.Gd.min() < layer.Gd.max() <= 1.5 and layer.c.all()
    assert "du/dt = convection(c)" in repr(layer)


@pytest.mark.parametrize(
    ("shape", "dtype", "device", "message"),
    [
        ((2, 2, 9, 12), torch.float32, DEVICE, r"expected 5 axes, got 4"),
        ((2, 5, 8, 9, 12), torch.float32, DEVICE, r"expected 2 channels, got 5"),
        ((2, 2, 6, 9, 12), torch.float32, DEVICE, r"expected 8 orientations, got 6"),
        ((2, 2, 8, 0, 12), torch.float32, DEVICE, r"expected 1 to \d+ samples .* got 0"),
        ((2, 2, 8, 9, 12), torch.float64, DEVICE, r"of torch.float32.* got torch.float64"),
        ((2, 2, 8, 9, 12), torch.int64, DEVICE, r"float32 or float64, got torch.int64"),
        ((2, 2, 8, 9, 12), torch.float32, "meta", rf"on {DEVICE}.* got meta"),
    ],
)
def test_a_wrong_tensor_is_refused(layer, shape, dtype, device, message):
    with pytest.raises(pdelang.Error, match=message):
        layer(torch.zeros(shape, dtype=dtype, device=device))


def test_a_replaced_parameter_of_the_wrong_shape_is_refused(layer, u):
    layer.Gd = torch.nn.Parameter(torch.ones(1, 3, device=DEVICE))
    with pytest.raises(pdelang.Error, match=r"Gd to have the shape \[2, 3\], got \[1, 3\]"):
        layer(u)


def test_strides_make_no_difference(layer, u):
    expected = results(layer, u)
    layer.Gd.data = layer.Gd.data.T.contiguous().T
    sliced = u.repeat_interleave(2, -1)[..., ::2]
    unaligned = torch.cat([u.new_zeros(1), u.flatten()])[1:].view(u.shape)
    for same in (u.contiguous(memory_format=torch.channels_last_3d), u.mT.contiguous().mT, sliced, unaligned):
        assert_close(results(layer, same), expected, rtol=1e-4, atol=1e-4)


def test_an_empty_batch(backend):
    body = (
        "param a = 1; metric G = diagonal; window 3; lift(3); du/dt = dilation(G); mix(4); "
        "batchnorm(); project(max)"
    )
    layer = layer_of(body.replace("du/dt", "u = a*u; du/dt"))
    empty = torch.zeros(0, 2, 5, 6, dtype=torch.float64), torch.zeros(0, 4, 5, 6, dtype=torch.float64)
    out, grad_u, *gradients = backend.run(layer, *empty)
    assert out.shape == (0, 4, 5, 6) and grad_u.shape == (0, 2, 5, 6)
    assert not any(gradient.any() for gradient in gradients)


def test_the_reference_back_end_agrees(layer, u):
    found = results(layer, u)
    with pdelang.backend("reference"):
        assert "_Kernels" not in layer(u).grad_fn.name()
        assert_close(found, results(layer, u), rtol=1e-4, atol=1e-4)
    assert "_Kernels" in layer(u).grad_fn.name()
    with pytest.raises(pdelang.Error, match="auto"), pdelang.backend("fast"):
        pass


def test_without_a_compiler_the_reference_serves_after_one_warning(layer, u, monkeypatch):
    layer, u = layer.cpu(), u.cpu()
    expected = layer(u)
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(cpu, "find_compiler", cpu.find_compiler.__wrapped__)
    backends._default_engine.cache_clear()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_close([layer(u), layer(u)], [expected, expected], rtol=1e-4, atol=1e-4)
    finally:
        backends._default_engine.cache_clear()
    assert len(caught) == 1 and "g++" in str(caught[0].message)


def test_second_and_forward_derivatives_are_right():
    body = (
        "vector c = invariant; metric G = diagonal; window 3; "
        "du/dt = convection(c) + erosion(G); mix(2); batchnorm()"
    )
    layer = layer_of(body, "M2(orientations = 4)").to(DEVICE)
    u = torch.randn(1, 2, 4, 3, 3, dtype=torch.float64, device=DEVICE, requires_grad=True)

    def apply(u, c, metric):
        return torch.func.functional_call(layer, {"c": c, "G": metric}, (u,))

    options = {"fast_mode": True, "nondet_tol": 1e-10}
    assert torch.autograd.gradgradcheck(apply, (u, layer.c, layer.G), **options)
    assert torch.autograd.gradcheck(apply, (u, layer.c, layer.G), check_forward_ad=True, **options)


def test_gradients_that_are_not_plain_tensors(layer, u):
    layer.eval(), u.requires_grad_()
    # sgn passes on a tensor of zeros that has no memory.
    assert not torch.autograd.grad(layer(u).sgn().sum(), u)[0].any()
    out = layer(u)
    grads = torch.randn(2, *out.shape, device=DEVICE)
    expected = torch.stack([torch.autograd.grad(out, u, grad, retain_graph=True)[0] for grad in grads])
    assert_close(torch.autograd.grad(out, u, grads, retain_graph=True, is_grads_batched=True)[0], expected)
    assert_close(torch.autograd.grad(out, u, torch._neg_view(grads[0]), retain_graph=True)[0], -expected[0])
    with torch.autograd.forward_ad.dual_level():
        (dual,) = torch.autograd.grad(out, u, torch.autograd.forward_ad.make_dual(*grads))
        assert_close(torch.stack(list(torch.autograd.forward_ad.unpack_dual(dual))), expected)


def test_a_shape_that_changes_inside_a_layer_never_reaches_a_kernel(layer, u):
    skip = layer_of("let v = u; pool(max); resample(); u = u + v", "R2", dtype=torch.float32)
    assert skip(u[:, :, 0], size=(9, 12)).shape == (2, 2, 9, 12)
    with pytest.raises(pdelang.InputError, match=r"u = u \+ v: expected each field to be \[2, 2, 30, 30\]"):
        skip(u[:, :, 0], size=(30, 30))
    with pytest.raises(pdelang.InputError, match=r"expected 2 channels, got \[2, 1, 8"):
        layer.mix(u[:, :1])
    hooked = layer_of("mix(2); project(max)", dtype=torch.float32).to(DEVICE)
    hooked.mix.register_forward_hook(lambda module, inputs, output: output[:, :, :3])
    with pytest.raises(pdelang.InputError, match=r"the fibres \[8\].* got \[2, 2, 3"):
        hooked(u)


def test_a_kernel_that_the_spacing_shrinks_to_one_sample_is_refused():
    with pytest.raises(pdelang.SpecError, match="covers a single sample"):
        layer_of("spacing 5; lift(2, size = 7)")


def test_only_a_stock_batchnorm_needs_several_values():
    layer, u = layer_of("batchnorm()", "R2"), torch.ones(1, 2, 1, 1, dtype=torch.float64)
    with pytest.raises(pdelang.InputError, match="several values"):
        layer(u)
    layer.batchnorm = torch.nn.Identity()
    assert torch.equal(layer(u), u)


def test_an_exported_graph_trains_even_if_it_was_exported_frozen(layer, u):
    exported = torch.export.export(layer.eval().requires_grad_(False), (u,)).module()
    expected = results(layer.requires_grad_(True), u)
    assert_close(results(exported.requires_grad_(True), u), expected, rtol=1e-4, atol=1e-4)


def test_the_source_names_its_pde_and_keeps_user_text_in_comments():
    text = "group SE(2)\nspace R2\nlayer L(n) {\nparam int = 1\nparam é_ = 2\nu = int*u + é_ # */ ??/ \\\n}"
    layer = pdelang.loads(text).L(2)
    assert "__global__" in layer.source("cuda") and "__global__" not in layer.source("cpu")
    assert ":6: u = int*u" in layer.source("cpu") and "\\" not in layer.source("cpu")
    assert layer.to(DEVICE)(torch.ones(1, 2, 3, 3, device=DEVICE)).eq(3).all()
