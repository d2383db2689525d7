import functools
import math

import pytest
import torch
from torch.testing import assert_close

from pdelang.runtime import dispatch
from tests.conftest import backend_named, deterministic
from tests.semirings.cases import layer_of, plain_mix, with_gradients

# No size fills a tile. The first has enough terms for winners to be followed in groups, on both targets.
WIDE, SOFT, FIELD = ("maxplus", 523, 35), ("log(-2)", 21, 35), ("minplus", 5, 19)


@pytest.fixture(params=["reference", "cpu", "bindings"])
def each(request):
    return backend_named(request.param)


def mix_of(semiring, inputs, outputs, space="point", bias=False, dtype=torch.float32):
    body = f"mix({outputs}, {str(bias).lower()}, {semiring})"
    return layer_of(body, inputs, space, dtype=dtype)


def compare(backend, layer, semiring, u, **tolerances):
    axis = 1 if layer.program.layout.dimensions else -1
    function = functools.partial(plain_mix, semiring, axis=axis)
    grad = torch.randn_like(function(u, *(one.cpu() for one in layer.parameters())))
    expected = with_gradients(function, [u, *layer.parameters()], grad)
    assert_close(backend.run(layer, u), expected[0], equal_nan=True, **tolerances)
    assert_close(backend.run(layer, u, grad), expected, equal_nan=True, **tolerances)


@pytest.mark.parametrize(
    ("case", "space", "shape", "bias", "dtype"),
    [
        (WIDE, "point", (2, 67, 523), False, torch.float32),
        (SOFT, "point", (301, 21), False, torch.float32),
        (FIELD, "R2", (2, 5, 23, 25), False, torch.float32),
        (("log(3)", 4, 7), "R2", (2, 4, 9, 31), True, torch.float64),
        (("bottleneck", 6, 5), "point", (9, 6), True, torch.float64),
        (("raised", 3, 2), "point", (4, 3), True, torch.float32),
        (("doubled", 3, 2), "R2", (1, 3, 2, 2), False, torch.float32),
        (("euclid", 6, 5), "R2", (2, 6, 3, 5), False, torch.float64),
    ],
)
def test_values_and_gradients_match_plain_torch(each, case, space, shape, bias, dtype):
    layer = mix_of(*case, space, bias, dtype)
    tolerances = {"rtol": 1e-4, "atol": 2e-5} if dtype == torch.float32 else {}
    compare(each, layer, case[0], torch.randn(shape, dtype=dtype), **tolerances)


@pytest.mark.parametrize(
    ("case", "space", "shape"), [(WIDE, "point", (20, 523)), (FIELD, "R2", (3, 5, 4, 9))]
)
@pytest.mark.parametrize("wild_weights", [False, True])
def test_infinities_nans_and_ties_go_as_in_torch_max(each, case, space, shape, wild_weights):
    layer, u = mix_of(*case, space), torch.randint(-2, 3, shape).float()
    zero, weight = layer.mix.algebra.zero, layer.mix.weight.data
    weight.round_()
    weight[0], weight[1, 2] = zero, zero
    u[0], u[1, 1] = zero, zero
    if wild_weights:
        weight[2, 3], weight[3, 1] = math.nan, -zero
    else:
        u[-1, 2], u[-1, 4], u[-2, 3] = -zero, math.nan, -zero
    compare(each, layer, case[0], u)


