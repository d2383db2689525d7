"""Constants, parameters, vector fields and metrics."""

from __future__ import annotations

import functools
import re

import sympy

from pdelang.analysis import arithmetic, proof, values, vocabulary
from pdelang.analysis.checked import Invariant
from pdelang.analysis.definiteness import prove_definite
from pdelang.analysis.ledger import Trainable
from pdelang.analysis.scope import Alias, Defined, NamedSemiring, Scope, Tensor, Variable
from pdelang.errors import SpecError
from pdelang.geometry.invariants import family_basis, gram_matrix, invariant_members
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing, suggestion

# Initial ranges for a round of length 1. Those of vectors are in samples.
_WEIGHT_RANGE = (0.4, 1.5)
_COUPLING_RANGE = (-0.1, 0.1)
_VECTOR_RANGE = (-0.5, 0.5)

# Stands for `inf` in a metric, where it forbids a direction.
INFINITE = sympy.Symbol("inf", positive=True)

_CHOICES = frozenset({
    *vocabulary.BOUNDARIES, *vocabulary.REDUCTIONS, *vocabulary.SEMIRINGS, *vocabulary.SPACES,
    *vocabulary.METRIC_FAMILIES, *vocabulary.TRUTHS, *vocabulary.GROUPS, "invariant", "uniform", "none",
    *vocabulary.ORDERS, *vocabulary.LAPLACIANS,
    "gauge",
})  # fmt: skip
# The coordinates, frames and differentials of any space.
_SPACE_SYMBOL = re.compile(r"(d_?)?(x|y|z|s|theta|h\d+)|(A|omega)\d+")


def alias(name: syntax.Name, node: syntax.Expression, scope: Scope) -> Alias:
    """A const or a default, checked now so that a fault shows even if nothing uses it."""
    result = Alias(name, node, scope)
    resolved, inner = scope.resolve(node)
    if isinstance(inner.names.get(resolved.text), NamedSemiring):
        return result
    if isinstance(resolved, syntax.Items) or vocabulary.head(resolved) in _CHOICES:
        for child in syntax.children(node):
            alias(name, child, scope)
    elif varying := sorted(map(str, result.value.free_symbols - scope.ledger.unknowns)):
        raise SpecError(f"`{name.text}` must be a constant, but it depends on {listing(varying)}", node.span)
    return result


def declare_term(definition: syntax.Definition, scope: Scope) -> Defined:
    """Only its names are checked now. The rest waits for a call, where the space is known."""
    name = definition.name
    if name.text in (*vocabulary.TERMS, *vocabulary.OPERATORS, *vocabulary.STEPS, *arithmetic.FUNCTIONS):
        raise SpecError(f"the name `{name.text}` is reserved", name.span)
    own = Scope({}, scope.ledger)
    for parameter, previous in zip(definition.parameters, (None, *definition.parameters), strict=False):
        own = own.bind(Alias(parameter.name, parameter.name, scope))
        if previous and previous.default and not parameter.default:
            message = f"`{parameter.name.text}` has no default, but follows an argument that has one"
            raise SpecError(message, parameter.name.span)
    known = {*scope.names, *own.names, *vocabulary.RESERVED, *_CHOICES}
    for node in (*(p.default for p in definition.parameters if p.default), definition.value):
        _check_names(node, known)
    return Defined(name, definition, scope)


def _check_names(node: syntax.Expression, known: set[str]) -> None:
    callables = (*vocabulary.FLOWS, *vocabulary.OPERATORS, *arithmetic.FUNCTIONS)
    for part in syntax.walk(node):
        word = vocabulary.head(part)
        if not isinstance(part, syntax.Name | syntax.Call) or word in known or _SPACE_SYMBOL.fullmatch(word):
            continue
        if isinstance(part, syntax.Name):
            raise SpecError(f"unknown name `{word}`", part.span, suggestion(word, sorted(known)))
        if word in vocabulary.TERMS:
            hint = "name its result with `let` in the layer, and pass that as an argument"
            raise SpecError(f"`{word}(...)` cannot be part of a `term`", part.span, (hint,))
        if word not in callables:
            notes = suggestion(word, (*callables, *sorted(known)))
            raise SpecError(f"unknown term `{word}`", part.function.span, notes)


