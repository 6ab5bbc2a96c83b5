"""What the tests of ONNX share: small models written as text, and ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper
from pad_cases import Wrapped

import brim

onnxruntime.set_default_logger_severity(4)


def model_of(text, opset=20, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in initializers.items())
    return model


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def runtime(model):
    """The model in ONNX Runtime, as a function from arrays to a list of arrays."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    names = [declared.name for declared in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def exported(net_or_function, *examples, **names):
    net = net_or_function if isinstance(net_or_function, brim.nn.Module) else Wrapped(net_or_function)
    with tempfile.TemporaryDirectory() as folder:
        brim.onnx.export(net, Path(folder, "model.onnx"), *examples, **names)
        model = onnx.load(Path(folder, "model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    return model


def assert_runs_alike(model, *cases, tolerance=1e-5):
    """Eagerly, hybridized, and from the file of the first case, against ONNX Runtime."""
    net, reference = brim.onnx.load(model).requires_grad_(False), runtime(model)
    with tempfile.TemporaryDirectory() as folder:
        net.export(Path(folder, "net.brim"), *map(brim.tensor, cases[0]))
        ways = {"eager": net, "hybridized": brim.hybridize(net), "file": brim.load(Path(folder, "net.brim"))}
    for case in cases:
        for name, way in ways.items():
            assert_alike(way(*map(brim.tensor, case)), reference(*case), tolerance, name)


def declared_shapes(declarations):
    """None for a free size."""
    shapes = [declared.type.tensor_type.shape.dim for declared in declarations]
    return [tuple(None if size.dim_param else size.dim_value for size in shape) for shape in shapes]


def assert_alike(actual, expected, tolerance=1e-5, context=""):
    """Floats may differ by that share of their own size plus the largest finite one."""
    for own, wanted in zip(map(np.asarray, as_list(actual)), map(np.asarray, as_list(expected)), strict=True):
        assert (own.shape, own.dtype) == (wanted.shape, wanted.dtype), context
        if own.dtype.kind in "biu":
            np.testing.assert_array_equal(own, wanted, err_msg=str(context))
        else:
            own, wanted = own.astype(np.float64), wanted.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(own, wanted, tolerance, tolerance * largest, err_msg=str(context))