def test_gradients_repeat_in_deterministic_mode(kernels):
    layer, u = mix_of(*FIELD, "R2"), torch.randn(2, 5, 23, 25)
    with deterministic():
        compare(kernels, layer, FIELD[0], u, rtol=1e-4, atol=2e-5)
        first, second = (kernels.run(layer, u, u[:, :1].expand(-1, 19, -1, -1)) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("spread", [1, 10, 25, 1e4])
@pytest.mark.parametrize("offset", [0, -1e4])
def test_the_logarithm_is_accurate_on_both_sides_of_the_shifted_products_limit(kernels, spread, offset):
    layer = mix_of(*SOFT)
    layer.mix.weight.data.uniform_(-spread, spread)
    # On a grid of eighths every term is exact, so only the sum can err.
    layer.mix.weight.data.mul_(8).round_().div_(8)
    u, grad = (torch.empty(33, 21).uniform_(-spread, spread) * 8).round() / 8 + offset, torch.randn(33, 35)
    expected = with_gradients(
        functools.partial(plain_mix, SOFT[0]), [u.double(), layer.mix.weight.double()], grad
    )
    out, *gradients = kernels.run(layer, u, grad)
    assert_close(out.double(), expected[0], rtol=3e-7, atol=1e-5)
    assert_close([one.double() for one in gradients], expected[1:], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("extent", "expected"), [(30, False), (50, True)])
def test_the_exact_kernel_takes_over_only_beyond_a_range_of_60(kernels, extent, expected):
    # The worst case: each factor peaks where the other is faintest.
    mix, u = mix_of(*SOFT).mix.to(kernels.device), torch.full((2, 21), float(extent), device=kernels.device)
    mix.weight.data.fill_(extent)
    u[:, 0], mix.weight.data[:, 1] = 0, 0
    with kernels.active():
        out, *_, exact = dispatch._forward(mix.description, [u, mix.weight], [True, True])
    assert bool(exact) == expected
    assert_close(out, torch.full_like(out, extent - math.log(2) / 2))


@pytest.mark.parametrize("mu", [0.01, 100])
def test_the_logarithm_lies_just_above_the_maximum(mu):
    layer, u = mix_of(f"log({mu})", 21, 35), torch.empty(50, 21).uniform_(-1e4, 1e4)
    layer.mix.weight.data.uniform_(-1e4, 1e4)
    out, weight = layer(u).double(), layer.mix.weight.double()
    assert_close(out, plain_mix(f"log({mu})", u.double(), weight), rtol=3e-7, atol=1e-3)
    excess = out - plain_mix("maxplus", u.double(), weight)
    assert -2e-3 <= excess.min() <= excess.max() <= math.log(21) / mu + 2e-3


def test_the_logarithm_of_masked_infinite_and_missing_values(each):
    layer, u = mix_of(*SOFT), torch.randn(6, 21)
    layer.mix.weight.data[:, 3] = math.inf
    u[0, ::2] = math.inf
    compare(each, layer, SOFT[0], u, rtol=1e-4, atol=1e-5)
    u[1], u[2, 5] = math.inf, -math.inf
    out, grad_u, grad_weight = each.run(layer, u, torch.ones(6, 35))
    assert_close(out, plain_mix(SOFT[0], u, layer.mix.weight.cpu()))
    assert not grad_u[1:3].any()
    assert_close(grad_u[3:].sum(1), torch.full((3,), 35.0))
    assert grad_weight.isfinite().all()
    u[4, 7] = math.nan
    out, grad_u, _ = each.run(layer, u, torch.ones(6, 35))
    assert out.isnan().all(1).tolist() == grad_u.isnan().any(1).tolist() == [row == 4 for row in range(6)]


@pytest.mark.parametrize("case", [WIDE, SOFT])
def test_an_empty_batch_gives_a_zero_gradient(kernels, case):
    out, _, grad_weight = kernels.run(mix_of(*case), torch.empty(0, case[1]), torch.empty(0, 35))
    assert out.shape == (0, 35)
    assert not grad_weight.any()


def test_nothing_as_large_as_the_broadcast_is_allocated():
    for case in (WIDE, SOFT):
        layer, u = mix_of(*case), (50 * torch.randn(2000, case[1])).requires_grad_()
        layer.mix.weight.data.mul_(100)
        with torch.profiler.profile(profile_memory=True) as profile:
            layer(u).sum().backward()
        largest = max(event.cpu_memory_usage for event in profile.events())
        assert u.nbytes <= largest <= 4 * 2000 * (case[1] + case[2]) * 4
