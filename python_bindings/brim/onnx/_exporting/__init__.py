"""Traces a module, rewrites the graph in Brim's own functions until ONNX has every node, and writes that."""
