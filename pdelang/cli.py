"""The `pdelang` command. Only `plot` and `doctor` import torch, so that the others answer quickly."""

from __future__ import annotations

import argparse
import io
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pdelang.diagnosis import MAX_ERRORS, diagnose
from pdelang.errors import Error, InputError, SpecError
from pdelang.spec import Spec, load, read_text

if TYPE_CHECKING:
    from pdelang.spec import LayerFactory


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status: int = options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # A pager has quit. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return status


def _check(options: argparse.Namespace) -> int:
    status = 0
    for file in options.files:
        reports, errors = _examine(file, options)
        if errors:
            print(*errors, sep="\n", file=sys.stderr)
            status = 1
        else:
            print("\n\n".join([f"{file}: ok", *reports]))
    return status


def _examine(file: str, options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """A file's reports, and its errors."""
    reports, errors = [], []
    try:
        text = read_text(file)
        try:
            spec = Spec(text, file)
        except SpecError as first:
            found = list(map(str, diagnose(text, file, first)))
            return [], [*found, f"{file}: stopped at {MAX_ERRORS} errors"] if found[
                MAX_ERRORS - 1 :
            ] else found
        for layer, values in _layers(spec, file, options):
            try:
                reports.append(layer.report(**values))
            except SpecError as error:
                errors.append(str(error))
    except Error as error:
        errors.append(str(error))
    return reports, list(dict.fromkeys(errors))


def _show(options: argparse.Namespace) -> int:
    from pdelang.codegen.dialect import Dialect
    from pdelang.codegen.listing import list_program
    from pdelang.codegen.render import join_sources

    programs = [
        layer.example(**values) for layer, values in _layers(load(options.file), options.file, options)
    ]
    if options.target == "ir":
        print("\n\n".join(map(list_program, programs)))
        return 0
    text = "\n".join(join_sources(program, Dialect(options.target, options.dtype)) for program in programs)
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from pygments import formatters, highlight, lexers

        lexer = lexers.get_lexer_by_name("cuda" if options.target == "cuda" else "cpp")
        text = highlight(text, lexer, formatters.get_formatter_by_name("terminal"))
    print(text, end="")
    return 0


def _compile(options: argparse.Namespace) -> int:
    from pdelang.codegen.dialect import Dialect
    from pdelang.codegen.render import render_program
    from pdelang.runtime.cpu import require_compiler
    from pdelang.runtime.cuda.compiler import compile_source

    programs = [
        layer.example(**values) for layer, values in _layers(load(options.file), options.file, options)
    ]
    options.output.mkdir(parents=True, exist_ok=True)
    for program in programs:
        sources = render_program(program, Dialect(options.target, options.dtype))
        if not sources:
            print(f"{program.name}: torch runs all its steps")
        for step, source in sources.items():
            file = options.output / f"{program.name}.{step}.{'cu' if options.target == 'cuda' else 'cpp'}"
            file.write_text(source, encoding="utf-8")
            if options.target == "cpu":
                print(file, shutil.copyfile(require_compiler().build(source), file.with_suffix(".so")))
                continue
            binary = compile_source(source, options.arch)
            file.with_suffix(".cubin").write_bytes(binary.cubin)
            print(file, file.with_suffix(".cubin"))
            for kernel, used in sorted(binary.resources.items()):
                print(
                    f"  {kernel:<26}{used.registers:>4} registers{used.shared_bytes:>7} bytes shared"
                    f"{used.spill_bytes:>5} bytes spilled"
                )
    return 0


def _plot(options: argparse.Namespace) -> int:
    chosen = list(_layers(load(options.file), options.file, options))
    if len(chosen) > 1:
        names = ", ".join(factory.name for factory, _ in chosen)
        raise InputError(f"{options.file} has the layers {names}. Choose one with --layer.")
    if options.prefix is not None and options.weights is None:
        raise InputError("--prefix names a layer in a checkpoint, so it needs --weights.")
    import torch

    from pdelang.nn.weights import take_weights

    torch.manual_seed(0)
    factory, values = chosen[0]
    layer = factory.example_layer(**values)
    if options.weights is not None:
        take_weights(layer, options.weights, options.prefix)
    figure = layer.plot(options.channels)
    formats = figure.canvas.get_supported_filetypes()
    if options.output.suffix[1:].lower() not in formats:
        raise InputError(f"{options.output} must end in one of {', '.join(formats)}.")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    try:
        figure.savefig(options.output)
    except RuntimeError as error:
        raise InputError(f"cannot write {options.output}: {error}") from error
    print(options.output)
    return 0


def _cache(options: argparse.Namespace) -> int:
    from pdelang import cache

    print(f"removed {cache.clear()} entries from {cache.directory()}" if options.clear else cache.describe())
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from pdelang.runtime.doctor import examine

    for subject, finding in examine():
        print(f"{subject:<15}{finding}")
    return 0


def _layers(
    spec: Spec, file: str, options: argparse.Namespace
) -> Iterator[tuple[LayerFactory, dict[str, str]]]:
    """The chosen layers of a file, each with the values of `--set` that it takes."""
    layers = dict(spec.layers)
    if options.layer is not None:
        if options.layer not in layers:
            raise InputError(f"{file} has no layer {options.layer}. It has {', '.join(layers)}.")
        layers = {options.layer: layers[options.layer]}
    known = sorted({name for layer in layers.values() for name in layer.arguments})
    for name, _ in options.set:
        if name not in known:
            raise InputError(f"--set {name}: the layers of {file} take {', '.join(known)}.")
    for layer in layers.values():
        yield layer, {name: value for name, value in options.set if name in layer.arguments}


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected name=value, got {text!r}")
    return name.strip(), value.strip()


def _parser() -> argparse.ArgumentParser:
    choosing = argparse.ArgumentParser(add_help=False)
    choosing.add_argument("--layer", help="only this layer")
    choosing.add_argument(
        "--set",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="a layer's argument",
    )
    generating = argparse.ArgumentParser(add_help=False, parents=[choosing])
    generating.add_argument("file", metavar="FILE")
    generating.add_argument("--dtype", choices=["float32", "float64"], default="float32")

    parser = argparse.ArgumentParser(prog="pdelang", description="Compiles equivariant PDE layers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser("check", parents=[choosing], help="prove each layer equivariant")
    check.add_argument("files", nargs="+", metavar="FILE")
    check.set_defaults(command=_check)
    show = commands.add_parser("show", parents=[generating], help="print the generated source")
    show.add_argument("--target", choices=["cuda", "cpu", "ir"], default="cuda")
    show.set_defaults(command=_show)
    build = commands.add_parser("compile", parents=[generating], help="write each kernel's source and binary")
    build.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    build.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    build.add_argument("--arch", default="sm_90", help="the GPU's architecture (default: %(default)s)")
    build.set_defaults(command=_compile)
    plot = commands.add_parser("plot", parents=[choosing], help="draw a layer's kernels, metrics and vectors")
    plot.add_argument("file", metavar="FILE")
    plot.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.png")
    plot.add_argument("--weights", type=Path, metavar="FILE", help="a saved state_dict that holds the layer")
    plot.add_argument("--prefix", help="the layer's name in that state_dict, if it holds several")
    plot.add_argument("--channels", type=int, nargs="+", metavar="N", help="default: the first six")
    plot.set_defaults(command=_plot)
    cache = commands.add_parser("cache", help="show or clear the cache of compiled kernels")
    cache.add_argument("--clear", action="store_true", help="remove every entry")
    cache.set_defaults(command=_cache)
    commands.add_parser("doctor", help="list the compilers, loaders, GPU and cache").set_defaults(
        command=_doctor
    )
    return parser
