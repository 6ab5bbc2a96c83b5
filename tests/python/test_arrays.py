"""Tensors to and from NumPy, PyTorch, files and pickles."""

import copy
import pickle

import function_cases
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import brim

ALL = (*function_cases.ALL, "int16", "uint16", "uint32")


def array_of(dtype):
    values = np.arange(24).reshape(2, 3, 4) % 7
    return (values * (1 - 2j) if "complex" in dtype else values).astype(
        ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    )


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def variations(array):
    record = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    record["value"] = array
    yield from (array, array.T, array[::-1, ::2, ::-3], array[:, :0], array[1, 2, 3, ...], record["value"])
    yield np.broadcast_to(array[:, :1], (5, 2, 3, 4))
    if array.dtype.kind != "V":
        yield array.astype(array.dtype.newbyteorder())[:, ::-1]


def test_there_are_fifteen_dtypes():
    assert len({getattr(brim, name) for name in ALL}) == 15


@pytest.mark.parametrize("dtype", ALL)
def test_numpy(dtype):
    for array in variations(array_of(dtype)):
        x = brim.tensor(array)
        assert x.dtype == getattr(brim, dtype)
        assert_same(x.numpy(), array.astype(array_of(dtype).dtype))
        assert_same(np.asarray(x.T), array.astype(array_of(dtype).dtype).T)


def test_numpy_never_changes_a_tensor_nor_a_tensor_an_array():
    source = np.ones(3, "float32")
    x = brim.tensor(source)
    view = np.asarray(x)
    source[0] = x.numpy()[1] = 5
    with pytest.raises(ValueError, match="read-only"):
        view[2] = 5
    x += 1
    assert (x.tolist(), view.tolist()) == ([2, 2, 2], [1, 1, 1])


@pytest.mark.parametrize("dtype", ALL)
def test_dlpack_shares_memory_with_pytorch(dtype):
    x = brim.tensor(array_of(dtype)).T[::2]
    there = torch.from_dlpack(x)
    back = brim.from_dlpack(there)
    assert there.dtype == getattr(torch, dtype) and there.tolist() == x.tolist()
    assert there.data_ptr() == np.asarray(x).ctypes.data == np.asarray(back).ctypes.data
    assert_same(back.numpy(), x.numpy())


def test_shared_memory_is_never_reused_and_outlives_its_maker():
    theirs = torch.ones(100_000)
    x = brim.from_dlpack(theirs)
    x += 1
    x[0] = 7
    assert theirs.max() == 1
    ours = brim.ones(100_000)
    shared = torch.from_dlpack(ours)
    ours += 1
    del ours
    brim.zeros(100_000)
    assert shared.min() == shared.max() == 1
    assert torch.from_dlpack(brim.arange(3)[::-1]).tolist() == [2, 1, 0]


@pytest.mark.parametrize("dtype", ALL)
def test_pickles_and_files(dtype, tmp_path):
    x = brim.tensor(array_of(dtype))[:, ::-1]
    brim.save_tensors(tmp_path / "x.safetensors", {"x": x})
    for found in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), brim.load_tensors(tmp_path / "x.safetensors")["x"]):
        assert_same(found.numpy(), x.numpy())
    if dtype != "complex128":
        assert safetensors.torch.load_file(tmp_path / "x.safetensors")["x"].tolist() == x.tolist()


def test_a_copied_parameter_is_another_cell():
    parameter = brim.nn.Parameter([1.0])
    twin = copy.deepcopy(parameter)
    parameter.assign(2)
    assert type(twin) is brim.nn.Parameter and twin.requires_grad and twin.item() == 1


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(True, "bool"), ([1, True], "int64"), ([[1], [2.5]], "float32"), (1j, "complex64"), (np.float64(1), "float64")],
)
def test_python_numbers(data, dtype):
    assert brim.tensor(data).dtype.name == dtype and brim.tensor(data).tolist() == data


