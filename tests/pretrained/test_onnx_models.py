"""Well-known ONNX models against ONNX Runtime."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import brim

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import onnx_networks

MODELS = [
    *(pytest.param(name, True, id=name) for name in onnx_networks.NAMES),
    *(pytest.param(name, False, id=f"{name}-torchscript") for name in onnx_networks.VISION),
]


@pytest.mark.filterwarnings("ignore")  # the exporters' own
@pytest.mark.parametrize(("name", "dynamo"), MODELS)
def test_at_two_batch_sizes(name, dynamo, tmp_path):
    path = onnx_networks.model_file(name, dynamo=dynamo)
    reference, net = onnxruntime.InferenceSession(path), brim.onnx.load(path)
    examples = onnx_networks.inputs(name, 2, 16).values()
    net.export(tmp_path / "net.brim", *examples)
    brim.onnx.export(net, tmp_path / "again.onnx", *examples)
    loaded, again = brim.load(tmp_path / "net.brim"), onnxruntime.InferenceSession(tmp_path / "again.onnx")
    for batch, length in ((1, 9), (3, 40)):
        inputs = onnx_networks.inputs(name, batch, length)
        (expected,) = reference.run(None, inputs)
        # Otherwise a model that ignored its input would pass.
        assert batch == 1 or np.abs(expected[0] - expected[1]).max() > 0.01 * np.ptp(expected)
        with brim.no_grad():
            results = [net(*inputs.values()), loaded(*inputs.values()), *again.run(None, inputs)]
        for result in results:
            np.testing.assert_allclose(result, expected, 0, 1e-4 * np.ptp(expected))
