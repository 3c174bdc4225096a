"""Compile and differentiate plain NumPy functions, loops and branches included."""

from loopgrad import nn
from loopgrad._api.checking import check_grad
from loopgrad._api.clipping import clip_gradient
from loopgrad._api.core import (
    checkpoint,
    from_mlir,
    grad,
    jit,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from loopgrad._api.custom_rules import custom_jvp, custom_vjp
from loopgrad._api.mapping import hessian, jacobian, vmap
from loopgrad._api.solvers import fixed_point, reversible
from loopgrad._api.taylor import taylor
from loopgrad._compiled import Compiled, Lowered
from loopgrad.errors import (
    BudgetError,
    CompileError,
    ConvergenceError,
    DriftError,
    Error,
    NonFiniteError,
)
from loopgrad.runtime.profile import Profile

__version__ = "0.1.0"
__all__ = [
    "BudgetError",
    "CompileError",
    "Compiled",
    "ConvergenceError",
    "DriftError",
    "Error",
    "Lowered",
    "NonFiniteError",
    "Profile",
    "check_grad",
    "checkpoint",
    "clip_gradient",
    "custom_jvp",
    "custom_vjp",
    "fixed_point",
    "from_mlir",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "nn",
    "reversible",
    "stop_gradient",
    "taylor",
    "value_and_grad",
    "vjp",
    "vmap",
]
