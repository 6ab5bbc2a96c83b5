"""Safetensors files as other libraries write them: mapped, sharded and unaligned."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from twins import assert_close

import brim


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


@pytest.fixture
def saved(tmp_path):
    """A file, and the weight in it."""
    weight = torch.randn(200, 200)
    safetensors.torch.save_file({"weight": weight}, tmp_path / "model.safetensors", {"format": "pt"})
    return tmp_path / "model.safetensors", weight


def test_a_file_is_mapped_for_as_long_as_a_tensor_needs_it(saved):
    path, weight = saved
    used = brim.memory_stats()["used_bytes"]
    row = brim.load_tensors(path.parent, mmap=True)["weight"][3]
    assert is_mapped(path)
    assert brim.memory_stats()["used_bytes"] <= used
    assert_close(row, weight[3], 0)
    del row
    assert not is_mapped(path)


def _load_checkpoint(path):
    cell = brim.nn.Buffer(brim.zeros((200, 200)))
    brim.load_checkpoint(path, cell=cell)
    return cell


def _load_shards(path):
    index = path.with_name("model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": {"weight": path.name}}))
    return brim.load_tensors(path.parent)["weight"]


ROUND_TRIPS = {
    "safetensors": (
        lambda path, net: brim.save_tensors(path, net.state_dict()),
        lambda p: brim.load_tensors(p)["weight"],
    ),
    "shards": (lambda path, net: brim.save_tensors(path, net.state_dict()), _load_shards),
    "npy": (lambda path, net: brim.save_npy(path, net.weight), brim.load_npy),
    "checkpoint": (lambda path, net: brim.save_checkpoint(path, cell=net.weight), _load_checkpoint),
    "model": (lambda path, net: net.export(path, brim.ones((1, 200))), lambda p: brim.load(p).state_dict()["weight"]),
}


@pytest.mark.parametrize(("save", "load"), ROUND_TRIPS.values(), ids=ROUND_TRIPS)
def test_what_was_loaded_does_not_depend_on_its_file(save, load, tmp_path):
    path, net = tmp_path / "file", brim.nn.Linear(200, 200)
    save(path, net)
    loaded = load(path)
    assert not is_mapped(path)
    for content in (bytes(path.stat().st_size), b""):
        path.write_bytes(content)
        assert brim.array_equal(loaded, net.weight)


def test_loading_into_a_model_holds_the_file_in_memory_once(tmp_path):
    net = brim.nn.Linear(1024, 1024, bias=False)
    brim.save_tensors(tmp_path / "file", net.state_dict())
    brim.empty_cache()
    before = brim.memory_stats()["used_bytes"]
    net.load_state_dict(brim.load_tensors(tmp_path / "file"))
    assert brim.memory_stats()["peak_bytes"] - before == 4 * 1024 * 1024


@pytest.mark.parametrize("mmap", [False, True])
def test_any_byte_but_zero_is_true(mmap, tmp_path):
    mask = np.tile(np.array([0, 255, 2], "uint8"), 30000).view(bool)
    safetensors.numpy.save_file({"mask": mask}, tmp_path / "x")
    np.save(tmp_path / "x.npy", mask)
    assert all(path.read_bytes().endswith(b"\0\xff\2") for path in tmp_path.iterdir())
    for loaded in (brim.load_tensors(tmp_path / "x", mmap=mmap)["mask"], brim.load_npy(tmp_path / "x.npy")):
        assert loaded.sum().item() == 60000


def test_nothing_writes_to_a_mapped_tensor(saved, in_mode):
    path, weight = saved
    before = path.read_bytes()
    tensor = brim.load_tensors(path, mmap=True)["weight"]
    address = torch.from_dlpack(tensor).data_ptr()
    tensor += 1
    assert torch.from_dlpack(tensor).data_ptr() != address

    layer = brim.nn.Linear(200, 200, bias=False)
    layer.load_state_dict(brim.load_tensors(path, mmap=True))
    sgd = brim.optim.SGD(layer.parameters(), lr=1)

    def step(x):
        layer(x).sum().backward()
        sgd.step()

    assert is_mapped(path)
    in_mode(step)(brim.ones((1, 200)))
    assert_close(layer.weight, weight - 1, 0)
    torch.from_dlpack(brim.load_tensors(path, mmap=True)["weight"]).zero_()
    assert path.read_bytes() == before


def test_saving_over_a_mapped_file(saved):
    path, weight = saved
    old = brim.load_tensors(path, mmap=True)["weight"]
    brim.save_tensors(path, {"weight": old[:100], "more": old + 1}, brim.load_metadata(path) | {"é": "\0"})
    assert_close(old, weight, 0)
    assert_close(brim.load_tensors(path)["weight"], weight[:100], 0)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt", "é": "\0"}


def test_a_mapped_file_is_not_rewritten_in_place(saved):
    path, weight = saved
    path.with_name("twin").hardlink_to(path)
    mapped = brim.load_tensors(path, mmap=True)["weight"]
    with pytest.raises(brim.FileError, match="load it without mmap"):
        brim.save_tensors(path, {})
    assert_close(mapped, weight, 0)
    del mapped
    brim.save_tensors(path, {})
    assert brim.load_tensors(path.with_name("twin")) == {}


@pytest.mark.parametrize("misalignment", range(8))
def test_data_at_any_offset(misalignment, tmp_path):
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool]
    tensors = {str(dtype): torch.randint(0, 2, (70001,)).to(dtype) for dtype in dtypes}
    content = safetensors.torch.save(tensors)
    (length,) = struct.unpack("<Q", content[:8])
    header = content[8 : 8 + length] + b" " * misalignment
    (tmp_path / "x").write_bytes(struct.pack("<Q", len(header)) + header + content[8 + length :])
    loaded = brim.load_tensors(tmp_path / "x", mmap=True)
    for name, tensor in tensors.items():
        assert torch.equal(torch.from_dlpack(loaded[name] * loaded[name]), tensor * tensor)
        assert torch.from_dlpack(loaded[name]).data_ptr() % tensor.element_size() == 0


@pytest.fixture
def sharded(tmp_path):
    """A folder of links, to links as in a hub's cache, and a function that writes its index."""
    (tmp_path / "model").mkdir()
    for name, tensors in {"one": {"a": torch.ones(2), "b": torch.ones(3)}, "two": {"c": torch.zeros(4)}}.items():
        (tmp_path / "blobs" / name).mkdir(parents=True)
        safetensors.torch.save_file(tensors, tmp_path / "blobs" / name / "hash", {name: "here"})
        (tmp_path / name).symlink_to(f"blobs/{name}/hash")
        (tmp_path / "model" / name).symlink_to(tmp_path / name)

    def index(content):
        (tmp_path / "index").write_text(content if isinstance(content, str) else json.dumps({"weight_map": content}))
        (tmp_path / "model/model.safetensors.index.json").symlink_to(tmp_path / "index")
        return tmp_path / "model/model.safetensors.index.json"

    return index


def test_shards(sharded):
    index = sharded({"a": "one", "b": "one", "c": "two"})
    for path in (index, index.parent):
        assert {name: x.tolist() for name, x in brim.load_tensors(path).items()} == {
            "a": [1, 1],
            "b": [1, 1, 1],
            "c": [0, 0, 0, 0],
        }
        assert brim.load_metadata(path) == {"one": "here", "two": "here"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a": "one", "c": "three"}, "three: cannot open"),
        ({"a": "two"}, "lists tensor 'a' in two, which lacks it"),
        ({"a": "../one"}, "must be a file beside the index"),
        ({"a": 1}, "'a'"),
        ("{}", "weight_map"),
        ("{", "malformed"),
    ],
)
def test_a_faulty_index(content, message, sharded):
    with pytest.raises(brim.FileError, match=message):
        brim.load_tensors(sharded(content))


def test_a_folder_without_safetensors(tmp_path):
    with pytest.raises(brim.FileError, match=r"nor a folder with model\.safetensors"):
        brim.load_tensors(tmp_path)
