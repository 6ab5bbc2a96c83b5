"""ONNX's own backend cases. Each one passes, eagerly and hybridized, or is accounted for."""

import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner
from onnx_cases import model_of, normal

import brim
from brim.onnx import UnsupportedError, backend

# What may be refused. Scan is that of opset 8.
LACKING = """DeformConv DequantizePacked ImageDecoder Optional RegexFullMatch Scan SequenceMap StringConcat
    StringNormalizer StringSplit TfIdfVectorizer""".split()
OTHER_LACKS = r"ai\.onnx\..*|(in|out)puts of \w+ type|the type (STRING|FLOAT[468]E\w+|U?INT[24])"
REFUSED_AT_A_CALL = (
    r"test_training_dropout(_default)?(_mask)?|test_bernoulli_seed.*"
    r"|test_averagepool_3d_dil.*_pad_is_1_ceil_mode_is_True"
)
# These expect the draws of NumPy's generator. test_onnx_import_control.py checks their distribution.
RANDOM = r"test_bernoulli(_double)?(_expanded)?"

# These differ by more than their tolerance where terms cancel. They are held to a unit in the last place of the largest
# result, and do not count as passed.
ROUNDED = (
    r"test_logsoftmax_small_log_probability_.*_expanded.*",  # written out as log(1 + 3e-8)
    r"test_dft_inverse(_opset19)?",  # they expect another FFT's rounding errors in place of 0
    r"test_attention_4d_causal_fp16_expanded",  # and here another order of float16 sums
)

# These are right eagerly, and refused by a graph, which cannot read the data of an input. They do not count as passed.
EAGER_ONLY = [
    (r"test_training_dropout_zero_ratio(_mask)?", "lacks a seed for one node"),  # which only a ratio of 0 does not need
    ("test_loop11", "the shape of a result depends on data within the body"),  # a slice from the step's number on
]

ACCOUNTS = {"1.24": {"passed": 1932, "rounded": 30, "eager only": 3, "random": 4, "refused": 282}}


def stored(case):
    def arrays(folder, kind):
        return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{kind}_*.pb"))]

    case.model = onnx.load(Path(case.model_dir, "model.onnx"))
    folders = Path(case.model_dir).glob("test_data_set_*")
    case.data_sets = ((arrays(folder, "input"), arrays(folder, "output")) for folder in folders)
    return case


@pytest.fixture(scope="module")
def outcomes():
    """For each verdict, the names of its cases with a remark."""
    with warnings.catch_warnings(action="ignore"):
        cases = list(loader.load_model_tests(kind="node"))
    # Only older releases have those from PyTorch.
    for folder in [Path(loader.DATA_DIR, "simple"), *Path(loader.DATA_DIR).glob("pytorch-*")]:
        cases += loader.load_model_tests(kind=folder.name)
    found = defaultdict(dict)
    for case in cases:
        case = case if case.model else stored(case)
        try:
            verdict, remark = judge(case)
        except UnsupportedError as error:
            verdict, remark = "refused", str(error)
        except (AssertionError, ValueError, TypeError) as error:
            verdict, remark = "wrong", str(error)
        found[verdict][case.name] = remark
    print({verdict: len(names) for verdict, names in found.items()})
    return found


def judge(case):
    prepared = backend.prepare(case.model)
    verdict, remark = "passed", ""
    for inputs, outputs in case.data_sets:
        expected = [numpy_helper.to_array(y) if isinstance(y, onnx.TensorProto) else np.asarray(y) for y in outputs]
        if re.fullmatch(RANDOM, case.name):
            (drawn,) = prepared.run(inputs)
            assert (drawn.shape, drawn.dtype) == (expected[0].shape, expected[0].dtype) and set(drawn) <= {0, 1}
            return "random", ""
        atol = case.atol
        if re.fullmatch("|".join(ROUNDED), case.name):
            verdict, atol = "rounded", np.finfo(expected[0].dtype).eps * np.abs(expected[0]).max()
        prepared.module.hybridize(False)
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, atol)
        prepared.module.hybridize()
        try:
            results = prepared.run(inputs)
        except ValueError as error:
            verdict, remark = "eager only", str(error)
        else:
            Runner.assert_similar_outputs(expected, results, case.rtol, atol)
    return verdict, remark


def test_no_case_gives_a_wrong_value_or_an_unclear_error(outcomes):
    assert outcomes["wrong"] == {}


def test_the_account_is_exact(outcomes):
    release = ".".join(onnx.__version__.split(".")[:2])
    if release not in ACCOUNTS:
        pytest.skip(f"the cases of onnx {release} have not been counted")
    assert {verdict: len(names) for verdict, names in outcomes.items() if names} == ACCOUNTS[release]


def test_a_graph_refuses_only_what_is_listed(outcomes):
    everything = {name for verdict in ("passed", "rounded", "eager only") for name in outcomes[verdict]}
    expected = {name: reason for name in everything for names, reason in EAGER_ONLY if re.fullmatch(names, name)}
    assert outcomes["eager only"].keys() == expected.keys()
    for name, message in outcomes["eager only"].items():
        assert expected[name] in message, f"{name}: {message}"


def test_all_of_pad_passes(outcomes):
    pads = {name for names in outcomes.values() for name in names if re.search(r"_pad(_|$)|Pad\dd", name)}
    pads -= {name for name in pads if re.search("pool|conv|attention", name)}
    assert (
        {"test_constant_pad", "test_edge_pad", "test_reflect_pad", "test_wrap_pad"} < pads <= outcomes["passed"].keys()
    )


def test_the_rest_are_refused_for_what_brim_is_known_to_lack(outcomes):
    for name, message in outcomes["refused"].items():
        if not re.fullmatch(REFUSED_AT_A_CALL, name):
            for lack in message.removeprefix("the model needs what Brim lacks: ").split(", "):
                assert lack in LACKING or re.fullmatch(OTHER_LACKS, lack), f"{name}: {message}"


def test_the_other_entry_points():
    x = normal(2, 3)
    model = model_of("g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }")
    for inputs in (x, [x], {"x": x}):
        np.testing.assert_array_equal(backend.run_model(model, inputs)["y"], -x)
    np.testing.assert_array_equal(backend.run_node(helper.make_node("Add", ["x", "x"], ["y"]), [x, x])[0], x + x)
    old = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(old, [x], opset_version=11)[0].shape == (1, 2, 3)
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model_of("g (float[2, 2] x) => (float y) { y = com.example.Magic(x) }"))
    assert backend.supports_device("CPU") and backend.supports_device("CUDA") == brim.cuda.is_available()
    with pytest.raises(ValueError, match="'TPU' is not available"):
        backend.prepare(model, "TPU")
