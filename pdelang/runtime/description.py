"""Primitives as JSON, so that a traced or exported graph carries its own kernels."""

from __future__ import annotations

import dataclasses
import json
from functools import cache
from typing import Any

from pdelang import expression, ir
from pdelang.codegen.render import Generated

_CLASSES = {
    name: value
    for module in (ir, expression)
    for name, value in vars(module).items()
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}


def describe(primitive: Generated) -> str:
    def as_object(node: Any) -> dict[str, Any]:
        values = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return {"class": type(node).__name__, **values}

    return json.dumps(primitive, default=as_object, separators=(",", ":"))


@cache
def parse(description: str) -> Generated:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def as_node(values: dict[str, Any]) -> Any:
        return _CLASSES[values.pop("class")](**{name: frozen(value) for name, value in values.items()})

    primitive: Generated = json.loads(description, object_hook=as_node)
    return primitive
