"""The tables that say how each library function, method and kind of program is traced.

The modules of `library` and `transforms` fill them on import.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import hints

_Function = TypeVar("_Function", bound=Callable[..., Any])


FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""The traced implementation of each library function."""

METHODS: dict[str, Callable[..., Any]] = {}

PROPERTIES: dict[str, Callable[[Any], Any]] = {}
"""The methods (special ones too) and the properties of traced arrays and scalars."""


def implements(*originals: Any) -> Callable[[_Function], _Function]:
    """Trace calls of these library functions with the decorated one."""

    def register(function: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        return function

    return register


def method(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        METHODS.update(dict.fromkeys(names, function))
        return function

    return register


DEFERRED = {
    "numpy": "loopgrad.frontend.library.numpy.extras",
    "math": "loopgrad.frontend.library.special.builtin",
    "collections": "loopgrad.frontend.library.standard",
    "statistics": "loopgrad.frontend.library.standard.statistics",
    "cmath": "loopgrad.frontend.library.complex_numbers.python",
    "scipy.integrate": "loopgrad.frontend.library.scipy.integrate",
    "scipy.interpolate": "loopgrad.frontend.library.scipy.interpolate",
    "scipy.optimize": "loopgrad.frontend.library.scipy.optimize",
    "scipy.stats": "loopgrad.frontend.library.scipy.stats",
    "numpy.lib.scimath": "loopgrad.frontend.library.numpy.emath",
    "numba": "loopgrad.frontend.library.numba",
    "numpy.fft": "loopgrad.frontend.library.fourier.numpy",
    "numpy.random": "loopgrad.frontend.library.random.numpy",
    "scipy.fft": "loopgrad.frontend.library.fourier.scipy",
    "scipy.fftpack": "loopgrad.frontend.library.fourier.fftpack",
    "numpy.linalg": "loopgrad.frontend.library.linalg.numpy",
    "scipy.linalg": "loopgrad.frontend.library.linalg.scipy",
    "scipy.ndimage": "loopgrad.frontend.library.scipy.ndimage",
    "scipy.signal": "loopgrad.frontend.library.scipy.signal",
    "scipy.sparse": "loopgrad.frontend.library.scipy.sparse",
    "scipy.sparse.csgraph": "loopgrad.frontend.library.scipy.sparse.graphs",
    "scipy.sparse.linalg": "loopgrad.frontend.library.scipy.sparse.solvers",
    "scipy.spatial": "loopgrad.frontend.library.scipy.distance",
    "scipy.special": "loopgrad.frontend.library.scipy.special",
    "CustomJvp": "loopgrad.frontend.transforms.custom_rules",
    "CustomVjp": "loopgrad.frontend.transforms.custom_rules",
    "EnclosingRegion": "loopgrad.frontend.transforms.custom_rules",
    "FixedPoint": "loopgrad.frontend.transforms.solvers",
    "Jacobian": "loopgrad.frontend.transforms.jacobians",
    "LinearSolve": "loopgrad.frontend.transforms.implicit",
    "Mapped": "loopgrad.frontend.transforms.vmap",
    "MlirFunction": "loopgrad.frontend.transforms.imported",
    "PureCallback": "loopgrad.frontend.foreign.callbacks",
    "Reversible": "loopgrad.frontend.transforms.solvers",
    "Root": "loopgrad.frontend.transforms.implicit",
    "Taylor": "loopgrad.frontend.transforms.taylor",
}
"""For a library's module, or a kind of program, our module that adds it to the tables on import."""


def load_deferred(wanted: Any = None) -> bool:
    """Add the functions of the libraries that are imported. Returns whether any are new.

    Call this when a function is missing from the tables, so that other programs do not pay for it.
    If `wanted` is that function, its own library comes first, and this stops once it is there.
    """
    missing = [x for x, ours in DEFERRED.items() if x in sys.modules and ours not in sys.modules]
    if missing and wanted is not None:
        name = re.sub(r"^np\b", "numpy", hints.public_name(wanted))
        missing.sort(key=lambda module: -len(module) * name.startswith(f"{module}."))
    for module in missing:
        importlib.import_module(DEFERRED[module])
        if wanted in FUNCTIONS:
            break
    return bool(missing)


def unsupported(function: Any) -> CompileError:
    name = hints.public_name(function)
    return CompileError(f"{name} is not supported in compiled code", hints.for_call(function, name))


_Tracer = TypeVar("_Tracer", bound=Callable[[Any, Sequence[Any], dict[str, Any]], Any])

TRACERS: dict[type, Callable[[Any, Sequence[Any], dict[str, Any]], Any]] = {}


def tracer_for(kind: type) -> Callable[[Any, Sequence[Any], dict[str, Any]], Any]:
    if kind not in TRACERS:
        importlib.import_module(DEFERRED[kind.__name__])
    return TRACERS[kind]


def traces(kind: type) -> Callable[[_Tracer], _Tracer]:
    """Register a function of the program, the arguments and the keyword arguments."""

    def register(tracer: _Tracer) -> _Tracer:
        TRACERS[kind] = tracer
        return tracer

    return register
