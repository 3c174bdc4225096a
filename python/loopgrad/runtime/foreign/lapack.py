"""Finding the routines of LAPACK and BLAS that SciPy exports for Cython."""

from __future__ import annotations

import ctypes
import enum
import itertools
from collections.abc import Sequence
from typing import Any

from loopgrad.errors import Error
from loopgrad.runtime.foreign import Native

RESOLVER = f"{__name__}:routine"


class Passing(enum.IntEnum):
    """How an argument is passed. Artifacts store these numbers, and lib/Foreign/Lapack.cpp too."""

    CONSTANT = 0
    """A letter or an integer."""
    INTEGER = 1
    ARRAY = 2
    """These two are one of the call's inputs."""
    OUT = 3
    RESULT = 4
    WORKSPACE = 5
    """An array of the type that NumPy writes with this letter."""
    LENGTH = 6
    """That of the workspace before it."""


def _address(capsule: Any) -> int:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


def _thread_controls(module: str) -> list[int]:
    """OpenBLAS's functions to get and to set its number of threads, or zeros for another BLAS."""
    library = ctypes.CDLL(module)
    for prefix in ("scipy_openblas", "openblas"):
        found = [getattr(library, f"{prefix}_{verb}_num_threads", None) for verb in ("get", "set")]
        if all(found):
            return [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in found if each]
    return [0, 0]


def routine(
    name: str, plan: Sequence[tuple[int, int]], inputs: Sequence[int], outs: Sequence[int]
) -> Native:
    """`plan` has a `Passing` and a number for each argument. The others are the operands' ranks."""
    try:
        from scipy.linalg import cython_blas, cython_lapack
    except ImportError:
        raise Error(f"this code calls LAPACK's {name}, which needs SciPy: install it") from None
    capsule = cython_lapack.__pyx_capi__.get(name) or cython_blas.__pyx_capi__[name]
    slots = list(itertools.accumulate((1 + rank for rank in (*inputs, *outs)), initial=0))
    first = {
        Passing.INTEGER: 0,
        Passing.ARRAY: 0,
        Passing.OUT: len(inputs),
        Passing.RESULT: len(inputs) + len(outs),
    }
    words = [_address(capsule), *_thread_controls(cython_lapack.__file__), len(plan)]
    for kind, number in plan:
        words += [kind, slots[first[Passing(kind)] + number] if kind in first else number]
    return Native("lapack", words)
