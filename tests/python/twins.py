"""Compares Brim with PyTorch on the same values."""

import ast
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import torch

import brim


def assert_close(actual, expected, tolerance=1e-10, context=""):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name), context
    np.testing.assert_allclose(actual.numpy(), expected, tolerance, tolerance, err_msg=context)


def assert_same_state(ours, theirs, tolerance=1e-10):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for name, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], value, tolerance, name)


def make_twins(make, dtype="float64"):
    """`make(nn)` in both libraries, with the same weights, none of which is a default such as 0 or 1."""
    ours, theirs = make(brim.nn).to(getattr(brim, dtype)), make(torch.nn).to(getattr(torch, dtype))
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += torch.rand_like(parameter) / 4
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_same_call(ours, theirs, inputs, tolerance=1e-10):
    """Values, and under a random incoming gradient those of the inputs and of any parameters."""
    their_inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    our_inputs = [brim.tensor(x, requires_grad=x.is_floating_point()) for x in inputs]
    expected, actual = theirs(*their_inputs), ours(*our_inputs)
    assert_close(actual, expected, tolerance)
    incoming = torch.randn_like(expected)
    expected.backward(incoming)
    actual.backward(brim.tensor(incoming))
    if isinstance(theirs, torch.nn.Module):
        our_inputs += ours.parameters()
        their_inputs += theirs.parameters()
    for index, (own, wanted) in enumerate(zip(our_inputs, their_inputs, strict=True)):
        if wanted.grad is None:
            assert own.grad is None
        else:
            assert_close(own.grad, wanted.grad, tolerance, f"gradient {index}")


def names_in_everyday_tests():
    """The words of the cases in `everyday/`, and the attributes and parameters of its tests: no comment or variable."""
    folder = Path(__file__).with_name("everyday")
    texts = [case.source for case in runpy.run_path(folder / "everyday_cases.py")["CASES"]]
    for node in (node for path in folder.glob("test_*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Attribute):
            texts.append(node.attr)
        elif isinstance(node, ast.Tuple | ast.List | ast.Dict):
            texts += [x.value for x in ast.iter_child_nodes(node) if isinstance(getattr(x, "value", None), str)]
    return set(re.findall(r"\w+", " ".join(texts)))


def run_script(source, python=sys.executable, **options):
    """Runs it in a new interpreter, which must end well and quietly, and returns what it printed."""
    result = subprocess.run(
        [python, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=120, **options
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()
