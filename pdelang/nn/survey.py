"""Watches one call of a model, to learn its spaces and how it changes the resolution."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from torch import Tensor, nn

from pdelang import ir
from pdelang.errors import InputError
from pdelang.nn.action import Samples
from pdelang.nn.layer import Layer
from pdelang.nn.pool import Pool
from pdelang.nn.resample import Resample

_Shape = tuple[int, ...]


class Survey:
    """A pixel size is in pixels of the model's input, for each spatial axis."""

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        self._model, self._shape = model, tuple(x.shape)
        layers = (module for module in model.modules() if isinstance(module, Layer))
        self._held = [layer.program for layer in layers if layer.program.layout.dimensions]
        if not self._held:
            raise InputError(
                f"Expected a model with a pdelang layer, to give the group, and this {type(model).__name__} "
                "has none, other than on `point`."
            )
        self._called: list[ir.Program] = []
        self._pixel_sizes: list[tuple[_Shape, list[Fraction]]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for module in self._model.modules():
                if isinstance(module, Layer | Pool | Resample):
                    hooks.enter_context(module.register_forward_hook(self._record))
            yield

    @property
    def spaces(self) -> list[ir.Space]:
        """The space of the input first."""
        return [space for one in self._programs for space in (one.input, one.space, one.output)]

    def input(self) -> Samples:
        first = self._programs[0]
        if not _fits(self._shape, first.layout):
            raise InputError(
                f"Expected x to be a field on {first.input.name}, as the input of {first.name} is, "
                f"got the shape {list(self._shape)}."
            )
        return Samples(first.input, self._shape[-first.layout.dimensions :], np.array(first.input.spacing))

    def output(self, y: Tensor) -> Samples | None:
        """None for an invariant vector."""
        if y.dim() <= 2:
            return None
        space = self._programs[-1].output
        base = ir.Layout(space.layout.dimensions)
        if _fits(tuple(y.shape), base):
            space = ir.Space(f"R{base.dimensions}", space.group, base, space.spacing, space.generators, False)
        elif not _fits(tuple(y.shape), space.layout):
            raise InputError(
                f"Expected the model to give [batch, features], or a field [batch, channels, ...] on "
                f"{space.name} or its base, got the shape {list(y.shape)}."
            )
        extents = tuple(y.shape[-base.dimensions :])
        return Samples(space, extents, self.input().spacing * np.array(self._pixel_size(extents), np.float64))

    def period(self, axis: int) -> int:
        """The least shift along a spatial axis that is a whole number of pixels at every resolution seen."""
        return math.lcm(*(sizes[axis].numerator for _, sizes in self._pixel_sizes))

    @property
    def _programs(self) -> list[ir.Program]:
        # A compiled model may run without its hooks.
        return self._called or self._held

    def _record(self, module: nn.Module, inputs: tuple[Tensor, ...], out: Tensor) -> None:
        if isinstance(module, Layer):
            if module.program.layout.dimensions:
                self._called.append(module.program)
            if module.program.output.spacing:
                self._pixel_size(tuple(out.shape[-module.program.layout.dimensions :]))
            return
        assert isinstance(module, Pool | Resample)
        before, after = (tuple(u.shape[-module.primitive.layout.dimensions :]) for u in (inputs[0], out))
        sizes = [
            size * (module.primitive.factor if isinstance(module, Pool) else Fraction(old, new))
            for size, old, new in zip(self._pixel_size(before), before, after, strict=True)
        ]
        self._pixel_sizes.append((after, sizes))

    def _pixel_size(self, extents: _Shape) -> list[Fraction]:
        for known, sizes in reversed(self._pixel_sizes):
            if known == extents:
                return sizes
        # A plain torch module made this shape: take it for a whole factor, and the rest for cropping.
        sizes = [
            Fraction(round(old / new)) if old >= new else Fraction(1, round(new / old))
            for old, new in zip(self._shape[::-1], extents[::-1], strict=False)
        ][::-1]
        self._pixel_sizes.append((extents, sizes))
        return sizes


def _fits(shape: _Shape, layout: ir.Layout) -> bool:
    return len(shape) >= 2 + layout.dimensions and shape[2 : -layout.dimensions] == layout.fibre_shape
