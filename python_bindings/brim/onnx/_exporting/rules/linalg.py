"""ONNX has no factorisations, so each becomes a loop over columns, in double precision."""

from typing import Any

import brim
from brim import Tensor
from brim.onnx._exporting.calls import Call, rewrites
from brim.onnx._exporting.sizes import larger, smaller

# Jacobi's method doubles its digits with each of its last sweeps.
_SWEEPS = 14


def _matrices(call: Call) -> list[Tensor]:
    return [x.astype(brim.float64) for x in call.inputs]


def _line(x: Tensor, number: Tensor, axis: int) -> Tensor:
    """A row or a column, which keeps its axis."""
    return x.take(number[None], axis)


def _identity(size: Any, like: Tensor) -> Tensor:
    return brim.broadcast_to(brim.eye(size, dtype=like.dtype), (*like.shape[:-2], size, size))


def _eliminate(system: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss and Jordan's method. Also gives the pivots along a first axis, negated where rows were swapped."""
    numbers = brim.arange(system.shape[-2])
    rows = numbers[:, None]

    def step(m: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        chosen = brim.where(rows >= k, abs(_line(m, k, -1)), -1).argmax(-2, keepdims=True)
        best = m.take_along_axis(chosen, -2)
        m, pivot = brim.where(rows == chosen, _line(m, k, -2), m), _line(best, k, -1)
        unit = best / brim.where(pivot == 0, 1, pivot)
        return brim.where(rows == k, unit, m - _line(m, k, -1) * unit), brim.where(chosen == k, pivot, -pivot)[
            ..., 0, 0
        ]

    return brim.scan(step, system, numbers)


@rewrites("solve")
def solve(call: Call) -> list[Tensor]:
    a, b = _matrices(call)
    reduced, pivots = _eliminate(brim.concatenate([a, b], -1))
    return [reduced[..., a.shape[-1] :], (pivots != 0).all(0)]


@rewrites("slogdet")
def slogdet(call: Call) -> list[Tensor]:
    _, pivots = _eliminate(_matrices(call)[0])
    return [brim.sign(pivots).prod(0), brim.log(abs(pivots)).sum(0)]


@rewrites("cholesky")
def cholesky(call: Call) -> list[Tensor]:
    (a,) = _matrices(call)
    numbers = brim.arange(a.shape[-1])

    def step(rest: Tensor, k: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        corner = _line(_line(rest, k, -1), k, -2)
        column = brim.where(numbers[:, None] >= k, _line(rest, k, -1) / corner.sqrt(), 0)
        return rest - column * column.mT, (column[..., 0], corner[..., 0, 0] <= 0)

    _, (columns, failures) = brim.scan(step, (a + a.mT) / 2, numbers)
    return [brim.moveaxis(columns, 0, -1), ~failures.any(0)]


def _reflect(a: Tensor) -> tuple[Tensor, Tensor]:
    """Householder's method: a square Q, and an R in the shape of `a`, which is no wider than tall."""
    rows = brim.arange(a.shape[-2])[:, None]

    def step(factors: tuple[Tensor, Tensor], k: Tensor) -> tuple[tuple[Tensor, Tensor], None]:
        q, r = factors
        tail, corner = brim.where(rows > k, _line(r, k, -1), 0), _line(_line(r, k, -1), k, -2)
        rest = tail.square().sum(-2, keepdims=True)
        normal = brim.where(rows == k, corner + brim.where(corner < 0, -1, 1) * (corner.square() + rest).sqrt(), tail)
        scaled = brim.where(rest == 0, 0, 2 * normal / normal.square().sum(-2, keepdims=True))
        return (q - q @ normal * scaled.mT, r - scaled * (normal.mT @ r)), None

    (q, r), _ = brim.scan(step, (_identity(a.shape[-2], a), a), brim.arange(a.shape[-1]))
    return q, brim.triu(r)


@rewrites("qr")
def qr(call: Call) -> list[Tensor]:
    q, r = _reflect(_matrices(call)[0])
    count = r.shape[-1]
    return [q if call["complete"] else q[..., :count], r[..., :count, :]]


def _right_vectors(a: Tensor) -> Tensor:
    """Turns pairs of columns until all are orthogonal, by Jacobi's method. The vectors of the longest come first."""
    rows, count = a.shape[-2:]
    columns = brim.arange(count)

    def turn(both: Tensor, pair: Tensor) -> tuple[Tensor, None]:
        i, j = pair // count % count, pair % count
        x, y = _line(both, i, -1), _line(both, j, -1)
        mixed, gap = ((terms[..., :rows, :]).sum(-2, keepdims=True) for terms in (2 * x * y, (y - x) * (y + x)))
        slope = mixed / (gap + brim.where(gap < 0, -1, 1) * (gap.square() + mixed.square()).sqrt())
        slope = brim.where((mixed == 0) | (i >= j), 0, slope)
        cosine = brim.rsqrt(1 + slope.square())
        turned = brim.where(columns == i, x - slope * y, y + slope * x) * cosine
        return brim.where((columns == i) | (columns == j), turned, both), None

    both, _ = brim.scan(turn, brim.concatenate([a, _identity(count, a)], -2), brim.arange(_SWEEPS * count * count))
    order = brim.argsort(both[..., :rows, :].square().sum(-2, keepdims=True), descending=True)
    return both[..., rows:, :].take_along_axis(order, -1)


def _signs(vectors: Tensor) -> Tensor:
    """What makes the largest entry of each column positive, as the kernel does."""
    return brim.where(vectors.take_along_axis(abs(vectors).argmax(-2, keepdims=True), -2) < 0, -1, 1)


@rewrites("svd")
def svd(call: Call) -> list[Tensor]:
    (a,) = _matrices(call)
    count = smaller(*a.shape[-2:])
    v = _right_vectors(a)
    u, r = _reflect(a @ v[..., :count])
    diagonal = r.diagonal(0, -2, -1)
    if not call["vectors"]:
        return [abs(diagonal)]
    signs = _signs(u)
    own = signs[..., :count] * brim.where(diagonal < 0, -1, 1)[..., None, :]
    u, v = u * signs, v * brim.pad(own, {-1: (0, larger(a.shape[-1] - count, 0))}, constant_values=1)
    return [abs(diagonal), u, v.mT] if call["full_matrices"] else [abs(diagonal), u[..., :count], v[..., :count].mT]


@rewrites("eigh")
def eigh(call: Call) -> list[Tensor]:
    """Shifted until no eigenvalue is negative, a matrix has its eigenvectors for singular vectors."""
    (given,) = _matrices(call)
    a = (given + given.mT) / 2
    shift = a.square().sum((-2, -1), keepdims=True).sqrt()
    vectors = brim.flip(_right_vectors(a + shift * _identity(a.shape[-1], a)), -1)
    values = (vectors * (a @ vectors)).sum(-2)
    return [values, vectors * _signs(vectors)] if call["vectors"] else [values]
