"""What the check of one layer gathers: parameters, example values, proofs and warnings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import sympy

from pdelang.analysis.checked import Caution, Invariant
from pdelang.analysis.freezing import UnfreezableError, freeze
from pdelang.errors import SpecError
from pdelang.expression import Entry, Expression, Number, entries
from pdelang.grammar import syntax

_EXAMPLE_COEFFICIENT = 0.75


@dataclass(frozen=True)
class Channels:
    """`assumed` says that the count comes from an example value."""

    count: int
    assumed: bool

    def conflicts_with(self, other: Channels) -> bool:
        return self.count != other.count and not (self.assumed or other.assumed)


@dataclass
class Trainable:
    """`shape` and `ranges` are one channel's. The first step that uses it sets `channels`."""

    name: syntax.Name
    shape: tuple[int, ...]
    ranges: list[tuple[float, float]]
    channels: Channels | None = None


@dataclass
class Ledger:
    trainables: dict[str, Trainable] = field(default_factory=dict)
    entries: dict[sympy.Symbol, Entry] = field(default_factory=dict)
    # The entries of families, until a term fits their initial ranges to its time.
    unscaled: set[Entry] = field(default_factory=set)
    # The arguments that have no value yet, and the examples that stand in for them.
    unknowns: set[sympy.Symbol] = field(default_factory=set)
    examples: dict[sympy.Symbol, float | str] = field(default_factory=dict)
    # Whether an example other than a channel count has been used.
    provisional: bool = False
    proved: list[str] = field(default_factory=list)
    tensors: list[Invariant] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)

    def add_trainable(self, trainable: Trainable, *, rescaled: bool = True) -> list[sympy.Symbol]:
        """Register it, and give a symbol for each of a channel's entries."""
        name = trainable.name.text
        self.trainables[name] = trainable
        labels = [f"{name}[{i}]" for i in range(math.prod(trainable.shape))] if trainable.shape else [name]
        symbols = [sympy.Symbol(label, real=True) for label in labels]
        self.entries.update({symbol: Entry(name, index) for index, symbol in enumerate(symbols)})
        if rescaled:
            self.unscaled.update(self.entries[symbol] for symbol in symbols)
        return symbols

    def leaves(self) -> dict[sympy.Symbol, Expression]:
        examples = {s: Number(value) for s, value in self.examples.items() if not isinstance(value, str)}
        return {**dict.fromkeys(self.unknowns, Number(_EXAMPLE_COEFFICIENT)), **examples, **self.entries}

    def freeze(
        self, value: sympy.Expr, place: syntax.Node, inputs: Mapping[sympy.Symbol, Expression] | None = None
    ) -> Expression:
        for symbol in sorted(value.free_symbols & self.unknowns, key=str):
            self.examples.setdefault(symbol, _EXAMPLE_COEFFICIENT)
            self.provisional = True
        leaves = {**self.leaves(), **(inputs or {})}
        if fields := sorted(map(str, value.free_symbols - leaves.keys())):
            raise SpecError(f"a coefficient cannot depend on the field `{fields[0]}`", place.span)
        try:
            return freeze(value, leaves)
        except UnfreezableError:
            raise SpecError(f"`{place.text}` has no real value", place.span) from None

    def use(self, expression: Expression, channels: Channels, place: syntax.Node) -> None:
        """Give each parameter in the expression one entry per channel."""
        for entry in entries(expression):
            trainable = self.trainables[entry.parameter]
            trainable.channels = trainable.channels or channels
            if trainable.channels.conflicts_with(channels):
                raise SpecError(
                    f"`{entry.parameter}` has one entry per channel, but is used with "
                    f"{trainable.channels.count} channels above and with {channels.count} here",
                    place.span,
                    ("declare another parameter for this step",),
                )
