"""The converters, by family. Importing a file registers its own."""

from brim.onnx._importing.operators import activations as activations
from brim.onnx._importing.operators import convolutions as convolutions
from brim.onnx._importing.operators import creation as creation
from brim.onnx._importing.operators import elementwise as elementwise
from brim.onnx._importing.operators import fourier as fourier
from brim.onnx._importing.operators import grid_sample as grid_sample
from brim.onnx._importing.operators import indexing as indexing
from brim.onnx._importing.operators import layers as layers
from brim.onnx._importing.operators import norms as norms
from brim.onnx._importing.operators import pools as pools
from brim.onnx._importing.operators import recurrent as recurrent
from brim.onnx._importing.operators import reductions as reductions
from brim.onnx._importing.operators import resizing as resizing
from brim.onnx._importing.operators import shapes as shapes
