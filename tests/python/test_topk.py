"""`topk` against PyTorch's, and against a stable sort where elements tie."""

import numpy as np
import pytest
import torch
from twins import assert_close, assert_same_call

import brim


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("shape", "k", "dim"), [((9,), 3, 0), ((3, 5, 4), 5, 1), ((40, 5000), 50, -1), ((4, 3), 0, 0)])
def test_is_pytorchs(shape, k, dim, largest, in_mode):
    x = torch.randn(shape).double()
    top = in_mode(lambda x: brim.topk(x, k, dim, largest))
    assert_close(top(brim.tensor(x)).indices, x.topk(k, dim, largest).indices)
    assert_same_call(lambda x: top(x).values, lambda x: x.topk(k, dim, largest).values, [x])


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32", "float64"])
def test_the_earlier_of_equals_comes_first_and_nan_is_largest(dtype, largest):
    pool = [-np.inf, -2, -0.0, 0.0, 3, np.inf, np.nan, -np.nan] if "float" in dtype else [-2, 0, 3]
    x = np.random.default_rng(0).choice(pool, 300).astype(dtype)
    expected = torch.from_numpy(x).sort(descending=largest, stable=True).indices
    for k in (1, 70, 300):
        assert_close(brim.tensor(x).topk(k, largest=largest).indices, expected[:k])


def test_keeps_all_64_bits():
    assert brim.topk(np.array([2**63, 2**64 - 1, 1, 2**64 - 2], "uint64"), 3).indices.tolist() == [1, 3, 0]
    assert brim.topk(np.array([2**62, 2**62 + 1, -(2**63)]), 2, axis=0).indices.tolist() == [1, 0]


def test_k_may_follow_a_size(count_traces):
    @brim.hybridize
    def upper_half(x):
        return brim.topk(x, x.shape[0] // 2).values

    assert [upper_half(brim.arange(n)).tolist() for n in (4, 6)] == [[3, 2], [5, 4, 3]]
    assert count_traces(upper_half) == 1