def declare_param(statement: syntax.Param, scope: Scope) -> Variable:
    bounds = _WEIGHT_RANGE
    if statement.initial:
        node, inner = scope.resolve(statement.initial)
        if isinstance(node, syntax.Call) and node.function.text == "uniform":
            given = values.arguments(node, ["low", "high"])
            low = values.number(inner, given["low"], values.finite("`low`", bounds[0]))
            above = values.Quantity(
                "`high`", f"finite and at least {low:g}", lambda v: 0 <= v - low < 1e308, low + 1
            )
            assumed = inner.value(given["low"]).free_symbols
            high = values.number(inner, given["high"], values.finite("`high`", low + 1) if assumed else above)
            bounds = (min(low, high), high)
        else:
            value = values.number(scope, statement.initial, values.finite("an initial value", 1))
            bounds = (value, value)
    (symbol,) = scope.ledger.add_trainable(Trainable(statement.name, (), [bounds]), rescaled=False)
    return Variable(statement.name, symbol)


def declare_tensor(statement: syntax.Declaration, scope: Scope, seen: set[str]) -> Tensor:
    """`seen` receives the name once the declaration has been proved on some space."""

    @functools.cache
    def on(space: Space) -> sympy.Expr:
        if not space.coordinates:
            raise SpecError(f"the space `point` has no {statement.keyword}s", statement.name.span)
        seen.add(statement.name.text)
        return tensor(statement.keyword, statement.value, scope, space, statement.name)

    return Tensor(statement.name, statement.keyword, on)


def tensor(
    kind: str, node: syntax.Expression, scope: Scope, space: Space, name: syntax.Name | None = None
) -> sympy.Expr:
    """A vector field in the frame, or a metric in the coframe, proved invariant."""
    declared = scope.names.get(node.text)
    if isinstance(declared, Tensor):
        if declared.kind != kind:
            raise SpecError(f"expected a {kind}, but `{node.text}` is a {declared.kind}", node.span)
        return declared.on(space)

    label = (name or node).text
    subject = f"the {kind} `{label}`" if len(label) <= 60 else f"the {kind} on line {node.span.line}"
    value = _written_value(kind, node, scope, space, name)
    if kind == "metric":
        value = value.xreplace({sympy.oo: INFINITE})
    check_degree(kind, value, node, space)
    proof.prove_invariant(value, space, subject, node, proof.remedy(space, kind))
    value = space.at_origin(value)
    if value.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I):
        raise SpecError(f"{subject} is not finite", node.span)
    claim = f"{subject} has zero Lie derivative along every generator on {space}"
    if space.group.mirrors:
        claim += ", equals its mirror image"
    if kind == "metric" and value.free_symbols & scope.ledger.unknowns:
        claim += "; its definiteness is checked once the arguments are given"
    elif kind == "metric":
        prove_definite(value, space, subject, node)
        claim += ", and is positive definite"
    scope.ledger.proved.append(claim)
    scope.ledger.tensors.append(Invariant(kind, label, space, value))
    return value


def _written_value(
    kind: str, node: syntax.Expression, scope: Scope, space: Space, name: syntax.Name | None
) -> sympy.Expr:
    families = ("invariant",) if kind == "vector" else vocabulary.METRIC_FAMILIES
    chosen, inner = scope.resolve(node)
    variable = inner.names.get(chosen.text)
    if isinstance(variable, Variable) and variable.symbol in scope.ledger.unknowns:
        chosen, inner = values.choice(scope, node, kind, families, families[0])
    family = vocabulary.head(chosen)
    if family not in families or (variable and variable.name.text == family):
        if family in ("invariant", *vocabulary.METRIC_FAMILIES) and not variable:
            raise SpecError(
                f"`{family}` is not a family of {kind}s", node.span, (f"use {listing(families)}",)
            )
        return inner.value(chosen, space)
    if isinstance(chosen, syntax.Call) and chosen.arguments:
        return _given_member(chosen, inner, space)
    if name is None:
        message = f"a trainable {kind} needs a name"
        raise SpecError(message, node.span, (f"declare it above, as in `{kind} p = {family}`",))
    return _trainable_member(family, node, name, scope, space)


