"""Runs the checks that the arguments name, on every rank."""

import copy
import ctypes
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import brim
from brim import distributed, nn
from brim.data import DataLoader


def train(mode, shared, checkpoint=None, resumes=False):
    """The weights after two shuffled epochs in batches of 12 samples in all, of which the last has 6."""
    brim.manual_seed(0)
    images, labels = brim.randn(30, 3, 8, 8), brim.randint(0, 4, (30,))
    brim.manual_seed(distributed.rank() if shared and not checkpoint else 0)
    net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Conv2d(16, 16, 3), nn.Flatten(), nn.Linear(256, 4))
    sgd = brim.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    loader = DataLoader(images, labels, batch_size=12 // distributed.world_size() if shared else 12, shuffle=True)
    if shared:
        distributed.broadcast(net)
        loader = distributed.shard(loader)

    def step(x, y):
        sgd.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        if shared:
            distributed.average_gradients(net.parameters())
        sgd.step()

    net.hybridize(mode == "model")
    step = brim.hybridize(step) if mode == "step" else step
    if resumes:
        brim.load_checkpoint(checkpoint, model=net, optimizer=sgd, loader=loader)
    while loader.epoch < 2:
        for x, y in loader:
            step(x, y)
            if checkpoint and distributed.rank() == 0 and not checkpoint.exists():
                brim.save_checkpoint(checkpoint, model=net, optimizer=sgd, loader=loader)
    return np.concatenate([p.numpy().ravel() for p in net.parameters()])


def from_first(array):
    holder = nn.Module()
    holder.value = nn.Buffer(array)
    distributed.broadcast(holder)
    return holder.value.numpy()


def matches_one_process():
    expected = train("eager", shared=False)
    for mode in ("eager", "model", "step"):
        weights = train(mode, shared=True)
        np.testing.assert_allclose(weights, expected, rtol=0, atol=1e-6)
        np.testing.assert_array_equal(weights, from_first(weights))


def resumes_from_one_file():
    path = Path("run.ckpt")
    unbroken = train("step", True, path)
    np.testing.assert_array_equal(train("step", True, path, resumes=True), unbroken)
    np.testing.assert_allclose(train("step", False, path, resumes=True), unbroken, rtol=0, atol=1e-6)
    whole = DataLoader(brim.arange(30), batch_size=12, shuffle=True)
    brim.load_checkpoint(path, loader=whole)
    with pytest.raises(ValueError, match="shard it first"):
        distributed.shard(whole)


def shards_uneven_data():
    def batches(loader):
        return [batch.numpy().tolist() for (batch,) in loader]

    rank = distributed.rank()
    padded = distributed.shard(DataLoader(brim.arange(7), batch_size=2))
    assert batches(padded) == batches(copy.deepcopy(padded)) == [[[0, 3], [6]], [[1, 4], [0]], [[2, 5], [1]]][rank]
    dropping = distributed.shard(DataLoader(brim.arange(11), batch_size=2, drop_last=True))
    assert batches(dropping) == [[rank, rank + 3]]
    assert batches(distributed.shard(DataLoader(brim.arange(1), shuffle=True))) == [[0]]
    assert batches(distributed.shard(DataLoader(brim.arange(0), shuffle=True))) == []

    brim.manual_seed(rank)
    ((seen,),) = distributed.shard(DataLoader(brim.eye(12), batch_size=4, shuffle=True))
    np.testing.assert_array_equal(distributed.average(seen.sum(axis=0) * 3), np.ones(12))
    with pytest.raises(ValueError, match="a shard already"):
        distributed.shard(padded)


def averages_every_dtype_and_layout():
    rank, grid = distributed.rank(), np.arange(6).reshape(2, 3)
    for dtype in ("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int8"):
        x = brim.tensor(grid * (1 + 2 * rank)).astype(dtype) * (1j if "complex" in dtype else 1)
        mean = distributed.average(x if rank == 0 else brim.tensor(np.asfortranarray(x)))
        assert mean.dtype == ("float32" if dtype == "int8" else dtype)
        np.testing.assert_array_equal(mean.astype("complex128"), grid * (2j if "complex" in dtype else 2))
    assert distributed.average(brim.tensor(60000, "float16")).item() == 60000
    assert distributed.average(brim.zeros((0, 3))).shape == (0, 3)
    assert from_first(np.array([2**62 + 1 + rank])).tolist() == [2**62 + 1]

    # Several buckets, one of them too large by itself, and a parameter with no gradient.
    sizes = [(3_000_000, "float32"), (5, "float64"), (5_000_000, "float32"), (7, "float32")]
    parameters = [nn.Parameter(brim.zeros((size,), dtype)) for size, dtype in sizes]
    for i, p in enumerate(parameters):
        p.grad = brim.arange(p.size) + (i + 2 * rank)
    unused = nn.Parameter(brim.zeros((2,)))
    distributed.average_gradients([unused, *parameters])
    assert unused.grad is None
    for i, p in enumerate(parameters):
        np.testing.assert_array_equal(p.grad, np.arange(p.size) + i + 1)


def graphs_keep_every_exchange_in_order():
    rank = distributed.rank()
    steady = nn.Buffer(brim.zeros((4,)))

    def exchanges(x):
        distributed.average(x[:1])  # unused
        constant = distributed.average(brim.ones((3,)) * (2 * rank))
        of_weights = distributed.average(steady)
        distributed.barrier()
        return constant, of_weights, distributed.average(x * 2) + distributed.average(x * 2)

    # The eager rank would find any exchange that the other's graph had lost, merged or moved.
    function = brim.hybridize(exchanges) if rank == 0 else exchanges
    for call in range(3):
        if rank == 1:
            steady.assign(2 * call)
        results = function(brim.full((2,), 2.0 * rank))
        assert [x.numpy().tolist() for x in results] == [[1] * 3, [call] * 4, [4] * 2]

    net = nn.Module()
    net.forward = distributed.average
    with pytest.raises(ValueError, match="exchange"):
        net.export("net.brim", brim.ones((2,)))


def differences_raise_on_every_rank():
    last = distributed.rank() == distributed.world_size() - 1
    net = nn.Linear(2, 4 if last else 3)
    before = net.weight.numpy()
    with pytest.raises(ValueError, match=r"rank 0 has 'weight', float32 \(3, 2\), where rank 2 has .* \(4, 2\)"):
        distributed.broadcast(net)
    np.testing.assert_array_equal(net.weight, before)
    with pytest.raises(ValueError, match=r"rank 0 has 'bias', .*, where rank 2 has nothing more"):
        distributed.broadcast(nn.Linear(2, 3, bias=not last))
    with pytest.raises(ValueError, match="rank 0 has 10 samples, where rank 2 has 11 samples"):
        distributed.shard(DataLoader(brim.arange(10 + last)))
    net = nn.Linear(2, 3)
    if last:
        net.bias.sum().backward()
    with pytest.raises(ValueError, match="rank 0 has nothing more, where rank 2 has a gradient for parameter 1"):
        distributed.average_gradients(net.parameters())
    with pytest.raises(RuntimeError, match="rank 0 has reached average, and rank 2 barrier"):
        distributed.barrier() if last else distributed.average(1.0)
    assert distributed.average(3.0 * distributed.rank()).item() == 3


def draws_other_masks_from_one_seed():
    def is_shared(x):
        return brim.array_equal(distributed.average(x), x)

    assert not is_shared(brim.rand(64))
    for dropout in (nn.Dropout(), nn.Dropout().hybridize()):
        brim.manual_seed(3)
        assert is_shared(nn.Linear(8, 8).weight)
        assert not is_shared(dropout(brim.ones(64)))
        assert is_shared(brim.randn(64))


def survives_a_forked_child():
    distributed.barrier()
    if (child := os.fork()) == 0:
        with pytest.raises(RuntimeError, match="forked child"):
            distributed.barrier()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    distributed.barrier()


def joins_a_program_that_starts_mpi_itself():
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
    assert distributed.average(2.0 * distributed.rank()).item() == 1
    mpi.MPI_Finalize()
    with pytest.raises(RuntimeError, match="MPI_Finalize has been called"):
        distributed.barrier()


for check in sys.argv[1:]:
    globals()[check]()
print("passed")
