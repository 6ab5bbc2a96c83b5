"""Calls of every tensor function, and how NumPy and PyTorch spell those that they name differently."""

import math
from dataclasses import dataclass

import numpy as np

BITS = ("bool", "int8", "uint8", "int32", "int64", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
REAL = BITS + FLOATS
ALL = REAL + COMPLEX
REAL_NUMBERS = REAL[1:]
NUMBERS = ALL[1:]


@dataclass
class Data:
    """Stands for random data of the dtype under test."""

    shape: tuple
    low: float = -4
    high: float = 4


def x(*shape, **bounds):
    return Data(shape, **bounds)


def call(*args, **kwargs):
    return args, kwargs


def unary(**bounds):
    return [call(x(*shape, **bounds)) for shape in [(3, 5), (), (0, 2)]]


def binary(**right):
    shapes = [((3, 4), (3, 4)), ((2, 1, 3), (4, 1)), ((), ()), ((3,), ()), ((0, 3), (3,))]
    pairs = [call(x(*a), x(*b, **right)) for a, b in shapes]
    return [*pairs, call(x(5), 3), call(2, x(5, **right))]


def along(*axes, **options):
    return [call(x(2, 3, 4), axis=axis, **options) for axis in axes]


ONE_AXIS = [call(x(2, 3)), call(x()), *along(0, -1), *along(None, 1, keepdims=True), call(x(0, 3), axis=1)]
EXTREMA = [*ONE_AXIS, *along((0, -1), ()), *along((2, 1), keepdims=True)]
REDUCTIONS = [*EXTREMA, call(x(0, 3), axis=0), call(x(0))]
IN_DTYPE = along(1, dtype="complex128")
DIAGONALS = [call(x(3, 3)), call(x(3, 4), 1), call(x(4, 3), -2), call(x(2, 3), 5), call(x(2, 3), -5), call(x(0, 2))]
SPLITS = [call(x(6, 2), 3), call(x(2, 4), 2, axis=-1), call(x(5), [1, 3]), call(x(5), [3, -4, 9]), call(x(0, 2), 2)]
LIKE = [*unary(), call(x(2, 3), dtype="int16"), call(x(2, 3), shape=(4,))]
CLOSENESS = [*binary(), call(x(9), x(9), rtol=0.51, atol=0), call(x(9), x(9), 0, 1.51)]
INDICES = np.array([[2, -3], [0, 0]])
EINSUMS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "ij,jk": [(2, 0), (0, 4)],
    "ji": [(2, 3)],
    "aB": [(2, 3)],
    "ii": [(3, 3)],
    "iji->j": [(3, 2, 3)],
    "iii->i": [(3, 3, 3)],
    "i,i": [(4,), (4,)],
    "i,j": [(2,), (3,)],
    ",i": [(), (3,)],
    "->": [()],
    "bi,bi->b": [(2, 3), (2, 3)],
    "ij,jk->ki": [(2, 1), (3, 2)],
    "bhqd,bhkd->bhqk": [(2, 2, 3, 2), (2, 1, 4, 2)],
    "...ij, ...jk -> ...ik": [(2, 1, 2, 3), (3, 3, 2)],
    "i...,i...": [(3, 2), (3, 2, 1)],
    "a...b->b...": [(2, 3, 2, 2)],
    "ab,cd,bc->ad": [(2, 3), (2, 2), (3, 2)],
    "ab,ac,ad->": [(2, 2), (2, 3), (2, 1)],
    "ijk,jil->kl": [(2, 3, 2), (3, 2, 3)],
}

