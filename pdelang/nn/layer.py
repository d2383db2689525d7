"""A lowered layer as a torch module."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, SupportsIndex

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.analysis import checked
from pdelang.builds import Recipe, build
from pdelang.codegen.dialect import Dialect, Target
from pdelang.codegen.plans import parameters_of
from pdelang.codegen.render import join_sources
from pdelang.errors import InputError
from pdelang.formats import FORMAT, check_format
from pdelang.ir.sphere import SphereEvolve, SphereStep
from pdelang.lowering.report import describe_step
from pdelang.nn import saving
from pdelang.nn.cake import CakeLift
from pdelang.nn.checks import NARROW_DTYPES, checked_input, checked_parameter, narrowed, widened
from pdelang.nn.convolve import Convolve
from pdelang.nn.correlate import Correlate
from pdelang.nn.lift import Lift
from pdelang.nn.mix import Mix, SemiringMix
from pdelang.nn.norm import normalise, stock_norm
from pdelang.nn.plot import draw
from pdelang.nn.point import pointwise_on_rows
from pdelang.nn.pool import Pool
from pdelang.nn.resample import Resample, Size, sized_by_call
from pdelang.nn.sketches import sketches
from pdelang.nn.sphere import sphere_module
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Training logs print models, often to a stream that cannot encode these.
_IN_ASCII = str.maketrans({"∂": "d", "‖": "|", "∇": "grad ", "Δ": "Laplacian", "·": "*"})


class _Stage(NamedTuple):
    """A step, with what each call needs of it. `done` are the fields that no later step reads."""

    step: ir.Step
    description: str
    parameters: tuple[tuple[str, tuple[int, ...]], ...]
    done: tuple[str, ...]


class Layer(nn.Module):
    """One layer of a spec. Its trainable declarations are parameters, and its trained steps children."""

    def __init__(self, program: ir.Program, recipe: Recipe | None = None) -> None:
        super().__init__()
        self.program = program
        self._recipe = recipe
        for declared in program.parameters:
            self.register_parameter(declared.name, nn.Parameter(torch.empty(declared.shape)))
        self.reset_parameters()
        for step in program.steps:
            match step.primitive:
                case ir.Lift():
                    self.add_module(step.name, Lift(step.primitive))
                case ir.CakeLift():
                    self.add_module(step.name, CakeLift(step.primitive))
                case ir.Convolve():
                    kind = Convolve if step.primitive.suits_torch else Correlate
                    self.add_module(step.name, kind(step.primitive))
                case ir.Product():
                    self.add_module(step.name, SemiringMix(step.primitive))
                case ir.Pool():
                    self.add_module(step.name, Pool(step.primitive))
                case ir.Resample():
                    self.add_module(step.name, Resample(step.primitive))
                case ir.Mix():
                    self.add_module(step.name, Mix(step.primitive))
                case ir.BatchNorm():
                    self.add_module(step.name, stock_norm(step.primitive))
                case primitive if isinstance(primitive, SphereStep):
                    self.add_module(step.name, sphere_module(primitive))
        self._stages = tuple(_stage(program, index) for index in range(len(program.steps)))
        self._built = saving.as_built(self, "_built")

    @property
    def space(self) -> ir.Space:
        """The space that the layer declares."""
        return self.program.space

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws the declarations afresh. As in torch, children have their own method."""
        for declared in self.program.parameters:
            parameter: Tensor = getattr(self, declared.name)
            low, high = parameter.new_tensor(declared.ranges).T.reshape(2, *declared.shape[1:])
            parameter.copy_(low + (high - low) * torch.rand_like(parameter))

    def forward(self, u: Tensor, size: Size | None = None) -> Tensor:
        """`size` is the spatial shape that the layer's `resample` should give."""
        sized = sized_by_call(self.program, size)
        fields = {"u": checked_input(self.program, u)}
        fused = False
        for index, (step, description, parameters, done) in enumerate(self._stages):
            if fused:
                fused = False
                continue
            inputs = [widened(self.program.name, fields[name]) for name in step.inputs]
            for name in done:
                del fields[name]
            if step.name in sized:
                fields[step.output] = getattr(self, step.name)(inputs[0], size)
                continue
            inputs += [
                checked_parameter(name, getattr(self, name), shape, inputs[0]) for name, shape in parameters
            ]
            if isinstance(step.primitive, ir.Evolve | ir.Flow | ir.Pointwise | ir.Project):
                run = pointwise_on_rows if inputs[0].dim() == 2 else dispatch.run
                fields[step.output] = run(step.primitive, description, inputs)
                continue
            child, result = getattr(self, step.name), None
            following = self._stages[index + 1].step if index + 1 < len(self._stages) else step
            if isinstance(child, Mix) and isinstance(following.primitive, ir.BatchNorm):
                disposable = index > 0 and _is_disposable(self._stages[index - 1].step, step)
                result = child.then(getattr(self, following.name), inputs[0], disposable)
                fused = result is not None
            elif isinstance(step.primitive, ir.BatchNorm):
                result = normalise(step.name, child, inputs[0])
            fields[step.output] = child(*inputs) if result is None else result
        if not self.program.layout.dimensions:
            fields["u"] = fields["u"].reshape(*u.shape[:-1], fields["u"].shape[1])
        return narrowed(fields["u"], u) if u.dtype in NARROW_DTYPES else fields["u"]

    def source(self, target: Target = "cuda") -> str:
        """The generated source of every step, forward and backward, for the parameters' dtype."""
        if target not in ("cuda", "cpu"):
            raise InputError(f'Unknown target {target!r}: expected "cuda" or "cpu".')
        double = any(parameter.dtype == torch.float64 for parameter in self.parameters())
        return join_sources(self.program, Dialect(target, "float64" if double else "float32"))

    def plot(self, channels: Sequence[int] | None = None) -> Figure:
        """Draws the kernels, metric balls and velocities of some channels, by default the first six."""
        if self._recipe is None:
            raise InputError("Only a layer that a spec has built can be plotted.")
        if any(parameter.is_meta for parameter in self.parameters()):
            raise InputError("A layer on the meta device has no values to plot.")
        return draw(self.program.name, sketches(self, build(self._recipe)), channels)

    def _get_name(self) -> str:
        return self.program.name

    def extra_repr(self) -> str:
        if self._recipe is None:
            return ""
        layer = build(self._recipe).layer
        steps = (
            step
            for step in layer.steps
            if step.name not in self._modules or isinstance(step.operation, checked.Evolution)
        )
        lines = (line.translate(_IN_ASCII) for step in steps for line in describe_step(step))
        return "\n".join([str(layer.declared.space), *(line for line, _ in itertools.groupby(lines))])

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._recipe is None or type(self) is not Layer:
            return super().__reduce_ex__(protocol)
        return restore, (FORMAT, *self._recipe), (saving.saved_state(self, self._built),)

    def __setstate__(self, state: dict[str, Any] | tuple[dict[str, Any]]) -> None:
        if isinstance(state, tuple):
            saving.restore_state(self, *state)
        else:
            super().__setstate__(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shares the program, which never changes."""
        memo.update({id(one): one for one in (self.program, *(s.primitive for s in self.program.steps))})
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(nn.Module.__getstate__(self), memo))
        return twin


def restore(version: int, *recipe: Any) -> Layer:
    """Pickles call this by name, so it stays here."""
    check_format(version, "This layer")
    built = build(Recipe(*recipe))
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        return Layer(built.program, built.recipe)


def _is_disposable(before: ir.Step, step: ir.Step) -> bool:
    """Whether the step replaces a field that a PDE has just made, which no hook has seen."""
    return isinstance(before.primitive, ir.Evolve) and step.inputs == (before.output,) == (step.output,)


def _stage(program: ir.Program, index: int) -> _Stage:
    step = program.steps[index]
    needed = {"u"}
    for later in reversed(program.steps[index + 1 :]):
        needed = (needed - {later.output}) | set(later.inputs)
    done = tuple(sorted(set(step.inputs) - (needed - {step.output})))
    if not isinstance(step.primitive, ir.Evolve | ir.Flow | ir.Pointwise | ir.Project | SphereEvolve):
        return _Stage(step, "", (), done)
    names = () if isinstance(step.primitive, ir.Project) else parameters_of(step.primitive.entries)
    shapes = {declared.name: declared.shape for declared in program.parameters}
    description = "" if isinstance(step.primitive, SphereEvolve) else describe(step.primitive)
    return _Stage(step, description, tuple((name, shapes[name]) for name in names), done)
