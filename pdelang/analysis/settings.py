"""The settings in force at a statement."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

from pdelang import ir
from pdelang.analysis import limits, values, vocabulary
from pdelang.analysis.scope import Scope
from pdelang.errors import SpecError
from pdelang.geometry import groups
from pdelang.geometry.grids import Grid, Window
from pdelang.geometry.spaces import space_of
from pdelang.grammar import syntax

_DEFAULT_ORIENTATIONS = 8


@dataclass(frozen=True)
class Settings:
    """`nodes` has the statement that last gave each setting."""

    nodes: dict[str, syntax.Setting]
    group: groups.Group | None = None
    layout: ir.Layout | None = None
    window: Window | None = None
    window_names_fibre: bool = False
    boundary: ir.Boundary = "edge"
    spacing: float | tuple[float, ...] = 1.0
    time: float = 1.0
    rounds: int = 1

    def updated(self, setting: syntax.Setting, scope: Scope) -> Settings:
        node = setting.value
        result = replace(self, nodes={**self.nodes, setting.keyword: setting})
        match setting.keyword:
            case "group":
                return replace(result, group=self._read_group(scope, node))
            case "space":
                return replace(result, layout=self._read_space(scope, node))
            case "window":
                sizes = values.numbers(scope, node, values.diameter("a window"))
                pair = sizes if isinstance(sizes, tuple) else (sizes, sizes)
                if len(pair) != 2:
                    raise SpecError("a window is one size, or `[along the fibre, in space]`", node.span)
                return replace(result, window=Window(*map(int, pair)), window_names_fibre=pair is sizes)
            case "boundary":
                boundary = values.word(scope, node, "boundary", vocabulary.BOUNDARIES)
                return replace(result, boundary=cast(ir.Boundary, boundary))
            case "spacing":
                return replace(result, spacing=values.numbers(scope, node, values.scale("a spacing")))
            case "time":
                return replace(result, time=values.number(scope, node, values.scale("the time")))
        rounds = values.number(scope, node, values.count("the number of steps", limits.MAX_ROUNDS, 1))
        return replace(result, rounds=int(rounds))

    def grid(self, place: syntax.Node) -> Grid:
        """The declared space. The group, space and spacing must agree only once a step needs them."""
        if self.group is None:
            raise SpecError("no group is set", place.span, ("add a line such as `group SE(2)` above",))
        if self.layout is None:
            raise SpecError("no space is set", place.span, ("add a line such as `space R2` above",))
        dimensions, fibres = self.layout.dimensions, self.layout.fibres
        if dimensions != self.group.dimensions or (fibres and self.group != groups.named_group("SE", 2)):
            later = max(self.nodes["group"], self.nodes["space"], key=lambda node: node.span.line)
            space, fitting = (
                ("M2", "SE(2)") if fibres else (f"R{dimensions}", f"a group such as T({dimensions})")
            )
            raise SpecError(
                f"{self.group.name} does not act on {space}", later.span, (f"{space} needs {fitting}",)
            )
        spacing = self.spacing if isinstance(self.spacing, tuple) else (self.spacing,) * dimensions
        if len(spacing) != dimensions:
            message = f"the spacing has {len(spacing)} entries, but the space has {dimensions} spatial axes"
            raise SpecError(message, self.nodes["spacing"].value.span)
        return Grid(
            space_of(self.group, self.group.linear_generators[0] if fibres else None), fibres, spacing
        )

    def required_window(self, term: syntax.Call) -> Window:
        if self.window is None:
            message = f"`{term.function.text}` samples a kernel, and no window is set"
            raise SpecError(message, term.span, ("add a line such as `window 5` above",))
        if self.window_names_fibre and not self.grid(term).fibres:
            message = "this window has a size along the fibre, but the space has no fibre"
            raise SpecError(
                message, self.nodes["window"].value.span, (f"use `window {self.window.spatial}`",)
            )
        return self.window

    def _read_group(self, scope: Scope, node: syntax.Expression) -> groups.Group:
        usual = self.layout.dimensions if self.layout else 2
        example = f"T({usual})" if self.layout and not self.layout.fibres else "SE(2)"
        chosen, inner = values.choice(
            scope, node, "group", groups.FAMILIES, example, vocabulary.UNSUPPORTED_GROUPS
        )
        given = values.arguments(chosen, ["n"])
        dimensions = values.number(inner, given["n"], values.count("a group's dimension", 3, usual))
        return groups.named_group(vocabulary.head(chosen), int(dimensions))

    def _read_space(self, scope: Scope, node: syntax.Expression) -> ir.Layout:
        example = f"R{self.group.dimensions}" if self.group and self.group.name != "SE(2)" else "M2"
        chosen, inner = values.choice(
            scope, node, "space", vocabulary.SPACES, example, vocabulary.UNSUPPORTED_SPACES
        )
        name = vocabulary.head(chosen)
        if name != "M2":
            values.arguments(chosen)
            return ir.Layout(int(name[1]))
        given = values.arguments(chosen, optional=["orientations"]).get("orientations")
        quantity = values.count("the number of orientations", limits.MAX_ORIENTATIONS, _DEFAULT_ORIENTATIONS)
        count = int(values.number(inner, given, quantity)) if given else _DEFAULT_ORIENTATIONS
        return ir.Layout(2, (("orientations", count),))
