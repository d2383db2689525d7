import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def write_pair(photo, label, size):
    vessels = np.zeros(size, np.uint8)
    vessels[:, 20:24] = 255
    for file, image in (
        (photo, Image.fromarray(255 - vessels // 2).convert("RGB")),
        (label, Image.fromarray(vessels)),
    ):
        file.parent.mkdir(parents=True, exist_ok=True)
        image.save(file)


@pytest.fixture
def drive(tmp_path):
    for part, number in (("training", "21"), ("training", "22"), ("test", "01")):
        folder = tmp_path / "drive" / part
        write_pair(
            folder / f"images/{number}_{part}.tif", folder / f"1st_manual/{number}_manual1.gif", (70, 66)
        )
    return tmp_path / "drive"


@pytest.mark.parametrize(("layers", "parameters"), [(6, 4128), (12, 3678)])
def test_the_networks_have_the_published_sizes(layers, parameters):
    from vessel_network import vessel_network

    assert sum(one.numel() for one in vessel_network(layers).parameters()) == parameters


def test_the_demo_learns(tmp_path):
    done = example("demo.py", "--steps", 60, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"test Dice (\S+)", done.stdout)[1]) > 0.5
    assert Image.open(tmp_path / "result.png").size == (3 * 192, 192)


def test_training_on_drive_leaves_a_checkpoint_that_a_second_run_keeps(drive, tmp_path):
    from vessel_network import vessel_network

    arguments = ["--data", drive, "--steps", 2, "--layers", 12, "--out", tmp_path / "out"]
    done = example("vessels.py", *arguments)
    assert done.returncode == 0 and "2 training images" in done.stdout, done.stderr
    vessel_network(12).load_state_dict(torch.load(tmp_path / "out/network.pt", weights_only=True))
    assert "exists" in example("vessels.py", *arguments).stderr


def test_chase_is_cropped_halved_and_split(tmp_path):
    from vessel_data import read_folder

    for name in (f"Image_{number:02}{eye}" for number in range(1, 12) for eye in "LR"):
        write_pair(tmp_path / f"{name}.jpg", tmp_path / f"{name}_1stHO.png", (130, 999))
    training, test = read_folder(tmp_path)
    assert (len(training), len(test), test[0].photo.shape) == (20, 2, (3, 65, 496))
    assert test[0].vessels[0].nonzero().flatten().tolist() == [8, 9]


def test_bad_folders_are_named(drive):
    from vessel_data import DataError, read_folder

    with pytest.raises(DataError, match="neither CHASE_DB1"):
        read_folder(drive / "test")
    (drive / "test/1st_manual/01_manual1.gif").unlink()
    with pytest.raises(DataError, match=r"01_test\.tif has no label"):
        read_folder(drive)
    (drive / "training/images/22_training.tif").write_text("cut short")
    with pytest.raises(DataError, match=r"Cannot read .*22_training\.tif"):
        read_folder(drive)
