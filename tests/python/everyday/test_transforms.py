"""vmap, jvp, grad of a function, recompute, and hooks on gradients."""

import gc

import pytest
import torch
from twins import assert_close, make_twins

import brim
from brim import nn
from brim.nn import functional as F

NETS = {
    "convolutional": (
        lambda n: n.Sequential(
            n.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
            n.GroupNorm(2, 4),
            n.ReLU(),
            n.MaxPool2d(2),
            n.Flatten(),
            n.Linear(36, 3),
        ),
        (1, 2, 6, 6),
    ),
    "transformer": (lambda n: n.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu"), (3, 1, 4)),
    "recurrent": (lambda n: n.GRU(2, 3), (4, 1, 2)),
}


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", NETS)
def test_gradients_of_each_sample(name, in_mode):
    make, shape = NETS[name]
    ours, theirs = make_twins(make)
    per_sample = in_mode(lambda xs: brim.vmap(lambda x: brim.grad(first(ours(x)).sin().sum(), ours.parameters()))(xs))
    for batch in (3, 2):
        xs = torch.randn(batch, *shape, dtype=torch.float64)
        expected = [torch.autograd.grad(first(theirs(x)).sin().sum(), [*theirs.parameters()]) for x in xs]
        for found, wanted in zip(per_sample(brim.tensor(xs)), zip(*expected, strict=True), strict=True):
            assert_close(found, torch.stack(wanted))


@pytest.mark.parametrize("name", NETS)
def test_jvp_of_a_model(name, in_mode):
    make, shape = NETS[name]
    ours, theirs = make_twins(make)
    x, direction = torch.randn(2, *shape, dtype=torch.float64)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = torch.autograd.functional.jvp(lambda v: first(theirs(v)), x, direction)
    found = in_mode(lambda a, b: brim.jvp(lambda v: first(ours(v)), (a,), (b,)))(brim.tensor(x), brim.tensor(direction))
    for part, wanted in zip(found, expected, strict=True):
        assert_close(part, wanted)


def test_transforms_nest(in_mode):
    def run(func, t, x, w):
        def f(v, scale):
            return (v.sin() * scale["a"]).cumsum(0).square().sum() + (w * 2 * v).sum()

        hessian_rows = func.vmap(lambda d: func.jvp(lambda v: func.grad(f)(v, {"a": w}), (x[0],), (d,))[1], out_dims=1)
        outer = func.vmap(func.vmap(f, (0, None)), ({"a": 1}["a"], {"a": 0}))
        return (
            hessian_rows(x) + outer(x[:, :, None].expand(3, 3, 3), {"a": x}) + func.grad(f, (0, 1))(w, {"a": w})[1]["a"]
        )

    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 3), (3,)])
    inputs = [brim.tensor(v.detach(), requires_grad=True) for v in (x, w)]
    expected, found = run(torch.func, torch, x, w), in_mode(lambda *given: run(brim, brim, *given))(*inputs)
    assert_close(found, expected)
    for ours, theirs in zip(brim.grad(found.sum(), inputs), torch.autograd.grad(expected.sum(), (x, w)), strict=True):
        assert_close(ours, theirs)


def test_vmap_reaches_a_computed_tensor_and_draws_for_each_sample():
    w = brim.tensor(3.0, requires_grad=True)
    doubled = 2 * w
    assert brim.grad(brim.vmap(lambda x: x * doubled)(brim.ones(4)).sum(), w)[0].item() == 8
    noise = brim.vmap(lambda x: x + brim.rand(2))
    assert len({*noise(brim.zeros(3)).flatten().tolist(), *noise(brim.zeros(3)).flatten().tolist()}) == 12


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x[x > 0], "depends on a sample's data"),
        (lambda x, y, norm=nn.BatchNorm1d(1): norm(x[:, None]), "each sample would give a cell another value"),  # noqa: B008
    ],
)
def test_vmap_refuses(function, message):
    with pytest.raises(ValueError, match=message):
        brim.vmap(function)(brim.ones((2, 3)), brim.ones(2))
    with pytest.raises(ValueError, match="sizes 2 and 3"):
        brim.vmap(function)(brim.ones(2), brim.ones(3))


