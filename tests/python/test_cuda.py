"""The GPU from Python. The kernels themselves are tested in tests/cuda."""

import ctypes
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import brim
import brim.nn.functional as F
from brim import nn

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from contenders import WORKLOADS
from devices import is_rehearsal

needs_gpu = pytest.mark.skipif(not brim.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def dry_stand_in():
    """The stand-in for a GPU, set to check each call and to compute nothing."""
    if not (brim.cuda.is_available() and is_rehearsal("cuda")):
        pytest.skip("this needs the stand-in for a GPU")
    library = ctypes.CDLL(Path(os.environ["BRIM_CUDA_LIBRARIES"], "libcuda.so.1"))
    library.stand_in_set(b"dry", True)
    yield library
    brim.cuda.synchronize()
    library.stand_in_set(b"dry", False)
    brim.cuda.set_allow_tf32(False)


@pytest.mark.skipif(brim.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_is_an_error():
    with pytest.raises(ValueError, match="device cuda is not available"):
        brim.ones(2).to("cuda")


def test_tf32_is_off_until_it_is_allowed():
    assert not brim.cuda.allows_tf32()
    brim.cuda.set_allow_tf32(True)
    assert brim.cuda.allows_tf32()
    brim.cuda.set_allow_tf32(False)


@needs_gpu
def test_tensors_go_to_the_gpu_and_back():
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    x = brim.tensor(array, device="cuda")
    y = brim.pad(x.T[1:] * 2, 3, "reflect")
    assert y.device == "cuda"
    np.testing.assert_array_equal(y.numpy(), np.pad(array.T[1:] * 2, 3, "reflect"))
    np.testing.assert_array_equal(x[x > 6].numpy(), array[array > 6])


@needs_gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="this PyTorch has no CUDA")
def test_memory_is_shared_with_pytorch():
    theirs = torch.arange(6.0, device="cuda")
    assert torch.from_dlpack(brim.from_dlpack(theirs)).data_ptr() == theirs.data_ptr()
    assert torch.equal(torch.from_dlpack(brim.from_dlpack(theirs) + 1), theirs + 1)


@needs_gpu
def test_training_follows_the_cpu(in_mode):
    def losses(device):
        brim.manual_seed(1)
        net = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.Tanh(), nn.Flatten(), nn.Linear(200, 3)).to(device)
        x, labels = brim.randn(16, 2, 5, 5).to(device), brim.randint(0, 3, (16,)).to(device)
        sgd = brim.optim.SGD(net.parameters(), lr=0.1)

        @in_mode
        def step(x, labels):
            sgd.zero_grad()
            loss = F.cross_entropy(net(x), labels)
            loss.backward()
            sgd.step()
            return loss

        return [step(x, labels).item() for _ in range(8)]

    np.testing.assert_allclose(losses("cuda"), losses("cpu"), rtol=1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "float32", "tf32"])
@pytest.mark.parametrize("name", ["fashion-train", "style-infer", "style-train", "resnet50-infer", "resnet18-train"])
def test_cudnn_plans_every_convolution_of_a_benchmark(dry_stand_in, name, precision):
    def counts():
        return np.array([dry_stand_in.stand_in_count(kind + b" convolutions") for kind in (b"described", b"planned")])

    workload = WORKLOADS[name]
    dtype = "float32" if precision == "tf32" else precision
    brim.cuda.set_allow_tf32(precision == "tf32")
    net = workload.network(nn).to(dtype).to("cuda").train(workload.loss is not None)
    x = brim.rand(workload.gpu_shape or workload.shape, dtype=dtype, device="cuda")

    def step(x):
        y = net(x)
        return y if workload.loss is None else brim.grad([y.sum()], list(net.parameters()))

    before = counts()
    step(x)
    brim.hybridize(step)(x)
    described, planned = counts() - before
    assert planned == described > 0
