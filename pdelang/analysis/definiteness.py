"""The proof that a metric is positive definite for generic values of its parameters."""

from __future__ import annotations

import numpy as np
import sympy

from pdelang.analysis.freezing import Log, Power, value_at
from pdelang.analysis.proof import sample_points, show
from pdelang.errors import EquivarianceError
from pdelang.geometry.invariants import gram_matrix
from pdelang.geometry.polynomials import expanded_terms, normal_form
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax

_MAX_FACTORED_TERMS = 60
_MAX_FACTORED_DEGREE = 16
_FIX = "fix: write it as a sum of squares that covers every direction, such as {}"


def prove_definite(form: sympy.Expr, space: Space, subject: str, place: syntax.Node) -> None:
    """`form` is in the coframe. A semidefinite form that is definite at sample points is so generically."""
    gram = gram_matrix(form, space.coframe)
    fix = _FIX.format(" + ".join(f"{w}^2*{d}^2" for w, d in zip("abcde", space.coframe, strict=False)))
    for point in sample_points(gram.free_symbols):
        point = {symbol: abs(value) if symbol.is_positive else value for symbol, value in point.items()}
        matrix = np.array([value_at(entry, point) for entry in gram]).reshape(gram.shape)
        if defect := _defect(matrix, space):
            where = ", ".join(f"{symbol} = {value:.3g}" for symbol, value in point.items())
            notes = (f"at {where}, {defect}" if where else defect, fix)
            raise EquivarianceError(f"{subject} is not positive definite", place.span, notes)
    if not (_is_nonnegative(form) or _has_nonnegative_minors(gram)):
        message = f"that {subject} is positive definite can be neither proved nor refuted"
        raise EquivarianceError(message, place.span, (fix,))


def _defect(matrix: np.ndarray, space: Space) -> str | None:
    if not np.isfinite(matrix).all():
        return "it is not finite"
    diagonal = matrix.diagonal()
    if diagonal.min() <= 0:
        return f"the squared length of {space.frame[diagonal.argmin()]} is {diagonal.min():.3g}"
    # Scaled to a unit diagonal, a very anisotropic metric is not mistaken for a singular one.
    scales = 1 / np.sqrt(diagonal)
    with np.errstate(over="ignore"):
        scaled = np.clip(scales[:, None] * matrix * scales, -1e6, 1e6)
    lengths, directions = np.linalg.eigh(scaled)
    if lengths[0] > 1e-13:
        return None
    direction = sum(
        sympy.Float(c, 3) * a for c, a in zip(directions[:, 0] * scales, space.frame, strict=True)
    )
    return f"the squared length of {show(direction)} is {round(lengths[0], 12) + 0.0:.3g}"


def _is_nonnegative(value: sympy.Expr) -> bool:
    """Whether its form alone shows it. sympy's own test takes exponential time on nested fractions."""
    if value.is_number:
        return value_at(value, {}) >= 0
    if isinstance(value, sympy.Pow | Power):
        return bool(value.args[1].is_Integer and value.args[1] % 2 == 0) or _is_nonnegative(value.args[0])
    if isinstance(value, sympy.Add | sympy.Mul | sympy.Min | sympy.tanh | sympy.atan):
        return all(map(_is_nonnegative, value.args))
    if isinstance(value, sympy.Max):
        return any(map(_is_nonnegative, value.args))
    if isinstance(value, Log):
        return _is_nonnegative(value.args[0] - 1)
    return isinstance(value, sympy.Abs | sympy.exp) or bool(value.is_Symbol and value.is_positive)


def _has_nonnegative_minors(gram: sympy.ImmutableMatrix) -> bool:
    """Sylvester's criterion."""
    generic = sympy.Matrix(*gram.shape, lambda i, j: sympy.Dummy())
    entries = dict(zip(generic, gram, strict=True))
    for size in range(1, gram.rows + 1):
        minor = generic[:size, :size].det(method="laplace").xreplace(entries)
        if not (_is_nonnegative(minor) or _factors_nonnegatively(normal_form(minor))):
            return False
    return True


def _factors_nonnegatively(expression: sympy.Expr) -> bool:
    # (1 − r²)/(1 + r²) covers the range of these functions, in a form that factors.
    bounded = {
        f: 2 / (1 + sympy.Dummy(real=True) ** 2) - 1
        for f in expression.atoms(sympy.sin, sympy.cos, sympy.tanh)
    }
    # Other functions keep only their sign.
    opaque = {
        f: sympy.Dummy(positive=True) if _is_nonnegative(f) else sympy.Dummy(real=True)
        for f in expression.atoms(sympy.Function, sympy.Min, sympy.Max)
    }
    fraction = sympy.Mul(*expression.xreplace(opaque | bounded).as_numer_denom())
    degree = max((abs(power.exp) for power in fraction.atoms(sympy.Pow) if power.exp.is_Number), default=1)
    if expanded_terms(fraction) > _MAX_FACTORED_TERMS or degree > _MAX_FACTORED_DEGREE:
        return False
    return _is_nonnegative(sympy.factor(fraction))