# (names, dtypes, calls)
TABLE = [
    ("abs absolute conj conjugate real imag square isnan isinf isfinite logical_not", ALL, unary()),
    ("negative positive sign", NUMBERS, unary()),
    ("exp exp2 sin cos sinh cosh tanh sigmoid angle", ALL, unary()),
    ("expm1 erf arcsinh deg2rad rad2deg", REAL, unary()),
    ("floor ceil trunc relu", REAL_NUMBERS, unary()),
    ("sqrt rsqrt log log2 log10 reciprocal", ALL, unary(low=1)),
    ("log1p arccosh", REAL, unary(low=1)),
    ("tan arcsin arccos arctan", ALL, unary(low=-0.9, high=0.9)),
    ("arctanh", REAL, unary(low=-0.9, high=0.9)),
    ("invert bitwise_not", BITS, unary()),
    ("round", NUMBERS, [*unary(), call(x(9, high=90), -1)]),
    ("round", ("int32", "float32", "float64", "complex128"), [call(x(9), decimals=2)]),
    ("nan_to_num", ALL, unary()),
    ("add multiply maximum minimum logical_and logical_or logical_xor", ALL, binary()),
    ("equal not_equal less less_equal greater greater_equal", ALL, binary()),
    ("subtract", NUMBERS, binary()),
    ("divide true_divide", ALL, binary(low=1)),
    ("floor_divide remainder mod", REAL_NUMBERS, binary(low=1)),
    ("arctan2 hypot logaddexp", REAL, binary()),
    ("power", NUMBERS, [call(x(2, 3, low=1), x(3, low=0)), call(x(4), 2), call(x(4), 3), call(2, x(4, low=0))]),
    ("bitwise_and bitwise_or bitwise_xor", BITS, binary()),
    ("left_shift right_shift", BITS, binary(low=-2, high=70)),
    ("isclose allclose", ALL, CLOSENESS),
    ("array_equal", ALL, [call(x(3), x(3)), call(x(2, low=1, high=1), x(2, low=1, high=1)), call(x(0), x(0, 1))]),
    ("clip", REAL_NUMBERS, [call(x(9), 1, 3), call(x(9), None, 2), call(x(9), max=2), call(x(2, 3), x(3), x(2, 1))]),
    ("where", ALL, [call(INDICES > 0, x(2), x(3, 1, 1)), call(INDICES, x(2), 1), call(np.array(True), x(), x())]),
    ("sum prod mean", ALL, REDUCTIONS + IN_DTYPE),
    ("any all count_nonzero", ALL, REDUCTIONS),
    ("logsumexp", REAL, REDUCTIONS),
    ("var std", ALL, [*REDUCTIONS, *along(1, ddof=1)]),
    ("var std", REAL, along(-1, dtype="float64")),
    ("max min amax amin", ALL, EXTREMA),
    ("argmax argmin", ALL, ONE_AXIS),
    ("cumsum", ALL, [*unary(), *along(0, 1, -1), call(x(), axis=0), call(x(0, 2), axis=1), *IN_DTYPE]),
    ("diff", ALL, [call(x(5)), call(x(4, 2), 2, axis=0), call(x(3), 0), call(x(2), 4)]),
    ("softmax log_softmax", FLOATS, [call(x(2, 3)), *along(0, -2), call(x(0, 3))]),
    ("reshape", ALL, [call(x(2, 3), (3, -1)), call(x(2, 3), 6), call(x(1), ()), call(x(0, 3), (3, 0))]),
    ("ravel", ALL, unary()),
    ("flatten", ALL, [*unary(), call(x(2, 3, 4), 1), call(x(2, 3, 4), 0, -2)]),
    ("transpose", ALL, [*unary(), call(x(2, 3, 4), (1, -1, 0))]),
    ("swapaxes", ALL, [call(x(2, 3, 4), 0, -1), call(x(0, 2), 1, 1)]),
    ("moveaxis", ALL, [call(x(2, 3, 4), 0, -1), call(x(2, 3, 4, 1), (0, -1), (2, 0)), call(x(), (), ())]),
    ("squeeze", ALL, [call(x(1, 3, 1)), call(x(1, 3, 1), -1), call(x(1, 0, 1), (0, 2)), call(x())]),
    ("expand_dims", ALL, [call(x(2, 3), 1), call(x(), -1), call(x(0, 3), (-1, 0))]),
    ("broadcast_to", ALL, [call(x(3, 1), (2, 3, 4)), call(x(), 3), call(x(1), (0,))]),
    ("flip", ALL, [*unary(), *along(-1, (0, 2))]),
    ("concatenate", ALL, [call([x(2, 3), x(0, 3), x(1, 3)]), *[call([x(2, 1), x(2, 3)], axis=a) for a in (-1, None)]]),
    ("stack", ALL, [call([x(2, 3), x(2, 3)], axis=-1), call([x(), x()]), call([x(0)], 1)]),
    ("hstack vstack", ALL, [call([x(3), x(3)]), call([x(2, 3), x(2, 3)]), call([x(), x()])]),
    ("split", ALL, SPLITS),
    ("array_split", ALL, [*SPLITS, call(x(7), 3), call(x(2), 4)]),
    ("unstack", ALL, [call(x(2, 3)), *along(-2), call(x(3, 0))]),
    ("roll", ALL, [call(x(2, 3), 2), call(x(2, 3), -7, -1), call(x(3, 4), (1, 2), (0, 1)), call(x(0, 2), 1, 0)]),
    ("roll", ALL, [call(x(), 1), call(x(3, 4), 1, (0, 1)), call(x(5), (1, 2), 0), call(x(2, 3), (1, 2))]),
    ("tile", ALL, [call(x(2, 3), 2), call(x(3), (2, 1, 2)), call(x(2, 3), (0, 2)), call(x(), 3), call(x(2), ())]),
    ("repeat", ALL, [call(x(2, 3), 2), call(x(2, 3), 3, -2), call(x(2, 3), [2, 0, 1], 1), call(x(), 2), call(x(3), 0)]),
    ("meshgrid", ALL, [call(x(2), x(3)), call(x(2), x(0), x(2, 2), indexing="ij"), call(x(2), x(3), x()), call(x(3))]),
    ("take", ALL, [call(x(2, 3), INDICES), call(x(2, 3), INDICES, -1), call(x(3, 2), 1, 0), call(x(3), [])]),
    ("take_along_axis", ALL, [call(x(2, 3), INDICES, -1), call(x(3, 1), INDICES, 0), call(x(2, 3), INDICES[0], None)]),
    ("scatter_add", NUMBERS, [call(x(2, 3), INDICES, x(2, 2), -1)]),
    ("nonzero", ALL, [call(x(3, 4, low=0, high=1)), call(x(5)), call(x(0, 2))]),
    ("flatnonzero argwhere", ALL, [*unary(), call(x(2, 3, 4, low=0, high=1))]),
    ("diagonal trace", ALL, [*DIAGONALS, call(x(2, 3, 4), 1, -1, 0)]),
    ("diag", ALL, [*DIAGONALS, call(x(3)), call(x(2), 2), call(x(2), k=-1), call(x(0), 1)]),
    ("tril triu", ALL, [*DIAGONALS, call(x(2, 3, 4), k=1), call(x(3))]),
    ("matmul dot", ALL, [call(x(*a), x(*b)) for a in [(3,), (2, 3), (2, 1, 3)] for b in [(3,), (3, 2), (2, 3, 2)]]),
    ("matmul dot", ALL, [call(x(2, 0), x(0, 3)), call(x(0, 2), x(2, 3))]),
    ("dot outer", ALL, [call(x(), x(2, 3)), call(x(), x()), call(x(2, 2), x(2)), call(x(0), x(0))]),
    ("tensordot", ALL, [call(x(2, 3, 2), x(3, 2, 4)), call(x(2), x(3), 0), call(x(2, 3), x(2, 4), (0, 0))]),
    ("tensordot", ALL, [call(x(2, 3, 4), x(4, 2), axes=([0, -1], [1, 0])), call(x(2, 0), x(0, 3), 1)]),
    ("einsum", ALL, [call(subscripts, *(x(*shape) for shape in shapes)) for subscripts, shapes in EINSUMS.items()]),
    ("zeros_like ones_like", ALL, LIKE),
    ("full_like", ALL, [call(*args, 3, **kwargs) for args, kwargs in LIKE]),
]

