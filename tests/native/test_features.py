"""Torch's features, on a layer of each kind."""

import ast
import copy
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import pdelang
from pdelang.runtime.reference import precision
from tests.native.table import DEVICE, SPEC, assert_alike, field_for, layer_named, loss_of, results

pytestmark = pytest.mark.cuda


def test_compile_makes_one_graph_for_all_sizes(name, layer):
    torch.compiler.reset()
    compiled = torch.compile(layer.train(), fullgraph=True, dynamic=True, backend="aot_eager")
    u = field_for(name, 17, 14)
    assert_alike(results(compiled, u), results(layer, u))
    # Where torch's own pooling serves, each remainder of the size has a graph.
    u = field_for(name, 19, 16)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(results(compiled, u), results(layer, u))


def test_what_a_call_runs_has_no_match_statement():
    """The oldest torch that pyproject.toml admits cannot compile one, though the torch of the tests can."""
    runtime = Path(pdelang.__file__).with_name("runtime")
    for file in [runtime / "dispatch.py", *runtime.glob("*shapes.py"), *runtime.glob("reference/*.py")]:
        assert not any(isinstance(node, ast.Match) for node in ast.walk(ast.parse(file.read_bytes()))), file


def test_inductor():
    layer, u = layer_named("Orientations"), field_for("Orientations")
    torch.compiler.reset()
    assert_alike(results(torch.compile(layer, fullgraph=True), u), results(layer, u))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_dtypes_are_computed_in_float32(layer, u, dtype):
    narrow, u = layer.to(dtype), u.to(dtype)
    wide = copy.deepcopy(narrow).float()
    expected = results(wide, u.float())
    assert_close(wide(u), expected[0].to(dtype))
    found = results(narrow, u)
    assert {one.dtype for one in found} == {dtype}
    if hasattr(layer, "batchnorm"):
        # A narrow batch norm takes a rounded field, and gives one.
        assert_close(found[0].float(), expected[0], rtol=0.03, atol=0.03)
    else:
        assert_close(found, [one.to(dtype) for one in expected])


def test_a_narrow_tensor_never_reaches_a_kernel():
    mix = layer_named("Orientations").half().mix
    with pytest.raises(pdelang.InputError, match="float32 or float64"):
        mix(torch.ones(1, 3, 4, 5, 5, dtype=torch.half, device=DEVICE))


def test_autocast(layer, u):
    expected = layer(u)
    with torch.autocast(DEVICE, torch.bfloat16):
        out, *gradients = results(layer, u)
        assert layer(u.bfloat16()).dtype == out.dtype
    assert_close(out.float(), expected, rtol=0.05, atol=0.05)
    assert all(one.dtype == torch.float32 and one.isfinite().all() and one.any() for one in gradients)


def test_channels_last(layer, u):
    expected = results(layer, u)
    assert_alike(results(layer, u.movedim(1, -1).contiguous().movedim(-1, 1)), expected)
    ranks = {one.dim() for one in (*layer.parameters(), *layer.buffers())}
    # Torch applies either format to every tensor of rank 4 or 5, as it does with a Conv2d beside a Conv3d.
    if not {4, 5} <= ranks:
        layer.to(memory_format=torch.channels_last_3d if 5 in ranks else torch.channels_last)
        assert_alike(results(layer, u), expected)


def test_a_first_call_in_inference_mode_leaves_training_possible(name, layer):
    u = field_for(name, more=1)
    with torch.inference_mode():
        out = layer(u.clone())
    assert_alike(results(layer, u)[0], out.clone())


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(layer, u, reentrant):
    expected = results(layer.train(), u)
    out = checkpoint(layer, u.requires_grad_(), use_reentrant=reentrant)
    loss_of(out).backward()
    assert_alike([out, u.grad, *(one.grad for one in layer.parameters())], expected)


def test_a_graph_traced_on_real_tensors_holds_the_kernels(layer, u):
    traced, other = make_fx(layer)(u), torch.randn_like(u)
    assert_alike(traced(other), layer(other))


def test_vmap_of_grad_gives_each_samples_gradients(layer, u):
    def loss(parameters, one):
        return loss_of(torch.func.functional_call(layer, parameters, one[None]))

    parameters, by_input = torch.func.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(
        dict(layer.named_parameters()), u
    )
    found = [by_input[1:2], *(gradient[1] for gradient in parameters.values())]
    assert_alike(found, results(layer, u[1:2])[1:])


def test_second_derivatives_and_forward_mode_are_right(layer, u):
    names = list(dict(layer.double().train().named_parameters()))

    def apply(u, *parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), u)

    inputs = (u[:2].double().requires_grad_(), *layer.parameters())
    # Both run on the reference back end whichever is chosen, and this spares compiling float64 kernels.
    with pdelang.backend("reference"):
        options = {"fast_mode": True, "nondet_tol": 1e-9}
        assert torch.autograd.gradgradcheck(apply, inputs, **options)
        assert torch.autograd.gradcheck(apply, inputs, check_forward_ad=True, **options)
        expected = curvature_and_tangent(layer.float(), u)
    assert all(one.any() for one in expected)
    assert_close(curvature_and_tangent(layer, u), expected, rtol=1e-3, atol=1e-3)


