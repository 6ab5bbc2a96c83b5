"""The files of numpy.savez and torch.save."""

import argparse
import collections
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

import brim

DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64
    complex128""".split()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pth"


def assert_holds(path, expected, **options):
    loaded = brim.load_tensors(path, **options)
    assert loaded.keys() == expected.keys()
    for name, tensor in expected.items():
        torch.testing.assert_close(torch.from_dlpack(brim.tensor(loaded[name])), tensor.detach(), rtol=0, atol=0)


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, change(name, content))


def with_pickle(path, content):
    torch.save(torch.ones(1), path)
    rewrite(path, lambda name, own: content if name.endswith("data.pkl") else own)
    return path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save, tmp_path):
    arrays = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES if dtype != "bfloat16"}
    arrays |= {"a/größe.b": np.asfortranarray(np.eye(2, 3)), "none": np.zeros((0, 2)), "zeros": np.zeros(1 << 20)}
    save(tmp_path / "a.npz", **arrays, big=np.arange(3, dtype=">i4"))
    assert_holds(tmp_path / "a.npz", {k: torch.tensor(x) for k, x in (arrays | {"big": np.int32([0, 1, 2])}).items()})
    save(tmp_path / "a.npz")
    assert brim.load_tensors(tmp_path / "a.npz") == {}
    save(tmp_path / "a.npz", things=np.array([{}], object))
    with pytest.raises(brim.FileError, match=r"a\.npz: things\.npy: its dtype '\|O'"):
        brim.load_tensors(tmp_path / "a.npz")


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("mmap", [False, True])
def test_dtypes_views_and_shared_storage(path, protocol, mmap):
    grid = torch.arange(60000.0).reshape(30, 40, 50)
    noted = torch.ones(2)
    noted.note = "an attribute"
    tensors = {dtype: torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)) for dtype in DTYPES}
    tensors |= {"grid": grid, "tied": grid, "turned": grid.permute(2, 0, 1), "part": grid[3:, ::7, 5], "noted": noted}
    tensors |= {"spread": torch.ones(3).expand(4, 3), "none": torch.ones(0, 2), "one": torch.tensor(7)}
    tensors["parameter"] = torch.nn.Parameter(torch.ones(2))
    torch.save(tensors, path, pickle_protocol=protocol)
    assert_holds(path, tensors, mmap=mmap)
    loaded = brim.load_tensors(path, mmap=mmap)
    assert np.shares_memory(np.asarray(loaded["grid"]), np.asarray(loaded["part"]))
    loaded["grid"] += 1
    assert loaded["tied"][0, 0, 1].item() == 1
    rewrite(path, lambda _, content: content, zipfile.ZIP_DEFLATED)
    assert_holds(path, tensors, mmap=mmap)


def test_a_training_checkpoint(path):
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    adam = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(adam, [3, 5])
    net(torch.randn(4, 2)).sum().backward()
    adam.step()
    state = {"model": net.state_dict(), "adam": adam.state_dict(), "schedule": schedule.state_dict()}
    plain = {"epoch": -(2**40), "loss": 0.25, "name": "größe", "done": True, "shape": torch.Size([4]), "tags": {"a"}}
    torch.save(state | plain | {"list": [(torch.ones(1), None, b"raw", 2**70)], "device": torch.device("cpu")}, path)
    expected = {f"model.{name}": x for name, x in net.state_dict().items()} | {"list.0.0": torch.ones(1)}
    for i, moments in adam.state_dict()["state"].items():
        expected |= {f"adam.state.{i}.{name}": x for name, x in moments.items()}
    assert_holds(path, expected)
    texts = {"epoch": str(-(2**40)), "loss": "0.25", "name": "größe", "done": "True", "shape.0": "4", "tags.0": "a"}
    assert (texts | {"schedule.milestones.5": "1"}).items() < brim.load_metadata(path).items()


def test_a_bare_tensor_and_a_folder_of_shards(tmp_path):
    torch.save(torch.ones(2), tmp_path / "bare.pt")
    assert_holds(tmp_path / "bare.pt", {"tensor": torch.ones(2)})
    for name in "ab":
        torch.save({name: torch.ones(2)}, tmp_path / f"{name}.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": {"a": "a.bin", "b": "b.bin"}}))
    assert_holds(tmp_path, dict.fromkeys("ab", torch.ones(2)))


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Touches, r"it holds a posix\.mkdir.*torch\.save\(model\.state_dict\(\)"),
        (lambda _: torch.nn.Linear(1, 1), r"it holds a torch\.nn\.modules\.linear\.Linear"),
        (lambda _: {"args": argparse.Namespace()}, r"it holds a argparse\.Namespace"),
        (lambda _: torch.eye(2).to_sparse(), "_rebuild_sparse_tensor"),
        (lambda _: torch.ones(2).to(torch.float8_e5m2), r"torch\.float8_e5m2"),
        (lambda _: torch.ones(2, dtype=torch.complex64).conj(), r"resolve_conj\(\)"),
        (lambda _: {"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, "two of its tensors would be named 'a.b'"),
        (lambda _: torch.ones(1).expand(1 << 40), "would grow past the limit"),
    ],
)
def test_anything_else_is_refused_by_name(path, make, message):
    torch.save(make(path.with_name("touched")), path)
    with pytest.raises(brim.FileError, match=rf"weights\.pth: .*{message}"):
        brim.load_tensors(path)
    assert not path.with_name("touched").exists()


def test_the_older_format_says_how_to_convert_it(path):
    torch.save(collections.OrderedDict(a=torch.ones(1)), path, _use_new_zipfile_serialization=False)
    with pytest.raises(brim.FileError, match=r"before 1\.6.*torch\.save\(torch\.load"):
        brim.load_tensors(path)


def test_damage_is_noticed(path):
    torch.save(torch.arange(100.0), path)
    whole = path.read_bytes()
    for content, message in (
        (whole[:-30], "damaged or cut off"),
        (whole.replace(b"\0\0\xc6B", b"\0\0\0\0"), "damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(brim.FileError, match=message):
            brim.load_tensors(path)
    path.write_bytes(whole)
    rewrite(path, lambda name, content: content[:-4] if name.endswith("data/0") else content)
    with pytest.raises(brim.FileError, match="reaches outside its storage"):
        brim.load_tensors(path)


def test_containers_have_limits(path):
    circle, doubling = [], [0]
    circle.append(circle)
    for _ in range(40):
        doubling = [doubling, doubling]
    for value, message in ((circle, "nested over 64 deep"), (doubling, "over 1000000 items|would grow past")):
        with pytest.raises(brim.FileError, match=message):
            brim.load_tensors(with_pickle(path, pickle.dumps(value, 2)))
