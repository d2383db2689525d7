"""The proof's verdict, against finite motions applied numerically."""

import math
import random

import numpy as np
import pytest

import pdelang

SETTINGS = [("T(2)", "R2"), ("SE(2)", "R2"), ("SE(2)", "M2")]
FRAME = ["(cos(theta)*{x} + sin(theta)*{y})", "(cos(theta)*{y} - sin(theta)*{x})", "{theta}"]


def load(group, space, kind, expression):
    term = "convection" if kind == "vector" else "dilation"
    params = "".join(
        f"param {name}\n" for name in "ab" if f"{name}*" in expression or f"({name})" in expression
    )
    return pdelang.loads(
        f"group {group}\nspace {space}\nwindow 3\n"
        f"layer L(n) {{\n{params}{kind} p = {expression}\ndu/dt = {term}(p)\n}}"
    )


def random_expression(rng, space, kind):
    """Text that is often invariant, and often perturbed. A metric is always definite."""
    prefix = "d_" if kind == "vector" else "d"
    basis = [prefix + name for name in ("x", "y", "theta")[: 3 if space == "M2" else 2]]
    if space == "M2" and rng.random() < 0.7:
        phase = rng.choice(["theta", "theta + 0.4", "theta - pi/3"])
        frame = [form.replace("(theta)", f"({phase})") for form in FRAME]
        basis = [form.format(x=basis[0], y=basis[1], theta=basis[2]) for form in frame]
    weights = [f"{rng.uniform(0.5, 1.5):.2f}" for _ in basis]
    if rng.random() < 0.5:
        weights[1] = weights[0]
    if rng.random() < 0.5:
        coordinate = rng.choice(["x", "y", "theta"][: len(basis)])
        bump = rng.choice(["0.001*{}^2", "sin({})^2", "exp({})", "sin({0})^2 + cos({0})^2"]).format(
            coordinate
        )
        index = rng.randrange(len(basis))
        weights[index] = f"({weights[index]} + {bump})"
    power = "" if kind == "vector" else "^2"
    return " + ".join(f"{weight}*{member}{power}" for weight, member in zip(weights, basis, strict=True))


def commutes_numerically(expression, group, kind, rng):
    def value(point, direction):
        prefix = "d_" if kind == "vector" else "d"
        names = dict(zip(("x", "y", "theta"), point, strict=True))
        names |= {prefix + name: part for name, part in zip(("x", "y", "theta"), direction, strict=True)}
        return eval(expression.replace("^", "**"), vars(math) | names)

    for _ in range(5):
        point, direction, shift = (np.array([rng.uniform(-2, 2) for _ in range(3)]) for _ in range(3))
        shift[2] = angle = shift[2] * (group == "SE(2)")
        # The motion's Jacobian is orthogonal, so it carries vectors and covectors alike.
        jacobian = np.array(
            [[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0], [0, 0, 1]]
        )
        if abs(value(jacobian @ point + shift, jacobian @ direction) - value(point, direction)) > 1e-9:
            return False
    return True


@pytest.mark.parametrize("kind", ["vector", "metric"])
@pytest.mark.parametrize(("group", "space"), SETTINGS)
def test_the_verdict_agrees_with_a_numerical_pushforward(group, space, kind):
    rng = random.Random(f"{group} {space} {kind}")
    verdicts = set()
    for _ in range(25):
        expression = random_expression(rng, space, kind)
        expected = commutes_numerically(expression, group, kind, rng)
        verdicts.add(expected)
        if expected:
            load(group, space, kind, expression)
        else:
            with pytest.raises(pdelang.EquivarianceError, match="is not invariant under"):
                load(group, space, kind, expression)
    assert verdicts == ({False} if (group, space, kind) == ("SE(2)", "R2", "vector") else {True, False})


@pytest.mark.parametrize(
    "metric",
    [
        "0.1*3*dx^2 + 0.3*dy^2",
        "sqrt(2)^2*dx^2 + (dy + dy)*dy",
        "(cos(a)*dx + sin(a)*dy)^2 + (cos(a)*dy - sin(a)*dx)^2",
        "exp(a)*(dx^2 + dy^2)",
        "log(1 + exp(a))*(dx^2 + dy^2)",
        "(2 + sin(a))*(dx^2 + dy^2)",
        "abs(a)^1.37*(omega1^2 + dy^2)",
        "max(0.1, (a))*(dx^2 + dy^2)",
        "(dx^2 + dy^2)/(a)^2",
    ],
)
def test_isotropic_metrics_in_disguise_are_proved(metric):
    load("SE(2)", "R2", "metric", metric)


@pytest.mark.parametrize(
    ("metric", "definite"),
    [
        ("a*a*dx^2 + a*b*dx*dy + b*b*dy^2", True),
        ("(1 + a*a)*dx^2 + 2*a*dx*dy + dy^2", True),
        ("1e8*dx^2 + 1e-8*dy^2", True),
        ("dx^2 + 2*dx*dy + dy^2", False),
        ("dx^2 + 3*dx*dy + dy^2", False),
        ("(a*dx + b*dy)^2", False),
        ("a*dx^2 + dy^2", False),
        ("dx^2", False),
        ("0", False),
    ],
)
def test_definiteness(metric, definite):
    if definite:
        load("T(2)", "R2", "metric", metric)
    else:
        with pytest.raises(pdelang.EquivarianceError, match="is not positive definite"):
            load("T(2)", "R2", "metric", metric)


@pytest.mark.parametrize(
    ("kind", "expression"),
    [
        ("vector", "(2 + sign(x - 100))*d_x"),
        ("vector", "(1 + 1e-30*x)*d_x"),
        ("vector", "max(x, 100)*d_x"),
        ("metric", "(100 - a*a)*dx^2 + dy^2"),
    ],
)
def test_faults_that_sampling_misses_are_still_refused(kind, expression):
    with pytest.raises(pdelang.EquivarianceError, match="neither proved nor refuted"):
        load("T(2)", "R2", kind, expression)


def test_an_argument_is_proved_for_all_values_and_checked_again_when_given():
    text = "group {}\nspace R2\nlayer L(n, k) {{\nwindow 3\ndu/dt = dilation(k*dx^2 + dy^2)\n}}"
    with pytest.raises(pdelang.EquivarianceError, match="rotation"):
        pdelang.loads(text.format("SE(2)"))
    layer = pdelang.loads(text.format("T(2)")).L
    layer.lower(1, 2)
    with pytest.raises(pdelang.EquivarianceError, match="not positive definite"):
        layer.lower(1, -2)


def test_scaling_allows_pointwise_steps_but_no_kernel():
    pdelang.loads("group SIM(2)\nspace R2\nlayer L(n) {\nmix(2)\nu = tanh(u)\n}")
    with pytest.raises(pdelang.EquivarianceError, match="scaling"):
        pdelang.loads("group SIM(2)\nspace R2\nlayer L(n) { lift(2) }")