@pytest.mark.parametrize("mode", ["eager", "forward", "step"])
def test_recompute_changes_nothing(mode):
    def run(wrap):
        brim.manual_seed(1)
        first, block = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())
        model = nn.ModuleList([first, block]).double()

        def forward(x):
            h = first(x)
            skip = h.sin()
            return wrap(block)(wrap(lambda v, scale: first(block(v)) * skip * scale)(h, scale=2.0)).square().sum()

        forward = brim.hybridize(forward) if mode == "forward" else forward
        step = lambda x: forward(x).backward()  # noqa: E731
        step = brim.hybridize(step) if mode == "step" else step
        for batch in (5, 6, 7):
            step(brim.randn(batch, 4, dtype="float64"))
        return [p.grad for p in model.parameters()] + [*model.buffers(), brim.rand(())]

    for found, expected in zip(run(brim.recompute), run(lambda function: function), strict=True):
        assert_close(found, expected.numpy())


def test_recompute_sees_the_first_weights_and_has_higher_derivatives():
    w = nn.Parameter(brim.tensor(3.0))
    y = brim.recompute(lambda x: (x * w) ** 3)(brim.tensor(1.0))
    w.assign(100)
    (slope,) = brim.grad(y, w, create_graph=True)
    assert (slope.item(), brim.grad(slope, w)[0].item(), w.item()) == (27, 18, 100)


def test_recompute_refuses_a_function_that_has_changed():
    x = brim.ones(2)
    for layer in [nn.Linear(2, 2), nn.Linear(2, 2)]:
        x = brim.recompute(lambda v: layer(v))(x)  # noqa: B023
    with pytest.raises(ValueError, match="a loop's variable"):
        x.sum().backward()


def test_recompute_halves_a_deep_nets_peak_memory(in_mode):
    blocks = nn.ModuleList(
        nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(64, 64), nn.GELU()))) for _ in range(8)
    )
    x = brim.randn(4096, 64)

    def peak(wrap):
        def step(h):
            for block in blocks:
                h = wrap(block)(h)
            h.sum().backward()

        gc.collect()
        brim.empty_cache()
        before = brim.memory_stats()["used_bytes"]
        in_mode(step)(x)
        return brim.memory_stats()["peak_bytes"] - before

    assert peak(brim.recompute) < peak(lambda block: block) / 2


@pytest.mark.parametrize("mode", ["eager", "forward", "step"])
def test_hooks_on_gradients(mode):
    w = nn.Parameter(brim.tensor([1.0, 2.0]))

    def forward(x):
        h = w * x
        early = h.sum()
        h.register_hook(lambda grad: grad * 10)
        h.register_hook(lambda grad: grad + 1)
        h.register_hook(lambda grad: -grad).remove()
        return early + h.square().sum()

    forward = brim.hybridize(forward) if mode == "forward" else forward

    def step(x):
        w.grad = None
        forward(x).backward()

    step = brim.hybridize(step) if mode == "step" else step
    step(brim.ones(2))
    assert w.grad.tolist() == [31, 51]
    handle = w.register_hook(lambda grad: grad.clamp(max=40))
    w.requires_grad_(False).requires_grad_()
    step(brim.ones(2))
    assert w.grad.tolist() == [31, 40]
    handle.remove()
    step(brim.ones(2))
    assert w.grad.tolist() == [31, 51]


def test_retain_grad(in_mode):
    def slope(x):
        h = F.relu(x.detach().requires_grad_()) * 2
        h.retain_grad()
        for _ in range(2):
            h.square().sum().backward(retain_graph=True)
        return h.grad

    assert in_mode(slope)(brim.tensor([1.0, -1.0])).tolist() == [8, 0]


def test_a_hook_on_a_graphs_output_sees_what_comes_from_its_other_outputs():
    w = brim.tensor(3.0, requires_grad=True)
    h, y = brim.hybridize(lambda x: (h := 2 * x, h * h))(w)
    h.retain_grad()
    h.register_hook(lambda grad: grad * 10)
    y.backward()
    assert (h.grad.item(), w.grad.item()) == (120, 240)
