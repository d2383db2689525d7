import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pdelang
from pdelang.runtime import dispatch
from tests.semirings.cases import layer_of
from tests.semirings.test_convolve import DEPTHWISE, DILATION, convolve_of
from tests.semirings.test_mix import FIELD, SOFT, mix_of

LAYERS = {
    "log": lambda: (mix_of(*SOFT), torch.randn(3, 21)),
    "minplus": lambda: (mix_of(*FIELD, "R2"), torch.randn(3, 5, 4, 6)),
    "dilation": lambda: (convolve_of(*DILATION), torch.randn(3, 2, 4, 5, 6, dtype=torch.float64)),
    "depthwise": lambda: (convolve_of(*DEPTHWISE), torch.randn(3, 2, 4, 5, 6, dtype=torch.float64)),
}


@pytest.fixture(params=LAYERS)
def case(request):
    return LAYERS[request.param]()


def test_it_compiles_once_for_every_batch_size(case):
    layer, u = case
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, batch in (
        ("default", torch.cat([u, u + 1, u - 1])),
        ("fail_on_recompile", torch.cat([u] * 4)),
    ):
        with torch.compiler.set_stance(stance):
            outs = [model(batch) for model in (compiled, layer)]
        assert_close(*outs)
        assert_close(*(torch.autograd.grad(out.square().sum(), list(layer.parameters())) for out in outs))


def test_it_survives_export_vmap_meta_and_copying(case):
    layer, u = case
    expected = layer(u)
    assert_close(torch.export.export(layer, (u,)).module()(u), expected)
    assert_close(torch.vmap(layer)(u[:, None])[:, 0], expected)
    assert_close(pickle.loads(pickle.dumps(layer))(u), expected)
    assert copy.deepcopy(layer).to("meta")(u.to("meta")).shape == expected.shape
    assert all(name.endswith((".weight", ".bias")) for name in layer.state_dict())


@pytest.mark.parametrize("name", ["log", "minplus"])
def test_the_operator_passes_opcheck(name):
    layer, u = LAYERS[name]()
    arguments = layer.mix.description, [u.requires_grad_(), layer.mix.weight], [True, True]
    torch.library.opcheck(dispatch._forward, arguments)


@pytest.mark.parametrize("name", ["log", "depthwise"])
def test_autocast_does_not_narrow_the_arithmetic(name):
    layer, u = LAYERS[name]()
    layer, u = layer.float(), u.float()
    with torch.autocast("cpu"):
        out = layer(u)
    assert torch.equal(out, layer(u))


@pytest.mark.parametrize(("case", "bias"), [(("log(3)", 4, 7), True), (("euclid", 6, 5), False)])
def test_second_derivatives(case, bias):
    layer = mix_of(*case, "R2", bias, torch.float64)
    u = (torch.rand(1, case[1], 1, 2, dtype=torch.float64) + 0.1).requires_grad_()
    assert torch.autograd.gradcheck(layer, u, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, u, fast_mode=True)


def test_point_has_its_features_last_like_a_linear_layer():
    layer = layer_of("mix(3, true); batchnorm(); param a; u = a * max(u, 0)", 5)
    for shape in ((4, 5), (2, 3, 4, 5)):
        u = torch.randn(shape)
        rows = nn.functional.linear(u, layer.mix.weight, layer.mix.bias).reshape(-1, 3)
        expected = layer.a * nn.functional.batch_norm(rows, None, None, training=True).relu()
        assert_close(layer(u), expected.reshape(*shape[:-1], 3))
    assert layer.eval()(torch.randn(5)).shape == (3,)
    for wrong in (torch.randn(5, 4), torch.tensor(1.0)):
        with pytest.raises(pdelang.InputError, match="5 features on the last axis"):
            layer(wrong)


def test_a_child_called_directly_checks_its_input():
    with pytest.raises(pdelang.InputError, match="21 channels"):
        mix_of(*SOFT).mix(torch.randn(3, 20))
    with pytest.raises(pdelang.InputError, match=r"fibres \[4\]"):
        convolve_of(*DILATION).convolve(torch.randn(1, 2, 3, 5, 5, dtype=torch.float64))


@pytest.mark.parametrize(
    ("semiring", "penalty"), [("maxplus", -1), ("minplus", 1), ("log(2)", -1), ("log(-2)", 1)]
)
def test_initialisation_is_fair(semiring, penalty):
    noise = mix_of(semiring, 40, 100).mix.weight - penalty * (1 - torch.eye(40).repeat(3, 1)[:100])
    assert 0.49 < noise.abs().max() <= 0.5
    assert noise.mean().abs() < 0.02


def test_a_kernel_starts_out_favouring_its_centre():
    weight = layer_of("convolve(3, 4, semiring = maxplus)", 2, "M2", "SE(2)").convolve.weight
    assert (weight > -0.5).nonzero().tolist() == [[o, o % 2, 1, 1, 1] for o in range(4)]


def test_weights_start_inside_the_domain_and_values_are_clamped_to_it(interpreter):
    layer, u = mix_of("viterbi", 6, 30), torch.randn(9, 6)
    assert layer.mix.weight.min() > 0
    assert_close(interpreter.run(layer, u), (u.relu()[:, None] * layer.mix.weight).amax(-1))


def test_semiring_weights_get_an_optimiser_group_of_their_own():
    layers = [
        nn.Linear(2, 2),
        mix_of("maxplus", 2, 2, bias=True),
        convolve_of(*DEPTHWISE),
        convolve_of(*DILATION),
    ]
    optimiser = torch.optim.SGD(pdelang.parameter_groups(nn.ModuleList(layers), lr=0.5), lr=0.1)
    for group, rate, members in zip(
        optimiser.param_groups, (0.1, 0.5), (layers[::2], layers[1::2]), strict=True
    ):
        assert group["lr"] == rate
        assert list(map(id, group["params"])) == [id(one) for layer in members for one in layer.parameters()]


def test_a_head_on_point_leaves_a_models_equivariance_measurable():
    body = layer_of("convolve(3, semiring = maxplus)", 5, "R2", "SE(2)")
    model = nn.Sequential(body, nn.AdaptiveMaxPool2d(1), nn.Flatten(), mix_of("maxplus", 5, 2))
    with pdelang.backend("reference"):
        errors = pdelang.equivariance_error(model, torch.randn(1, 5, 16, 16)).exact_errors
    assert len(errors) >= 3
    assert max(errors.values()) < 1e-6


def test_the_example_learns_iris(monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import semirings

    experiment = semirings.experiments(None, None)["iris"]
    for semiring in ("maxplus", "log(-1)"):
        assert (
            sum(semirings.accuracy(experiment, experiment.read(), semiring, seed) for seed in range(3))
            >= 3 * 95
        )


def test_the_example_reads_a_heart_file_without_its_repeated_rows(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import semiring_data

    file = tmp_path / "heart.csv"
    file.write_text("age,chol,target\n" + "".join(f"{40 + i},{i * i},{i % 2}\n" for i in range(20)) * 2)
    task = semiring_data.heart(file)
    assert (task.inputs.shape, task.test_inputs.shape, task.classes) == ((14, 2), (6, 2), 2)
    file.write_text("age,target\n50,yes\n")
    with pytest.raises(pdelang.InputError, match="table of numbers"):
        semiring_data.heart(file)
