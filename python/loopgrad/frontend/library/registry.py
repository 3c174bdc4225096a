"""Registering traced implementations of NumPy's functions, and refusing unsupported arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.tracer.complex_values import (
    Complex,
    flagged,
    is_complex,
    parts_of,
    real_flag,
    split,
)
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, METHODS
from loopgrad.frontend.tracer.hints import public_name
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, asarray, dtype_of
from loopgrad.ops import elementwise
from loopgrad.support import trees

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLAIN = (int, float, complex, str, range, type, type(None), np.generic, np.dtype, np.ndarray)

_COMPLEX_TYPES = {
    complex,
    np.complex64,
    np.complex128,
    *"complex complex64 complex128 c8 c16 D".split(),
}

UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and the like. Each takes the ufunc first."""


def mentions_complex(leaf: Any) -> bool:
    """Whether an argument is a complex value, a list that holds some, or a complex type."""
    if isinstance(leaf, GrownList):
        return leaf.holds_complex
    if isinstance(leaf, type | str):
        return leaf in _COMPLEX_TYPES
    return leaf.kind == "c" if isinstance(leaf, np.dtype) else is_complex(leaf)


def common_flag(leaves: Iterable[Any]) -> ir.Value | None:
    """The `real_flag` of a result that is real whenever all these arguments are."""
    flags = []
    for leaf in filter(mentions_complex, leaves):
        if (flag := leaf.real_flag if isinstance(leaf, GrownList) else real_flag(leaf)) is None:
            return None
        flags.append(flag)
    return functools.reduce(current().b.both, flags) if flags else None


def _with_flag(result: Any, leaves: list[Any]) -> Any:
    """Give the complex values in a result the `real_flag` that the arguments decide."""
    found = [x for x in trees.leaves(result) if isinstance(x, Complex)]
    flag = common_flag(leaves) if found else None
    if all(x.real_flag is flag for x in found):
        return result
    return current().register(trees.map_leaves(lambda x: flagged(x, flag), result))


def real_only(name: Any) -> CompileError:
    """`name` is a string, or a library's function."""
    return CompileError(
        f"{name if isinstance(name, str) else public_name(name)} is not supported on complex "
        "numbers in compiled code",
        "write it in terms of `.real` and `.imag`; docs/complex.md lists what is supported",
    )


def _lifted(name: Any, function: Callable[..., Any], keys: Iterable[Any]) -> Callable[..., Any]:
    """The version of a real function for complex arguments."""
    from loopgrad.frontend.library.complex_numbers.lifting import RULES

    for key in keys:
        if key in RULES:
            return RULES[key](function)
    raise real_only(name)


def provides(
    *originals: Any,
    method: str | None = None,
    ufunc_method: str | None = None,
    out: bool = False,
    fold: bool = True,
    c_order: bool = False,
    takes_complex: bool = False,
    keeps_real: bool = True,
) -> Callable[[_Function], _Function]:
    """Trace these functions, and a method of arrays or of ufuncs, with the decorated one.

    Its parameters are those of NumPy's that it supports, in NumPy's order and with NumPy's names. A
    call with any other is refused. With `out`, the keyword of that name is handled here.

    With `fold`, a call on Python values alone goes to NumPy, so that `np.prod(x.shape)` is a
    constant. Turn it off where the result can be much larger than the arguments.

    Unless `c_order` is set, a new result is known to be in C order only if the arguments are.

    A call with a complex argument or type is refused, unless the function `takes_complex` itself,
    or has a rule in `library.complex_numbers`. Turn `keeps_real` off if such a function can give
    complex results for real arguments.
    """

    def register(function: _Function) -> _Function:
        def call(name: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(kwargs.get("dtype"), str):  # As a leaf, "F" could be an order.
                kwargs["dtype"] = np.dtype(kwargs["dtype"])
            leaves = trees.leaves((args, kwargs))
            if fold and original and all(isinstance(leaf, _PLAIN) for leaf in leaves):
                return original(*args, **kwargs)
            target = kwargs.pop("out", None) if out else None
            start = current().tick()
            chosen: Callable[..., Any] = function
            has_complex = any(map(mentions_complex, leaves))
            if has_complex and not takes_complex:
                chosen = _lifted(name, function, (*originals, method, f"ufunc.{ufunc_method}"))
            result = call_checked(name, chosen, *args, **kwargs)
            if has_complex and keeps_real:
                result = _with_flag(result, leaves)
            if not (c_order or all(x.row_major for x in leaves if isinstance(x, Array))):
                for made in (part for x in trees.leaves(result) for part in parts_of(x)):
                    if isinstance(made, Array) and made.storage.birth > start:
                        made.storage.row_major = False
            return result if target is None else _write_out(result, target)

        for original in originals:
            FUNCTIONS[original] = functools.partial(call, original, original)
        if method:
            METHODS[method] = functools.partial(call, f".{method}()", None)
        if ufunc_method:
            UFUNC_METHODS[ufunc_method] = functools.partial(call, f"ufunc.{ufunc_method}", None)
        return function

    return register


def call_checked(name: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and explain under `name` if it does not take these arguments.

    `name` is a string, or the library's function that `function` stands for.
    """
    try:
        return function(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            unknown = [key for key in kwargs if key not in signature.parameters]
            problem = f"the argument `{unknown[0]}` is not supported" if unknown else error
            known = ", ".join(each for each in signature.parameters if each != "ufunc")
            shown = name if isinstance(name, str) else public_name(name)
            raise CompileError(f"{shown}: {problem}", f"pass only {known}") from None
        raise


def _write_out(result: Any, target: Any) -> Any:
    b, dtype = current().b, dtype_of(result)
    if not (isinstance(target, Array) and target.dtype == dtype and target.ndim == np.ndim(result)):
        raise CompileError(
            f"`out` must be an array with the result's shape and type ({dtype})",
            "assign the result instead, as in `out[...] = result`",
        )
    for pair in zip(target.extents, asarray(result).extents, strict=True):
        elementwise.agree(b, pair, "`out` does not have the result's shape")
    values = [*map(to_ir, split(result) if is_complex(result) else [result])]
    for part, value in zip(parts_of(target), values, strict=True):
        part.write(elementwise.broadcast_to(b, value, target.extents))
    return target