# These take no tensor. Each call is made as it stands, and with each dtype.
CREATORS = [
    ("zeros ones", ALL, [call((2, 3)), call(4), call(()), call([0, 2])]),
    ("full", ALL, [call((2, 3), 3), call(2, 2.5), call((), True), call(0, 1)]),
    ("eye", ALL, [call(3), call(2, 4), call(3, k=-1), call(4, 2, 1), call(0)]),
    ("arange", NUMBERS, [call(5), call(2, 9), call(9, 2, -3), call(4, 1), call(3.0)]),
    ("arange", FLOATS, [call(0, 1, 0.3), call(0.5, 3), call(1, -1, -0.25), call(3.5)]),
    ("linspace", NUMBERS, [call(0, 7), call(1, 9, 5), call(8, 0, 4, endpoint=False), call(2, 5, 1), call(0, 1, 0)]),
    ("linspace", ("int32", "float64"), [call(-3, 2, 4)]),
]


def _logsumexp(a, axis=None, keepdims=False):
    return np.log(np.sum(np.exp(a), axis=axis, keepdims=keepdims))


def _flatten(a, start=0, end=-1):
    return a.reshape((*a.shape[:start], math.prod(a.shape[start:][: end + 1 or None]), *a.shape[end:][1:]))


def _scatter_add(a, indices, updates, axis):
    result = a.copy()
    np.add.at(result, (np.arange(len(a))[:, None], indices), updates)
    return result


