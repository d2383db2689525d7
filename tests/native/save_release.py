"""Records what this release saves, for later ones to open: `python -m tests.native.save_release VERSION`."""

import io
import sys
from pathlib import Path

import torch

import pdelang
from tests.native.table import SHAPES, SPEC, field_for


class Recorder(torch.fx.Interpreter):
    """Notes an exported program's calls of pdelang. Torch's own file format changes with its releases."""

    def __init__(self, module, operations):
        super().__init__(module)
        self.operations = operations

    def call_function(self, target, args, kwargs):
        result = super().call_function(target, args, kwargs)
        if target is torch.ops.pdelang.forward.default:
            self.operations.append((args[0], [one.detach().clone() for one in args[1]], result[0]))
        return result


@torch.no_grad()
def main(version):
    torch.manual_seed(0)
    text = SPEC.read_text(encoding="utf-8")
    whole = torch.nn.ModuleDict({name: pdelang.loads(text).layers[name](2) for name in SHAPES})
    layers, operations, pickled = {}, [], io.BytesIO()
    for name, layer in whole.items():
        u = field_for(name, batch=2).cpu()
        layer(u)
        u = u[:1].clone()
        layers[name] = {"state_dict": layer.eval().state_dict(), "input": u, "output": layer(u)}
        Recorder(torch.export.export(layer, (u,)).module(), operations).run(u)
    torch.save(whole, pickled)
    with Path(__file__).with_name("checkpoints").joinpath(f"{version}.pt").open("xb") as file:
        torch.save(
            {"spec": text, "layers": layers, "whole": pickled.getvalue(), "operations": operations}, file
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
