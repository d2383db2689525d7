"""Bounds on the nodes of a continuous expression, whatever the fields hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pdelang.analysis.builder import Value
from pdelang.analysis.calculus import Inner
from pdelang.analysis.freezing import NUMERIC
from pdelang.expression import Number
from pdelang.ir.graph import Apply, Node

_Interval: TypeAlias = tuple[float, float]
_ANY: _Interval = (-math.inf, math.inf)


class Ranges:
    """`lower` and `upper` are for nodes that are never negative. They may depend on parameters."""

    def __init__(self, nodes: Sequence[Node], values: Sequence[Value]) -> None:
        self.builder = values[0].builder
        self._intervals: list[_Interval] = []
        self._bounds: list[tuple[Value | None, Value | None]] = []
        for node, value in zip(nodes, values, strict=True):
            with np.errstate(all="ignore"):
                low, high = self._interval(node)
            self._intervals.append((low, high) if low <= high else _ANY)
            self._bounds.append(self._bound(node, value, *self._intervals[-1]))

    def lower(self, index: int) -> Value | None:
        return self._bounds[index][0]

    def upper(self, index: int) -> Value | None:
        return self._bounds[index][1]

    def _bound(self, node: Node, value: Value, low: float, high: float) -> tuple[Value | None, Value | None]:
        if low < 0:
            return None, None
        if not value.varies:
            return value, value
        found: list[Value | None] = [
            self.builder.value(low),
            self.builder.value(high) if high < math.inf else None,
        ]
        if isinstance(node, Apply) and node.function in ("add", "mul", "div", "sqrt"):
            for side in (0, 1):
                sides = (side, 1 - side if node.function == "div" else side)
                ends = [
                    self._bounds[operand][end] for operand, end in zip(node.operands, sides, strict=False)
                ]
                known = [end for end in ends if end]
                if len(known) == len(ends) and not (node.function == "div" and known[1].equals(0)):
                    found[side] = self.builder.apply(node.function, *known)
        return found[0], found[1]

    def _interval(self, node: Node) -> _Interval:
        if isinstance(node, Number):
            return node.value, node.value
        if not isinstance(node, Apply):
            return (0.0, math.inf) if isinstance(node, Inner) and len(set(node.operands)) == 1 else _ANY
        a, b = self._intervals[node.operands[0]], self._intervals[node.operands[-1]]
        size = (max(a[0], -a[1], 0.0), max(-a[0], a[1]))
        match node.function:
            case "add" | "min" | "max":
                return float(NUMERIC[node.function](a[0], b[0])), float(NUMERIC[node.function](a[1], b[1]))
            case "sub":
                return a[0] - b[1], a[1] - b[0]
            case "neg":
                return -a[1], -a[0]
            case "abs":
                return size
            case "mul":
                return _product(size, size) if node.operands[0] == node.operands[1] else _product(a, b)
            case "div" if b[0] > 0:
                return _product(a, (1 / b[1], 1 / b[0]))
            case "pow" if a[0] >= 0 and b[0] == b[1]:
                ends = np.power(a, b[0])
                return float(ends.min()), float(ends.max())
            case "sqrt":
                return math.sqrt(max(a[0], 0)), math.sqrt(max(a[1], 0))
            case "exp" | "log" | "tanh" | "atan" | "sign":
                return float(NUMERIC[node.function](a[0])), float(NUMERIC[node.function](a[1]))
            case "sin" | "cos":
                return -1.0, 1.0
            case "if_less":
                then = self._intervals[node.operands[2]]
                return min(then[0], b[0]), max(then[1], b[1])
        return _ANY


def _product(a: _Interval, b: _Interval) -> _Interval:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)
