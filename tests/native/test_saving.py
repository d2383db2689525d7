"""Copies, pickles and exported programs: in a fresh process, and from earlier releases."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pdelang
from pdelang.formats import FORMAT
from pdelang.runtime import description
from tests.native.table import DEVICE, SHAPES, SPEC, assert_alike, field_for, layer_named, results

pytestmark = pytest.mark.cuda
RELEASES = sorted(Path(__file__).with_name("checkpoints").glob("*.pt"))

FRESH = """
import pickle, torch
assert "pdelang" not in __import__("sys").modules
fields, whole = torch.load("fields.pt"), torch.load("whole.pt", weights_only=False)
with open("whole.pickle", "rb") as file:
    pickled = pickle.load(file)
found = {
    name: [model(u) for model in (whole[name], pickled[name], torch.export.load(f"{name}.pt2").module())]
    for name, u in fields.items()
}
torch.save(found, "found.pt")
"""


def test_a_fresh_process_needs_no_spec_file(tmp_path):
    spec = tmp_path / "gone.pde"
    spec.write_bytes(SPEC.read_bytes())
    model = torch.nn.ModuleDict({name: pdelang.load(spec).layers[name](2) for name in SHAPES})
    model.to(DEVICE).eval()
    spec.unlink()
    fields = {name: field_for(name, batch=5) for name in SHAPES}
    expected = {name: [model[name](u)] * 3 for name, u in fields.items()}
    for name, layer in model.items():
        batch = [{0: torch.export.Dim.DYNAMIC}]
        exported = torch.export.export(layer, (field_for(name),), dynamic_shapes=batch)
        torch.export.save(exported, tmp_path / f"{name}.pt2")
    torch.save(fields, tmp_path / "fields.pt")
    torch.save(model, tmp_path / "whole.pt")
    (tmp_path / "whole.pickle").write_bytes(pickle.dumps(model))
    subprocess.run([sys.executable, "-c", FRESH], cwd=tmp_path, check=True)
    assert_alike(torch.load(tmp_path / "found.pt"), expected)


def test_copies_are_equal_and_apart_and_draw_no_random_numbers(layer, u):
    expected, generator = results(layer, u), torch.get_rng_state()
    twins = [copy.deepcopy(layer), pickle.loads(pickle.dumps(copy.deepcopy(layer)))]
    assert torch.equal(torch.get_rng_state(), generator)
    for parameter in layer.parameters():
        parameter.detach().zero_()
    for twin in twins:
        assert_alike(results(twin, u), expected)


def test_a_pickle_names_nothing_internal(layer, u):
    layer(u)
    strings = {text for _, text, _ in pickletools.genops(pickle.dumps(layer)) if isinstance(text, str)}
    assert {text for text in strings if text.startswith("pdelang")} == {"pdelang.nn.layer"}


def test_the_state_dict_holds_only_what_training_changes(layer):
    saved = io.BytesIO()
    torch.save(layer.state_dict(), saved)
    saved.seek(0)
    others = torch.load(saved, weights_only=True).keys() - dict(layer.named_parameters()).keys()
    statistics = {f"batchnorm.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")}
    assert others <= statistics


def doubled(module, inputs, output):
    return 2 * output


def test_a_pickle_keeps_what_its_user_changed():
    layer, u = layer_named("Orientations").double(), field_for("Orientations").double()
    layer.G.requires_grad_(False)
    layer.note, layer.batchnorm = "kept", torch.nn.Tanh()
    layer.lift.register_forward_hook(doubled)
    layer.mix.bias = torch.nn.Parameter(u.new_ones(2))
    saved = io.BytesIO()
    torch.save([layer, layer.c], saved)
    for device in ("meta", DEVICE):
        saved.seek(0)
        twin, tied = torch.load(saved, map_location=device, weights_only=False)
        assert twin.lift.basis.device.type == device
    assert tied is twin.c and twin.note == "kept" and not twin.G.requires_grad and not twin.training
    with pdelang.backend("reference"):
        assert torch.equal(twin(u), layer(u))


def test_a_later_format_is_refused(monkeypatch):
    layer = layer_named("Line")
    for module in ("pdelang.nn.layer", "pdelang.runtime.description"):
        monkeypatch.setattr(f"{module}.FORMAT", FORMAT + 1)
    refusal = f"saved in format {FORMAT + 1}.* Upgrade pdelang"
    with pytest.raises(pdelang.InputError, match=refusal):
        pickle.loads(pickle.dumps(layer))
    later = description.describe(layer.program.steps[0].primitive)
    with pytest.raises(pdelang.InputError, match=refusal):
        torch.ops.pdelang.forward(later, [field_for("Line"), layer.G], [False, False])


@pytest.mark.parametrize("file", RELEASES, ids=lambda file: file.stem)
def test_what_each_release_saved_still_gives_its_results(file):
    saved = torch.load(file, map_location=DEVICE, weights_only=True)
    whole = torch.load(io.BytesIO(saved["whole"]), map_location=DEVICE, weights_only=False)
    spec = pdelang.loads(saved["spec"])
    for name, case in saved["layers"].items():
        rebuilt = spec.layers[name](2).to(DEVICE).eval()
        rebuilt.load_state_dict(case["state_dict"])
        assert_alike([rebuilt(case["input"]), whole[name](case["input"])], [case["output"]] * 2)
    for text, inputs, output in saved["operations"]:
        assert_alike(torch.ops.pdelang.forward(text, inputs, [False] * len(inputs))[0], output)


def test_there_is_a_release_to_open():
    assert RELEASES
