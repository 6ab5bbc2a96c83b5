"""The examples that train a model in C++, or serve it in C. Their files are judged on data that is made here."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import brim

PROGRAMS = Path(brim._core.__file__).parents[2] / "bin"
pytestmark = pytest.mark.skipif(not (PROGRAMS / "unet").exists(), reason="the examples were not built")


def run(name, *arguments):
    return subprocess.run([PROGRAMS / name, *arguments], check=True, capture_output=True, text=True).stdout


def test_the_unet_takes_noise_out_and_resumes_exactly(tmp_path):
    random = np.random.default_rng(0)

    def picture(width, height):
        return Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize((width, height))

    for i in range(128):
        (folder := tmp_path / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        picture(40 + i % 7, 48).save(folder / f"{i}.{'png' if i % 3 else 'jpg'}")
    whole = run("unet", tmp_path / "photos", tmp_path / "whole")
    parts = [run("unet", tmp_path / "photos", tmp_path / "parts", epochs) for epochs in ("1", "5", "30")]
    assert "".join(parts) == whole
    assert (tmp_path / "parts/unet.ckpt").read_bytes() == (tmp_path / "whole/unet.ckpt").read_bytes()

    clean = np.float32(picture(44, 50)).transpose(2, 0, 1)[None] / 255
    noisy = clean + 0.1 * random.standard_normal(clean.shape, np.float32)
    cleaned = brim.load(tmp_path / "whole/unet.brim")(brim.tensor(noisy)).numpy()
    assert np.square(cleaned - clean).mean() < np.square(noisy - clean).mean() / 4


def test_the_spotter_hears_longer_sounds_than_it_learnt_from(tmp_path):
    run("keyword_spotter", tmp_path / "spotter.brim")
    random = np.random.default_rng(0)
    tones = np.array([[0, 0, 0], [0.1, 0.2, 0], [0.2, 0.1, 0], [0.1, 0.3, 0], [0.3, 0.2, 0]])
    words = random.integers(1, 5, (100, 5))
    pitch = np.pad(tones[words].reshape(100, -1).repeat(256, 1), ((0, 0), (100, 0)))
    sound = np.sin(2 * np.pi * pitch.cumsum(1)) * (pitch > 0) + 0.3 * random.standard_normal(pitch.shape)
    best = brim.load(tmp_path / "spotter.brim")(brim.tensor(np.float32(sound))).argmax(2).T.tolist()
    heard = [[label for label, _ in itertools.groupby(frames) if label] for frames in best]
    assert sum(found == said for found, said in zip(heard, words.tolist(), strict=True)) >= 95


def test_the_fourier_operator_solves_on_a_finer_grid(tmp_path):
    run("fourier_operator", tmp_path / "operator.brim")
    x = (np.arange(200) + 0.5) / 200
    # A source that is not among those of the training, with its exact solution.
    f, u = 4 * x * (1 - x), np.pi**2 * (x**4 - 2 * x**3 + x) / 3
    found = brim.load(tmp_path / "operator.brim")(brim.tensor(np.float32([f, -f]))).numpy()
    assert np.linalg.norm(found - [u, -u]) < 0.05 * np.linalg.norm([u, -u])


def test_a_resnet_from_pytorch_learns_new_classes_and_is_served_from_c(tmp_path):
    random = np.random.default_rng(0)

    def stripes(label):
        rows, columns = np.mgrid[:32, :32]
        wave = np.sin((rows, columns, rows + columns)[label] * 0.8 + random.uniform(0, 6))
        return np.uint8(128 + 80 * wave[..., None] + random.uniform(-30, 30, (32, 32, 3)))

    def standardized(labels):
        photos = np.stack([stripes(label) for label in labels]) / 255
        return np.float32((photos - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)

    for i in range(96):
        (folder := tmp_path / "photos" / "abc"[i % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(stripes(i % 3)).save(folder / f"{i}.png")
    torch.manual_seed(0)
    theirs = torchvision.models.resnet18(norm_layer=lambda size: torch.nn.BatchNorm2d(size, momentum=1))
    theirs(torch.tensor(standardized([0, 1, 2] * 20)))
    torch.save(theirs.state_dict(), tmp_path / "resnet18.pth")
    run("fine_tune", tmp_path / "resnet18.pth", tmp_path / "photos", tmp_path / "net.brim", "6", "32")

    weights = brim.load_tensors(tmp_path / "net.brim")
    assert weights["fc.weight"].shape == (3, 512)
    for name, is_kept in (("layer1.0.conv1.weight", True), ("layer4.1.conv2.weight", False)):
        assert np.array_equal(weights[name], theirs.state_dict()[name]) == is_kept
    labels = random.integers(3, size=50)
    served = subprocess.run(
        [PROGRAMS / "serve", tmp_path / "net.brim"],
        input=standardized(labels).tobytes(),
        capture_output=True,
        check=True,
    )
    answers = sorted(tuple(map(int, line.split())) for line in served.stdout.splitlines())
    assert [number for number, _ in answers] == list(range(50))
    assert sum(best == labels[number] for number, best in answers) >= 47
