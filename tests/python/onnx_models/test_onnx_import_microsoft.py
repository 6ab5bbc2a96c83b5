"""The operators of ONNX Runtime's own domain, against it."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_cases import assert_alike, assert_runs_alike, runtime

import brim

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def codes(*shape):
    return random.integers(256, size=shape, dtype=np.uint8)


def single(op, inputs, outputs="y", given=1, **attributes):
    """The model, whose inputs are the first `given` arrays, and those arrays. None leaves an input out."""
    named = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    first = dict(list(named.items())[:given])
    names = [name if name in named else "" for name in (f"x{i}" for i in range(len(inputs)))]
    results = [name.strip("_") for name in outputs.split()]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain="com.microsoft", **attributes)],
        "g",
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in first.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(x, name) for name, x in named.items() if name not in first],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), list(first.values())


def grouped(fresh, past, lengths, packed=False, **attributes):
    projections = [floats(len(lengths), fresh, size) for size in (64, 32, 32)]
    inputs = [np.concatenate(projections, 2), None, None] if packed else projections
    inputs += [floats(len(lengths), 2, past, 16) for _ in "kv"] + [np.int32(lengths) - 1, np.int32(max(lengths))]
    inputs += [floats(20, 8), floats(20, 8)] if attributes.get("do_rotary") else []
    return single("GroupQueryAttention", inputs, "y k v", 5 if packed else 7, num_heads=4, kv_num_heads=2, **attributes)


X, MASK = floats(2, 5, 8), np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
IDS = random.integers(2, size=(2, 2, 5), dtype=np.int32)
EMBEDDINGS = [*IDS, floats(4, 8), floats(9, 8), floats(2, 8), floats(8), floats(8), MASK]
PROJECTION, TABLES = [X, floats(8, 24), floats(24)], [floats(9, 2), floats(9, 2)]
CASES = [
    single("GatherBlockQuantized", [codes(5, 24), IDS[0], floats(5, 3)], block_size=16),
    single("GatherBlockQuantized", [codes(5, 24), IDS[0], floats(5, 3), codes(5, 2)], block_size=16),
    single("Gelu", [X]),
    single("BiasGelu", [X, floats(8)]),
    single("FastGelu", [X, floats(8)]),
    single("QuickGelu", [X]),
    single("SkipLayerNormalization", [X, floats(2, 5, 8), floats(8), floats(8), floats(8)], "y _ _ sum"),
    single("SkipSimplifiedLayerNormalization", [X, floats(2, 5, 8), floats(8), floats(8)], "y _ _ sum", epsilon=0.1),
    single("EmbedLayerNormalization", EMBEDDINGS, "y lengths sum", 2),
    single("Attention", [*PROJECTION, MASK], num_heads=2),
    single("Attention", [*PROJECTION, np.int32([2, 5]), None, floats(1, 2, 5, 5)], num_heads=2, scale=0.3),
    single("Attention", [*PROJECTION, None, floats(2, 2, 2, 3, 4)], "y present", num_heads=2, unidirectional=1),
    single("Attention", PROJECTION, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    single("MultiHeadAttention", [X, floats(2, 5, 8), floats(2, 5, 4), floats(20), MASK], num_heads=2),
    single("MultiHeadAttention", [X, floats(2, 2, 3, 4), floats(2, 2, 3, 4)], num_heads=2),
    single(
        "MultiHeadAttention",
        [X, X, X, None, None, None, *floats(2, 2, 2, 3, 4)],
        "y k v",
        num_heads=2,
        unidirectional=1,
    ),
    single("RotaryEmbedding", [X, random.integers(9, size=(2, 5)), *TABLES]),
    single("RotaryEmbedding", [floats(1, 2, 5, 6), [3], *TABLES], interleaved=1, rotary_embedding_dim=4, num_heads=2),
    grouped(5, 0, [5, 5], do_rotary=1),
    grouped(1, 6, [7, 3], do_rotary=1, rotary_interleaved=1),
    grouped(3, 4, [7], packed=True, local_window_size=3, scale=0.1),
    single("MatMulNBits", [floats(3, 40), codes(6, 3, 8), floats(6, 3)], K=40, N=6, block_size=16, bits=4),
    single(
        "MatMulNBits", [floats(3, 48), codes(6, 3, 8), floats(18), codes(12), None, floats(6)], K=48, N=6, block_size=16
    ),
    single(
        "MatMulNBits", [floats(3, 64), codes(6, 2, 32), floats(6, 2), codes(6, 2)], K=64, N=6, block_size=32, bits=8
    ),
]


@pytest.mark.parametrize(("model", "inputs"), CASES, ids=[model.graph.node[0].op_type for model, _ in CASES])
def test_floats(model, inputs):
    assert_runs_alike(model, inputs)


def scaled(*shape):
    return [codes(*shape), np.float32(0.02), np.uint8(120)]


RESULT = [np.float32(0.03), np.uint8(100)]
WEIGHT = [random.integers(-60, 60, (5, 8), np.int8), 0.01 * abs(floats(5)), np.zeros(5, np.int8)]
ON_CODES = [
    single("QLinearAdd", [*scaled(4, 9), *scaled(9), *RESULT]),
    single("QLinearMul", [*scaled(4, 9), *scaled(9), *RESULT]),
    single("QLinearSigmoid", [*scaled(4, 9), *RESULT]),
    single("QLinearLeakyRelu", [*scaled(4, 9), *RESULT], alpha=0.2),
    single("QLinearSoftmax", [*scaled(4, 9), np.float32(1 / 256), np.uint8(0)], axis=1, opset=13),
    single("QLinearAveragePool", [*scaled(1, 3, 6, 6), *RESULT], kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    single("QLinearGlobalAveragePool", [*scaled(2, 9, 3, 3), *RESULT], channels_last=0),
    single("QLinearConcat", [*RESULT, *scaled(2, 3), *scaled(2, 4)], axis=1),
    single("QGemm", [*scaled(3, 8), *WEIGHT, np.int32([900, -900, 0, 50, 7]), *RESULT], transB=1),
]


@pytest.mark.parametrize(("model", "inputs"), ON_CODES, ids=[model.graph.node[0].op_type for model, _ in ON_CODES])
def test_codes_differ_only_at_ties(in_mode, model, inputs):
    (expected,), ours = runtime(model)(*inputs), in_mode(brim.onnx.load(model))(*inputs).numpy()
    assert_alike(np.where(abs(np.int64(ours) - expected) == 1, expected, ours), expected)
    assert (ours != expected).mean() < 0.1 and len(np.unique(expected)) > 5


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_a_table_of_four_bit_integers(dtype):
    model, _ = single(
        "GatherBlockQuantized", [codes(5, 32).astype(dtype), IDS[0], floats(5, 2)], given=0, block_size=16
    )
    assert_alike(brim.onnx.load(model)(), runtime(model)())
