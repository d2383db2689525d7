import math

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

from tests.conftest import backend_named, deterministic
from tests.semirings.cases import layer_of, plain, with_gradients

MODES = {"edge": "edge", "periodic": "wrap", "reflect": "reflect", "zero": "constant"}
M2 = ("M2(orientations = 4)", "SE(2)")
DILATION = ("maxplus", "none", "edge", *M2, 3)
DEPTHWISE = ("linear", "none", "edge", *M2, 3)
SOFT = ("log(2)", "none", "zero", "R2", "T(2)", 5, torch.float32)


def convolve_of(semiring, outputs, boundary, space, group, size, dtype=torch.float64):
    return layer_of(
        f"boundary {boundary}; convolve({size}, {outputs}, true, {semiring})", 2, space, group, dtype
    )


def by_definition(semiring, module, u, weight, bias):
    """Gathers every term of every output, from the sampled kernel and numpy's padding of indices."""
    step, (mul, add, zero) = module.primitive, plain(semiring)
    extents = u.shape[-step.layout.dimensions :]
    samples = u.reshape(*u.shape[:2], -1, math.prod(extents))
    samples = torch.nn.functional.pad(samples, (1, 0), value=zero)
    radii = [(size // 2, size // 2) for size in step.basis.shape[2:]]
    numbers = np.pad(np.arange(1, math.prod(extents) + 1).reshape(extents), radii, MODES[step.boundary])
    windows = np.lib.stride_tricks.sliding_window_view(numbers, step.basis.shape[2:])
    kernels, fibres = module.kernels(weight), []
    for f, sources in enumerate(step.sources):
        inside, near = step.basis[:, f].any(axis=0), step.along[:, f].any(axis=0)
        read = samples[:, :, np.array(sources)[near]][
            ..., windows[..., inside].reshape(math.prod(extents), -1)
        ]
        read = read.unsqueeze(1 if step.out_channels else 2)
        terms = (
            mul(kernels[:, :, f, near][..., torch.tensor(inside)].unsqueeze(3), read).movedim(4, 2).flatten(3)
        )
        fibres.append(add(torch.cat([terms, bias[:, None, None].expand(*terms.shape[:3], 1)], -1), -1))
    return torch.stack(fibres, 2).reshape(len(u), len(weight), *u.shape[2:])


def compare(backend, layer, semiring, u):
    module = layer.convolve
    grad = torch.randn(len(u), len(module.weight), *u.shape[2:], dtype=u.dtype)
    expected = with_gradients(
        lambda *args: by_definition(semiring, module.cpu(), *args), [u, *layer.parameters()], grad
    )
    tolerances = {"rtol": 1e-4, "atol": 1e-4} if u.dtype == torch.float32 else {}
    assert_close(backend.run(layer, u), expected[0], **tolerances)
    assert_close(backend.run(layer, u, grad), expected, **tolerances)


@pytest.mark.parametrize("name", ["reference", "cpu", "bindings"])
@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (DILATION, (4, 11, 19)),
        (DEPTHWISE, (4, 11, 19)),
        (("linear", "none", "zero", "R3", "T(3)", 3, torch.float32), (3, 9, 18)),
        (("minplus", 3, "zero", "M3(orientations = 12)", "SE(3)", 3, torch.float32), (12, 2, 3, 4)),
        (("log(-2)", 3, "reflect", "principal(scales = 2, ratio = 1.5)", "ST(2)", 3), (2, 6, 5)),
        (("euclid", "none", "periodic", "R1", "T(1)", 5), (21,)),
    ],
)
def test_values_and_gradients_follow_the_definition(name, case, shape):
    layer = convolve_of(*case)
    # The CPU's three threads share out rows of two images, and whole channels of three.
    for batch in (2, 3) if name == "cpu" else (2,):
        u = torch.randn(batch, 2, *shape, dtype=layer.convolve.weight.dtype)
        compare(backend_named(name), layer, case[0], u)


@pytest.mark.parametrize("frozen", ["input", "weight"])
@pytest.mark.parametrize("case", [DEPTHWISE, SOFT])
def test_either_gradient_alone(case, frozen):
    layer = convolve_of(*case)
    u, grad = torch.randn(2, 1, 2, *([4] if case is DEPTHWISE else []), 9, 18).to(layer.convolve.weight)
    inputs = [u.requires_grad_(), layer.convolve.weight]
    both = torch.autograd.grad(layer(u), inputs, grad)
    inputs[frozen == "weight"].requires_grad_(False)
    (alone,) = torch.autograd.grad(layer(u), inputs[frozen == "input"], grad)
    assert torch.equal(alone, both[frozen == "input"])


