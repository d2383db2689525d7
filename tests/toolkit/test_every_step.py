import pytest
import torch
from torch.testing import assert_close

from pdelang.codegen.listing import list_program
from tests.layers.cases import layer_of
from tests.layers.test_equivariance import turned

M2 = "M2(orientations = 8)"
STEPS = [
    (M2, "convolve(5, 3, bias = true)"),
    ("M2(orientations = 16)", "boundary reflect; convolve(3, 2)"),
    (M2, "boundary zero; convolve(3)"),
    ("R2", "convolve(5, 3)"),
    (M2, "pool(max)"),
    (M2, "pool(mean, 3)"),
    ("R2", "pool(min, 4)"),
    (M2, "resample(factor = 2)"),
    (M2, "resample(factor = 0.7)"),
    ("R2", "resample(size = [45, 45])"),
    (M2, "cake_lift()"),
    ("M2(orientations = 12)", "boundary periodic; cake_lift()"),
]


def field(layer, *extents, batch=2, dtype=torch.float32):
    return torch.randn(batch, 2, *layer.program.layout.fibre_shape, *extents, dtype=dtype)


@pytest.fixture(params=STEPS, ids=" ".join)
def layer(request):
    space, body = request.param
    return layer_of(body, space, dtype=torch.float32)


@pytest.mark.parametrize("extents", [(9, 9), (12, 12), (13, 22), (3, 250)])
def test_quarter_turns_commute(layer, extents):
    u = field(layer, *extents)
    assert_close(layer(turned(u)), turned(layer(u)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("body", ["pool(max)", "pool(mean, 3)", "resample(factor = 0.7)"])
def test_mirrors_commute_with_changes_of_size(body):
    layer = layer_of(body, "R2")
    u = field(layer, 13, 22)
    for axis in (-1, -2):
        assert_close(layer(u.flip(axis)), layer(u).flip(axis), rtol=0, atol=1e-5)


def test_empty_batches_and_single_pixels(layer):
    empty = field(layer, 5, 6, batch=0).requires_grad_()
    out = layer(empty)
    assert out.shape == (0, *layer(field(layer, 5, 6)).shape[1:])
    out.sum().backward()
    assert empty.grad.shape == empty.shape
    assert layer(field(layer, 1, 1)).isfinite().all()


def test_float64_gradients_match_differences(layer):
    u = field(layer, 5, 6, batch=1, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(layer.double(), u, fast_mode=True)


def test_every_step_is_listed(layer):
    assert len(list_program(layer.program).splitlines()) >= 3


def test_a_size_given_at_call_time_compiles_into_one_graph():
    layer = layer_of("pool(mean); resample()", "R2", dtype=torch.float32)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="eager", dynamic=True)
    u = field(layer, 9, 12)
    assert_close(*(model(u, size=u.shape[-2:]) for model in (compiled, layer)))


def test_a_layer_gives_its_space():
    space = layer_of("cake_lift()").space
    assert (space.name, space.group) == ("M2", "SE(2)")
    assert space.points[2].tolist() == [0, 1]
