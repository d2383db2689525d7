"""The terms of a PDE on S2, and what each does at the size of a pixel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdelang import ir
from pdelang.analysis import checked
from pdelang.analysis.freezing import evaluate, freeze
from pdelang.analysis.sphere_steps import check_boundary
from pdelang.errors import SpecError
from pdelang.expression import Entry, Expression, entries
from pdelang.geometry import meshes
from pdelang.geometry.sphere_grid import SphereGrid
from pdelang.ir import sphere as sphere_ir
from pdelang.lowering.effects import Effect, effect
from pdelang.lowering.windows import Samples

# A trained w may fall to this share of its lowest initial value. The cost of a diffusion grows as 1 / w.
LEAST_SHARE = 0.25
# A diffusion that changes the finest detail by less than these does almost nothing, or nothing in float32.
_WEAK, _IDLE = 0.02, 1e-7


def sphere_term(
    term: checked.Term,
    evolution: checked.Evolution,
    layer: checked.Layer,
    note: Callable[[checked.Term, Effect], None],
) -> sphere_ir.SphereDiffusion | sphere_ir.SphereMorphology:
    grid, equation, span = evolution.grid, term.equation, term.node.span
    # The proof leaves no vector field but zero, which convection refuses.
    assert isinstance(grid, SphereGrid) and not isinstance(equation, checked.Convection)
    check_boundary(evolution.boundary, term.node)
    squared = freeze(equation.metric[0, 0], layer.leaves)
    if isinstance(equation, checked.Diffusion):
        if equation.jacobian:
            raise SpecError("diffusion on S2 samples no kernel, so it has no `jacobian`", span)
        least, outcome = _diffusion(term, equation.nu, squared, grid, layer)
        note(term, outcome)
        return sphere_ir.SphereDiffusion(term.node.text, term.duration, squared, equation.nu, least)

    window = equation.window.spatial
    taps = min(math.pi * window**2 / 4, grid.sphere.pixels)
    if taps * grid.sphere.pixels > meshes.MAX_ENTRIES:
        message = f"this term's window has more taps over all pixels than the limit of {meshes.MAX_ENTRIES:,}"
        raise SpecError(message, span, ("use a smaller `window`, and more `steps` to reach as far",))
    # The centre, and a neighbour one mean spacing away.
    distances = np.array([[[0, 0], [grid.unit, 0]]])[:, :window]
    pair = (ir.Tap(0, (0,)), ir.Tap(0, (1,)))[:window]
    samples = Samples(np.zeros((1, 1), np.int64), pair, distances, np.ones((1, len(pair))))
    outcome = effect(term, equation, grid, samples, layer)
    note(term, replace(outcome, summary=outcome.summary.replace("2 taps", f"about {taps:.0f} taps", 1)))
    semiring = equation.semiring
    mu = semiring.mu if semiring.kind == "log" else None
    return sphere_ir.SphereMorphology(
        term.node.text, term.duration, squared, equation.alpha, window, mu, semiring.negated
    )


def _diffusion(
    term: checked.Term, nu: float, squared: Expression, grid: SphereGrid, layer: checked.Layer
) -> tuple[float, Effect]:
    """The least w² that the term allows for, and its effect."""
    fixed, time = not entries(squared), math.log(term.duration) / nu
    ranges = {
        Entry(parameter.name, index): np.linspace(*bounds, 3)
        for parameter in layer.parameters
        for index, bounds in enumerate(parameter.ranges)
    }
    initial = np.atleast_1d(evaluate(squared, ranges))
    initial = np.sort(initial[(initial > 0) & np.isfinite(initial)])
    if not len(initial):
        initial = np.array([term.duration / grid.unit**2])
    usual, least = float(np.median(initial)), float(initial[0]) * (1 if fixed else LEAST_SHARE**2)
    # The kernel's width, as the root of twice its time when w is 1 and nu is 1.
    width = math.exp(np.clip((time + math.log(2 / usual)) / 2, -600, 600))
    summary = f"its kernel is {width / grid.unit:.3g} pixels wide"
    if not fixed:
        summary = (
            f"at the mean initial parameters, {summary}; a weight below {math.sqrt(least):.3g} counts as that"
        )
    change = term.duration * (4 / (usual * grid.unit**2)) ** nu
    advice = f"{summary}; use fewer `steps`, a longer `time` or a smaller metric weight"
    fault = ("this term would do nothing", advice) if fixed and change < _IDLE else None
    warnings = (f"this term does almost nothing: {advice}",) if change < _WEAK and not fault else ()
    return least, Effect(summary, warnings, fault)
