import sys

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

import pdelang
from pdelang.builds import build
from pdelang.cli import main
from pdelang.nn.sketches import sketches
from tests.layers.cases import layer_of
from tests.native.table import SPEC, layer_named


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def test_every_layer_has_a_plot(layer):
    figure = layer.plot()
    assert figure.subfigs and all(row.axes[0].images or row.axes[0].lines for row in figure.subfigs)


def test_the_plot_shows_the_trained_values():
    body = "vector c = invariant; metric G = diagonal; window 5; du/dt = convection(c) + dilation(G, 2)"
    layer = layer_of(body, "R2", "T(2)")
    layer.c.data[1], layer.G.data[1] = torch.tensor([3.0, -1.0]), torch.tensor([0.5, 2.0])
    arrow, ball, _ = (row.axes[0] for row in layer.plot([1]).subfigs)
    assert arrow.lines[0].get_xydata().tolist() == [[0, 0], [3, -1]]
    np.testing.assert_allclose(ball.lines[0].get_xydata().max(0), [2, 0.5])
    y, x = np.mgrid[-2:3, -2:3]
    expected = np.where(np.hypot(x, y) <= 2.5, np.exp(-((0.5 * x) ** 2 + (2 * y) ** 2) / 2), np.nan)
    np.testing.assert_allclose(sketches(layer, build(layer._recipe))[2].values[1, 0], expected)


def test_a_flow_shows_its_metric_ball():
    (row,) = pdelang.builtin("denoise").TotalVariation(1, lateral="inf", stiffness=4).plot().subfigs
    reaches = [line.get_xydata().max(0) for line in row.axes[0].lines]
    np.testing.assert_allclose(reaches, [[1, 0], [1, 0.25]], atol=2e-3)


@pytest.mark.parametrize("value", [0.0, 1e30, float("nan")])
def test_degenerate_parameters_are_drawn(value):
    layer = layer_of("metric G = diagonal; window 3; du/dt = dilation(G)", "R2", "T(2)")
    layer.G.data.fill_(value)
    assert len(layer.plot([0]).subfigs) == 2


def test_refusals(monkeypatch):
    with pytest.raises(pdelang.InputError, match="no kernel, metric or vector"):
        layer_of("project(max)").plot()
    with pytest.raises(pdelang.InputError, match="meta device"):
        pdelang.builtin("denoise").TrainedFlow(1).to("meta").plot()
    for channels in ([2], [], 1, [0.5], "0"):
        with pytest.raises(pdelang.InputError, match="channels from 0 to 1"):
            layer_named("Line").plot(channels)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(pdelang.Error, match='extra "plot"'):
        layer_named("Line").plot()


def test_the_command_takes_a_layer_out_of_a_checkpoint(tmp_path, capsys):
    model = torch.nn.Sequential(*(pdelang.load(SPEC).Line(7) for _ in range(2)))
    model[1].G.data[6] = 0.25
    torch.save({"epoch": 3, "model": model.state_dict()}, tmp_path / "model.pt")
    command = ["plot", str(SPEC), "-o", str(tmp_path / "new/line.png")]
    trained = [*command, "--layer", "Line", "--weights", str(tmp_path / "model.pt")]
    assert main([*trained, "--prefix", "model.1", "--channels", "6"]) == 0
    assert pyplot.gcf().subfigs[0].axes[0].lines[0].get_xdata().tolist() == [-4, 4]
    assert Image.open(tmp_path / "new/line.png").convert("L").getextrema() == (0, 255)
    for arguments, message in [
        (command, "Choose one with --layer"),
        (trained, "at model.0, model.1. Choose one with --prefix"),
        ([*trained, "--layer", "Directions"], "holds no layer with the parameters c"),
        ([*trained, "--weights", str(SPEC)], "not a saved state_dict"),
        ([*trained, "--prefix", "model.0", "-o", str(tmp_path / "line.pgn")], "must end in"),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err
