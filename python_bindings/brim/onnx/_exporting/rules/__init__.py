"""The rules, by family. Importing a file registers its own."""

from brim.onnx._exporting.rules import arithmetic as arithmetic
from brim.onnx._exporting.rules import layers as layers
from brim.onnx._exporting.rules import linalg as linalg
from brim.onnx._exporting.rules import loops as loops
from brim.onnx._exporting.rules import pad as pad
from brim.onnx._exporting.rules import resampling as resampling
from brim.onnx._exporting.rules import slices as slices
