"""From a spec's text and a layer's arguments to its program. A pickled layer takes this way again."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

from pdelang import ir
from pdelang.analysis import checked
from pdelang.analysis.arrays import Array, Raw
from pdelang.analysis.layers import Template, check_layer, read_file
from pdelang.analysis.limits import depth_guard, time_limit
from pdelang.errors import SpecError
from pdelang.grammar.parser import parse, parse_expression
from pdelang.grammar.source import Source
from pdelang.lowering.layers import Findings, lower


class Recipe(NamedTuple):
    """All that defines a layer, in plain values. `arguments` are names, with expressions or arrays."""

    text: str
    file: str
    layer: str
    arguments: tuple[tuple[str, str | Raw], ...] = ()


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    layer: checked.Layer
    program: ir.Program
    findings: Findings


@functools.lru_cache(maxsize=32)
def templates(text: str, file: str) -> dict[str, Template]:
    """The layers of a spec, by name."""
    items = parse(text, file)
    found: dict[str, Template] = {}
    with time_limit(Source(text, file).span(0, 1), "the definitions of this spec"):
        for template in read_file(items):
            name = template.layer.name
            if found.setdefault(name.text, template) is not template:
                raise SpecError(f"there is already a layer called `{name.text}`", name.span)
    return found


@functools.lru_cache(maxsize=128)
def build(recipe: Recipe) -> Build:
    template = templates(recipe.text, recipe.file)[recipe.layer]
    given = {
        name: (parse_expression if isinstance(value, str) else Array.of)(value, f"<argument {name}>")  # type: ignore[arg-type]
        for name, value in recipe.arguments
    }
    name = template.layer.name
    array_bytes = sum(len(value[1]) for _, value in recipe.arguments if not isinstance(value, str))
    with depth_guard(name), time_limit(name.span, f"the layer `{name.text}`", array_bytes):
        layer = check_layer(template, given)
        return Build(recipe, layer, *lower(layer))
