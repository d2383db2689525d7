"""Two processes under torchrun, with gloo on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pdelang

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
EXAMPLES = Path(__file__).parents[2] / "examples"

RANK = """
import torch
import demo, vessels
from tests.native.test_distributed import batch, network
from vessel_network import rank

def train(model, samples, steps, device, train=vessels.train):
    model(batch()[rank()]).square().mean().backward()
    torch.save([one.grad for one in model.parameters()], f"{rank()}.pt")
    train(model, samples, steps, device)

vessels.vessel_network, vessels.train = lambda *choices: network(), train
demo.main()
"""


def network():
    """It has no batch norm, whose statistics are each CPU process's own."""
    text = "group SE(2)\nspace R2\nlayer L(n) {\nmetric G = isotropic\nwindow 3\ndu/dt = dilation(G)\n}"
    return torch.nn.Sequential(pdelang.loads(text).L(3), torch.nn.Conv2d(3, 1, 1), torch.nn.Sigmoid())


def batch():
    return torch.randn(2, 2, 3, 9, 8, generator=torch.Generator().manual_seed(1))


def test_two_ranks_on_a_cold_cache_give_the_gradients_of_one_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "rank.py").write_text(RANK)
    paths = os.pathsep.join([str(EXAMPLES), str(EXAMPLES.parent)])
    settings = {"PDELANG_CACHE": str(tmp_path / "cold"), "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [
            sys.executable,
            *torchrun,
            f"--master-port={port}",
            "rank.py",
            "--steps=2",
            "--device=cpu",
            "--out=out",
        ],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("test Dice") == 1 and len(list(tmp_path.glob("cold/*/*.so"))) >= 1

    torch.manual_seed(0)
    alone = network()
    with pdelang.backend("reference"):
        alone(batch().flatten(0, 1)).square().mean().backward()
    expected = [one.grad for one in alone.parameters()]
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-4, atol=1e-7)
    alone.load_state_dict(torch.load(tmp_path / "out/network.pt"))
