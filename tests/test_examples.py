import argparse
import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pdelang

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


def write_idx(file, array):
    content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)


@pytest.fixture
def mnist(tmp_path):
    """Discs whose radius is their label's, which no rotation changes."""
    radii = np.hypot(*(np.indices((28, 28)) - 13.5))
    for part, count, suffix in (("train", 72, ".gz"), ("t10k", 12, "")):
        labels = np.arange(count, dtype=np.uint8) % 3
        images = 255 * (radii < 4 + 4 * labels[:, None, None]).astype(np.uint8)
        write_idx(tmp_path / f"{part}-images-idx3-ubyte{suffix}", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte{suffix}", labels)
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "sizes"), [("pde", [4128, 3678]), ("gcnn", [39258, 114378]), ("cnn", [47352, 129432])]
)
def test_the_networks_have_the_published_sizes(kind, sizes):
    from vessel_network import vessel_network

    assert [
        sum(one.numel() for one in vessel_network(layers, kind).parameters()) for layers in (6, 12)
    ] == sizes


@pytest.mark.parametrize(("kind", "parameters"), [("gcnn", "39,258"), ("cnn", "47,352")])
def test_the_other_vessel_networks_train(kind, parameters, drive, tmp_path):
    done = example("vessels.py", "--data", drive, "--steps", 1, "--network", kind, "--out", tmp_path / "out")
    assert done.returncode == 0 and f"{parameters} parameters" in done.stdout, done.stderr


def test_the_digit_table_has_the_published_sizes(mnist):
    done = example("digits.py", "--data", mnist, "--epochs", 1, "--seeds", 2, "--rates", 0.01)
    assert done.returncode == 0 and "63 training, 9 validation, 12 test" in done.stdout, done.stderr
    rows = re.findall(r"\| (.+) \| ([\d,]+) \| 0.01 \| \S+ ± \S+ \|", done.stdout)
    assert rows == [("LeNet-5", "44,426"), ("G-CNN", "12,700"), ("PDE network", "2,542")]


def test_the_learning_rate_is_chosen_without_the_test_digits(mnist):
    from digit_data import read_splits
    from digits import table_row

    data = read_splits(mnist)
    # No network that has learnt is ever right on these, so they would favour the rate that learns nothing.
    data = data._replace(test=data.test._replace(labels=torch.arange(12) % 7 + 3))
    options = argparse.Namespace(rates=[1e-9, 0.003], epochs=15, seeds=1)
    assert table_row("lenet", data, options) == "| LeNet-5 | 44,426 | 0.003 | 100.00 |"


def test_bad_digit_files_are_named(mnist):
    from digit_data import read_splits

    labels = mnist / "t10k-labels-idx1-ubyte"
    for spoil, message in [
        (lambda: write_idx(labels, np.full(12, 10, np.uint8)), "from 0 to 9, got 10"),
        (lambda: write_idx(labels, np.zeros(5, np.uint8)), r"got \[12, 28, 28\] and 5 labels"),
        (lambda: labels.write_bytes(labels.read_bytes()[:-1]), "Cannot read .*t10k-labels"),
        (lambda: labels.write_text("not an idx file"), "magic number 2049"),
        (labels.unlink, "Expected t10k-labels-idx1-ubyte"),
    ]:
        spoil()
        with pytest.raises(pdelang.InputError, match=message):
            read_splits(mnist)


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