def test_scalars_are_weak():
    x = brim.ones(1, "uint8")
    assert [y.dtype.name for y in (x + 1, x / 255, x * np.float64(2), np.int64(2) * x)] == [
        "uint8",
        "float32",
        "float32",
        "uint8",
    ]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: brim.tensor([[1], [2, 3]]), ValueError),
        (lambda: brim.tensor("text"), TypeError),
        (lambda: brim.tensor(np.array(["text"])), TypeError),
        (lambda: brim.tensor(2**64), ValueError),
        (lambda: brim.tensor([1], requires_grad=True), TypeError),
        (lambda: brim.tensor([1], device="tpu"), ValueError),
        (lambda: brim.from_dlpack([1]), TypeError),
        (lambda: brim.zeros(2**50), MemoryError),
    ],
)
def test_errors(make, error):
    with pytest.raises(error):
        make()


def test_an_assignment_that_would_be_lost_is_refused():
    x = brim.zeros((2, 2))
    with pytest.raises(ValueError, match=r"write x\[i, j\] = v"):
        x[0][1] = 5
    row = x[0]
    row[1] = 5
    assert (x.sum().item(), row.tolist()) == (0, [0, 5])


def test_a_parameters_data_can_be_set_and_a_slice_is_not_initialised():
    p = brim.nn.Parameter([1.0, 2.0])
    p.data -= 0.25
    assert p.tolist() == [0.75, 1.75] and 1.75 in p[None] and round(p[0], 1) == 0.8
    for part in (p[:1], p.data):
        with pytest.raises(ValueError, match="slice or a view"):
            brim.nn.init.zeros_(part)
    assert brim.nn.init.ones_(brim.empty(2)).tolist() == [1, 1]


@pytest.mark.parametrize("convert", [brim.tensor, brim.from_dlpack, lambda a: brim.tensor(torch.from_numpy(a))])
def test_any_byte_but_zero_is_true(convert):
    x = convert(np.uint8([0, 255, 2]).view(bool))
    assert (x.sum().item(), (~x).tolist(), (x == brim.tensor(True)).sum().item()) == (2, [True, False, False], 2)


def test_read_only_memory_stays_read_only(tmp_path):
    array = np.arange(1e6)
    assert np.from_dlpack(brim.from_dlpack(array)).flags.writeable
    array.flags.writeable = False
    brim.save_tensors(tmp_path / "x.safetensors", {"x": array})
    for x in (brim.from_dlpack(array), brim.load_tensors(tmp_path / "x.safetensors", mmap=True)["x"]):
        assert not np.from_dlpack(x[1:]).flags.writeable
        torch.from_dlpack(x.__dlpack__())[0] = 9  # the old protocol, which gets a copy
        assert x[0].item() == 0


@pytest.mark.parametrize("owner", ["torch", "brim", "brim, for a moment"])
def test_a_shared_weight_that_its_other_library_changes(owner):
    layer, x = brim.nn.Conv2d(16, 16, 3, bias=False).hybridize(), brim.ones((1, 16, 8, 8))
    layer.weight.assign(brim.ones(layer.weight.shape))
    theirs = torch.ones(layer.weight.shape)
    if owner == "torch":
        layer.weight.assign(brim.from_dlpack(theirs))
    with brim.no_grad():
        layer(x)
        if owner == "brim":
            theirs = torch.from_dlpack(layer.weight)
        for value in (2, 3):
            (torch.from_dlpack(layer.weight) if "moment" in owner else theirs).fill_(value)
            assert layer(x).mean().item() == pytest.approx(144 * value)


def test_the_tape_keeps_the_value_that_it_saw_of_shared_memory(in_mode):
    array, w = np.float32([2]), brim.nn.Parameter([1.0])
    y = in_mode(lambda x: x * w)(brim.from_dlpack(array))
    array[0] = 5
    assert brim.grad(y.sum(), w)[0].item() == 2
