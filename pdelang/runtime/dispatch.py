"""Runs a primitive as a differentiable torch operation, on whichever back end applies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules.batchnorm import _BatchNorm

from pdelang.codegen.render import Generated
from pdelang.errors import BackendError, InputError
from pdelang.ir import Bank, Correlation, Evolve, Flow, Mix, Pointwise, Product, Project, Rescale
from pdelang.ir.sphere import GraphKernel
from pdelang.runtime import cpu, reference
from pdelang.runtime.backends import Engine, choice, engine_for
from pdelang.runtime.description import parse
from pdelang.runtime.operators.bank import BankOperator
from pdelang.runtime.operators.base import KERNEL_DTYPES, Differentiable, Operator
from pdelang.runtime.operators.evolve import EvolveOperator
from pdelang.runtime.operators.flow import FlowOperator
from pdelang.runtime.operators.graph_filter import GRAPH_OPERATORS
from pdelang.runtime.operators.log_correlation import correlation_operator
from pdelang.runtime.operators.mix import MixBatchNorm, MixOperator, OverwritingMix
from pdelang.runtime.operators.norm import TrainingBatchNorm
from pdelang.runtime.operators.pointwise import PointwiseOperator, ProjectOperator
from pdelang.runtime.operators.product import ProductOperator
from pdelang.runtime.operators.rescale import RescaleOperator
from pdelang.runtime.shapes import check_shapes

_OPERATORS: dict[type, Callable[[Any, Engine, torch.dtype], Operator[Any]]] = {
    Bank: BankOperator,
    Evolve: EvolveOperator,
    Flow: FlowOperator,
    Mix: MixOperator,
    Product: ProductOperator,
    Correlation: correlation_operator,
    Pointwise: PointwiseOperator,
    Project: ProjectOperator,
    Rescale: RescaleOperator,
    **GRAPH_OPERATORS,
}


def run(primitive: Generated, description: str, inputs: Sequence[Tensor]) -> Tensor:
    """`description` is the primitive's. `inputs` are its fields and then its parameters."""
    check_shapes(primitive, inputs)
    u = inputs[0]
    if choice.reference or not (u.is_cpu or u.is_cuda) or _is_followed():
        return reference.interpret(primitive, inputs)
    if isinstance(primitive, Bank | Rescale) and not takes_cpu_kernels(u):
        return reference.interpret(primitive, inputs)
    if _is_traced(inputs):
        needs = [torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs]
        traced: Tensor = _forward(description, list(inputs), needs)[0]
        return traced
    engine = engine_for(u)
    if engine is None:
        return reference.interpret(primitive, inputs)
    return _apply(_operator(description, engine, u.dtype), inputs)


def run_mix_in_place(description: str, inputs: Sequence[Tensor]) -> Tensor | None:
    """Overwrites a field that nothing else reads, or gives None where that cannot be."""
    engine = eager_engine(inputs)
    mix = engine and _mix(description, engine, inputs, disposable=engine.target == "cpu")
    return _apply(mix, inputs) if isinstance(mix, OverwritingMix) else None


def run_mix_batchnorm(
    description: str, engine: Engine, norm: _BatchNorm, u: Tensor, weight: Tensor, disposable: bool
) -> Tensor:
    # A GPU reads its fields through a cache that must not see them change.
    disposable = disposable and engine.target == "cpu"
    mix = _mix(description, engine, (u, weight), disposable)
    return _apply(MixBatchNorm(mix, norm, disposable), (u, weight, norm.weight, norm.bias))


def _mix(description: str, engine: Engine, inputs: Sequence[Tensor], disposable: bool) -> MixOperator:
    overwrites = disposable and not torch.is_grad_enabled() and len(inputs[1]) == inputs[0].shape[1]
    mix = _operator(description, engine, inputs[0].dtype, OverwritingMix if overwrites else None)
    assert isinstance(mix, MixOperator)
    check_shapes(mix.primitive, inputs)
    return mix


def run_batchnorm(engine: Engine, norm: _BatchNorm, u: Tensor) -> Tensor:
    operator = TrainingBatchNorm(partial(_pointwise_operator, engine, u.dtype), norm)
    return _apply(operator, (u, norm.weight, norm.bias))


def takes_cpu_kernels(u: Tensor) -> bool:
    """Whether a step that torch runs on a GPU should take its generated kernels here."""
    # An exported graph may be moved to a GPU.
    if not u.is_cpu or choice.reference or torch.compiler.is_exporting() or _is_followed():
        return False
    return choice.engine is None or choice.engine.target == "cpu"


def eager_engine(inputs: Sequence[Tensor]) -> Engine | None:
    """The engine that may be handed these tensors' pointers, if any."""
    return None if choice.reference or _is_traced(inputs) or _is_followed() else engine_for(inputs[0])


def _is_followed() -> bool:
    """Whether something follows torch's own operations, and would miss what a kernel does."""
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
    )


