"""Bad input gets a clear refusal, quickly."""

import re
import time

import pytest
import torch

import pdelang
from pdelang.analysis.vocabulary import MODULE_ATTRIBUTES

HEADER = "group SE(2)\nspace M2\nwindow 5\n"
PLANE = "group T(2); space R2; "


def layer(body, arguments="n"):
    return f"{HEADER}layer L({arguments}) {{\n{body.replace('; ', chr(10))}\n}}\n"


# `§` stands just before the character that the caret must start at.
FAULTS = [
    ("Window §5", "did you mean `window`?"),
    ("§Mix(2)", "did you mean `mix`?"),
    ("u = u §× 2", "MULTIPLICATION SIGN"),
    ("u = §u²", "write powers with `^`"),
    ("u = 2*u; §+ u", "operator at the end of the line"),
    ("mix(2; §}", "`(` is never closed"),
    ("mix(2, §bais = true)", "did you mean `bias`?"),
    ("mix(2, §out_channels = 3)", "given twice"),
    ("mix(bias = true, §2)", "positional argument"),
    ("§mix()", "missing `out_channels`"),
    ("mix(§2.5)", "whole number"),
    ("mix(2, bias = §1)", "`true`"),
    ("mix(2, semiring = §maxpuls)", "did you mean `maxplus`"),
    ("§chebyshev(2)", "needs a field on S2"),
    ("§dilation(isotropic(1))", "write `du/dt = "),
    ("boundary §periodc; mix(2)", "did you mean `periodic`?"),
    ("window §4; mix(2)", "odd"),
    ("time §0; mix(2)", "positive"),
    ("param a; time §a; u = a*u", "must be a constant"),
    ("spacing §[1, 1, 1]; mix(2)", "2 spatial axes"),
    ("§group T(2); mix(2)", "does not act on M2"),
    ("group SO(§2); mix(2)", "must be 3"),
    ("mix(2); space M2(4); §mix(2)", "8 orientations"),
    ("project(max); §project(max)", "no fibre"),
    ("lift(2); §lift(2)", "lifted already"),
    ("param §theta; u = theta*u", "reserved on M2"),
    ("const §u = 1; mix(2)", "reserved"),
    ("param a; param §a; u = a*u", "already defined"),
    ("param §forward; u = forward*u", "cannot name a parameter"),
    ("param §_a; u = _a*u", "cannot name a parameter"),
    ("param §mix_2; mix(2); mix(2); u = mix_2*u", "one of its steps"),
    ("param §a; mix(2)", "no step depends on it"),
    ("metric §G = full; mix(2)", "no step depends on it"),
    ("param §a; du/dt = convection(A1 + 0*a*A2)", "no step depends on it"),
    ("param a = uniform(2, §1); u = a*u", "at least 2"),
    ("param a; mix(2); u = a*u; mix(3); u = §a*u", "one entry per channel"),
    ("mix(2); let v = u; mix(3); u = §u + v", "`v` has 2 channels"),
    ("let v = u; project(max); u = §u + v", "on M2"),
    ("§let v = 2*u; mix(2)", "never used"),
    ("§u = u", "would do nothing"),
    ("u = §3", "reads no field"),
    ("§v = u", "let v"),
    ("u = §x*u", "translation along x"),
    ("u = §cos(theta)*u", "rotation"),
    ("u = §A1*u", "a vector or a form"),
    ("const k = §norm(1, 2)", "cannot be part"),
    ("metric G = full; u = §dilatation(G)", "did you mean `dilation`?"),
    ("let v = u; du/dt = §convection(v*A1)", "depend on the field `v`"),
    ("du/dt = §u*u", "steps 20"),
    ("metric G = full; du/dt = §tv(G, 0.1)", "trainable"),
    ("du/dt = §-convection(A1)", "convection(-c)"),
    ("du/dt = §convection(A1)^2", "positive constant factor"),
    ("param a; du/dt = §a*convection(A1)", "must be a constant"),
    ("du/dt = §convection(A1 - A1)", "zero vector"),
    ("du/dt = convection(§A1*A2)", "linear in"),
    ("du/dt = convection(§inf*A1)", "not finite"),
    ("metric G = full; du/dt = convection(§G)", "expected a vector"),
    ("du/dt = dilation(§dx + dy)", "quadratic in"),
    ("du/dt = dilation(§diagonal)", "needs a name"),
    ("du/dt = dilation(§diagonal(1, 2))", "takes 3 weight"),
    ("metric G = §diagonl; du/dt = dilation(G)", "did you mean `diagonal`?"),
    ("metric G = full; du/dt = diffusion(G, nu = §1.5)", "to 1, not 1.5"),
    ("metric G = full; du/dt = erosion(G, semiring = log(§-1))", "mu must be positive"),
    ("metric G = full; window 1; du/dt = §dilation(G)", "only the centre"),
    ("du/dt = §dilation(isotropic(2), alpha = 1)", "would do nothing"),
    ("du/dt = §diffusion(isotropic(1e5), nu = 1/2)", "would do nothing"),
    (PLANE + "du/dt = §diffusion(isotropic(1))", "use `window 9`"),
    (PLANE + "steps 20; du/dt = §diffusion(isotropic(1))", "13% of its variance"),
    (PLANE + "window §[3, 5]; du/dt = dilation(isotropic(1))", "no fibre"),
    ("const k = §1/0; mix(2)", "not a real number"),
    ("const k = §sqrt(-1); mix(2)", "not a real number"),
]

