"""A layer for every term, step, semiring and space, each with an input of about a million elements."""

from __future__ import annotations

from typing import NamedTuple

import pdelang


class Setting(NamedTuple):
    """A space, and the usual input on it. `base` is that input's shape before a lift."""

    group: str
    space: str
    shape: tuple[int, ...]
    dimensions: int = 2

    @property
    def base(self) -> tuple[int, ...]:
        return self.shape[0], self.shape[1], *self.shape[-self.dimensions :]

    def layer(self, *lines: str, channels: int | None = None) -> pdelang.Layer:
        body = "\n".join(lines)
        text = f"group {self.group}\nspace {self.space}\n{_BOTTLENECK}\nlayer L(channels) {{\n{body}\n}}"
        return pdelang.loads(text).L(channels or self.shape[1])


_BOTTLENECK = "semiring bottleneck {\nadd(a, b) = max(a, b)\nmul(a, b) = min(a, b)\nzero = -inf\none = inf\n}"

SPACES = {
    "M2": Setting("SE(2)", "M2(orientations = 8)", (2, 16, 8, 64, 64)),
    "M3": Setting("SE(3)", "M3(orientations = 42)", (1, 1, 42, 24, 32, 32), 3),
    "ST(2)": Setting("ST(2)", "principal(scales = 4, ratio = sqrt(2))", (4, 16, 4, 64, 64)),
    "SIM(2)": Setting("SIM(2)", "principal(scales = 3, ratio = 2, orientations = 8)", (1, 11, 3, 8, 64, 64)),
    "shear": Setting(
        "affine(generators = [[[0, 1], [0, 0]]])",
        "principal(samples = [5], step = [0.5])",
        (3, 17, 5, 64, 64),
    ),
    "R1": Setting("T(1)", "R1", (4, 16, 16384), 1),
    "R2": Setting("T(2)", "R2", (4, 16, 128, 128)),
    "R3": Setting("T(3)", "R3", (2, 4, 32, 64, 64), 3),
    "S2": Setting("SO(3)", "S2(healpix = 32)", (4, 16, 12288), 0),
    "point": Setting("T(1)", "point", (16384, 64), 0),
}


class Entry(NamedTuple):
    """`metric` is the value of every weight of G, where they are not freshly drawn."""

    space: str
    lines: tuple[str, ...]
    note: str = ""
    metric: float | None = None
    channels: int | None = None

    @property
    def name(self) -> str:
        step = self.lines[-1].removeprefix("du/dt = ")
        return f"{self.space}: `{step}`{f', {self.note}' if self.note else ''}"


def _term(space: str, term: str, window: int = 5, family: str = "diagonal", *, tiny: bool = False) -> Entry:
    lines = f"metric G = {family}", f"window {window}", f"du/dt = {term}"
    notes = [f"window {window}"] * (window != 5) + ["full G"] * (family == "full") + ["tiny G"] * tiny
    return Entry(space, lines, ", ".join(notes), 1e-3 if tiny else None)


def _flow(space: str, term: str, weights: str) -> Entry:
    return Entry(space, (f"metric G = diagonal({weights})", "time 0.0001", f"du/dt = {term}"), "one step")


ENTRIES = [
    *(
        Entry(space, ("vector c = invariant", "du/dt = convection(c)"))
        for space in ("M2", "M3", "ST(2)", "SIM(2)", "R1", "R2", "R3")
    ),
    *(_term("M2", term, window) for term in ("dilation(G)", "diffusion(G)") for window in (3, 5, 7, 9)),
    _term("M2", "dilation(G)", tiny=True),
    _term("M2", "dilation(G)", family="full"),
    _term("M2", "erosion(G)"),
    _term("M2", "dilation(G, semiring = log(4))"),
    _term("M2", "dilation(G, semiring = log(100))"),
    _term("M2", "diffusion(G, nu = 0.5)"),
    *(
        _term(space, term)
        for space in ("M3", "ST(2)", "SIM(2)", "shear", "R1", "R2", "R3")
        for term in ("dilation(G)", "diffusion(G)")
    ),
    *(_flow("M2", term, "1, 1, 10") for term in ("tv(G, 0.01)", "mcf(G, 0.01)", "perona_malik(G, 0.1)")),
    _flow("R2", "laplacian(u, G)", "1, 1"),
    _flow("M3", "tv(G, 0.01)", "1, 1, 10"),
    Entry("M2", ("lift(16)",), channels=3),
    Entry("M2", ("cake_lift()",)),
    Entry("M2", ("mix(16)",)),
    Entry("M2", ("batchnorm()",)),
    Entry("M2", ("param a = 0.5", "u = max(u, 0) + a*tanh(u)")),
    *(Entry("M2", (step,)) for step in ("convolve(5)", "convolve(5, 16)", "project(max)", "project(sum)")),
    *(Entry("M2", (step,)) for step in ("pool(max)", "pool(mean)", "resample(factor = 2)")),
    Entry("M2", ("mix(16, semiring = maxplus)",)),
    *(Entry("R2", (f"convolve(5, semiring = {semiring})",)) for semiring in ("maxplus", "log(1)")),
    *(
        Entry("point", (f"mix(64, semiring = {semiring})",))
        for semiring in ("maxplus", "minplus", "log(1)", "log(100)", "bottleneck")
    ),
    Entry("S2", ("chebyshev(16)",)),
    _term("S2", "dilation(G)", family="isotropic"),
    _term("S2", "diffusion(G)", family="isotropic"),
    Entry("S2", ("pool(max)",)),
]
