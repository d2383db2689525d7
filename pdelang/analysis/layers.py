"""The check of a file, and of a layer with some or all of its arguments."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import sympy

from pdelang import ir
from pdelang.analysis import checked, declarations, proof, values, vocabulary
from pdelang.analysis.calls import Field
from pdelang.analysis.ledger import Ledger
from pdelang.analysis.limits import depth_guard
from pdelang.analysis.scope import Alias, Binding, Scope, Tensor, Variable
from pdelang.analysis.semirings import define_semiring
from pdelang.analysis.settings import Settings
from pdelang.analysis.steps import Flow
from pdelang.errors import SpecError, UnusedError
from pdelang.geometry.grids import Grid
from pdelang.grammar import syntax


@dataclass(frozen=True, eq=False)
class Template:
    """A layer, with the constants and settings that hold where the file defines it."""

    layer: syntax.Layer
    constants: Scope
    settings: Settings


def read_file(items: Iterable[syntax.Item]) -> Iterator[Template]:
    scope, settings = Scope({}, Ledger()), Settings({})
    for item in items:
        match item:
            case syntax.Layer():
                _check_signature(item)
                yield Template(item, scope, settings)
            case syntax.Setting():
                with depth_guard(item):
                    settings = settings.updated(item, scope)
            case syntax.Declaration(keyword="const"):
                with depth_guard(item):
                    scope = scope.bind(declarations.alias(item.name, item.value, scope))
            case syntax.Definition():
                scope = scope.bind(declarations.declare_term(item, scope))
            case syntax.Semiring():
                with depth_guard(item.name):
                    scope = scope.bind(define_semiring(item, scope))
            case _:
                notes = ("outside a layer, a file holds only settings, `const`, `term` and `semiring`",)
                raise SpecError("this statement belongs inside a layer", item.span, notes)


def _check_signature(layer: syntax.Layer) -> None:
    if not layer.parameters:
        raise SpecError("a layer's first argument is its number of input channels", layer.name.span)
    seen: set[str] = set()
    optional = False
    for parameter in layer.parameters:
        name = parameter.name
        if name.text in seen:
            raise SpecError(f"the argument `{name.text}` appears twice", name.span)
        if optional and not parameter.default:
            raise SpecError(f"`{name.text}` has no default, but follows an argument that has one", name.span)
        seen.add(name.text)
        optional = parameter.default is not None


def check_layer(template: Template, given: Mapping[str, syntax.Expression]) -> checked.Layer:
    """Check and prove a layer. An argument with neither a value nor a default is a symbol."""
    layer, settings, ledger = template.layer, template.settings, Ledger()
    scope = _bind_arguments(template, given, ledger)
    channels = values.channels(scope, layer.parameters[0].name)
    proved_tensors: set[str] = set()
    start: tuple[Grid, Flow] | None = None

    for statement in layer.body:
        binding: Binding | None = None
        match statement:
            case syntax.Setting():
                settings = settings.updated(statement, scope)
            case syntax.Declaration(keyword="const"):
                binding = declarations.alias(statement.name, statement.value, scope)
            case syntax.Declaration():
                binding = declarations.declare_tensor(statement, scope, proved_tensors)
            case syntax.Param():
                binding = declarations.declare_param(statement, scope)
            case _:
                if start is None:
                    grid = settings.grid(statement)
                    grid = grid.base if _starts_on_base(layer) and not grid.layout.pixels else grid
                    start = grid, Flow(Field(channels, grid.layout))
                if isinstance(statement, syntax.Assignment) and statement.declares:
                    binding = Variable(statement.name, sympy.Symbol(statement.name.text, real=True))
                    scope.bind(binding)
                start[1].add(statement, scope, settings)
        if binding:
            name = binding.name.text
            is_file_constant = name in scope.names and scope.names[name] is template.constants.names.get(name)
            scope = scope.bind(binding, shadowing=is_file_constant)

    for name, binding in scope.names.items():
        if isinstance(binding, Tensor) and name not in proved_tensors:
            binding.on(settings.grid(binding.name).space)
            ledger.cautions.append(
                checked.Caution(f"the {binding.kind} `{name}` is never used", binding.name.span)
            )
    if start is None:
        raise UnusedError(f"the layer `{layer.name.text}` has no steps", layer.name.span)
    grid, flow = start
    scope.check_reserved(settings.grid(layer.name).space)
    _check_results_are_used(flow.steps)
    if grid.layout.pixels:
        ledger.proved.insert(0, proof.survey_invariants(grid.space))
    return checked.Layer(
        name=layer.name.text,
        channels=channels.count,
        declared=flow.declared or grid,
        grid=grid,
        output=flow.grids["u"],
        parameters=tuple(_parameters(scope, flow.steps)),
        steps=tuple(flow.steps),
        leaves=ledger.leaves(),
        examples={s.name: v if isinstance(v, str) else f"{v:g}" for s, v in ledger.examples.items()},
        proved=tuple(dict.fromkeys(ledger.proved)),
        cautions=tuple(ledger.cautions),
        tensors=tuple(dict.fromkeys(ledger.tensors)),
    )


def _bind_arguments(template: Template, given: Mapping[str, syntax.Expression], ledger: Ledger) -> Scope:
    outer = scope = Scope(template.constants.names, ledger)
    for parameter in template.layer.parameters:
        name = parameter.name
        binding: Binding
        if name.text in given:
            binding = Alias(name, given[name.text], outer)
        elif parameter.default:
            binding = declarations.alias(name, parameter.default, scope)
        else:
            binding = Variable(name, sympy.Symbol(name.text, real=True))
            ledger.unknowns.add(binding.symbol)
        scope = scope.bind(binding, shadowing=True)
    return scope


def _starts_on_base(layer: syntax.Layer) -> bool:
    calls = (statement.function.text for statement in layer.body if isinstance(statement, syntax.Call))
    return next((kind for kind in calls if kind in ("lift", "cake_lift", "project")), "project") != "project"


def _check_results_are_used(steps: list[checked.Step]) -> None:
    needed = {"u"}
    for step in reversed(steps):
        if step.output not in needed:
            raise UnusedError("the result of this step is never used", step.node.span)
        needed = (needed - {step.output}) | set(step.inputs)


def _parameters(scope: Scope, steps: list[checked.Step]) -> Iterator[ir.Parameter]:
    """The trainable declarations, in the order of the text."""
    step_names = {step.name for step in steps}
    for trainable in sorted(scope.ledger.trainables.values(), key=lambda t: t.name.span.line):
        name, word = trainable.name, trainable.name.text
        if word.startswith("_") or word in vocabulary.MODULE_ATTRIBUTES or word in step_names:
            owner = "one of its steps" if word in step_names else "the module itself"
            message = f"`{word}` cannot name a parameter: that attribute of the layer is reserved for {owner}"
            raise SpecError(message, name.span, ("choose another name, without a leading underscore",))
        if keyword.iskeyword(word) or word == "self":
            message = (
                f"`{word}` cannot name a parameter: Python reserves it, and torch.export would fail on it"
            )
            raise SpecError(message, name.span, (f"call it `{word}_`",))
        if trainable.channels is None:
            raise UnusedError(
                f"`{word}` is trainable, but no step depends on it", name.span, ("use it or remove it",)
            )
        yield ir.Parameter(word, (trainable.channels.count, *trainable.shape), tuple(trainable.ranges))
