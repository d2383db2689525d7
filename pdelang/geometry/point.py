"""The space of one point, on which every group acts trivially."""

from __future__ import annotations

import functools

from pdelang.geometry.fibres import Lattice
from pdelang.geometry.grids import Grid
from pdelang.geometry.groups import Group
from pdelang.geometry.spaces import Space


class Point(Space):
    """It has no coordinates, and so no vector fields or metrics."""

    def __init__(self, group: Group) -> None:
        self.group, self.kind, self.name = group, "R", "point"
        self.fibre = self.coordinates = self.vectors = self.covectors = ()
        self.origin, self.symbols = {}, {}

    @property
    def base(self) -> Space:
        return self


@functools.cache
def point_grid(group: Group) -> Grid:
    return Grid(Point(group), Lattice(0), ())
