"""An error names the function that was called, and not an operator within it."""

import pytest

import brim
import brim.nn.functional as F

LOOKUPS = {
    "cross_entropy: label": F.cross_entropy,
    "nll_loss: label": F.nll_loss,
    "cross_entropy: label ": lambda x, i: F.cross_entropy(x, i, brim.ones(3), label_smoothing=0.1),
    "embedding: index": lambda x, i: F.embedding(i, x),
    "take: index": lambda x, i: x.take(i, 1),
    "index: index": lambda x, i: x[i, i],
    "index: index ": lambda x, i: x[i],
}


@pytest.mark.parametrize("start", LOOKUPS)
def test_an_index_out_of_range(start, in_mode):
    function, x = LOOKUPS[start], brim.ones((2, 3), requires_grad=True)

    def gradient_alone(x, indices):
        return brim.grad(function(x, indices).sum(), x)[0]

    for way, wrong in [(function, 7), (gradient_alone, 7), (gradient_alone, -7)]:
        with pytest.raises(IndexError, match=f"^{start.strip()} {wrong} is out of range"):
            in_mode(way)(x, brim.tensor([0, wrong]))


def test_a_graph_that_needs_only_the_gradient_refuses_a_negative_index(in_mode):
    gradient = in_mode(lambda x, indices: brim.grad(F.embedding(indices, x).sum(), x)[0])
    with pytest.raises(IndexError, match=r"^embedding: index -1 is out of range"):
        gradient(brim.ones((2, 3), requires_grad=True), brim.tensor([-1]))


MISTAKES = {
    "all": lambda x: brim.all(x, 5),
    "any": lambda x: brim.any(x, 5),
    "batch_norm": lambda x: F.batch_norm(x > 0, None, None, training=True),
    "clip": lambda x: brim.clip(x, x.T, None),
    "count_nonzero": lambda x: brim.count_nonzero(x, 5),
    "elu": lambda x: F.elu(x * 1j),
    "greater": lambda x: x > x.T,
    "group_norm": lambda x: F.group_norm(x > 0, 1),
    "hstack": lambda x: brim.hstack([x, x.T]),
    "interpolate": lambda x: F.interpolate(x[None], 0),
    "invert": brim.invert,
    "isclose": lambda x: brim.isclose(x, x.T),
    "layer_norm": lambda x: F.layer_norm(x, (3,), eps=-1),
    "logical_and": lambda x: brim.logical_and(x, x.T),
    "softplus": lambda x: F.softplus(x * 1j),
    "stack": lambda x: brim.stack([x, x], 5),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_wrong_argument(name, in_mode):
    with pytest.raises((TypeError, ValueError), match=f"^{name}: [^:]*$"):
        in_mode(MISTAKES[name])(brim.ones((2, 3)))
