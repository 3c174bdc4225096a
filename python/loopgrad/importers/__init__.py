"""Models of PyTorch and ONNX, as graphs whose operators are compiled, replaced or handed back."""