EXCESSES = {
    "tower": "const k = 9^9^9^9",
    "exponentials": "const k = exp(exp(exp(9)))",
    "literal": "const k = 1e999999999",
    "exponent": "param a; du/dt = convection((3*a)^1000000000*A1)",
    "stacked exponents": "param a; du/dt = convection((((3*a)^64)^64)^64*A1)",
    "nesting": "u = " + "sin(" * 5000 + "u" + ")" * 5000,
    "continued fraction": "param a; du/dt = convection(" + "1/(a^2 + " * 30 + "1" + ")" * 30 + "*A1)",
    "long sum": "u = u" + " + u" * 5000,
    "doubling": "param a; vector v0 = a*A1; "
    + "".join(f"vector v{i + 1} = sin(a)*v{i} + cos(a)*v{i}; " for i in range(40))
    + "du/dt = convection(v40)",
    "chain": "vector v0 = A1; "
    + "".join(f"vector v{i + 1} = -v{i}; " for i in range(900))
    + "du/dt = convection(v900)",
    "names": "".join(f"const k{i} = 1; " for i in range(1001)),
    "size": "#" * 200_000,
    "window": "window 65",
    "taps": "metric G = full; window 63; du/dt = dilation(G)",
    "fine spacing": "metric G = full; spacing 1e-9; du/dt = dilation(G)",
    "lift": "spacing 1e-9; lift(2)",
    "orientations": "space M2(257)",
    "steps": "steps 1001",
    "expansion": "du/dt = convection((x + y + cos(64*theta) + 1)^60*A1)",
}


@pytest.mark.parametrize(("body", "phrase"), FAULTS)
def test_a_fault_is_located_and_explained(body, phrase):
    text = layer(body)
    before = text[: text.index("§")].split("\n")
    with pytest.raises(pdelang.SpecError) as caught:
        pdelang.loads(text.replace("§", ""))
    assert phrase in "\n".join([caught.value.message, *caught.value.notes])
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "defines no layer"),
        ("# only a comment\n", "defines no layer"),
        ("layer L(n) { mix(2) }", "no group"),
        ("Layer L(n) { mix(2) }", "did you mean `layer`?"),
        (HEADER + "layer L(n) {\nmix(2)\n", "`{` is never closed"),
        (HEADER + "layer L() { mix(2) }", "first argument"),
        (HEADER + "layer L(n) { }", "no steps"),
        (HEADER + "layer L(n, n) { mix(2) }", "twice"),
        (HEADER + "layer L(n = 1, m) { mix(2) }", "no default"),
        (HEADER + "layer layers(n) { mix(2) }", "cannot name a layer"),
        (HEADER + "layer L(n) { mix(2) }\n" * 2, "already a layer"),
        (HEADER + "param a", "inside a layer"),
        ("term f(k = 1, G) = div(grad(u, G), G)", "no default"),
        ("semiring s {\nadd(a, b) = max(a, b)\nzero = -inf\n}", "missing `mul`"),
        ("space S2(healpix = 4, laplacian = hkg(neighbors = 8))", "no argument `neighbors`"),
    ],
)
def test_a_faulty_file_is_explained(text, phrase):
    with pytest.raises(pdelang.SpecError, match=re.escape(phrase)):
        pdelang.loads(text)


@pytest.mark.parametrize("name", EXCESSES)
def test_limits_refuse_quickly(name):
    start = time.process_time()
    with pytest.raises(pdelang.SpecError, match=r"limit|too large|from 1 to|is not invariant"):
        pdelang.loads(layer(EXCESSES[name]))
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (PLANE + "steps 4; du/dt = dilation(isotropic(1))", "only the centre counts"),
        (PLANE + "param w = 5; du/dt = diffusion(isotropic(w))", "only the centre counts"),
        ("metric G = diagonal; du/dt = dilation(G, alpha = 1)", "no gradient"),
        ("vector c = A1; mix(2)", "never used"),
    ],
)
def test_weak_terms_are_reported_and_warned_of(body, phrase):
    factory = pdelang.loads(layer(body)).L
    assert re.search(f"warning: .*{phrase}", factory.report())
    with pytest.warns(UserWarning, match=phrase):
        factory(2)


def test_every_public_attribute_of_a_module_is_reserved():
    assert {name for name in dir(torch.nn.Module()) if not name.startswith("_")} <= MODULE_ATTRIBUTES
