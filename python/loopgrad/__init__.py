"""Compile and differentiate plain NumPy functions, loops and branches included."""

from loopgrad import nn
from loopgrad._version import __version__ as __version__
from loopgrad.api.callbacks import pure_callback
from loopgrad.api.checking import check_grad
from loopgrad.api.clipping import clip_gradient
from loopgrad.api.core import (
    checkpoint,
    from_mlir,
    grad,
    jit,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from loopgrad.api.custom_rules import custom_jvp, custom_vjp
from loopgrad.api.devices import to_device
from loopgrad.api.interop import to_jax, to_torch
from loopgrad.api.models import from_onnx, replace_operator
from loopgrad.api.solvers import custom_linear_solve, custom_root, fixed_point, reversible
from loopgrad.api.taylor import taylor
from loopgrad.api.tuning import kernels, list_choices, pin, tune, unpin
from loopgrad.api.vmap import hessian, jacobian, vmap
from loopgrad.driver.compiled import Compiled, Lowered
from loopgrad.errors import (
    BudgetError,
    CompileError,
    ConvergenceError,
    DriftError,
    Error,
    FallbackWarning,
    NonFiniteError,
    SimulatorError,
)
from loopgrad.importers.routing import Routes, routes
from loopgrad.runtime import DeviceArray
from loopgrad.runtime.profile import Profile
from loopgrad.staging.callbacks import ShapeDtypeStruct
from loopgrad.tuning.results import Choice, Kernel, Tuning

__all__ = [
    "BudgetError",
    "Choice",
    "CompileError",
    "Compiled",
    "ConvergenceError",
    "DeviceArray",
    "DriftError",
    "Error",
    "FallbackWarning",
    "Kernel",
    "Lowered",
    "NonFiniteError",
    "Profile",
    "Routes",
    "ShapeDtypeStruct",
    "SimulatorError",
    "Tuning",
    "check_grad",
    "checkpoint",
    "clip_gradient",
    "custom_jvp",
    "custom_linear_solve",
    "custom_root",
    "custom_vjp",
    "fixed_point",
    "from_mlir",
    "from_onnx",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "kernels",
    "list_choices",
    "nn",
    "pin",
    "pure_callback",
    "replace_operator",
    "reversible",
    "routes",
    "stop_gradient",
    "taylor",
    "to_device",
    "to_jax",
    "to_torch",
    "tune",
    "unpin",
    "value_and_grad",
    "vjp",
    "vmap",
]
