"""The terms of `du/dt`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import sympy

from pdelang import ir
from pdelang.analysis import checked, declarations, limits, values, vocabulary
from pdelang.analysis.calculus import Formula
from pdelang.analysis.formulas import FormulaReader
from pdelang.analysis.ledger import Channels
from pdelang.analysis.scope import Scope
from pdelang.analysis.settings import Settings
from pdelang.errors import SpecError
from pdelang.geometry import stable
from pdelang.geometry.grids import Grid
from pdelang.geometry.invariants import gram_matrix
from pdelang.geometry.polynomials import vanishes
from pdelang.grammar import syntax

_DEFAULT_ALPHA = 1.3


def _alpha_hint(alpha: float) -> tuple[str, ...]:
    if not 0.5 <= alpha < 1:
        return ()
    return (f"LieTorch writes this power as 2·alpha: its {alpha:g} is {2 * alpha:g} here",)


_ALPHA = values.Quantity(
    "alpha", "finite and at least 1", lambda a: 1 <= a < math.inf, _DEFAULT_ALPHA, _alpha_hint
)
_NU = values.Quantity(
    "nu", f"from {1 / limits.MAX_SCALE:g} to 1", lambda nu: 1 / limits.MAX_SCALE <= nu <= 1, 1
)
_FACTOR = values.scale("the factor on a named term, which scales its time,")
_TERM_HINT = (
    "in `du/dt`, terms are added and may have a positive constant factor; `u = ...` allows any arithmetic"
)


def _kernel_width(nu: float, duration: float, dimensions: int) -> float:
    """The width of a diffusion's peak, which below ν = ½ narrows quickly. Kept within float32's range."""
    logarithm = math.log(duration) / (2 * nu) + (stable.log_width(nu, dimensions) if nu < 0.5 else 0)
    bound = math.log(limits.MAX_SCALE)
    return math.exp(min(max(logarithm, -bound), bound))


def is_term(node: syntax.Expression) -> bool:
    return isinstance(node, syntax.Call) and node.function.text in vocabulary.TERMS


def _sum(summands: list[tuple[syntax.Expression, float]]) -> syntax.Expression:
    scaled: list[syntax.Expression] = []
    for node, factor in summands:
        number = syntax.Number(node.span, repr(factor))
        text = f"{factor:g}*({node.text})"
        scaled.append(node if factor == 1 else syntax.Operation(node.span, text, "mul", (number, node)))
    total, *others = scaled
    for node in others:
        total = syntax.Operation(total.span, f"{total.text} + {node.text}", "add", (total, node))
    return total


@dataclass(frozen=True)
class TermReader:
    """Reads terms that act on a field with the given grid and channels."""

    scope: Scope
    settings: Settings
    grid: Grid
    channels: Channels

    def evolution(
        self, node: syntax.Expression, origin: str, formulas: FormulaReader
    ) -> checked.Evolution | checked.Flow:
        """Neighbouring expression terms are summed, and read by `formulas`."""
        settings, parts = self.settings, list[checked.Evolution | Formula]()
        for named, group in itertools.groupby(self._summands(node, 1.0), lambda summand: is_term(summand[0])):
            if named:
                terms = tuple(
                    self._term(term, factor) for term, factor in group if isinstance(term, syntax.Call)
                )
                parts.append(
                    checked.Evolution(
                        origin, self.grid, settings.boundary, terms, settings.time, settings.rounds
                    )
                )
            else:
                parts.append(formulas.formula(_sum(list(group)), self.scope, self.channels))
        if len(parts) == 1 and isinstance(parts[0], checked.Evolution):
            return parts[0]
        timing = settings.time, settings.rounds, "steps" in settings.nodes
        return checked.Flow(origin, self.grid, settings.boundary, len(formulas.inputs), tuple(parts), *timing)

    def _summands(self, node: syntax.Expression, factor: float) -> Iterator[tuple[syntax.Expression, float]]:
        holders = [any(map(is_term, syntax.walk(child))) for child in syntax.children(node)]
        if is_term(node) or not any(holders):
            yield node, factor
            return
        match node.operator if isinstance(node, syntax.Operation) else None, syntax.children(node), holders:
            case "add", operands, _:
                for operand in operands:
                    yield from self._summands(operand, factor)
            case ("mul", (term, constant), [True, False]) | ("mul", (constant, term), [False, True]):
                yield from self._summands(term, factor * self._factor(constant))
            case "div", (term, constant), [True, False]:
                yield from self._summands(term, factor / self._factor(constant))
            case "sub", (term, other), [_, False]:
                yield from self._summands(term, factor)
                yield other, -factor
            case "sub" | "neg", _, _:
                hint = "to reverse a term, write `convection(-c)`, or swap dilation and erosion"
                raise SpecError("a named term cannot be subtracted or negated", node.span, (hint,))
            case _:
                raise SpecError("this arithmetic on a named term has no meaning", node.span, (_TERM_HINT,))

    def _factor(self, node: syntax.Expression) -> float:
        try:
            return values.number(self.scope, node, _FACTOR)
        except SpecError as error:
            raise SpecError(error.message, error.span, (*error.notes, _TERM_HINT)) from None

    def _term(self, node: syntax.Call, factor: float) -> checked.Term:
        duration = self.settings.time * factor / self.settings.rounds
        if not 1 / limits.MAX_SCALE <= duration <= limits.MAX_SCALE:
            raise SpecError(f"a round of this term lasts {duration:g}, which is out of range", node.span)
        read = {"convection": self._convection, "diffusion": self._diffusion}.get(
            node.function.text, self._morphology
        )
        equation, formula = read(node, duration)
        if factor != 1:
            formula = f"{formula[0]} {factor:g} ·{formula[1:]}"
        return checked.Term(node, formula, equation, duration, self.scope.ledger.provisional)

    def _convection(self, node: syntax.Call, duration: float) -> tuple[checked.Equation, str]:
        given, space = values.arguments(node, ["c"])["c"], self.grid.space
        vector = declarations.tensor("vector", given, self.scope, space)
        components = (vector.diff(direction) for direction in space.frame)
        velocity = tuple(sympy.S.Zero if vanishes(component) else component for component in components)
        if all(component == 0 for component in velocity):
            raise SpecError(f"`{given.text}` is the zero vector, so this term would do nothing", node.span)
        samples = self.grid.spacing[::-1]
        if self.grid.fibres:
            samples = (*[min(samples)] * len(samples), *self.grid.fibre.steps)
        for component, sample in zip(velocity, samples, strict=True):
            self._rescale_draw(component, sample / duration)
        self._use(velocity, node)
        return checked.Convection(
            velocity
        ), f"- {given.text if given.text.isidentifier() else f'({given.text})'} u"

    def _diffusion(self, node: syntax.Call, duration: float) -> tuple[checked.Equation, str]:
        given = values.arguments(node, ["G"], ["nu", "jacobian"])
        nu = values.number(self.scope, given["nu"], _NU) if "nu" in given else 1.0
        jacobian = values.truth(self.scope, given.get("jacobian"))
        metric = self._metric(given["G"], node, _kernel_width(nu, duration, len(self.grid.space.frame)))
        laplacian = f"Δ_{given['G'].text}"
        formula = f"+ {laplacian} u" if nu == 1 else f"- (-{laplacian})^{nu:g} u"
        return checked.Diffusion(metric, self.settings.required_window(node), nu, jacobian), formula

    def _morphology(self, node: syntax.Call, duration: float) -> tuple[checked.Equation, str]:
        given = values.arguments(node, ["G"], ["alpha", "semiring"])
        alpha = values.number(self.scope, given["alpha"], _ALPHA) if "alpha" in given else _DEFAULT_ALPHA
        semiring = self._semiring(given.get("semiring"), negated=node.function.text == "erosion")
        # A flat kernel never trains, so its drawn weights must stay low enough to reach the neighbours.
        metric = self._metric(given["G"], node, duration ** (1 / alpha) * (2 / 3 if alpha == 1 else 1))
        formula = f"{'-' if semiring.negated else '+'} ‖∇u‖_{given['G'].text}^{alpha:g} / {alpha:g}"
        if semiring.kind == "log":
            formula += f" [in log({semiring.mu:g})]"
        return checked.Morphology(metric, self.settings.required_window(node), alpha, semiring), formula

    def _semiring(self, node: syntax.Expression | None, *, negated: bool) -> ir.Semiring:
        if node is not None:
            options = ("maxplus", "log")
            chosen, inner = values.choice(
                self.scope, node, "semiring", options, "maxplus", vocabulary.SEMIRINGS
            )
            if vocabulary.head(chosen) == "log":
                mu = values.number(inner, values.arguments(chosen, ["mu"])["mu"], values.scale("mu"))
                return ir.Semiring("log", mu, negated)
            values.arguments(chosen)
        return ir.Semiring("maxplus", negated=negated)

    def _metric(
        self, node: syntax.Expression, term: syntax.Call, weight_scale: float
    ) -> sympy.ImmutableMatrix:
        form = declarations.tensor("metric", node, self.scope, self.grid.space)
        if form.has(declarations.INFINITE):
            hint = (
                "`inf` is for `tv`, `mcf`, `perona_malik` and other expression terms; here use a large weight"
            )
            raise SpecError(f"the metric of `{term.function.text}` is not finite", node.span, (hint,))
        gram = gram_matrix(form, self.grid.space.coframe)
        self._rescale_draw(form, weight_scale / self.grid.unit)
        self._use(tuple(gram), term)
        return gram

    def _rescale_draw(self, value: sympy.Expr, factor: float) -> None:
        """Scale a family's initial ranges at its first use, so that a round's kernel keeps its shape."""
        ledger = self.scope.ledger
        for entry in (ledger.entries[symbol] for symbol in value.free_symbols & ledger.entries.keys()):
            trainable = ledger.trainables[entry.parameter]
            if entry in ledger.unscaled:
                ledger.unscaled.remove(entry)
                low, high = trainable.ranges[entry.index]
                trainable.ranges[entry.index] = (low * factor, high * factor)

    def _use(self, coefficients: tuple[sympy.Expr, ...], node: syntax.Call) -> None:
        for coefficient in coefficients:
            if not vanishes(coefficient):
                self.scope.ledger.use(self.scope.ledger.freeze(coefficient, node), self.channels, node)