@pytest.mark.parametrize(
    ("peak", "gradient"), [(0, 1), (30, 1), (30, 1e30), (0, 1e-35), (45, 1), (1e4, 1), (-math.inf, 1)]
)
def test_the_log_semiring_loses_nothing_beside_a_peak(peak, gradient):
    """Up to about 35 the sums are linear ones of exponentials, which suit no huge or tiny gradient."""
    layer, (u, grad) = convolve_of(*SOFT), torch.randn(2, 3, 2, 9, 18)
    u[1, 0, 4, 4] = peak
    found = backend_named("cpu").run(layer, u, gradient * grad)
    tensors = [one.double() for one in (u, *layer.parameters())]
    module = layer.double().convolve
    expected = with_gradients(lambda *args: by_definition(SOFT[0], module, *args), tensors, gradient * grad)
    for one, other, scale in zip(found, expected, [1, *[gradient] * 3], strict=True):
        assert_close(one.double() / scale, other / scale, rtol=1e-3 if peak == 1e4 else 1e-4, atol=1e-4)


@pytest.mark.parametrize("case", [DILATION, DEPTHWISE])
def test_an_image_may_be_smaller_than_the_kernel(kernels, case):
    with deterministic():
        compare(kernels, convolve_of(*case), case[0], torch.randn(1, 2, 4, 1, 2, dtype=torch.float64))


@pytest.mark.parametrize("case", [DILATION, DEPTHWISE])
def test_a_nan_reaches_only_the_outputs_that_have_it_as_a_tap(kernels, case):
    layer, u = convolve_of(*case), torch.randn(1, 2, 4, 9, 9, dtype=torch.float64)
    u[0, 1, 0, 4, 4] = math.nan
    expected = torch.zeros_like(u, dtype=torch.bool)
    expected[0, 1, [3, 0, 1], 3:6, 3:6] = True
    assert torch.equal(kernels.run(layer, u).isnan(), expected)


@pytest.mark.parametrize("target", ["bindings"])
def test_a_graph_that_was_exported_on_the_cpu_runs_on_cuda(target):
    layer, u = convolve_of(*SOFT), torch.randn(1, 2, 5, 6)
    expected = backend_named("cpu").run(layer, u, u)
    exported = torch.export.export(layer, (u,)).module()
    assert_close(backend_named(target).run(exported, u, u), expected)


def test_the_centre_wins_a_tie(kernels):
    layer, u = convolve_of(*DILATION), torch.ones(1, 2, 4, 5, 5, dtype=torch.float64)
    layer.convolve.weight.data.zero_()
    grad = torch.randn_like(u)
    assert torch.equal(kernels.run(layer, u, grad)[1], grad)


def test_under_translations_maxplus_is_scipys_grey_dilation(interpreter):
    layer = layer_of("convolve(3, semiring = maxplus)", 1, "R2", dtype=torch.float64)
    layer.convolve.weight.data[0, 0, 0, 1] = -math.inf
    u, structure = torch.randn(1, 1, 7, 8, dtype=torch.float64), layer.convolve.weight.data[0, 0].flip(0, 1)
    expected = scipy.ndimage.grey_dilation(u[0, 0], structure=structure, mode="nearest")
    assert_close(interpreter.run(layer, u)[0, 0], torch.tensor(expected))


def test_a_flat_kernel_is_the_maximum_over_a_disc_at_every_orientation(interpreter):
    layer = layer_of("convolve(5, semiring = maxplus)", 1, "M2(orientations = 8)", "SE(2)", torch.float64)
    layer.convolve.weight.data.fill_(0.25)
    u = torch.randn(1, 1, 8, 7, 8, dtype=torch.float64)
    disc = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2.5
    modes = ("wrap", "nearest", "nearest")
    along = scipy.ndimage.maximum_filter(u[0, 0], (5, 1, 1), mode=modes)
    expected = scipy.ndimage.maximum_filter(along, footprint=disc[None], mode="nearest") + 0.25
    assert_close(interpreter.run(layer, u)[0, 0], torch.tensor(expected))


@pytest.mark.parametrize("group", ["SE(2)", "E(2)"])
def test_it_commutes_with_quarter_turns_and_mirrors(interpreter, group):
    layer = layer_of("convolve(3, 2, semiring = minplus)", 2, "M2(orientations = 8)", group, torch.float64)
    u = torch.randn(1, 2, 8, 6, 7, dtype=torch.float64)
    actions = [lambda v: torch.rot90(v, 1, (-1, -2)).roll(2, 2), lambda v: v.flip(2, -2).roll(1, 2)]
    for act in actions[: 1 + (group == "E(2)")]:
        assert_close(interpreter.run(layer, act(u)), act(interpreter.run(layer, u)))


@pytest.mark.parametrize("semiring", ["offset", "cheapest"])
def test_the_reference_has_the_right_gradients_in_unusual_semirings(semiring, interpreter):
    """In `offset` every term has the slope 1. In `cheapest` the margins have an infinite slope."""
    layer = layer_of(f"boundary zero; convolve(3, 2, semiring = {semiring})", 2, "R1", "T(1)", torch.float64)
    u, weight = (2 + torch.rand(shape, dtype=torch.float64) for shape in ((1, 2, 4), (2, 2, 3)))
    with interpreter.active():
        assert torch.autograd.gradcheck(
            lambda u, weight: torch.func.functional_call(layer, {"convolve.weight": weight}, u),
            (u.requires_grad_(), weight.requires_grad_()),
        )
