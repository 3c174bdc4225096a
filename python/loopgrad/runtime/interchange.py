"""What can be assumed of another library's array."""

from __future__ import annotations


def follows_numpy(array: object) -> bool:
    """Whether it implements NumPy's interface, as CuPy's and JAX's do and PyTorch's does not."""
    return hasattr(type(array), "__array_function__") or hasattr(type(array), "__array_namespace__")
