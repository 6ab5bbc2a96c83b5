"""`python -m brim.onnx MODEL.onnx MODEL.brim` is `brim convert`."""

import sys

from brim.__main__ import main

if __name__ == "__main__":
    sys.argv.insert(1, "convert")
    main()
