"""Renders a primitive's templates into one self-contained source file."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import TypeAlias

import jinja2

from pdelang.codegen import boxes, plans, printer, semiring_plans, spatial, stages, sweeps, tiling
from pdelang.codegen.dialect import THREADS, WIDE_THREADS, Dialect, winner_bytes
from pdelang.codegen.graphs import GRAPH_TILE, graph_span
from pdelang.expression import Input
from pdelang.ir import (
    LARGEST_EXTENT,
    LARGEST_SPEED,
    WHOLE_SHIFT_TOLERANCE,
    Bank,
    Convolve,
    Correlation,
    Evolve,
    Flow,
    Mix,
    Pointwise,
    Product,
    Program,
    Project,
    Rescale,
    Step,
)
from pdelang.ir.sphere import GraphKernel, SphereStep, kernels_of

Generated: TypeAlias = (
    Evolve | Flow | Pointwise | Project | Mix | Product | Correlation | Bank | Rescale | GraphKernel
)


def render(primitive: Generated, dialect: Dialect, passes: tuple[str, ...] = ("forward", "backward")) -> str:
    """Only a flow can leave out one of its `passes`."""
    template = _environment().get_template(f"{type(primitive).__name__.lower()}.j2")
    text = template.render(op=primitive, dialect=dialect, target=dialect.target, passes=passes)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r" +\n", "\n", text)).strip() + "\n"


def render_program(program: Program, dialect: Dialect) -> dict[str, str]:
    """The source of each step that has generated kernels, by the step's name."""
    steps = sweeps.with_named_terms(program.steps)
    return {name: render(one, dialect) for step in steps for name, one in _kernels(step, dialect).items()}


def _kernels(step: Step, dialect: Dialect) -> Mapping[str, Generated]:
    primitive = step.primitive
    if isinstance(primitive, SphereStep):
        return kernels_of(step.name, primitive)
    kernel: Generated | None
    if isinstance(primitive, Convolve):
        kernel = None if primitive.suits_torch and dialect.target == "cuda" else primitive.correlation
        if kernel and kernel.of_exponentials and dialect.target == "cpu":
            return {step.name: kernel, f"{step.name}.linear": kernel.of_exponentials}
    elif isinstance(primitive, Generated):
        kernel = None if isinstance(primitive, Mix) and not plans.has_kernels(primitive) else primitive
    else:
        kernel = spatial.cpu_kernel(primitive) if dialect.target == "cpu" else None
    return {step.name: kernel} if kernel else {}


def join_sources(program: Program, dialect: Dialect) -> str:
    """Every step's source, for reading. Each is compiled by itself."""
    sources = render_program(program, dialect)
    parts = []
    for step in sweeps.with_named_terms(program.steps):
        title = printer.comment(f"{program.name}, step {step.name}")
        own = "\n".join(source for name, source in sources.items() if name.partition(".")[0] == step.name)
        parts.append(f"// ===== {title} =====\n" + (own or "// torch runs this step.\n"))
    return "\n".join(parts)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pdelang.codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        comment=printer.comment,
        entry_name=printer.entry_name,
        identifier=printer.identifier,
        literal=printer.literal,
        side_name=stages.side_name,
        table=printer.table,
        parameters=plans.parameters_of,
    )
    environment.globals.update(
        Input=Input,
        spatial=spatial,
        GRAPH_TILE=GRAPH_TILE,
        graph_span=graph_span,
        STRIP_POINTS=tiling.STRIP_POINTS,
        THREADS=THREADS,
        WIDE_THREADS=WIDE_THREADS,
        product=math.prod,
        moment_tile=plans.moment_tile,
        WIDEST_PACK=tiling.LANES,
        FOLDED_POINTS=boxes.FOLDED_POINTS,
        plan_flow=sweeps.plan_flow,
        index_bytes=semiring_plans.index_bytes,
        plan_correlation=semiring_plans.plan_correlation,
        plan_product=semiring_plans.plan_product,
        plan_evolve=plans.plan_evolve,
        print_with_slopes=printer.print_with_slopes,
        indexed=lambda name, count: [f"{name}[{i}]" for i in range(count)],
        LARGEST_EXTENT=LARGEST_EXTENT,
        LARGEST_SPEED=LARGEST_SPEED,
        WHOLE_SHIFT_TOLERANCE=WHOLE_SHIFT_TOLERANCE,
        winner_bytes=winner_bytes,
    )
    return environment