def _is_traced(inputs: Sequence[Tensor]) -> bool:
    """A dispatch mode, such as that of `make_fx`, sees a kernel only as a custom operator."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or any(type(one) not in (Tensor, torch.nn.Parameter) for one in inputs)
    )


@cache
def _operator(
    description: str, engine: Engine, dtype: torch.dtype, kind: type[Operator[Any]] | None = None
) -> Operator[Any]:
    primitive = parse(description)
    return (kind or _OPERATORS[type(primitive)])(primitive, engine, dtype)


@cache
def _pointwise_operator(engine: Engine, dtype: torch.dtype, primitive: Pointwise) -> PointwiseOperator:
    return PointwiseOperator(primitive, engine, dtype)


def _contiguous(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors whose memory holds their values in order. torch can keep a sign, or all zeros, as a flag."""
    return [(one.clone() if one._is_zerotensor() or one.is_neg() else one).contiguous() for one in tensors]


def _apply(operator: Differentiable, inputs: Sequence[Tensor]) -> Tensor:
    if not torch.is_grad_enabled():
        return operator.forward(_contiguous(inputs), [False] * len(inputs))[0]
    result: Tensor = _Kernels.apply(operator, *_contiguous(inputs))
    return result


class _Kernels(torch.autograd.Function):
    """The eager path: a fraction of a custom operator's cost, and it never imports the compiler."""

    @staticmethod
    def forward(ctx: Any, operator: Differentiable, *inputs: Tensor) -> Tensor:
        ctx.operator = operator
        result, *kept = operator.forward(inputs, ctx.needs_input_grad[1:])
        ctx.save_for_backward(*inputs, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs, saved = ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, kept = saved[: len(needs)], saved[len(needs) :]
        grad, again = grad.to_dense() if grad.is_sparse else grad, torch.is_grad_enabled()
        if not again and not _is_followed() and torch._C._has_storage(grad):
            return None, *ctx.operator.backward(
                *_contiguous([grad]), _contiguous(inputs), _contiguous(kept), needs
            )
        # The gradient is batched, or will itself be differentiated.
        with torch.enable_grad():
            # Views keep apart inputs that depend on each other.
            inputs = [tensor.view_as(tensor) for tensor in inputs]
            result = ctx.operator.interpret(inputs)
        wanted = [tensor for tensor, needed in zip(inputs, needs, strict=True) if needed]
        found = iter(torch.autograd.grad(result, wanted, grad, create_graph=again, materialize_grads=True))
        return None, *(next(found) if needed else None for needed in needs)


def _traced_operator(description: str, inputs: Sequence[Tensor]) -> Operator[Any]:
    # torch would give a custom operator's result a tangent of zero.
    if forward_ad._current_level >= 0:
        raise InputError("An exported program has no forward-mode derivative. Use the layer itself.")
    # An exported graph is called without its layer's checks.
    kinds = {(tensor.dtype, tensor.device) for tensor in inputs if tensor.dtype != torch.int32}
    if len(kinds) > 1 or inputs[0].dtype not in KERNEL_DTYPES:
        raise InputError(f"Expected float32 or float64 tensors of one dtype on one device, got {kinds}.")
    if not isinstance(primitive := parse(description), GraphKernel) and torch.int32 in [
        t.dtype for t in inputs
    ]:
        raise InputError("Expected float32 or float64 tensors, got one of int32.")
    check_shapes(primitive, inputs)
    engine = engine_for(inputs[0])
    if engine is None:
        raise BackendError(f"A traced layer needs generated kernels on {inputs[0].device}. {cpu.REMEDY}")
    return _operator(description, engine, inputs[0].dtype)


@torch.library.custom_op("pdelang::forward", mutates_args=())
def _forward(description: str, inputs: list[Tensor], needs: list[bool]) -> list[Tensor]:
    return _traced_operator(description, inputs).forward(_contiguous(inputs), needs)


@_forward.register_fake
def _forward_shapes(description: str, inputs: list[Tensor], needs: list[bool]) -> list[Tensor]:
    return _traced_operator(description, inputs).allocate(_contiguous(inputs), needs)


@torch.library.custom_op("pdelang::backward", mutates_args=())
def _backward(
    description: str, grad: Tensor, inputs: list[Tensor], kept: list[Tensor], needs: list[bool]
) -> list[Tensor]:
    operator = _traced_operator(description, inputs)
    found = operator.backward(_contiguous([grad])[0], _contiguous(inputs), _contiguous(kept), needs)
    return [
        gradient for gradient, needed in zip(found, needs, strict=True) if needed and gradient is not None
    ]


@_backward.register_fake
def _backward_shapes(
    description: str, grad: Tensor, inputs: list[Tensor], kept: list[Tensor], needs: list[bool]
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor, needed in zip(inputs, needs, strict=True) if needed]


def _keep(ctx: Any, inputs: tuple[str, list[Tensor], list[bool]], output: list[Tensor]) -> None:
    ctx.description, tensors, ctx.planned = inputs
    ctx.needs = [tensor.requires_grad for tensor in tensors]
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*tensors, *output[1:])


def _differentiate(ctx: Any, grads: list[Tensor]) -> tuple[None, list[Tensor | None], None]:
    needs, saved = ctx.needs, list(ctx.saved_tensors)
    inputs, kept = saved[: len(needs)], saved[len(needs) :]
    if needs != list(ctx.planned):
        # The graph was exported with other tensors frozen, so it kept too little or too much.
        kept = _forward(ctx.description, inputs, needs)[1:]
    found = iter(_backward(ctx.description, grads[0], inputs, kept, needs))
    return None, [next(found) if needed else None for needed in needs], None


_forward.register_autograd(_differentiate, setup_context=_keep)
