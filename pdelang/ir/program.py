"""A layer as a list of steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from pdelang.ir.fields import Layout, Space
from pdelang.ir.fixed import CakeLift, Pointwise, Pool, Project, Resample
from pdelang.ir.flows import Flow
from pdelang.ir.sphere import SphereStep
from pdelang.ir.stencils import Evolve
from pdelang.ir.weighted import BatchNorm, Convolve, Lift, Mix, Product

Primitive: TypeAlias = (
    Evolve | Flow | Pointwise | Project | Mix | BatchNorm | Lift | Convolve | CakeLift | Pool | Resample
    | Product | SphereStep
)  # fmt: skip


@dataclass(frozen=True)
class Step:
    """`output = primitive(*inputs)` over named fields. `name` is unique: `mix`, `mix_2` and so on."""

    name: str
    primitive: Primitive
    inputs: tuple[str, ...] = ("u",)
    output: str = "u"


@dataclass(frozen=True)
class Parameter:
    """A trainable declaration, `[channels, ...]`. A channel's i-th entry is drawn from `ranges[i]`."""

    name: str
    shape: tuple[int, ...]
    ranges: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Program:
    """A layer with its arguments given. Its input and its result are both the field `u`.

    `space` is the one that the layer declares, where `input` and `output` may be its base.
    """

    name: str
    channels: int
    space: Space
    input: Space
    output: Space
    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]

    @property
    def layout(self) -> Layout:
        return self.input.layout
