"""Arguments, parameters and the programs that layers become."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.linalg import expm

import pdelang
from pdelang import ir
from pdelang.analysis.freezing import evaluate
from pdelang.expression import Entry, Input, Number, call

M2 = pdelang.builtin("m2")


def factory(body, group="SE(2)", space="M2", arguments="n"):
    body = body.replace("; ", "\n")
    return pdelang.loads(f"group {group}\nspace {space}\nwindow 5\nlayer L({arguments}) {{\n{body}\n}}").L


def stencil(body, **settings):
    return factory(body, **settings).lower(2).steps[0].primitive.stencils[0]


def table(radial, values=()):
    """The weight or cost `[fibre, tap]`, where the parameter `p` has the given entries."""
    leaves = {Entry("p", index): value for index, value in enumerate(values)}
    squared = np.array(radial.monomials) @ [evaluate(c, leaves) for c in radial.coefficients]
    return evaluate(radial.profile, {Input(0): squared})[np.array(radial.poses)]


def test_arguments_bind_as_in_python():
    program = M2.CDE.lower(3, 5, 2)
    assert program == M2.CDE.lower(np.int64(3), alpha="4/2", out_channels=torch.tensor(5))
    assert program is M2.CDE.lower(3, 5, 2)
    assert program != M2.CDE.lower(3, 5)
    assert M2.CDE.arguments == ("in_channels", "out_channels", "alpha", "size")
    assert [step.name for step in program.steps] == ["evolve", "mix", "batchnorm"]


@pytest.mark.parametrize(
    ("args", "kwargs", "phrase"),
    [
        ((3,), {}, "missing `out_channels`"),
        ((1, 2, 3, 5, 6), {}, "at most 4"),
        ((1, 2), {"alfa": 2, "alpha": 2}, "no argument `alfa`"),
        ((1, 2), {"in_channels": 2}, "twice"),
        ((0, 2), {}, "not 0"),
        ((True, 2), {}, "not `true`"),
        ((1, 2, math.nan), {}, "NaN"),
        ((1, 2, 10**400), {}, "beyond float64"),
        ((1, 2, object()), {}, "cannot take"),
        ((1, 2, 0.65), {}, "1.3 here"),
        ((1, 2, "__import__('os')"), {}, "unexpected character"),
        ((1, 2, ""), {}, "unexpected end"),
        ((1, 2), {"size": 1}, "would do nothing"),
    ],
)
def test_bad_arguments_are_refused(args, kwargs, phrase):
    with pytest.raises(pdelang.SpecError, match=phrase):
        M2.CDE.lower(*args, **kwargs)


def test_an_unknown_layer_is_an_attribute_error_with_a_suggestion():
    assert not hasattr(M2, "Absent")
    with pytest.raises(pdelang.Error, match="did you mean `CDE`"):
        _ = M2.cde


def test_example_values_never_refuse_a_spec():
    layer = factory(
        "space M2(k); window 2*r + 1; boundary b; time t; steps m; spacing h; "
        "param a; u = a*u; mix(6); u = a*u; "
        "du/dt = diffusion(isotropic(w), nu) + erosion(isotropic(1/(w - 0.75)), alpha, s); project(how)",
        arguments="n, k, r, b, t, m, h, w, nu, alpha, s, how",
    )
    program = layer.lower(6, 4, 1, "zero", 2, 2, [1, 1], 2, 0.5, 2, "log(3)", "mean")
    erosion = program.steps[3].primitive.stencils[1]
    assert (erosion.semiring, erosion.boundary, len(erosion.taps)) == (
        ir.Semiring("log", 3, True),
        "zero",
        27,
    )
    assert program.steps[4].primitive.reduction == "mean"
    with pytest.raises(pdelang.SpecError, match="one entry per channel"):
        layer.example(n=5)


@pytest.mark.parametrize(
    ("group", "space", "family", "shape"),
    [
        ("SE(2)", "M2", "isotropic", (2,)),
        ("SE(2)", "M2", "diagonal", (2, 3)),
        ("SE(2)", "M2", "full", (2, 3, 3)),
        ("SE(2)", "R2", "diagonal", (2, 1)),
        ("SE(3)", "R3", "full", (2, 1)),
        ("T(3)", "R3", "full", (2, 3, 3)),
    ],
)
def test_families_have_their_invariant_members(group, space, family, shape):
    (parameter,) = factory(f"metric p = {family}; du/dt = dilation(p)", group, space).lower(2).parameters
    assert parameter.shape == shape
    assert len(parameter.ranges) == math.prod(shape[1:])


@pytest.mark.parametrize("term", ["diffusion(p)", "diffusion(p, 1/2)", "dilation(p)"])
def test_the_initial_kernel_keeps_its_shape_at_any_time(term):
    def initial(settings):
        program = factory(f"metric p = diagonal; {settings}du/dt = {term}").lower(1)
        return table(
            program.steps[0].primitive.stencils[0].weights, [r[1] for r in program.parameters[0].ranges]
        )

    np.testing.assert_allclose(initial("time 0.3; steps 7; "), initial(""), rtol=1e-10)


def test_costs_follow_the_closed_form_in_the_spacings_units():
    body = "metric p = full; spacing [2, 1]; time 3; steps 2; du/dt = 2*dilation(p, 1.5)"
    lowered = stencil(body, group="T(2)", space="R2")
    offsets = np.array([tap.offset for tap in lowered.taps])
    assert sorted(map(tuple, offsets)) == [
        (y, x) for y in (-1, 0, 1) for x in range(-2, 3) if 4 * y * y + x * x < 6.25
    ]
    factor = np.array([[0.9, 0.2], [-0.4, 1.3]])
    distance = np.linalg.norm((offsets * [2, 1])[:, ::-1] @ factor.T, axis=1)
    np.testing.assert_allclose(table(lowered.weights, factor.ravel())[0], (distance / 3) ** 3)


def test_a_flat_kernel_includes_the_edge_of_its_ball():
    lowered = stencil("window 7; time 0.3; du/dt = dilation(isotropic(0.1), 1)", space="R2")
    expected = [0 if math.hypot(*tap.offset) <= 3 else math.inf for tap in lowered.taps]
    assert table(lowered.weights)[0].tolist() == expected


@pytest.mark.parametrize(("orientations", "fibres"), [(4, 4), (8, 5), (12, 5)])
def test_quarter_turned_taps_share_a_pose(orientations, fibres):
    lowered = stencil("metric p = full; du/dt = erosion(p)", space=f"M2({orientations})")
    poses = np.array(lowered.weights.poses)
    assert len(lowered.taps) == 21 * fibres
    assert lowered.taps[0] == ir.Tap(0, (0, 0))
    assert {lowered.weights.monomials[pose] for pose in poses[:, 0]} == {(0.0,) * 6}
    turned = [
        lowered.taps.index(ir.Tap(tap.neighbour, (tap.offset[1], -tap.offset[0]))) for tap in lowered.taps
    ]
    assert (np.roll(poses, -orientations // 4, axis=0)[:, turned] == poses).all()


def test_an_isotropic_metric_has_one_pose_per_radius():
    assert stencil("metric p = isotropic; du/dt = erosion(p)", space="R2").weights.monomials == (
        (0,),
        (5,),
        (4,),
        (2,),
        (1,),
    )


@pytest.mark.parametrize("c", [(0.7, -1.2, 0.9), (0.7, -1.2, 0.0)])
def test_convection_is_displaced_by_the_group_exponential(c):
    weights = stencil("vector p = invariant; spacing [2, 0.5]; time 1.5; du/dt = convection(p)").weights
    end = expm(-1.5 * np.array([[0, -c[2], c[0]], [c[2], 0, c[1]], [0, 0, 0]]))
    for fibre, frame in enumerate(weights.frames):
        leaves = {Entry("p", i): v for i, v in enumerate(c)} | {Input(i): v for i, v in enumerate(frame)}
        shift = complex(*end[:2, 2]) * np.exp(2j * np.pi * fibre / 8)
        expected = [-1.5 * c[2] * 4 / np.pi, shift.imag / 2, shift.real / 0.5]
        np.testing.assert_allclose([evaluate(d, leaves) for d in weights.displacement], expected, atol=1e-12)


def test_named_terms_in_an_assignment_become_steps():
    program = factory("param g; metric p = full; let v = erosion(p); u = g*dilation(p) + v - u").lower(2)
    assert [(step.name, step.inputs, step.output) for step in program.steps] == [
        ("evolve", ("u",), "v"),
        ("evolve_2", ("u",), "evolve_2.result"),
        ("pointwise", ("evolve_2.result", "v", "u"), "u"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u - u", call("sub", Input(0), Input(0))),
        ("min(u, inf)", call("min", Input(0), Number(math.inf))),
        ("-u^2", call("neg", call("pow", Input(0), Number(2)))),
        ("2^3^2*u/2^-1", call("div", call("mul", Number(512), Input(0)), Number(0.5))),
        ("2*u + x - x", call("mul", Number(2), Input(0))),
    ],
)
def test_pointwise_expressions_keep_their_meaning(text, expected):
    assert factory(f"u = {text}").lower(1).steps[0].primitive.expression == expected


def test_the_field_is_on_the_base_before_lift_and_after_project():
    body = "metric G = diagonal; batchnorm(); lift(3); batchnorm(); project(max); du/dt = diffusion(G)"
    program = factory(body).lower(2)
    assert program.layout == ir.Layout(2)
    assert [program.steps[i].primitive.layout.fibres for i in (0, 2, 4)] == [None, 8, None]
    assert program.parameters[0].shape == (3, 1)


def test_lift_on_the_base_is_full_under_translations_and_radial_under_rotations():
    full = factory("lift(1, 3)", "T(2)", "R2").lower(1).steps[0].primitive
    assert full.coefficients == (3, 3)
    assert (full.basis.reshape(9, 9) == np.eye(9)).all()
    radial = factory("lift(1, 7)", "SE(2)", "R2").lower(1).steps[0].primitive.basis
    assert radial.shape == (4, 1, 7, 7)
    assert (radial == np.rot90(radial, 1, (-1, -2))).all()
    assert factory("spacing [2, 1, 1]; lift(1, 7)", "SE(3)", "R3").lower(1).steps[0].primitive.basis.shape[
        2:
    ] == (3, 7, 7)


@pytest.mark.parametrize("orientations", [4, 8, 12])
def test_the_lift_basis_is_exactly_symmetric_under_quarter_turns(orientations):
    basis = factory("lift(1)", space=f"M2({orientations})").lower(1).steps[0].primitive.basis
    assert (np.roll(np.rot90(basis, 1, (-1, -2)), orientations // 4, axis=1) == basis).all()
    assert np.linalg.matrix_rank(basis.reshape(49, -1)) >= 45


@pytest.mark.parametrize("seed", range(5))
def test_lift_and_max_projection_commute_with_an_eighth_turn(seed):
    rng = np.random.default_rng(seed)
    image = ndimage.gaussian_filter(rng.normal(size=(3, 96, 96)), (0, 2, 2))
    basis = M2.Lift.lower(3, 16).steps[0].primitive.basis
    kernel = torch.tensor(np.einsum("oik,kfyx->ofiyx", rng.uniform(-1, 1, (16, 3, 49)), basis)).flatten(0, 1)

    def network(x):
        return torch.conv2d(torch.tensor(x)[None], kernel, padding=3).view(16, 8, 96, 96).amax(1).numpy()

    def turn(x):
        return ndimage.rotate(x, 45, (1, 2), reshape=False)

    actual, expected = (x[:, 24:-24, 24:-24] for x in (network(turn(image)), turn(network(image))))
    assert np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.04
