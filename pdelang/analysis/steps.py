"""A layer's steps, and the fields that flow between them."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from pdelang import ir
from pdelang.analysis import checked, terms, vocabulary
from pdelang.analysis.calls import Field, origin
from pdelang.analysis.formulas import FormulaReader, has_derivatives
from pdelang.analysis.pointwise import pointwise, substitute
from pdelang.analysis.scope import Defined, Scope
from pdelang.analysis.settings import Settings
from pdelang.analysis.sphere_steps import read_step
from pdelang.errors import SpecError
from pdelang.expression import Input
from pdelang.geometry.grids import Grid
from pdelang.grammar import syntax


class Flow:
    """Checks steps in order, and follows the shape of each named field."""

    def __init__(self, start: Field) -> None:
        self.fields = {"u": start}
        self.grids: dict[str, Grid] = {}
        # The first grid with fibres that a step was declared on.
        self.declared: Grid | None = None
        self.steps: list[checked.Step] = []
        self._counts: collections.Counter[str] = collections.Counter()

    def add(
        self, statement: syntax.Evolution | syntax.Assignment | syntax.Call, scope: Scope, settings: Settings
    ) -> None:
        match statement:
            case syntax.Evolution():
                self._evolve(statement, statement.value, "u", scope, settings)
            case syntax.Assignment():
                self._assign(statement, scope, settings)
            case syntax.Call():
                self._call(statement, scope, settings)
        output = self.steps[-1].output
        self.grids[output] = self._grid(output, statement, scope, settings)
        if self.declared is None and settings.grid(statement).fibres:
            self.declared = settings.grid(statement)

    def _grid(self, name: str, place: syntax.Node, scope: Scope, settings: Settings) -> Grid:
        """The declared grid, or its base before `lift` and after `project`."""
        declared, field = settings.grid(place), self.fields[name]
        scope.check_reserved(declared.space)
        for grid in declared.reachable():
            if grid.layout == field.layout:
                return grid
        raise SpecError(
            f"`{name}` has {field}, which does not fit `{settings.nodes['space'].text}`", place.span
        )

    def _check_extended(self, place: syntax.Node, subject: str) -> None:
        if not self.fields["u"].layout.dimensions:
            notes = ("on `point` a layer has `mix`, `batchnorm` and pointwise expressions",)
            raise SpecError(f"{subject} needs neighbours, and the space `point` has none", place.span, notes)

    def _append(
        self,
        kind: str,
        node: syntax.Node,
        operation: checked.Operation,
        result: Field,
        inputs: tuple[str, ...] = ("u",),
        output: str | None = "u",
    ) -> str:
        self._counts[kind] += 1
        name = kind if self._counts[kind] == 1 else f"{kind}_{self._counts[kind]}"
        # No name in a spec has a dot.
        output = output or f"{name}.result"
        self.steps.append(checked.Step(name, node, operation, inputs, output))
        self.fields[output] = result
        return output

    def _evolve(
        self,
        statement: syntax.Node,
        value: syntax.Expression,
        output: str | None,
        scope: Scope,
        settings: Settings,
    ) -> str:
        self._check_extended(value, "a term")
        field = self.fields["u"]
        grid = self._grid("u", statement, scope, settings)
        formulas = FormulaReader(scope.ledger, grid, self.fields, ["u"])
        reader = terms.TermReader(scope, settings, grid, field.channels)
        evolution = reader.evolution(value, origin(statement), formulas)
        self._common_shape(formulas.inputs, value)
        node = statement if output else value
        return self._append("evolve", node, evolution, field, tuple(formulas.inputs), output)

    def _common_shape(self, inputs: Sequence[str], place: syntax.Node) -> Field:
        if not inputs:
            raise SpecError("this expression reads no field", place.span, ("name a number with `const`",))
        field = self.fields[inputs[0]]
        for other in inputs[1:]:
            shape = self.fields[other]
            if shape.layout != field.layout or shape.channels.conflicts_with(field.channels):
                raise SpecError(f"`{inputs[0]}` has {field}, but `{other}` has {shape}", place.span)
        return field

    def _assign(self, statement: syntax.Assignment, scope: Scope, settings: Settings) -> None:
        name, value = statement.name.text, statement.value
        if not statement.declares and name != "u":
            hint = f"name another field with `let {name} = ...`, or a number with `const {name} = ...`"
            raise SpecError("only `u` can be assigned to", statement.name.span, (hint,))
        if terms.is_term(value):
            self._evolve(statement, value, name, scope, settings)
            return
        named_terms = filter(terms.is_term, syntax.walk(value))
        value = substitute(
            value, {term: self._evolve(statement, term, None, scope, settings) for term in named_terms}
        )
        read = (part.text for part in syntax.walk(value) if isinstance(part, syntax.Name))
        inputs = tuple(dict.fromkeys(word for word in read if word in self.fields))
        grid = self._grid(inputs[0] if inputs else "u", statement, scope, settings)
        if has_derivatives(value, scope, grid.space):
            self._check_extended(value, "a derivative")
            reader = FormulaReader(scope.ledger, grid, self.fields, [])
            formula = reader.formula(value, scope, self.fields[inputs[0] if inputs else "u"].channels)
            field = self._common_shape(reader.inputs, value)
            flow = checked.Flow(origin(statement), grid, settings.boundary, len(reader.inputs), (formula,))
            self._append("derive", statement, flow, field, tuple(reader.inputs), name)
            return
        expression = pointwise(value, inputs, scope, grid.space)
        field = self._common_shape(inputs, value)
        if inputs == (name,) and expression == Input(0):
            raise SpecError("this step would do nothing", statement.span)
        scope.ledger.use(expression, field.channels, value)
        self._append(
            "pointwise",
            statement,
            ir.Pointwise(origin(statement), len(inputs), expression),
            field,
            inputs,
            name,
        )

    def _call(self, node: syntax.Call, scope: Scope, settings: Settings) -> None:
        kind, field = node.function.text, self.fields["u"]
        if kind in (*vocabulary.TERMS, *vocabulary.FLOWS) or isinstance(scope.names.get(kind), Defined):
            raise SpecError(f"`{kind}` is a term, not a step", node.span, (f"write `du/dt = {node.text}`",))
        if kind not in vocabulary.STEPS:
            raise vocabulary.unknown_word("step", kind, node.function, vocabulary.STEPS)
        if kind not in vocabulary.POINT_STEPS:
            self._check_extended(node, f"`{kind}`")
        self._append(
            kind, node, *read_step(node, field, scope, settings, self._grid("u", node, scope, settings))
        )
