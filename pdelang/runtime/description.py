"""Primitives as JSON, so that a traced or exported graph carries its own kernels.

Exported programs keep this text. A field that a class gains needs a default. Any other change to the IR
needs a new FORMAT, and a translation of the old one in `parse`.
"""

from __future__ import annotations

import dataclasses
import json
from functools import cache
from typing import Any

from pdelang import expression, ir
from pdelang.codegen.render import Generated
from pdelang.errors import InputError
from pdelang.formats import FORMAT, check_format
from pdelang.ir import algebra, graph
from pdelang.ir import sphere as sphere_ir

_CLASSES = {
    name: value
    for module in (ir, algebra, graph, sphere_ir, expression)
    for name, value in vars(module).items()
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}


def describe(primitive: Generated) -> str:
    def as_object(node: Any) -> dict[str, Any]:
        values = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return {"class": type(node).__name__, **values}

    return f"{FORMAT}:{json.dumps(primitive, default=as_object, separators=(',', ':'))}"


@cache
def parse(description: str) -> Generated:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def as_node(values: dict[str, Any]) -> Any:
        return _CLASSES[values.pop("class")](**{name: frozen(value) for name, value in values.items()})

    version, _, text = description.partition(":")
    check_format(int(version) if version.isdecimal() else None, "This exported program")
    try:
        primitive: Generated = json.loads(text, object_hook=as_node)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"This exported program is damaged, or from a later pdelang: {error!r}.") from error
    return primitive
