"""The settings in force at a statement."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

from pdelang import ir
from pdelang.analysis import limits, values, vocabulary
from pdelang.analysis.groups import read_group
from pdelang.analysis.scope import Scope
from pdelang.analysis.spaces import SpaceChoice, read_space
from pdelang.errors import SpecError
from pdelang.geometry import groups
from pdelang.geometry.grids import Grid, Window
from pdelang.geometry.point import point_grid
from pdelang.geometry.sphere_grid import SphereGrid
from pdelang.grammar import syntax


@dataclass(frozen=True)
class Settings:
    """`nodes` has the statement that last gave each setting."""

    nodes: dict[str, syntax.Setting]
    group: groups.Group | None = None
    space: SpaceChoice | None = None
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
                example = self.space.usual_group if self.space else "SE(2)"
                dimensions = (self.space.dimensions if self.space else None) or 2
                return replace(result, group=read_group(scope, node, example, dimensions))
            case "space":
                return replace(result, space=read_space(scope, node, self.group))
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
        if self.space is None:
            raise SpecError("no space is set", place.span, ("add a line such as `space R2` above",))
        if self.space.name == "point":
            return point_grid(self.group)
        later = max(self.nodes["group"], self.nodes["space"], key=lambda node: node.span.line)
        space, fibre = self.space.sampled(self.group, later)
        if self.space.sphere:
            if self.spacing != 1:
                raise SpecError("S2 has no `spacing`: its lengths are angles", self.nodes["spacing"].span)
            return SphereGrid.of(space, self.space.sphere)
        dimensions = self.group.dimensions
        spacing = self.spacing if isinstance(self.spacing, tuple) else (self.spacing,) * dimensions
        if len(spacing) != dimensions:
            message = f"the spacing has {len(spacing)} entries, but the space has {dimensions} spatial axes"
            raise SpecError(message, self.nodes["spacing"].value.span)
        return Grid(space, fibre, spacing)

    def required_window(self, term: syntax.Call) -> Window:
        if self.space and self.space.sphere and term.function.text == "diffusion":
            # It is solved on the whole sphere at once.
            return Window(1, 1)
        if self.window is None:
            message = f"`{term.function.text}` samples a kernel, and no window is set"
            raise SpecError(message, term.span, ("add a line such as `window 5` above",))
        if self.window_names_fibre and not self.grid(term).fibres:
            message = "this window has a size along the fibre, but the space has no fibre"
            raise SpecError(
                message, self.nodes["window"].value.span, (f"use `window {self.window.spatial}`",)
            )
        return self.window
