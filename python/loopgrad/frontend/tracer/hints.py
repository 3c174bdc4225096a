"""What to write instead of a call that is refused, or of a line that Python itself would reject."""

from __future__ import annotations

import builtins
import difflib
import re
import sys
import types
from typing import Any

import numpy as np

from loopgrad.errors import CompileError

_CALLBACK = (
    "write it with what docs/numpy.md lists, or call it through `lg.pure_callback`, which needs a "
    "custom rule to be differentiated"
)
_LOOP = "write a `for` loop or a comprehension"
_PLAIN_CLASS = (
    "make the object outside; compiled code can make dataclasses, named tuples, and instances of "
    "your own classes that have no `__new__`, `__del__` or base class from a library"
)
_BY_NAME = {
    "root": "use `fsolve`, or write Newton's method as a loop, in `lg.custom_root`",
    **dict.fromkeys(("lgmres", "minres"), "use `gmres`, `bicgstab`, `cg` or `spsolve`"),
    "frompyfunc": _LOOP,
    **dict.fromkeys(("insort_left", "insort_right"), "use `insert` at the place from `bisect`"),
    "odeint": "use `solve_ivp`, or write the steps as a loop",
    "quad": "use `fixed_quad`, or a sum over samples such as `simpson`",
    "nditer": "loop over `a.flat` or `np.ndindex(a.shape)`",
}
_BY_TEXT = {
    "'frozenset' object has no": "a set cannot change here: use a list, or an array of booleans",
    "cannot be interpreted as an integer": "divide with `//`, or convert it with `int(...)`",
    "as a data type": "a shape is one tuple, as in `np.zeros((2, 3))`, and the type comes after it",
    "ufunc 'bitwise_xor'": "a power is written `**`; `^` is for integers and booleans",
    "ufunc 'bitwise_": "put each comparison in brackets, as in `(x > 0) & (x < 1)`",
    "required argument": "give the arguments that the function's definition names",
    "positional argument": "give the arguments that the function's definition names",
    "keyword argument": "give the arguments that the function's definition names",
}


def public_name(function: Any) -> str:
    """The name by which a program reaches a library's function, such as `scipy.stats.norm.cdf`."""
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    if not (owner is None or isinstance(owner, types.ModuleType)):
        return f"{public_name(owner)}.{name}"
    module = getattr(function, "__module__", None) or getattr(owner, "__name__", None)
    parts = (module or ("scipy.special" if isinstance(function, np.ufunc) else "")).split(".")
    homes = [".".join(parts[:k]) for k in range(1, len(parts) + 1)]
    homes = [home for home in homes if "._" not in home]
    if isinstance(function, np.ufunc):
        homes = ["numpy", *homes]
    for home in homes:
        members = getattr(sys.modules.get(home), "__dict__", {})
        names = [key for key, member in members.items() if member is function]
        if names:
            return _qualified(home, str(name) if name in names else names[0])
    if not hasattr(function, "__name__"):
        return public_name(type(function))
    return _qualified(homes[-1], getattr(function, "__qualname__", str(name)).rpartition(">.")[2])


def _qualified(module: str, name: str) -> str:
    module = re.sub(r"^numpy\b", "np", module).lstrip("_")
    return name if module in ("", "builtins", "main__") else f"{module}.{name}"


def for_call(function: Any, name: str) -> str:
    """For a function that is not supported. `name` is its public name."""
    module, _, last = name.rpartition(".")
    if module.endswith("SuperLU"):
        return "call `splu` or `factorized` inside: it factorizes only when the matrix has changed"
    if module.endswith(("deque", "defaultdict", "Counter")):
        return "make it inside the compiled function, or keep the items in a list or a dict"
    if "random" in module or last == "rvs":
        return "draw with the methods of a NumPy generator, or do this outside compiled code"
    is_library = module.partition(".")[0] in ("np", "scipy", "collections") or hasattr(
        builtins, name
    )
    if isinstance(function, type) and not is_library:
        return _PLAIN_CLASS
    return _BY_NAME.get(last, _CALLBACK)


def for_error(error: Exception) -> str:
    if isinstance(error, AttributeError) and error.name and not hasattr(np.ndarray, error.name):
        known = dir(np.ndarray if hasattr(error.obj, "extents") else error.obj)
        if close := difflib.get_close_matches(error.name, known, 1, 0.75):
            return f"did you mean `{close[0]}`?"
    return next(
        (hint for text, hint in _BY_TEXT.items() if text in str(error)),
        "run the function uncompiled: if that works, write this line with what docs/language.md "
        "and docs/numpy.md list",
    )


def explain(error: Exception) -> CompileError:
    """An exception that tracing met, as a refusal."""
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, TypeError | ValueError | AttributeError | ImportError):
        refusal = CompileError(message, for_error(error))
    else:
        refusal = CompileError(
            f"internal error in loopgrad ({message})",
            "write this line another way, and please report the program",
        )
    refusal.__cause__ = error
    return refusal


_FOR_OBJECTS = (
    "make all such objects before the loop or branch, or start from a copy of the existing one"
)


_FOR_SPARSE = (
    "give it one format and the same entries on every path; to assemble it, collect triplets in "
    "lists or arrays and build it once, or fill a `lil_array`"
)


def for_loop(first: str, second: str) -> str:
    """For a variable that a loop changes from one thing to another."""
    if "an existing" in first + second:
        return _FOR_OBJECTS
    if "a sparse" in first + second:
        return _FOR_SPARSE
    return (
        "keep its shape and kind the same in every iteration: allocate the full array before the "
        "loop and assign to slices of it, or append to a list and stack that afterwards"
    )


def for_paths(first: str, second: str) -> str:
    """For a variable that is one of two things, as `abstract_values.show` describes them."""
    if "an existing" in first + second or ("a new " in first and "a new " in second):
        return _FOR_OBJECTS
    if "a sparse" in first + second:
        return _FOR_SPARSE
    if "with keys" in first and "with keys" in second:
        return "give it the same keys, in the same order, on every path"
    hint = "give it the same shape and kind on every path, also when a loop does not run"
    if all(kind in first + second for kind in ("a scalar", "an array")):
        return f"{hint}: start a total, or `sum`, from `np.zeros(shape)` rather than from 0"
    return hint
