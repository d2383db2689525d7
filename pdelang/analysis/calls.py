"""The steps that are written as a call, such as `mix(16)`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal, TypeAlias, cast

from pdelang import ir
from pdelang.analysis import checked, limits, proof, values, vocabulary
from pdelang.analysis.ledger import Channels
from pdelang.analysis.scope import Scope
from pdelang.analysis.semirings import chosen_semiring
from pdelang.analysis.settings import Settings
from pdelang.errors import SpecError
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax
from pdelang.ir.algebra import LINEAR

_DEFAULT_CONVOLVE_SIZE = 5
_DEFAULT_LIFT_SIZE = 7
_POOL_FACTOR = values.Quantity(
    "a pooling factor",
    f"a whole number from 2 to {limits.MAX_FACTOR}",
    lambda n: n % 1 == 0 and 2 <= n <= limits.MAX_FACTOR,
    2,
)
_RESAMPLE_FACTOR = values.Quantity(
    "a resampling factor",
    f"from 1/{limits.MAX_FACTOR} to {limits.MAX_FACTOR}, and not 1",
    lambda factor: 1 / limits.MAX_FACTOR <= factor <= limits.MAX_FACTOR and factor != 1,
    2,
)


@dataclass(frozen=True)
class Field:
    channels: Channels
    layout: ir.Layout

    def __str__(self) -> str:
        if self.layout.pixels:
            return f"{self.channels.count} channels on {self.layout.sampling}"
        space = f"R{self.layout.dimensions}" if self.layout.dimensions else "point"
        if axes := self.layout.fibre_axes:
            name = f"M{self.layout.dimensions}" if [noun for noun, _ in axes] == ["orientations"] else space
            space = f"{name} with {' and '.join(f'{length} {noun}' for noun, length in axes)}"
        return f"{self.channels.count} channels on {space}"


def origin(statement: syntax.Node) -> str:
    file = re.sub(r"[^\w .<>+-]", "_", PurePath(statement.span.file).name)
    return f"{file}:{statement.span.line}: {statement.text}"


Reading: TypeAlias = tuple[checked.Operation, Field]


def _lift(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    given, grid = values.arguments(node, ["out_channels"], ["size"]), settings.grid(node)
    _check_not_lifted(node, field)
    channels = values.channels(scope, given["out_channels"])
    size = _kernel_size(scope, given.get("size"), _DEFAULT_LIFT_SIZE)
    _prove_kernel(node, grid.space, scope)
    lifting = checked.Lifting(node, grid, settings.boundary, field.channels.count, channels.count, size)
    return lifting, Field(channels, grid.layout)


def _mix(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    given = values.arguments(node, ["out_channels"], ["bias", "semiring"])
    channels = values.channels(scope, given["out_channels"])
    algebra, on_point = chosen_semiring(scope, given.get("semiring")), not field.layout.dimensions
    shape = field.channels.count, channels.count, values.truth(scope, given.get("bias"))
    mix = (
        ir.Mix(origin(node), *shape)
        if algebra == LINEAR
        else ir.Product(origin(node), algebra, *shape, on_point)
    )
    return mix, replace(field, channels=channels)


def _batchnorm(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    values.arguments(node)
    return ir.BatchNorm(field.channels.count, field.layout), field


def _project(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    given = values.arguments(node, ["reduction"])["reduction"]
    reduction = cast(
        Literal["max", "min", "sum", "mean"], values.word(scope, given, "reduction", vocabulary.REDUCTIONS)
    )
    if not field.layout.fibres:
        raise SpecError(
            f"there is no fibre to project: the field is on R{field.layout.dimensions}", node.span
        )
    areas = settings.grid(node).fibre.areas
    measure = tuple(areas.tolist()) if reduction in ("sum", "mean") and (areas != 1).any() else None
    projection = ir.Project(origin(node), field.layout, reduction, measure)
    return projection, replace(field, layout=replace(field.layout, fibre_axes=()))


def _cake_lift(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    values.arguments(node)
    grid = settings.grid(node)
    if grid.space.name != "M2":
        notes = ("its wavelets tile the plane's frequencies by angle; use `lift` here",)
        raise SpecError(f"`cake_lift` needs the space M2, not {grid.space.name}", node.span, notes)
    _check_not_lifted(node, field)
    if len(set(grid.spacing)) > 1:
        notes = ("its wavelets turn in units of samples; resample the image, or use `lift`",)
        raise SpecError("`cake_lift` needs the same spacing on both axes", node.span, notes)
    return ir.CakeLift(grid.fibres or 1, settings.boundary), replace(field, layout=grid.layout)


def _convolve(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    given = values.arguments(node, optional=["size", "out_channels", "bias", "semiring"])
    grid = settings.grid(node) if field.layout.fibres else settings.grid(node).base
    size = _kernel_size(scope, given.get("size"), _DEFAULT_CONVOLVE_SIZE)
    dense = _unless_none(scope, given.get("out_channels"))
    channels = values.channels(scope, dense) if dense else field.channels
    _prove_kernel(node, grid.space, scope)
    convolution = checked.Convolution(
        node,
        grid,
        settings.boundary,
        field.channels.count,
        channels.count if dense else None,
        size,
        values.truth(scope, given.get("bias")),
        chosen_semiring(scope, given.get("semiring")),
    )
    return convolution, replace(field, channels=channels)


def _pool(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    given = values.arguments(node, ["reduction"], ["factor"])
    reduction = values.word(scope, given["reduction"], "reduction", ("max", "min", "mean"), ("sum",))
    factor = values.number(scope, given["factor"], _POOL_FACTOR) if "factor" in given else 2
    return ir.Pool(field.layout, cast(Literal["max", "min", "mean"], reduction), int(factor)), field


def _resample(node: syntax.Call, field: Field, scope: Scope, settings: Settings) -> Reading:
    given = values.arguments(node, optional=["size", "factor"])
    size, factor = (_unless_none(scope, given.get(name)) for name in ("size", "factor"))
    if size and factor:
        raise SpecError("`resample` takes a `size` or a `factor`, not both", node.span)
    if not size:
        ratio = values.number(scope, factor, _RESAMPLE_FACTOR) if factor else None
        return ir.Resample(field.layout, None, ratio), field
    dimensions = field.layout.dimensions
    extents = values.numbers(scope, size, values.count("a size", ir.LARGEST_EXTENT, 8))
    extents = extents if isinstance(extents, tuple) else (extents,) * dimensions
    if len(extents) != dimensions:
        message = f"this size has {len(extents)} entries, but the space has {dimensions} spatial axes"
        raise SpecError(message, size.span)
    return ir.Resample(field.layout, tuple(map(int, extents)), None), field


def _check_not_lifted(node: syntax.Call, field: Field) -> None:
    if field.layout.fibres:
        raise SpecError("the field is lifted already", node.span, ("`project` it before lifting again",))


def _kernel_size(scope: Scope, node: syntax.Expression | None, default: int) -> int:
    return int(values.number(scope, node, values.diameter("a kernel's size"))) if node else default


def _unless_none(scope: Scope, node: syntax.Expression | None) -> syntax.Expression | None:
    return None if node is None or scope.resolve(node)[0].text == "none" else node


def _prove_kernel(node: syntax.Call, space: Space, scope: Scope) -> None:
    proof.prove_kernel_support(space, node)
    scope.ledger.proved.append(
        f"the kernel of `{node.function.text}` is invariant under the stabiliser of {space}"
    )


READERS: dict[str, Callable[[syntax.Call, Field, Scope, Settings], Reading]] = {
    "lift": _lift,
    "cake_lift": _cake_lift,
    "convolve": _convolve,
    "mix": _mix,
    "batchnorm": _batchnorm,
    "pool": _pool,
    "resample": _resample,
    "project": _project,
}
