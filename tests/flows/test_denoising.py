"""The built-in specs, and the examples that use them."""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import putchunk

import pdelang

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def main(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        __import__(name).main()
        return capsys.readouterr().out

    return main


def test_the_accepted_spec_denoises():
    spec = pdelang.load(ROOT / "tests/frontend/specs/accept/denoise.pde")
    clean = torch.arange(32).div(4).sin().mul(0.5).expand(1, 1, 32, 32)
    noisy = clean + 0.2 * torch.randn(clean.shape)
    for flow in (spec.TotalVariation(1), spec.MeanCurvature(1)):
        assert (flow(noisy) - clean).norm() < 0.6 * (noisy - clean).norm()


def test_diffusion_shock_smooths_ripples_sharpens_edges_and_trains():
    model, y = (
        pdelang.builtin("denoise").DiffusionShock(1).double(),
        torch.arange(-12.0, 13).double()[:, None],
    )
    edge, ripple = ((f + torch.zeros(1, 1, 8, 25, 5)) for f in (8 * torch.tanh(y / 3), 0.01 * (-1) ** y))
    with pdelang.backend("reference"):
        assert model(ripple).std() < 0.5 * ripple.std()
        assert model(edge)[0, 0, 0].diff(dim=0).max() > 1.2 * edge[0, 0, 0].diff(dim=0).max()
        model(torch.randn_like(edge)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.all() for parameter in model.parameters())


@pytest.mark.parametrize(("mode", "white"), [("L", 255), ("RGB", 255), ("I;16", 65535)])
def test_denoise_finds_the_noise_and_stops_in_time(mode, white, run, tmp_path):
    rows, columns = np.ogrid[:64, :72]
    clean = 0.3 + 0.4 * (np.hypot(rows - 30, columns - 35) % 20 < 10)
    clean = np.dstack([clean, 1 - clean, clean]) if mode == "RGB" else clean
    noisy = clean + 0.08 * np.random.default_rng(0).standard_normal(clean.shape)
    Image.fromarray((noisy.clip(0, 1) * white).astype(np.min_scalar_type(white))).save(tmp_path / "rings.png")
    level = float(run("denoise", "rings.png").split()[1].rstrip(","))
    result = Image.open(tmp_path / "rings_denoised.png")
    assert level == pytest.approx(0.08, rel=0.25)
    assert result.mode == mode
    assert np.std(np.array(result) / white - clean) < 0.055
    assert Image.open(tmp_path / "rings_denoised_comparison.png").width > 72


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.png"], "Cannot read"),
        (["flat.png"], "no noise"),
        (["flat.png", "--sigma", 25], "share of white"),
        (["flat.png", "-o", "flat.png"], "overwrite"),
        (["flat.png", "-o", "absent/out.png"], "Cannot write"),
        (["flat.png", "-o", "flat.psd"], "Cannot write"),
        (["flat.png", "-o", "deep.png"], "exists"),
        (["deep.png", "-o", "kept.jpg", "--overwrite"], "Cannot write"),
        (["stack.tif"], "several frames"),
        (["colour.png"], "channels of 16 bits"),
        (["colour.ppm"], "channels of 16 bits"),
    ],
)
def test_denoise_explains_bad_input(arguments, message, run, tmp_path):
    Image.new("L", (16, 16)).save(tmp_path / "flat.png")
    Image.new("I;16", (16, 16)).save(tmp_path / "deep.png")
    Image.new("L", (16, 16)).save(
        tmp_path / "stack.tif", save_all=True, append_images=[Image.new("L", (16, 16))]
    )
    # Pillow writes neither.
    (tmp_path / "colour.ppm").write_bytes(b"P6 16 16 65535\n" + bytes(16 * 96))
    with (tmp_path / "colour.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        putchunk(file, b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
        putchunk(file, b"IDAT", zlib.compress(bytes(16 * 97)))
        putchunk(file, b"IEND")
    (tmp_path / "kept.jpg").write_text("kept")
    with pytest.raises(SystemExit, match=message):
        run("denoise", *arguments)
    assert (tmp_path / "kept.jpg").read_text() == "kept"


def test_denoise_keeps_transparency_and_ignores_a_blank_border(run, tmp_path):
    pixels = (128 + 20 * np.random.default_rng(0).standard_normal((32, 64, 4))).astype(np.uint8)
    pixels[:, :30] = 0
    Image.fromarray(pixels).save(tmp_path / "cut.png")
    assert float(run("denoise", "cut.png").split()[1].rstrip(",")) == pytest.approx(20 / 255, rel=0.1)
    assert (np.array(Image.open(tmp_path / "cut_denoised.png"))[..., 3] == pixels[..., 3]).all()


def test_total_variation_beats_diffusion_on_the_crossing_and_keeps_both_peaks(run, tmp_path):
    lines = run("fibres", "--quick", "--no-scan", "--orientations", 42).splitlines()
    errors = {line.split(":")[0]: float(line.split()[2].rstrip(",")) for line in lines[:4]}
    assert errors["TotalVariation"] < 0.9 * errors["Diffusion"] < errors["noisy"]
    assert "both peaks in 100%" in lines[2]
    assert (tmp_path / "fibres.png").exists()


def test_the_benchmarks_torch_step_is_the_same_scheme():
    import flows

    u = torch.rand(1, 1, 8, 6, 7, dtype=torch.float64)
    with pdelang.backend("reference"):
        torch.testing.assert_close(flows.flow(1, 8)(u), flows.torch_step(u), rtol=0, atol=1e-14)
