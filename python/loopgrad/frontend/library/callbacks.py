"""NumPy's wrappers of the user's functions: `np.vectorize` and `np.frompyfunc`."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.library import native
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, load_deferred
from loopgrad.frontend.tracer.trace import current
from loopgrad.staging import Native


class _NotConstant(Exception):
    """The arguments are constants, but the function captures a run-time value."""


@dataclass(eq=False)
class Vectorized:
    """The function is traced even where NumPy runs the wrapper, so that its globals are guarded."""

    function: Any
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
    """Makes the same wrapper around another function."""
    _shown = "a function"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        error = CompileError(
            "np.frompyfunc, and np.vectorize with a signature, are supported only on constants",
            "use a plain `np.vectorize`, a `for` loop or a comprehension",
        )
        model = self.wrap(id)  # Only its options matter.
        can_loop = isinstance(model, np.vectorize) and not model.signature

        def element(*given: Any, **named: Any) -> Any:
            found = current().call(self.function, given, named)
            if can_loop and not native.are_known(found):
                raise _NotConstant
            return found

        if not can_loop or native.are_known((args, kwargs)):
            with contextlib.suppress(_NotConstant):
                wrapped = self.wrap(native.on_constants(Native(element), error))
                return native.adopt(native.fold(wrapped, args, kwargs, error))
        load_deferred()
        return FUNCTIONS[Vectorized](self.function, model, *args, **kwargs)


def python_function_of(ufunc: np.ufunc) -> Any:
    """The function inside a ufunc of `np.frompyfunc`, or None. No attribute exposes it."""
    if ufunc.types != ["O" * ufunc.nin + "->" + "O" * ufunc.nout]:
        return None
    return next(filter(callable, gc.get_referents(ufunc)), None)