NUMPY = {
    "erf": lambda a: np.vectorize(math.erf, otypes=[np.result_type(a, np.float16)])(a),
    "flatten": _flatten,
    "log_softmax": lambda a, axis=-1: a - _logsumexp(a, axis, keepdims=True),
    "logsumexp": _logsumexp,
    "reciprocal": lambda a: 1 / a,
    "relu": lambda a: np.maximum(a, 0),
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "scatter_add": _scatter_add,
    "sigmoid": lambda a: 1 / (1 + 1 / np.exp(a)),
    "softmax": lambda a, axis=-1: np.exp(a - _logsumexp(a, axis, keepdims=True)),
}


def torch_spellings(torch):
    def over_axes(function):
        """PyTorch takes no axes for all of them, and one only in some functions, so this merges them into one."""

        def reduce(a, axis=None, keepdims=False, dtype=None, **options):
            axes = np.lib.array_utils.normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
            kept = [size for i, size in enumerate(a.shape) if i not in axes]
            merged = a.movedim(axes, tuple(range(len(axes)))).reshape(math.prod(a.shape[i] for i in axes), *kept)
            result = function(merged if dtype is None else merged.to(getattr(torch, dtype)), 0, **options)
            return result.reshape([1 if i in axes else size for i, size in enumerate(a.shape)]) if keepdims else result

        return reduce

    def by_positions(name):
        """For a function that only moves elements: PyTorch reads them where NumPy would."""

        def move(a, *args, **kwargs):
            args = [arg.numpy() if torch.is_tensor(arg) else arg for arg in args]
            positions = getattr(np, name)(np.arange(1, a.numel() + 1).reshape(a.shape), *args, **kwargs)
            padded = torch.cat([a.new_zeros(1), a.reshape(-1)])
            if isinstance(positions, list | tuple):
                return [padded[torch.tensor(np.array(part))] for part in positions]
            return padded[torch.tensor(np.array(positions))]

        return move

    def on_tensors(function):
        return lambda *args: function(*(torch.tensor(a, dtype=torch.float64) if type(a) is int else a for a in args))

    def dot(a, b):
        return a * b if 0 in (a.ndim, b.ndim) else torch.tensordot(a, b, ([-1], [max(b.ndim - 2, 0)]))

    def tensordot(a, b, axes=2):
        return torch.tensordot(a, b, axes if type(axes) is int else [np.atleast_1d(side).tolist() for side in axes])

    def concatenate(tensors, axis=0):
        return torch.cat([a.reshape(-1) for a in tensors]) if axis is None else torch.cat(tensors, axis)

    def cumsum(a, axis=None, dtype=None):
        a = a.reshape(-1) if axis is None or a.ndim == 0 else a
        return torch.cumsum(a, axis or 0, dtype=dtype and getattr(torch, dtype))

    movers = """reshape transpose squeeze expand_dims broadcast_to flip split array_split unstack roll tile repeat take
        take_along_axis diagonal diag tril triu"""
    spellings = {name: by_positions(name) for name in movers.split()}
    spellings |= {name: over_axes(getattr(torch, name)) for name in ["sum", "prod", "mean", "logsumexp"]}
    spellings |= dict.fromkeys(["max", "amax"], over_axes(torch.amax))
    spellings |= dict.fromkeys(["min", "amin"], over_axes(torch.amin))
    spellings |= {name: on_tensors(getattr(torch, name)) for name in ["maximum", "minimum", "arctan2", "hypot"]}
    spellings |= dict.fromkeys(["remainder", "mod"], on_tensors(torch.remainder))
    return spellings | {
        "concatenate": concatenate,
        "conjugate": torch.conj,
        "cumsum": cumsum,
        "dot": dot,
        "floor_divide": lambda a, b: torch.floor(a / b),
        "imag": lambda a: a.imag if a.is_complex() else a * 0,
        "log_softmax": lambda a, axis=-1: torch.log_softmax(a, axis),
        "logaddexp": on_tensors(torch.logaddexp),
        "meshgrid": lambda *a, indexing="xy": torch.meshgrid(*(line.reshape(-1) for line in a), indexing=indexing),
        "outer": lambda a, b: torch.outer(a.reshape(-1), b.reshape(-1)),
        "power": torch.pow,
        "round": lambda a, decimals=0: a * 0,
        "scatter_add": lambda a, indices, updates, axis: torch.scatter_add(a, axis, indices % a.shape[axis], updates),
        "sign": torch.sgn,
        "softmax": lambda a, axis=-1: torch.softmax(a, axis),
        "std": over_axes(lambda a, axis, ddof=0: torch.std(a, axis, correction=ddof)),
        "tensordot": tensordot,
        "trace": lambda a, *args: torch.diagonal(a, *args).sum(-1),
        "var": over_axes(lambda a, axis, ddof=0: torch.var(a, axis, correction=ddof)),
        "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    }
