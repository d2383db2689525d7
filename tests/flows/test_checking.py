"""What the check accepts and refuses."""

import pytest
import torch
from torch.testing import assert_close

import pdelang
from tests.flows.layers import layer, text

G = "metric G = isotropic(1); "


@pytest.mark.parametrize(
    ("space", "value", "residual"),
    [
        ("R2", "d_x(u)", "d_y(u)"),
        ("M2", "d_x(u)", "d_y(u)"),
        ("R2", "d_x(d_x(u))", "d_y(d_x(u))"),
        ("R2", "abs(d_x(u)) + abs(d_y(u))", "d_y(u)"),
        ("E2", "A2(u)", "pullback"),
        ("R1", "u*d_x(u)", "pullback"),
        ("M3", "A1(u)", "rotation"),
        ("T2", "x*d_x(u)", "d_x(u)"),
        ("M2", "div(cos(theta)*grad(u, isotropic(1)), isotropic(1))", "sin(theta)"),
        ("R2", "norm(grad(d_x(u), isotropic(1)), isotropic(1))", "d_y(u)"),
    ],
)
def test_what_breaks_the_group_is_refused(space, value, residual):
    with pytest.raises(pdelang.EquivarianceError, match="not invariant") as refusal:
        pdelang.loads(text(space, f"du/dt = {value}"))
    assert residual in str(refusal.value)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        ("R2", "d_x(d_x(u))*d_y(d_y(u)) - d_x(d_y(u))^2"),
        ("R2", "sqrt(d_x(u)^2 + d_y(u)^2)"),
        ("R2", "d_x(u*d_x(u)) + d_y(u*d_y(u))"),
        ("E2", "A2(A2(u)) + A3(u)^2 + A1(u)"),
    ],
)
def test_a_whole_may_be_invariant_where_its_parts_are_not(space, value):
    model, u = layer(space, f"u = {value}"), torch.rand(1, 1, *[8] * (space == "E2"), 6, 7).double()

    def mirrored(field):
        return field.flip(-2)[:, :, -torch.arange(8)] if space == "E2" else field.transpose(-1, -2)

    with pdelang.backend("reference"):
        assert_close(model(mirrored(u)), mirrored(model(u)))


@pytest.mark.parametrize(
    ("space", "body", "message"),
    [
        ("R2", "du/dt = u*u", "cannot be derived"),
        ("R2", G + "du/dt = -laplacian(u, G)", "cannot be derived"),
        ("R2", G + "du/dt = div(u*grad(u, G), G)", "cannot be derived"),
        ("R2", "metric G = isotropic; du/dt = tv(G, 0.1)", "trainable"),
        ("R2", G + "du/dt = tv(G, 0)", "`eps` must be positive"),
        ("R2", G + "du/dt = perona_malik(G, -1)", "`k` must be positive"),
        ("R2", G + "time 1e9; du/dt = tv(G, 0.001)", "the limit is 1,000,000"),
        ("R2", G + "du/dt = 0*tv(G, 1)", "would do nothing"),
        ("R2", G + "du/dt = tv(G)", "missing `eps`"),
        ("R2", G + "du/dt = tw(G, 1)", "unknown term `tw`"),
        ("R2", G + "tv(G, 1)", "a term, not a step"),
        ("R2", G + "du/dt = tv(G, 1, coherence = 0.2)", "needs the space M2 or M3"),
        ("M2", G + "du/dt = tv(G, 1, coherence = 0)", "must be positive"),
        ("M2", G + "du/dt = tv(G, 1, frame = guage(1, 1))", "unknown frame"),
        ("M2", "metric G = full; du/dt = tv(G, 1, coherence = 1)", "diagonal metric"),
        ("M2", "du/dt = tv(diagonal(1, 1, inf), 1, gauge(1, 1))", "only the lateral weight"),
        ("M2", "du/dt = tv(isotropic(inf), 1)", "forbids every direction"),
        ("M2", "window 3; du/dt = dilation(diagonal(1, inf, 1))", "not finite"),
        ("M2", G + "u = norm(grad(u, G), diagonal(1, inf, 1))", "which the metric forbids"),
        ("R2", G + "let v = grad(u, G); u = div(v, G)", "is a vector"),
        ("R2", G + "u = div(u, G)", "expected a vector"),
        ("R2", G + "u = div(grad(u, G)^2, G)", "no meaning"),
        ("R2", G + "u = G(u)", "not a vector"),
        ("R1", "u = d_x(d_x(d_x(d_x(d_x(d_x(u))))))", "limit of 4"),
        ("group ST(2); space principal(scales = 2)", "u = A1(u)", "derivatives need"),
        ("group SO(3); space S2(healpix = 1)", "du/dt = tv(isotropic(1), 1)", "derivatives need"),
        ("group SO(3); space S2(healpix = 1)", "steps 2; du/dt = u*u", "only named terms"),
    ],
)
def test_refusals(space, body, message):
    with pytest.raises(pdelang.SpecError, match=message) as refusal:
        pdelang.loads(text(space, body))
    assert "built-in" not in refusal.value.span.file


@pytest.mark.parametrize(
    ("space", "body", "message"),
    [
        ("M2", G + "du/dt = tv(G, 1, gauge(1, 1))", "changes nothing"),
        ("R2", "param e = 0.01; steps 10; du/dt = tv(isotropic(1), e)", "`steps 422` would do"),
    ],
)
def test_warnings(space, body, message):
    with pytest.warns(UserWarning, match=message):
        pdelang.loads(text(space, body)).L(1)


def test_terms_take_fields_vectors_metrics_and_defaults():
    terms = (
        "const half = 0.5; term slope(f, H) = grad(f, H); term along(c, f) = c(f); "
        "term mine(H, f = u, k = half) = div(k*slope(f, H), 2*H) + along(A1, f)"
    )
    defined = layer("M2", G + "let k = u^2; u = mine(G) - mine(G, k = 3, f = k)", terms=terms)
    written = layer("M2", G + "u = laplacian(u, G)/2 + A1(u) - 3*laplacian(u^2, G) - A1(u^2)")
    u = torch.rand(1, 1, 8, 5, 6, dtype=torch.float64)
    with pdelang.backend("reference"):
        assert_close(defined(u), written(u))


def test_terms_that_double_at_each_level_are_refused_quickly():
    terms = "term t0(f) = sin(f); " + "; ".join(f"term t{i + 1}(f) = t{i}(t{i}(f))" for i in range(25))
    with pytest.raises(pdelang.SpecError, match="limit"):
        pdelang.loads(text("R2", "u = t25(u)", terms))


def test_a_term_sees_neither_itself_nor_the_layers_names():
    for terms in ("term t(f) = t(f)", "term t(f) = f*v"):
        with pytest.raises(pdelang.SpecError, match="unknown"):
            pdelang.loads(text("R2", "let v = u^2; u = v + t(u)", terms))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("t(G, eps) = tv(G, epss)", "unknown name `epss`.*did you mean `eps`"),
        ("t(G) = laplacain(u, G)", "unknown term `laplacain`.*did you mean `laplacian`"),
        ("t(k = zzz) = k*u", "unknown name `zzz`"),
        ("t(G) = u - diffusion(G)", "cannot be part of a `term`"),
    ],
)
def test_a_term_that_no_layer_calls_has_its_names_checked(term, message):
    fine = "term fine(c) = c(u)*cos(theta)*d_x(A3(u)) + tv(diagonal(1, inf, pi), 1, gauge(1, 1), none)"
    with pytest.raises(pdelang.SpecError, match=f"(?s){message}"):
        pdelang.loads(text("R2", "u = 2*u", f"{fine}; term {term}"))
