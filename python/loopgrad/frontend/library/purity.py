"""Which library functions may run while compiling, because their arguments decide their result."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from loopgrad.frontend.tracer.hints import public_name

_BUILTINS = {complex, bin, hex, ord, chr, repr, format, issubclass}
_PURE = (
    *("np.", "math.", "cmath."),
    *(
        f"scipy.{name}."
        for name in "cluster constants differentiate fft fftpack integrate interpolate linalg "
        "ndimage optimize signal sparse spatial special stats".split()
    ),
)
"""How the public names of pure functions start."""
_IMPURE = (
    *("np.random.", "np.ctypeslib.", "np.testing.", "np.f2py.", "np.lib.format.", "np.lib.npyio."),
    *("np.load", "np.save", "np.genfrom", "np.fromfile", "np.fromregex", "np.frombuffer"),
    *("np.from_dlpack", "np.frompyfunc", "np.set_", "np.seterr", "np.setbufsize", "np.get"),
    *("np.memmap", "np.ndarray", "np.info", "np.show", "np.test", "np.matlib.rand", "np.datetime"),
    *(
        "np.shares_memory",
        "np.may_share_memory",
        "np.nditer",
        "np.lib.stride_tricks.as_strided",
        "np.polynomial.set_",
    ),
    *("scipy.special.seterr", "scipy.special.geterr", "scipy.special.errstate", "scipy.stats.qmc."),
    *("scipy.fft.set_", "scipy.fft.get_", "scipy.fft.skip_", "scipy.fft.register_"),
    *("scipy.sparse.load_", "scipy.sparse.save_", "scipy.optimize.show_", "scipy.stats.sampling."),
    # These draw from NumPy's global generator, although no parameter says so.
    *("scipy.stats.fit", "scipy.stats.multivariate_normal.cdf", "scipy.stats.multivariate_t.cdf"),
    *("scipy.stats.multivariate_normal.logcdf", "scipy.sparse.linalg.onenormest"),
)
"""The exceptions: they read or change the world, or depend on where an array is stored."""
_CHANGING_METHODS = (
    "set",
    "add_",
    "extend",
    "insert",
    "sort",
    "eliminate_",
    "resize",
    "dump",
    "tofile",
)
_SEEDS = {"rng", "random_state", "seed"}


def _draws_numbers(function: Any) -> bool:
    try:
        return not _SEEDS.isdisjoint(inspect.signature(function).parameters)
    except ValueError:  # It is written in C.
        return False


def is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if owner is not None and not inspect.ismodule(owner):
        if function.__name__.startswith((*_CHANGING_METHODS, "rvs")):
            return False
        if isinstance(owner, int | float | complex | np.generic):
            return True
    if any(function is each for each in _BUILTINS):
        return True
    name = public_name(function)
    return name.startswith(_PURE) and not name.startswith(_IMPURE) and not _draws_numbers(function)
