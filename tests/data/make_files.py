"""Writes the files in this folder that NumPy and safetensors make, for Brim's readers to be tested on."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

folder = Path(__file__).parent
grid = np.arange(6).reshape(2, 3)

np.save(folder / "float32.npy", grid.astype("<f4"))
np.save(folder / "fortran.npy", np.asfortranarray(grid.astype("<i2")))
np.save(folder / "big_endian.npy", (grid * (1 + 2j)).astype(">c8"))
np.save(folder / "scalar.npy", np.uint64(2**64 - 1))
np.save(folder / "strings.npy", np.array(["a"]))
with (folder / "version_2.npy").open("wb") as file:
    np.lib.format.write_array(file, grid > 2, version=(2, 0))

tensors = {"half": grid.astype("f2"), "count": np.array(-7), "empty": np.zeros((0, 3), "f4"), "mask": grid > 2}
save_file(tensors, folder / "mixed.safetensors", metadata={"note": "made by safetensors"})
