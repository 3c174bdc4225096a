"""ONNX's graphs."""
