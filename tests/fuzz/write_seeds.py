"""Adds the seeds that other libraries write to the folder given."""

import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from onnx import numpy_helper
from onnx.backend.test import loader

root = Path(sys.argv[1])
for name in ("zip", "pickle", "onnx"):
    (root / name).mkdir(parents=True, exist_ok=True)

np.savez(root / "zip/plain.npz", a=np.eye(2), b=np.ones(3, bool))
np.savez_compressed(root / "zip/deflated.npz", a=np.zeros(500, np.int16))
grid = torch.ones(2, 3)
grid.note = {1}
nested = {"a": [grid, grid.T[1:]], 2: (torch.ones(2, dtype=torch.uint16), None, 0.5, 2**40, b"x", grid.shape)}
for protocol, value in ((2, torch.nn.Linear(2, 2).state_dict(keep_vars=True)), (3, nested), (5, nested)):
    torch.save(value, root / f"zip/{protocol}.pt", pickle_protocol=protocol)
    with zipfile.ZipFile(root / f"zip/{protocol}.pt") as archive:
        (root / f"pickle/{protocol}").write_bytes(archive.read(f"{protocol}/data.pkl"))

with warnings.catch_warnings(action="ignore"):
    for case in loader.load_model_tests(kind="node"):
        # With all inputs but the first as initializers, a trace can read its settings.
        for declared, value in zip(case.model.graph.input[1:], case.data_sets[0][0][1:], strict=False):
            if isinstance(value, np.ndarray | np.generic) and value.size < 50:
                case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        if case.model.ByteSize() < 2000:
            (root / "onnx" / case.name).write_bytes(case.model.SerializeToString())