def _given_member(node: syntax.Call, scope: Scope, space: Space) -> sympy.Expr:
    family = node.function.text
    if family not in ("isotropic", "diagonal"):
        raise SpecError(f"`{family}` takes no arguments", node.span, ("write the expression out instead",))
    basis = family_basis(space, family)
    # On M3 the weights are those of the invariant members: main, lateral and angular.
    if space.fibre and len(node.arguments) != len(basis):
        basis = invariant_members(space, basis)
    if len(node.arguments) != len(basis):
        message = f"`{family}` takes {len(basis)} weight(s) on {space.name}, not {len(node.arguments)}"
        raise SpecError(message, node.span)
    names = ["w"] if family == "isotropic" else [f"w{i + 1}" for i in range(len(basis))]
    given = values.arguments(node, names)
    weights = [scope.value(given[name], space) for name in names]
    squares = [arithmetic.apply(syntax.Operation(node.span, node.text, "mul", ()), (w, w)) for w in weights]
    return sympy.Add(*(square * member for square, member in zip(squares, basis, strict=True)))


def _trainable_member(
    family: str, node: syntax.Expression, name: syntax.Name, scope: Scope, space: Space
) -> sympy.Expr:
    if name.text in scope.ledger.trainables:
        message = f"`{name.text}` is trainable, and is used on two different spaces or groups"
        raise SpecError(message, name.span, (f"declare another for {space}",))
    members = proof.solve_family(space, family, node)
    n = len(space.coframe)
    if family == "full" and len(members) == n * (n + 1) // 2:
        ranges = [_WEIGHT_RANGE if i == j else _COUPLING_RANGE for i in range(n) for j in range(n)]
        factor = sympy.Matrix(n, n, scope.ledger.add_trainable(Trainable(name, (n, n), ranges)))
        return sympy.Add(*(row**2 for row in factor * sympy.Matrix(space.coframe)))
    if family == "full" and len(members) > 1:
        return _triangular_member(members, name, scope, space)
    shape = () if family == "isotropic" else (len(members),)
    bounds, power = (_VECTOR_RANGE, 1) if family == "invariant" else (_WEIGHT_RANGE, 2)
    weights = scope.ledger.add_trainable(Trainable(name, shape, [bounds] * len(members)))
    return sympy.Add(*(weight**power * member for weight, member in zip(weights, members, strict=True)))


def _triangular_member(
    members: tuple[sympy.Expr, ...], name: syntax.Name, scope: Scope, space: Space
) -> sympy.Expr:
    """‖W ω‖², where W combines the members' upper triangles. It reaches every invariant metric."""
    grams = [gram_matrix(member, space.coframe) for member in members]
    ranges = [_WEIGHT_RANGE if gram.is_diagonal() else _COUPLING_RANGE for gram in grams]
    weights = scope.ledger.add_trainable(Trainable(name, (len(members),), ranges))
    factor = sympy.zeros(len(space.coframe))
    for weight, gram in zip(weights, grams, strict=True):
        factor += weight * (gram if gram.is_diagonal() else 2 * gram.upper_triangular())
    return sympy.Add(*(row**2 for row in factor * sympy.Matrix(space.coframe)))


def check_degree(kind: str, value: sympy.Expr, node: syntax.Expression, space: Space) -> None:
    if kind == "vector":
        own, other, degree, shape = space.vectors, space.covectors, 1, "linear"
    else:
        own, other, degree, shape = space.covectors, space.vectors, 2, "quadratic"
    if value != 0 and (value.has(*other) or _degree(value, frozenset(own)) != degree):
        names = listing(symbol.name for symbol in own if symbol.name in space.symbols)
        message = f"`{node.text}` is not a {kind}: each of its terms must be {shape} in {names}"
        raise SpecError(message, node.span)


def _degree(value: sympy.Expr, symbols: frozenset[sympy.Symbol]) -> int | None:
    """The degree of a homogeneous polynomial in the symbols, or None for anything else."""
    if not value.free_symbols & symbols:
        return 0
    if value.is_Symbol:
        return 1
    degrees = [_degree(argument, symbols) for argument in value.args]
    known = [degree for degree in degrees if degree is not None]
    if len(known) < len(degrees):
        return None
    if value.is_Add and len(set(known)) == 1:
        return known[0]
    if value.is_Pow and value.exp.is_Integer and value.exp > 0:
        return known[0] * int(value.exp)
    return sum(known) if value.is_Mul else None
