import copy
import math

import pytest
import scipy.ndimage
import torch
from torch import nn

import pdelang
from tests.layers.cases import layer_of

M2, M3 = "M2(orientations = 8)", "M3(orientations = 12)"
SHEAR = "affine(generators = [[[0, 1], [0, 0]]])"


def smooth(*shape, dimensions=2, width=2.5):
    noise = torch.randn(shape, dtype=torch.float64).numpy()
    image = scipy.ndimage.gaussian_filter(noise, width, axes=range(-dimensions, 0), mode="wrap")
    return torch.tensor(image / image.std())


def count(errors, kind):
    return sum(name.startswith(kind) for name in errors)


@pytest.fixture(autouse=True)
def uncompiled():
    with pdelang.backend("reference"):
        yield


@pytest.mark.parametrize(
    ("group", "space", "setting", "turns", "mirrors", "off_grid"),
    [
        ("T(2)", "R2", "", 0, 0, []),
        ("E(1)", "R1", "", 0, 1, []),
        ("SE(2)", "R2", "", 3, 0, ["turn by 23°"]),
        ("SE(2)", M2, "", 3, 0, ["turn by 45°", "turn by 23°"]),
        ("SE(2)", M2, "spacing [1, 0.8]", 1, 0, ["turn by 45°", "turn by 23°"]),
        ("SE(2)", "M2(orientations = 6)", "", 1, 0, ["turn by 60°", "turn by 23°"]),
        ("E(2)", M2, "", 3, 4, ["turn by 45°", "turn by 23°"]),
        ("SE(3)", "R3", "", 23, 0, [f"turn by 23° about {axis}" for axis in "xyz"]),
        ("E(3)", "R3", "spacing [1.2, 1, 1]", 7, 8, [f"turn by 23° about {axis}" for axis in "xyz"]),
        ("SE(3)", M3, "", 11, 0, [f"turn by 23° about {axis}" for axis in "xyz"]),
        ("ST(2)", "principal(scales = 3, ratio = sqrt(2))", "", 0, 0, ["scaling by 1.41"]),
        (
            "SIM(2)",
            "principal(scales = 2, ratio = 1.5, orientations = 8)",
            "",
            3,
            0,
            ["scaling by 1.5", "turn by 45°"],
        ),
        (SHEAR, "principal(samples = [5], step = [0.5])", "", 0, 0, ["shear [[1.0, 0.5], [0.0, 1.0]]"]),
    ],
)
def test_every_space_has_its_symmetries_and_a_lift_keeps_them(
    group, space, setting, turns, mirrors, off_grid
):
    layer = layer_of(f"{setting}; lift(4, size = 5)", space, group)
    n = layer.space.layout.dimensions
    x = smooth(1, 2, *[(40,), (40, 47), (14, 15, 16)][n - 1], dimensions=n)
    measured = pdelang.equivariance_error(layer, x)
    print(measured)
    assert [count(measured.exact_errors, kind) for kind in ("turn", "mirror", "shift")] == [turns, mirrors, n]
    assert set(measured.off_grid_errors) == {*off_grid, "shift by half a pixel"}
    assert measured.exact < 1e-12 and measured.off_grid < 0.1
    assert all(name in str(measured) for name in (*measured.exact_errors, *off_grid))

    # The same layer, with its fibres or its image read askew.
    layer.register_forward_hook(lambda module, inputs, out: out.roll(2, -1).roll(1, 2))
    askew = pdelang.equivariance_error(layer, x)
    assert all(askew.off_grid_errors[name] > 2 * measured.off_grid_errors[name] for name in off_grid)
    assert askew.exact > 0.1 or turns + mirrors == 0


def test_an_eighth_turn_agrees_with_scipys():
    model, x = layer_of("lift(4); project(max)"), smooth(1, 2, 65, 65, width=3)

    def rotate(u):
        return torch.tensor(scipy.ndimage.rotate(u.detach().numpy(), -45, (2, 3), reshape=False))

    y, z = torch.meshgrid([torch.arange(-32.0, 33)] * 2, indexing="ij")
    actual, expected = (u.detach()[..., y.hypot(z) <= 65 / 4] for u in (model(rotate(x)), rotate(model(x))))
    error = float((actual - expected).norm() / expected.norm())
    assert pdelang.equivariance_error(model, x).off_grid_errors["turn by 45°"] == pytest.approx(
        error, rel=0.1
    )


@pytest.mark.parametrize(("size", "is_equivariant"), [(1, True), (3, False)])
def test_a_plain_convolution_is_found_out(size, is_equivariant):
    plain = nn.Conv2d(2, 2, size, padding="same").double()
    model = nn.Sequential(plain, nn.ReLU(), layer_of("lift(2); convolve(3, 2); project(max)"))
    errors = pdelang.equivariance_error(model, smooth(2, 2, 24, 31)).exact_errors
    assert count(errors, "turn") == 3 and count(errors, "shift") == 2
    for name, error in errors.items():
        assert error < 1e-12 if is_equivariant or name.startswith("shift") else error > 0.01


def test_dependence_on_position_is_found_out():
    layer = layer_of("convolve(3)", "R2", "T(2)")
    layer.register_forward_hook(lambda module, inputs, out: out * torch.arange(16))
    errors = pdelang.equivariance_error(layer, smooth(1, 2, 16, 16)).exact_errors
    assert errors["shift by 1 along x"] > 0.05 and errors["shift by 1 along y"] < 1e-12


