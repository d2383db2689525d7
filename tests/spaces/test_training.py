"""Networks on the new spaces learn."""

import re
import sys
from pathlib import Path

import pytest
import torch

import pdelang

ROOT = Path(__file__).parents[2]
ACCEPTED = ROOT / "tests" / "frontend" / "specs" / "accept"


def scale_network():
    spec = pdelang.builtin("scale")
    return torch.nn.Sequential(spec.Lift(2, 2), spec.CDE(2, 2), spec.Project(2))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: pdelang.load(ACCEPTED / "m3.pde").Enhance(2), (42, 3, 4, 4)),
        (lambda: pdelang.load(ACCEPTED / "scale.pde").Scales(2, 2), (8, 8)),
        (lambda: pdelang.load(ACCEPTED / "scale.pde").Shears(2, 2), (8, 8)),
        (scale_network, (8, 8)),
    ],
    ids=["Enhance", "Scales", "Shears", "scale"],
)
def test_a_layer_learns_to_imitate_another(build, shape):
    student, u = build(), torch.randn(1, 2, *shape)
    target = build()(u).detach()
    optimiser, losses = torch.optim.Adam(student.parameters(), lr=0.03), []
    for _ in range(40):
        loss = (student(u) - target).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 3
    assert all(parameter.grad.any() for parameter in student.parameters())


def test_the_tube_example_beats_every_threshold(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(
        sys, "argv", ["tubes.py", "--steps", "120", "--orientations", "12", "--device", "cpu"]
    )
    import tubes

    tubes.main()
    found, baseline = map(float, re.findall(r"0\.\d+", capsys.readouterr().out.splitlines()[-1]))
    assert found > baseline + 0.1
