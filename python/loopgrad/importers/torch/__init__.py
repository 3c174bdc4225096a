"""PyTorch's graphs of ATen operators."""
