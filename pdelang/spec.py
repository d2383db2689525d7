"""Loading a spec, and building its layers."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import warnings
from collections.abc import Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from pdelang import builds, ir
from pdelang.analysis.arrays import as_raw
from pdelang.analysis.layers import Template
from pdelang.errors import InputError, SpecError, UnusedError
from pdelang.grammar.parser import MAX_CHARACTERS
from pdelang.grammar.source import Source
from pdelang.grammar.spelling import listing, suggestion
from pdelang.lowering.report import report

if TYPE_CHECKING:
    from pdelang.nn import Layer


class LayerFactory:
    """A layer of a spec. Calling it with the layer's arguments gives a `torch.nn.Module`."""

    def __init__(self, template: Template, recipe: builds.Recipe) -> None:
        self._template = template
        self._recipe = recipe
        self.name = template.layer.name.text
        parameters = template.layer.parameters
        self.arguments = tuple(parameter.name.text for parameter in parameters)
        written = (f"{p.name.text} = {p.default.text}" if p.default else p.name.text for p in parameters)
        self.signature = f"{self.name}({', '.join(written)})"

    def __repr__(self) -> str:
        return f"<layer {self.signature}>"

    def __call__(self, /, *args: object, **kwargs: object) -> Layer:
        from pdelang.nn import Layer

        build = self._build(args, kwargs, complete=True)
        for caution in build.findings.cautions:
            warnings.warn(caution.span.render(caution.message), stacklevel=2)
        return Layer(build.program, build.recipe)

    def lower(self, /, *args: object, **kwargs: object) -> ir.Program:
        """The layer's program, checked and proved for these arguments."""
        return self._build(args, kwargs, complete=True).program

    def example(self, /, **overrides: object) -> ir.Program:
        """The program, with small example values for the arguments that have no other."""
        return self._build((), overrides, complete=False).program

    def example_layer(self, /, **overrides: object) -> Layer:
        """The module, with the same example values."""
        from pdelang.nn import Layer

        build = self._build((), overrides, complete=False)
        return Layer(build.program, build.recipe)

    def report(self, /, **overrides: object) -> str:
        """The layer's PDE and parameters, what was proved, and how its kernels sample."""
        build = self._build((), overrides, complete=False)
        return report(self.signature, build.layer, build.program, build.findings)

    def _build(
        self, args: tuple[object, ...], kwargs: Mapping[str, object], *, complete: bool
    ) -> builds.Build:
        if len(args) > len(self.arguments):
            raise self._refusal(f"takes at most {len(self.arguments)} argument(s), not {len(args)}")
        given = dict(zip(self.arguments, args, strict=False))
        for name, value in kwargs.items():
            if name not in self.arguments:
                raise self._refusal(f"has no argument `{name}`", *suggestion(name, self.arguments))
            if name in given:
                raise self._refusal(f"got the argument `{name}` twice")
            given[name] = value
        required = (p.name.text for p in self._template.layer.parameters if not p.default)
        if complete and (missing := [name for name in required if name not in given]):
            raise self._refusal(f"is missing {listing(missing)}")
        arguments = tuple(
            (name, as_raw(given[name]) or self._as_text(name, given[name])) for name in sorted(given)
        )
        return builds.build(self._recipe._replace(arguments=arguments))

    def _as_text(self, name: str, value: object, depth: int = 0) -> str:
        """A Python value as an expression of the language."""
        if hasattr(value, "tolist") and not isinstance(value, type):
            value = value.tolist()
        if isinstance(value, str):
            return value
        if value is None or isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, numbers.Real):
            with contextlib.suppress(OverflowError):
                if not math.isnan(value):
                    return repr(float(value)).removesuffix(".0")
        if isinstance(value, list | tuple) and depth < 8:
            return f"[{', '.join(self._as_text(name, item, depth + 1) for item in value)}]"
        kind = (
            "NaN or a number beyond float64"
            if isinstance(value, numbers.Real)
            else f"a {type(value).__name__}"
        )
        raise self._refusal(
            f"cannot take {kind} for `{name}`", "give a number, a list, or a string such as 'log(10)'"
        )

    def _refusal(self, message: str, *notes: str) -> SpecError:
        return SpecError(f"`{self.name}` {message}", self._template.layer.name.span, notes)


class Spec:
    """A checked spec. Each layer is an attribute, and an entry of `layers`."""

    def __init__(self, text: str, file: str = "<string>") -> None:
        layers: dict[str, LayerFactory] = {}
        for template in builds.templates(text, file).values():
            name = template.layer.name
            if name.text.startswith("_") or hasattr(Spec, name.text):
                message = f"`{name.text}` cannot name a layer: that attribute of a spec is reserved"
                raise SpecError(message, name.span, ("choose another name, without a leading underscore",))
            layers[name.text] = LayerFactory(template, builds.Recipe(text, file, name.text))
            layers[name.text].example()
        if not layers:
            raise UnusedError("the spec defines no layer", Source(text, file).span(0, 1))
        self._file = file
        self._layers = layers

    @property
    def layers(self) -> Mapping[str, LayerFactory]:
        return MappingProxyType(self._layers)

    def __getattr__(self, name: str) -> LayerFactory:
        layers: dict[str, LayerFactory] = self.__dict__.get("_layers", {})
        if name not in layers:
            notes = "; ".join([f"it has {listing(layers)}", *suggestion(name, layers)])
            raise UnknownLayerError(f"the spec has no layer `{name}`: {notes}")
        return layers[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._layers]

    def __repr__(self) -> str:
        return f"<spec {self._file}: {', '.join(self._layers)}>"


class UnknownLayerError(InputError, AttributeError):
    """A spec was asked for a layer that it does not have."""


def loads(text: str) -> Spec:
    """Check and prove the spec in `text`."""
    if not isinstance(text, str):
        raise InputError(f"a spec's text must be a str, not {type(text).__name__}")
    return Spec(text)


def load(path: str | os.PathLike[str]) -> Spec:
    """Check and prove the spec in a UTF-8 file."""
    return Spec(read_text(path), os.fspath(path))


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def builtin(name: str) -> Spec:
    """One of the ready-made specs, such as "m2"."""
    files = {
        file.name.removesuffix(".pde"): file
        for file in _spec_folder().iterdir()
        if file.name.endswith(".pde")
    }
    if not isinstance(name, str) or name not in files:
        notes = "; ".join([f"there are {listing(sorted(files))}", *suggestion(str(name), files)])
        raise InputError(f"there is no built-in spec `{name}`: {notes}")
    return Spec(files[name].read_text(encoding="utf-8-sig"), files[name].name)


def _spec_folder() -> Traversable:
    """A wheel has the specs inside the package, and a checkout has them beside it."""
    installed = resources.files("pdelang") / "specs"
    return installed if installed.is_dir() else Path(__file__).parent.parent / "specs"
