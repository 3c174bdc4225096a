"""Compile and differentiate plain NumPy functions, loops and branches included."""

from loopgrad import nn
from loopgrad._api.core import from_mlir, grad, jit, jvp, stop_gradient, value_and_grad, vjp
from loopgrad._compiled import Compiled, Lowered
from loopgrad.errors import CompileError, Error

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "Compiled",
    "Error",
    "Lowered",
    "from_mlir",
    "grad",
    "jit",
    "jvp",
    "nn",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