@pytest.mark.parametrize(("pooled", "is_invariant"), [(1, True), (2, False)])
def test_class_scores_are_held_to_invariance(pooled, is_invariant):
    head = nn.AdaptiveAvgPool2d(pooled), nn.Flatten(), nn.Linear(2 * pooled**2, 10, bias=False)
    model = nn.Sequential(layer_of("lift(2); project(max)"), *head).double()
    measured = pdelang.equivariance_error(model, smooth(2, 2, 40, 45))
    assert (measured.exact < 1e-12 and measured.off_grid < 0.05) if is_invariant else measured.exact > 0.05
    assert "shift by 1 along x, in reach of the border" in measured.off_grid_errors


@pytest.mark.parametrize(
    ("body", "tail", "extents", "shift"),
    [
        ("pool(max); convolve(3); pool(mean)", nn.Identity(), (45, 50), 4),
        ("pool(max); resample(factor = 2)", nn.Identity(), (24, 30), 2),
        ("resample(factor = 2/3)", nn.Identity(), (24, 30), 3),
        ("project(max)", nn.AvgPool2d(2), (24, 30), 2),
    ],
)
def test_shifts_follow_the_resolution(body, tail, extents, shift):
    model = nn.Sequential(layer_of(f"lift(2, 3); {body}"), tail)
    measured = pdelang.equivariance_error(model, smooth(1, 2, *extents))
    assert {f"shift by {shift} along {axis}" for axis in "xy"} <= set(measured.exact_errors)
    assert measured.exact < 1e-12


def test_the_interior_shrinks_with_the_models_reach():
    layer = layer_of("convolve(9); convolve(9)", "R2", "T(2)")
    measured = pdelang.equivariance_error(layer, torch.randn(1, 2, 16, 22, dtype=torch.float64))
    assert list(measured.exact_errors) == ["shift by 1 along x"] and measured.exact < 1e-12
    assert "shift by 1 along y, in reach of the border" in measured.off_grid_errors


def test_what_cannot_be_measured_does_not_pass():
    measured = pdelang.equivariance_error(layer_of("resample(size = 5)", "R2", "T(2)"), smooth(1, 2, 14, 14))
    assert math.isnan(measured.exact) and "skipped: shift by 14 along x" in str(measured)
    assert (
        pdelang.equivariance_error(layer_of("resample([5, 7])", "R2"), smooth(1, 2, 9, 9)).exact == math.inf
    )


def test_the_model_the_input_and_the_generator_are_left_alone():
    model = nn.Sequential(
        nn.ReLU(inplace=True), layer_of("lift(2); batchnorm()"), nn.Dropout(), nn.Dropout().eval()
    )
    model.register_forward_hook(lambda module, inputs, out: out * torch.rand(()))
    x = smooth(2, 2, 16, 16)

    def snapshot():
        modes = [(module.training, len(module._forward_hooks)) for module in model.modules()]
        return copy.deepcopy([model.state_dict(), x, torch.get_rng_state(), modes])

    before = snapshot()
    assert pdelang.equivariance_error(model, x).exact < 1e-12
    with pytest.raises(pdelang.InputError, match="expected 2 channels"):
        pdelang.equivariance_error(model, x[:, :1])
    torch.testing.assert_close(snapshot(), before, rtol=0, atol=0)


def test_bad_arguments_are_named():
    layer, x = layer_of("lift(2)"), smooth(1, 2, 8, 8)
    for model, given, message in [
        (torch.relu, x, "torch.nn.Module, got builtin"),
        (nn.ReLU(), x, "this ReLU has none"),
        (layer, x.numpy(), "tensor, got ndarray"),
        (layer, x[:0], r"hold values, got the shape \[0, 2, 8, 8\]"),
        (layer, x * math.inf, "x to be finite"),
        (nn.Sequential(layer, nn.Flatten(2)), x, r"on M2 or its base, got the shape \[1, 2, 512\]"),
        (nn.Sequential(nn.Unflatten(2, (8, 8)), layer), x.flatten(2), "x to be a field on R2"),
    ]:
        with pytest.raises(pdelang.InputError, match=message):
            pdelang.equivariance_error(model, given)


@pytest.mark.parametrize(
    "step", ["convolve(3, 2, true)", "convolve(3)", "pool(min)", "resample(factor = 1.5)"]
)
@pytest.mark.parametrize(
    ("group", "space", "symmetries"),
    [
        ("E(2)", M2, 7),
        ("E(3)", "R3", 47),
        ("SE(3)", M3, 11),
        ("SIM(2)", "principal(scales = 2, ratio = 2, orientations = 4)", 3),
    ],
)
def test_each_step_keeps_the_grids_symmetries_on_each_space(group, space, symmetries, step):
    layer = layer_of(step, space, group)
    layout = layer.space.layout
    x = torch.randn(1, 2, *layout.fibre_shape, *(5, 6, 7)[: layout.dimensions], dtype=torch.float64)
    measured = pdelang.equivariance_error(layer, x)
    assert count(measured.exact_errors, ("turn", "mirror")) == symmetries and measured.exact < 1e-12
