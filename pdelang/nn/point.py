"""Runs a layer on `point`, whose features are the last axis."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from pdelang import ir
from pdelang.codegen.render import Generated
from pdelang.errors import InputError
from pdelang.runtime import dispatch


def as_rows(program: ir.Program, u: Tensor) -> Tensor:
    """`[..., features]` as `[rows, features]`, which is how the layer's steps see it."""
    if u.dim() == 0 or u.shape[-1] != program.channels:
        raise InputError(
            f"{program.name} expected {program.channels} features on the last axis, got {list(u.shape)}."
        )
    return u.reshape(-1, program.channels)


def pointwise_on_rows(primitive: Generated, description: str, inputs: Sequence[Tensor]) -> Tensor:
    """A pointwise kernel runs along points, so the rows become the points of one image."""
    assert isinstance(primitive, ir.Pointwise)
    fields = [rows.T[None] for rows in inputs[: primitive.fields]]
    return dispatch.run(primitive, description, [*fields, *inputs[primitive.fields :]])[0].T.contiguous()
