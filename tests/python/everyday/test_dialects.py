"""PyTorch's spellings beside NumPy's, the array API standard, and einops."""

import inspect
import pickle

import array_api_strict
import einops
import einops.array_api
import numpy as np
import pytest
import torch

import brim
from brim import nn


def test_a_call_that_is_valid_in_both_is_numpys():
    array = np.array([[3.0, 1.0], [0.0, 2.0]])
    x = brim.tensor(array)
    for call in [
        lambda m, a: a.max(0),
        lambda m, a: a.std(),
        lambda m, a: a.repeat(2, 1),
        lambda m, a: m.split(a, 2)[0],
        lambda m, a: m.sort(a),
        lambda m, a: m.median(a),
        lambda m, a: m.meshgrid(a[0], a[1])[0],
        lambda m, a: a.nonzero()[0],
        lambda m, a: m.equal(a, a),
        lambda m, a: a[None][0, :, [1]],
        lambda m, a: a[(a > 5).astype("uint8")],
    ]:
        np.testing.assert_array_equal(call(brim, x), call(np, array), strict=True)
    assert x.repeat(1, 3).shape == (2, 6)  # NumPy has no axis 3 here


def test_size_is_a_number_and_a_method(count_traces):
    x = brim.ones((2, 3))
    assert (x.size, x.size(), x.size(-1), pickle.loads(pickle.dumps(x.size))) == (6, (2, 3), 3, 6)
    function = brim.hybridize(lambda x: x.view(x.size(0), -1).chunk(2, 1)[1] * x.size)
    assert [function(brim.ones(shape)).sum().item() for shape in [(2, 2, 3), (3, 1, 4)]] == [72, 72]
    assert count_traces(function) == 1


def test_changes_in_place_reach_cells_and_are_never_lost(in_mode):
    layer = nn.Linear(2, 1)

    def change():
        layer.weight.data.fill_(2).mul_(3)
        layer.bias.zero_()
        return layer(brim.ones(2))

    assert in_mode(change)().tolist() == [12] and layer.weight.tolist() == [[6, 6]]

    def lose(x):
        x[0].zero_()
        return x

    with pytest.raises(ValueError, match="would be lost"):
        in_mode(lose)(brim.ones((2, 2)))
    with pytest.raises(ValueError, match=r"\(2,\)"):
        layer.bias.add_(brim.ones(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: brim.autograd.Function, "custom_function"),
        (lambda: brim.save, "save_tensors"),
        (lambda: brim.ones(1).unsqueeze_, r"x = x.unsqueeze\(...\)"),
        (lambda: brim.ones(1).nothing, "has no attribute 'nothing'$"),
    ],
)
def test_what_is_missing_names_its_spelling(call, message):
    with pytest.raises(AttributeError, match=message):
        call()


def test_a_wrong_call_gets_numpys_message():
    with pytest.raises(TypeError, match="axis"):
        brim.ones(2).sum("first")
    with pytest.raises(TypeError, match="one argument"):
        brim.ones(2).cumsum(dim=0, axis=0)


STANDARD = [
    name for name in array_api_strict.__all__ if "strict" not in name.lower() and name not in ("Device", "__version__")
]


def test_the_array_api_is_whole():
    assert len(STANDARD) > 150 and [name for name in STANDARD if not hasattr(brim, name)] == []
    assert brim.ones(1).__array_namespace__(api_version="2024.12") is brim
    assert brim.__array_namespace_info__().dtypes(kind="complex floating").keys() == {"complex64", "complex128"}


# By the names of the standard's arguments.
ARGUMENTS = {
    "shape": (2, 3), "shapes": (2, 1), "axes": (1, 0), "source": 0, "destination": 1, "shift": 1, "repeats": 2,
    "repetitions": (2, 1), "fill_value": 2.0, "start": 1.0, "stop": 4.0, "num": 3, "n_rows": 2, "kind": "real floating",
    "axis": 0, "keepdims": True, "correction": 0.5, "descending": True, "stable": True, "include_initial": True, "k": 1,
    "copy": True, "min": 0.3, "max": 0.6, "endpoint": False, "indexing": "ij", "side": "right", "invert": True, "n": 1,
    "step": 0.5, "n_cols": 3,
}  # fmt: skip


