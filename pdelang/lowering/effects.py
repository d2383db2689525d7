"""What a sampled kernel does, so that no term silently does nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy
from numpy.typing import NDArray

from pdelang.analysis import checked, limits
from pdelang.analysis.freezing import evaluate, freeze
from pdelang.expression import Entry, Input, entries
from pdelang.geometry.grids import Grid, Window
from pdelang.lowering import kernels
from pdelang.lowering.windows import Samples, WindowError, sample

_VARIANCE_TOLERANCE = 0.1
# A neighbour with this cost all but never wins on data of unit variance.
_HIGH_COST = 5.0
_LOW_WEIGHT = 0.02
# Beyond these, float32 cannot tell the term from the identity.
_UNREACHABLE_COST = 1e7
_NEGLIGIBLE_WEIGHT = 1e-7
_WIDEN = "use fewer `steps`, a longer `time` or smaller metric weights"


@dataclass(frozen=True)
class Effect:
    """`fault` is a reason to refuse the term, and its fix."""

    summary: str
    warnings: tuple[str, ...] = ()
    fault: tuple[str, str] | None = None


def effect(
    term: checked.Term,
    equation: checked.Diffusion | checked.Morphology,
    grid: Grid,
    samples: Samples,
    layer: checked.Layer,
) -> Effect:
    """The effect of one round, with each trainable entry at the middle of its initial range."""
    if len(samples.taps) == 1:
        return Effect(
            "1 tap",
            fault=(
                "the window holds only the centre, so this term would do nothing",
                "use a larger `window`",
            ),
        )
    gram, fixed = _initial_metric(equation.metric, layer)
    values = _profile_values(equation, term.duration, gram, samples)
    prefix = f"{len(samples.taps)} taps; {'' if fixed else 'at the mean initial parameters, '}"
    warnings = []
    fault = None
    if isinstance(equation, checked.Morphology):
        cost = values[:, 1:].min()
        summary = f"the cheapest neighbour costs {cost:.3g}"
        weighed = cost * min(equation.semiring.mu, 1)
        weak, idle = weighed > _HIGH_COST, weighed > _UNREACHABLE_COST
        if equation.alpha == 1 and not fixed:
            warnings.append("with alpha = 1 the metric gets no gradient, so it will not train")
    else:
        weight = (values[:, 1:].sum(axis=1) / values.sum(axis=1)).max()
        summary = f"the neighbours hold {weight:.1%} of the weight"
        weak, idle = weight < _LOW_WEIGHT, weight < _NEGLIGIBLE_WEIGHT
        if equation.nu == 1:
            share = _variance_share(equation, term.duration, gram, samples)
            summary = f"the sampled kernel has {share:.0%} of its variance"
            if fixed and abs(share - 1) > _VARIANCE_TOLERANCE:
                fault = (
                    f"{summary} in its widest direction",
                    _variance_fix(equation, term.duration, gram, grid),
                )
    if fixed and idle and not fault:
        fault = (f"only the centre counts, so this term would do nothing: {summary}", _WIDEN)
    if weak and not fault:
        warnings.append(f"only the centre counts, so this term does almost nothing: {summary}; {_WIDEN}")
    return Effect(prefix + summary, tuple(warnings), fault)


def _initial_metric(metric: sympy.ImmutableMatrix, layer: checked.Layer) -> tuple[NDArray[np.float64], bool]:
    """The Gram matrix, and whether it is fixed."""
    middles: Mapping[Entry, float] = {
        # A range around 0 stands for a weight of its typical size, except off the diagonal of a full metric.
        Entry(parameter.name, index): (low + high) / 2 or (0.0 if len(parameter.shape) > 1 else high / 2)
        for parameter in layer.parameters
        for index, (low, high) in enumerate(parameter.ranges)
    }
    frozen = [freeze(entry, layer.leaves) for entry in metric]
    read = {entry: middles.get(entry, 1.0) for entry in entries(*frozen)}
    gram = np.array([evaluate(entry, read) for entry in frozen], dtype=np.float64).reshape(metric.shape)
    return np.nan_to_num(gram, nan=0.0, posinf=1e300, neginf=-1e300), not read


def _profile_values(
    equation: checked.Diffusion | checked.Morphology,
    t: float,
    gram: NDArray[np.float64],
    samples: Samples,
) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        squared = ((samples.logarithms @ gram) * samples.logarithms).sum(axis=-1)
    squared = np.maximum(np.nan_to_num(squared, nan=np.inf, posinf=np.inf), 0)
    values = np.asarray(evaluate(kernels.profile(equation, t), {Input(0): squared}), dtype=np.float64)
    if isinstance(equation, checked.Diffusion):
        return values * samples.measure
    return np.where(samples.present, values, np.inf)


def _variance_share(
    equation: checked.Diffusion, t: float, gram: NDArray[np.float64], samples: Samples
) -> float:
    """Sampled over exact variance in the widest direction; at a tie, in the worst spatial one."""
    weights = _profile_values(equation, t, gram, samples)
    stiffness, directions = np.linalg.eigh(gram)
    widest = np.isclose(stiffness, stiffness[0], rtol=1e-6, atol=0)
    spatial = widest & np.isclose(np.linalg.norm(directions[: len(samples.taps[0].offset)], axis=0), 1)
    lengths = samples.logarithms @ directions[:, spatial if spatial.any() else widest]
    variances = (weights[..., None] * lengths**2).sum(axis=1) / weights.sum(axis=1)[:, None]
    shares = variances.ravel() * stiffness[0] / (2 * t)
    return float(shares[np.abs(shares - 1).argmax()])


def _variance_fix(equation: checked.Diffusion, t: float, gram: NDArray[np.float64], grid: Grid) -> str:
    share = 0.0
    for size in range(3, limits.MAX_WINDOW + 1, 2):
        try:
            samples = sample(grid, Window(size, size), jacobian=equation.jacobian)
        except WindowError:
            break
        previous, share = share, _variance_share(equation, t, gram, samples)
        if abs(share - 1) <= _VARIANCE_TOLERANCE:
            return f"use `window {size}`"
        if len(samples.taps) > 1 and abs(share - previous) < 1e-9:
            break
    is_narrow = 2 * t < np.linalg.eigvalsh(gram)[0] * max(grid.spacing) ** 2
    advice = f"narrower than a sample: {_WIDEN}" if is_narrow else "too wide: use more `steps`"
    return f"no window would do, but `laplacian(u, G)` needs none. The kernel is {advice}"