def curvature_and_tangent(layer, u):
    u = u.detach().requires_grad_()
    (slope,) = torch.autograd.grad(loss_of(layer(u).square()), u, create_graph=True)
    with torch.autograd.forward_ad.dual_level():
        out = layer(torch.autograd.forward_ad.make_dual(u.detach(), u.detach().cos()))
        tangent = torch.autograd.forward_ad.unpack_dual(out).tangent
    return [
        *torch.autograd.grad(loss_of(slope), [u, *layer.parameters()], materialize_grads=True)[:1],
        tangent,
    ]


def test_transforms_inside_a_compiled_function_are_right():
    layer, u = layer_named("Line"), field_for("Line")

    def derivatives(u):
        by_sample = torch.func.vmap(torch.func.grad(lambda one: layer(one[None]).square().sum()))
        return torch.func.jvp(layer, (u,), (u.cos(),))[1], by_sample(u)

    torch.compiler.reset()
    assert_alike(torch.compile(derivatives, fullgraph=True, backend="eager")(u), derivatives(u))


def test_an_exported_program_raises_where_it_has_no_derivative():
    layer, u = layer_named("Line").requires_grad_(False), field_for("Line")
    exported = torch.export.export(layer, (u,)).module()
    with pytest.raises(pdelang.InputError, match="no forward-mode"):
        torch.func.jvp(exported, (u,), (u,))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        (slope,) = torch.autograd.grad(exported(u.requires_grad_()).square().sum(), u, create_graph=True)
        slope.square().sum().backward()


@pytest.mark.parametrize("word", ["lambda", "self", "forward", "training"])
def test_a_name_that_torch_cannot_take_is_refused(word):
    with pytest.raises(pdelang.SpecError, match=f"`{word}` cannot name a parameter"):
        pdelang.loads(f"group T(1)\nspace R1\nlayer L(n) {{\nparam {word}\nu = {word}*u\n}}")


def test_words_of_c_are_ordinary_names():
    text = """
        group T(1)
        space R1
        semiring namespace {
            add(int, real) = max(int, real)
            mul(return, é) = return + é
            zero = -inf
            one = 0
        }
        term if(for) = sin(for)
        layer class(lambda) {
            param int = 1
            let task = 2*u
            steps 1
            du/dt = int*if(task) # */ \\
            mix(lambda, semiring = namespace)
        }"""
    layer, u = pdelang.loads(text).layers["class"](2).to(DEVICE), field_for("Line")
    stepped = u + (2 * u).sin()
    assert_alike(layer(u), (stepped[:, None] + layer.mix.weight[..., None]).amax(2))


def test_the_meta_device(name, layer, u):
    with torch.device("meta"):
        shell = pdelang.load(SPEC).layers[name](2).eval()
    expected = results(layer, u)
    assert [one.shape for one in results(shell, u.to("meta"))] == [one.shape for one in expected]
    assigned = copy.deepcopy(shell)
    assigned.load_state_dict(layer.state_dict(), assign=True)
    shell.to_empty(device=DEVICE).load_state_dict(layer.state_dict())
    assert_alike(results(shell, u), expected)
    assert_alike(results(assigned, u), expected)


class MetaWithoutFloat64(TorchDispatchMode):
    """Makes the meta device like Apple's: it refuses float64, and its tensors can be copied to the CPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.ops.aten._to_copy.default and args[0].is_meta:
            args = (torch.ones(args[0].shape, dtype=args[0].dtype), *args[1:])
            kwargs = {"device": torch.device("meta"), **kwargs}
        result = function(*args, **kwargs)
        for one in tree_leaves((args, result)):
            assert not (isinstance(one, torch.Tensor) and one.is_meta and one.dtype == torch.float64), (
                function
            )
        return result


def test_a_device_without_float64(layer, u, monkeypatch):
    monkeypatch.setattr(precision, "DEVICES_WITH_FLOAT64", ())
    with MetaWithoutFloat64():
        found = results(layer.to("meta"), u.to("meta"))
    assert all(one.is_meta and one.dtype == torch.float32 for one in found)


def test_sync_batchnorm_conversion():
    layer, u = layer_named("Orientations"), field_for("Orientations")
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    assert type(converted.batchnorm) is torch.nn.SyncBatchNorm
    calls = []
    converted.batchnorm._check_non_zero_input_channels = calls.append
    for training in (True, False):
        assert_alike(results(converted.train(training), u), results(layer.train(training), u))
    assert_alike(converted.state_dict(), layer.state_dict())
    assert len(calls) == 2, "a fused kernel went around the module"


def test_print_shows_the_pde():
    printed = str(layer_named("Orientations"))
    for part in (
        "M2 under SE(2)",
        "du/dt = convection(c) + dilation(G)",
        "|grad u|_G^1.3",
        "(mix): Mix(3, 2",
    ):
        assert part in printed


def test_print_suits_any_terminal(layer):
    assert str(layer).isascii()
    assert ("du/dt" in str(layer)) == any(
        step.name.startswith(("evolve", "flow")) for step in layer.program.steps
    )