@pytest.mark.parametrize("name", [name for name in STANDARD if inspect.isfunction(getattr(array_api_strict, name))])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_function_of_the_array_api(name):
    """Called with every argument that the standard gives it."""
    data = np.array([[0.5, 0.25, 0.75], [0.25, 0.875, 0.125], [0.5, 1.0, 0.375]])
    data = (
        (data * 8).astype(np.int64)
        if "bitwise" in name or name == "isin"
        else data > 0.4
        if "logical" in name
        else data
    )
    data = {"meshgrid": data[0], "searchsorted": np.sort(data[0]), "squeeze": data[:1], "reshape": data[:2]}.get(
        name, data
    )
    data = {"broadcast_to": data[0], "imag": data * 1j}.get(name, data)

    def call(xp):
        x, indices = xp.asarray(data), xp.asarray([2, 0] if name == "take" else [[2, 0, 1]])
        known = ARGUMENTS | {"indices": indices, "condition": x != x[0, ...], "sorter": None, "device": None}
        known |= dict.fromkeys(
            ("dtype", "to", "from_", "arrays_and_dtypes"), xp.int64 if name == "astype" else xp.float64
        )
        known |= {
            "type": xp.int8 if name == "iinfo" else xp.float32,
            "arrays": [x, x],
            "axes": 1 if name == "tensordot" else (1, 0),
        }
        known |= {"invert": False} if name == "isin" else {}  # which the reference ignores
        known |= {"axis": -1} if name == "vecdot" else {}
        args, kwargs = [], {}
        for parameter in inspect.signature(getattr(array_api_strict, name)).parameters.values():
            value = known.get(parameter.name, x)
            if parameter.kind == parameter.VAR_POSITIONAL:
                args += value if isinstance(value, list) else [value, value]
            elif parameter.kind == parameter.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[parameter.name] = value
        return getattr(xp, name)(*args, **kwargs)

    found, expected = call(brim), call(array_api_strict)
    if name in ("finfo", "iinfo"):
        assert (found.bits, found.min, found.max) == (expected.bits, expected.min, expected.max)
    elif name in ("result_type", "__array_namespace_info__"):
        assert found == brim.float64 or found.capabilities().keys() == expected.capabilities().keys()
    elif name.startswith("empty"):
        assert found.shape == expected.shape
    else:
        for ours, theirs in (
            zip(found, expected, strict=True) if isinstance(expected, tuple | list) else [(found, expected)]
        ):
            np.testing.assert_allclose(
                ours, np.from_dlpack(theirs) if hasattr(theirs, "ndim") else theirs, 1e-12, 1e-15, strict=True
            )


def test_einops(count_traces):
    def model(x):
        patches = einops.rearrange(x, "b c (h p) w -> b (h w) (p c)", p=2)
        pooled = einops.repeat(einops.reduce(patches, "b n d -> b d", "mean"), "b d -> b 2 d")
        packed, _ = einops.pack([pooled, patches], "b * d")
        return einops.einsum(packed, packed, "b i d, b j d -> b i j")

    hybridized = brim.hybridize(model)
    for shape in [(2, 3, 4, 5), (2, 3, 4, 5), (3, 2, 6, 2), (4, 2, 2, 3)]:
        x = np.random.default_rng(0).standard_normal(shape)
        np.testing.assert_allclose(model(brim.tensor(x)), model(x))
        np.testing.assert_allclose(hybridized(x), model(x))
    assert count_traces(hybridized) == 1
    assert einops.array_api.rearrange(brim.ones((2, 3)), "a b -> (b a)").shape == (6,)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32", "float64", "complex64"])
def test_finfo(name):
    ours, theirs = brim.finfo(name), torch.finfo(getattr(torch, name))
    for fact in ("bits", "eps", "max", "min", "tiny", "resolution"):
        assert getattr(ours, fact) == pytest.approx(getattr(theirs, fact), 1e-15, 0), fact


def test_from_numpy_shares_memory_and_the_default_dtype_is_float32():
    array = np.zeros(2)
    x = brim.from_numpy(array)
    array[1] = 5
    assert x.tolist() == [0, 5] and brim.get_default_dtype() == brim.zeros(1).dtype == brim.float32


def test_a_gradient_penalty_as_pytorch_spells_it():
    from brim.nn.modules.linear import Linear

    brim.cuda.manual_seed_all(0)
    critic, x = Linear(3, 1), brim.randn(4, 3).requires_grad_(True)
    scores = critic(x)
    (slope,) = brim.autograd.grad(scores, x, brim.ones_like(scores), True, True)
    brim.einsum("bi,bi->", [slope, slope]).backward()
    np.testing.assert_allclose(critic.weight.grad, 8 * critic.weight.detach(), 1e-6)


def test_normal_broadcasts_its_mean_and_deviation():
    brim.manual_seed(0)
    drawn = brim.normal(brim.tensor([[0.0], [10.0]]), brim.full((20000,), 2.0))
    np.testing.assert_allclose([drawn.mean(1).numpy(), drawn.std(1).numpy()], [[0, 10], [2, 2]], atol=0.05)
