"""examples/generate.cpp: a whole generation loop in one file."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import brim

PROGRAMS = Path(brim._core.__file__).parents[2] / "bin"


@pytest.mark.skipif(not (PROGRAMS / "generate").exists(), reason="the examples were not built")
def test_the_file_writes_words_backwards(tmp_path):
    subprocess.run([PROGRAMS / "generate", tmp_path], check=True, capture_output=True)
    command = [PROGRAMS / "brim", "run", "generate.brim", "prompt.npy", "-o", "answer.npy"]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert np.load(tmp_path / "answer.npy").tolist() == [5, 1, 4, 1, 3]

    model, random = brim.load(tmp_path / "generate.brim"), np.random.default_rng(0)
    words = [random.integers(10, size=2 + i % 5).tolist() for i in range(100)]
    assert sum(model(brim.tensor([*word, 10])).tolist() == word[::-1] for word in words) >= 97
