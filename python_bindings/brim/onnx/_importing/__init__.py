"""Runs an ONNX graph by calling Brim's functions, so that tapes, traces and files need nothing of their own."""
