"""Datasets, image folders, collating, and loaders that work ahead."""

import threading

import numpy as np
import pytest
import torch
import torchvision

import brim
from brim.utils import data


class Noisy(data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return {"index": index, "noise": brim.rand(1 + index % 3), "name": f"sample {index}"}


def noisy_loader(workers):
    return data.DataLoader(Noisy(), 2, shuffle=True, num_workers=workers, collate_fn=data.PadCollate("edge"))


def listed(batches):
    return [(batch["index"].tolist(), batch["noise"].tolist(), batch["name"]) for batch in batches]


def test_workers_and_a_resume_change_no_batch(tmp_path):
    loader = noisy_loader(0)
    first, second = listed(loader), listed(loader)
    assert sorted(i for indices, _, _ in first for i in indices) == list(range(11))
    assert len({row[0] for batches in (first, second) for _, rows, _ in batches for row in rows}) == 22

    brim.manual_seed(0)
    loader = noisy_loader(3)
    batches = iter(loader)
    assert listed([next(batches), next(batches)]) == first[:2]
    brim.save_checkpoint(tmp_path / "run.ckpt", loader=loader)
    brim.manual_seed(5)
    brim.load_checkpoint(tmp_path / "run.ckpt", loader=(resumed := noisy_loader(2)))
    assert (listed(resumed), listed(resumed), resumed.epoch) == (first[2:], second, 2)


def test_workers_run_ahead_and_hand_on_errors():
    reached = threading.Event()

    class Faulty(data.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            if index == 2:
                reached.set()
                raise KeyError("the third")
            return index

    loader = data.DataLoader(Faulty(), num_workers=2)
    batches = iter(loader)
    assert next(batches).tolist() == [0] and reached.wait(30) and next(batches).tolist() == [1]
    with pytest.raises(KeyError, match="the third"):
        next(batches)


def test_collating():
    samples = [(np.ones((1, 2), "float32"), 1, [0.5, True]), (np.zeros((2, 1), "float32"), 2, [1.5, False])]
    images, labels, (numbers, flags) = next(iter(data.DataLoader(samples, 2, collate_fn=data.PadCollate(value=7))))
    assert images.tolist() == [[[1, 1], [7, 7]], [[0, 7], [0, 7]]]
    assert [x.tolist() for x in (labels, numbers, flags)] == [[1, 2], [0.5, 1.5], [True, False]]
    with pytest.raises(ValueError, match="PadCollate"):
        list(data.DataLoader(samples, batch_size=2))


def test_splits_of_tensors():
    whole = data.TensorDataset(brim.arange(10), np.arange(10) * 2)
    parts = data.random_split(whole, [0.75, 0.25])
    assert [len(part) for part in parts] == [8, 2] and len(data.DataLoader(whole, batch_size=4).dataset) == 10
    pairs = [(x.item(), y.item()) for part in parts for x, y in data.DataLoader(part)]
    assert sorted(pairs) == [(i, 2 * i) for i in range(10)]


def test_an_image_folder_is_torchvisions(tmp_path, image_files):
    for name in ["cat/b.png", "cat/a.JPG", "cat/more/c.jpeg", "b\u00e4r \u00fc/1.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        brim.data.write_image(tmp_path / name, brim.rand(1 if "1" in name else 3, 8, 6))
    (tmp_path / "cat/notes.txt").write_text("no image")
    theirs = torchvision.datasets.ImageFolder(tmp_path, torchvision.transforms.PILToTensor())
    (tmp_path / "cat/._a.jpg").write_text("what macOS leaves")
    (tmp_path / ".ipynb_checkpoints").mkdir()
    (tmp_path / "cat/more/loop").symlink_to(tmp_path / "cat")
    ours = data.ImageFolder(tmp_path)
    assert (ours.classes, ours.samples) == (theirs.classes, theirs.samples)
    found, expected = (next(iter(d.DataLoader(folder, 4))) for d, folder in [(data, ours), (torch.utils.data, theirs)])
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]

    (tmp_path / "cat/d.webp").touch()
    with pytest.raises(brim.FileError, match=r"d\.webp is an image that Brim cannot read"):
        data.ImageFolder(tmp_path)
    for root, message in [("none", "No such file"), ("b\u00e4r \u00fc", "needs a subfolder")]:
        with pytest.raises(brim.FileError, match=message):
            data.ImageFolder(tmp_path / root)
