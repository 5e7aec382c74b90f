"""Exporting a model to ONNX. This needs the `onnx` extra."""
