"""What a spec may and may not say about groups and spaces."""

import numpy as np
import pytest

import pdelang

SCALES, M3, MIRRORS = "group ST(2); space principal", "group SE(3); space M3(12)", "group E(2); space M2"
SHEAR = "group affine([[[0, 1], [0, 0]]])"
TETRAHEDRON = "[[0, 0, 1], [0.8, 0, -0.6], [-0.48, 0.64, -0.6], [-0.48, -0.64, -0.6]]"


def factory(body, arguments="n"):
    lines = body.replace("; ", "\n")
    return pdelang.loads(f"window 3\nlayer L({arguments}) {{\n{lines}\n}}").L


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (
            "group affine([[[0, 1], [0, 0]], [[0, -1], [1, 0]]])",
            "do not commute: M1·M2 - M2·M1 is [[1, 0], [0, -1]]",
        ),
        ("group affine([[[0, 1], [0, 0]], [[0, 2], [0, 0]]])", "a multiple of the other"),
        ("group affine([[[0, 0], [0, 0]]])", "generator 1 is zero"),
        ("group affine([[0, 1], [0, 0]])", "a list of 2 × 2 matrices"),
        ("group affine([[[1, 0, 0], [0, 1, 0], [0, 0, 1]]])", "a list of 2 × 2 matrices"),
        ("group affine([1, 2, 3])", "the limit is 2"),
        ("group affine([[[0, inf], [0, 0]]])", "entry must be"),
        ("group SE(3); space principal; mix(1)", "do not commute; use M3"),
        ("group E(2); space principal; mix(1)", "mirror images"),
        ("group T(2); space principal; mix(1)", "no generator to sample"),
        ("group ST(2); space M2; mix(1)", "M2 needs SE(2) or E(2)"),
        ("group SE(2); space M3; mix(1)", "M3 needs SE(3) or E(3)"),
        (f"{SCALES}(orientations = 8); mix(1)", "takes `scales`, `ratio`"),
        (f"{SCALES}(ratio = 1); mix(1)", "above 1"),
        (f"{SCALES}(scales = 200); mix(1)", "stretch the plane"),
        (f"{SCALES}(scales = 8, ratio = 2); du/dt = dilation(isotropic(1))", "more taps than the limit"),
        ("group ST(1); space principal(8, 2); du/dt = dilation(isotropic(1))", "192 samples away"),
        ("group SIM(2); space principal(scales = 8, orientations = 256); mix(1)", "2,048 samples"),
        (
            "group SIM(2); space principal(3, 1.1, 64); window [17, 1]; du/dt = erosion(isotropic(1))",
            "289 fibres",
        ),
        ("group SIM(2); space principal; convolve(15)", "basis has more numbers"),
        (f"{SHEAR}; space principal(samples = [3, 3]); mix(1)", "one for each of 1 generator"),
        (f"{SHEAR}; space R2; lift(2)", "not invariant under generator 1"),
        (f"{SHEAR}; space R2; metric G = full; du/dt = erosion(G)", "not positive definite"),
        (
            "group affine([[[0, -1], [1, 0]]]); space principal(step = 4); du/dt = erosion(isotropic(1))",
            "past half a turn",
        ),
        (f"{SCALES}; du/dt = convection(d_x)", "not invariant under scaling"),
        (f"{SCALES}; u = s*u", "not invariant under scaling"),
        (f"{SCALES}; cake_lift()", "needs the space M2"),
        ("group ST(2); space R2; convolve()", "lift to `principal`"),
        ("group SE(3); space M3(40); mix(1)", "12, 42, 162 or 642"),
        ("space M3([[1, 0, 0], [0, 1, 0], [0, 0, 1]])", "from 4 to 1,024"),
        ("space M3([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 2]])", "length 1, not 2"),
        ("space M3([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1]])", "three numbers"),
        ("space M3([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]])", "1 and 3 are the same"),
        ("space M3([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.6, 0.8, 0]])", "one half of the sphere"),
        ("space M3([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])", "one half of the sphere"),
        (f"{M3}; du/dt = convection(A1)", "combine `A3`"),
        (f"{M3}; du/dt = convection(d_z)", "not invariant under rotation"),
        (f"{M3}; du/dt = erosion(diagonal(1, 2, 3, 4, 4))", "not invariant under rotation"),
        (f"{M3}; du/dt = erosion(diagonal(1, 2))", "takes 3 weight(s)"),
        (f"{M3}; cake_lift()", "needs the space M2"),
        (f"{MIRRORS}; du/dt = convection(A3)", "its change under the pullback is -2*d_theta"),
        (f"{MIRRORS}; du/dt = erosion(dx^2 + dy^2 + (omega1 + omega3)^2)", "the mirror y ↦ -y"),
        ("group E(1); space R1; vector c = invariant; du/dt = convection(c)", "the mirror x ↦ -x changes"),
        (f"{MIRRORS}; spacing [1, 2]; cake_lift()", "same spacing"),
        (f"{MIRRORS}; pool(sum)", "not supported"),
        (f"{MIRRORS}; pool(max, 1)", "from 2 to 64"),
        (f"{MIRRORS}; resample(factor = 1)", "and not 1"),
        (f"{MIRRORS}; resample([4, 4], 2)", "not both"),
        (f"{MIRRORS}; resample([4, 4, 4])", "2 spatial axes"),
        (f"{MIRRORS}; du/dt = diffusion(isotropic(1), nu = 0)", "to 1, not 0"),
        (f"{MIRRORS}; du/dt = diffusion(isotropic(1), nu = 1e-9)", "would do nothing"),
    ],
)
def test_a_refusal_says_why(body, phrase):
    with pytest.raises(pdelang.SpecError) as caught:
        factory(body)
    assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "written", "framed"),
    [
        (SCALES, "erosion((dx^2 + dy^2 + 4*ds^2)/s^2)", "erosion(diagonal(1, 1, 2))"),
        (SCALES, "convection(s*d_x + s*d_s)", "convection(A1 + A3)"),
        (f"{SHEAR}; space principal", "convection(h1*d_x + d_y)", "convection(A2)"),
        (
            "group SIM(2); space principal",
            "convection(s*(cos(theta)*d_x + sin(theta)*d_y))",
            "convection(A1)",
        ),
        (M3, "erosion(dx^2 + dy^2 + dz^2 + 3*omega3^2 + omega4^2 + omega5^2)", "erosion(diagonal(2, 1, 1))"),
        (M3, "erosion(diagonal(1, 1, 2, 3, 3))", "erosion(diagonal(2, 1, 3))"),
        (MIRRORS, "convection(cos(theta)*d_x + sin(theta)*d_y)", "convection(A1)"),
    ],
)
def test_coordinates_and_frames_give_the_same_term(settings, written, framed):
    first, second = factory(f"{settings}; du/dt = {written} + {framed}").lower(1).steps[0].primitive.stencils
    assert first.weights == second.weights


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        (M3, [(1,), (3,), (5,), (5, 3), (2, 3, 2)]),
        (f"group E(3); space M3({TETRAHEDRON})", [(1,), (3,), (4,), (5, 3), (2, 3, 2)]),
        (MIRRORS, [(1,), (3,), (4,), (3, 5), (5, 3)]),
        (SCALES, [(3,), (3,), (3, 3), (5, 5), (3, 3, 3)]),
        ("group SIM(2); space principal(2, 1.5, 4)", [(4,), (4,), (4, 4), (5, 5), (3, 3, 3, 3)]),
    ],
)
def test_parameters_have_one_entry_for_each_invariant(settings, shapes):
    program = factory(
        f"{settings}; vector c = invariant; metric D = diagonal; metric F = full; "
        "lift(2, 5); convolve(3); du/dt = convection(c) + dilation(D) + erosion(F)"
    ).lower(1)
    kernels = [step.primitive.coefficients for step in program.steps[:2]]
    assert [parameter.shape[1:] for parameter in program.parameters] + kernels == shapes


def test_generators_and_samples_can_be_arguments():
    layer = factory("group affine(g); space principal(samples = k, step = h); lift(2, 3)", "n, g, k, h")
    space = layer.lower(1, np.array([np.eye(2), [[0, 1], [0, 0]]]), [3, 2], np.log(2)).space
    assert space.layout.fibre_shape == (3, 2)
    np.testing.assert_allclose(space.elements[1::2], [np.eye(2) / 2, np.eye(2), 2 * np.eye(2)])

    layer = factory("group affine([[[0, 1], [0, 0]], [[1, 0], [0, a]]]); space principal; mix(2)", "n, a")
    layer.lower(1, 1)
    with pytest.raises(pdelang.SpecError, match="do not commute"):
        layer.lower(1, 2)
