"""The operators of traced values: Python's where all operands are Python scalars, else NumPy's."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from loopgrad.frontend.control import union_dispatch
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.tracer import scalars
from loopgrad.frontend.tracer.complex_values import MODULI
from loopgrad.frontend.tracer.dispatch import METHODS, method
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Scalar, Traced, Union, dtype_of, python_type

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def _may_be_python(value: Any) -> bool:
    if isinstance(value, Union):
        return any(variant.weak for variant in value.variants)
    return python_type(value) is not None


def _is_float_arithmetic(name: str, pair: tuple[Any, Any]) -> bool:
    """Whether Python's numbers are converted to floats, whichever types they have."""
    has_float = any(python_type(x) is float and not isinstance(x, Union) for x in pair)
    is_float = name == "truediv" or (has_float and name not in scalars.COMPARISONS)
    return is_float and all(map(python_type, pair))


def _is_pythons_complex(left: Any, right: Any) -> bool:
    """Whether Python's `complex` does the operation. It takes a float64 for a float."""
    if python_type(left) is complex and isinstance(right, Scalar | float) and right is not left:
        return bool(python_type(right)) or dtype_of(right) == np.float64
    return complex in (kinds := (python_type(left), python_type(right))) and all(kinds)


def _on_python_complex(name: str, *operands: Any) -> Any:
    from loopgrad.frontend.library.complex_numbers.python import operate

    return operate(name, *operands)


def _binary(name: str, left: Any, right: Any) -> Any:
    pair = left, right
    if isinstance(right, LibraryRecord):
        return NotImplemented
    if _is_pythons_complex(left, right):
        return _on_python_complex(name, left, right)
    if current() in MODULI:
        from loopgrad.frontend.library.complex_numbers.moduli import without_root

        if (found := without_root(name, left, right)) is not None:
            return found
    if union_dispatch.has_union(pair) and all(map(_may_be_python, pair)):
        if not _is_float_arithmetic(name, pair):
            real = getattr(operator, f"__{name}__")
            return union_dispatch.apply(functools.partial(_binary, name), real, pair)
    if name != "matmul" and all(map(python_type, pair)):
        return scalars.binary(name, left, right)
    sequence = next((x for x in pair if isinstance(x, list | tuple)), None)
    number = right if sequence is left else left
    if (
        sequence is not None
        and isinstance(number, Scalar)
        and (number.weak or (name == "mul" and number.element.is_integer))
    ):
        if name != "mul":
            raise TypeError(f"unsupported operand types: a {type(sequence).__name__} and a number")
        return sequence * int(number)
    if name in ("eq", "ne") and any(x is None or isinstance(x, str) for x in pair):
        if not any(isinstance(x, Array) for x in pair):
            return name == "ne"
    return ufuncs.call(_BINARY[name], left, right)


def _unary(name: str, value: Any) -> Any:
    real = getattr(operator, name)
    if isinstance(value, Union):
        return union_dispatch.apply(functools.partial(_unary, name), real, [value])
    if not isinstance(value, Traced):
        return real(value)
    if python_type(value) is complex:
        return _on_python_complex(name, value)
    return scalars.unary(name, value) if python_type(value) else ufuncs.call(_UNARY[name], value)


def _reflected(name: str, right: Any, left: Any) -> Any:
    return _binary(name, left, right)


for _name in _BINARY:
    METHODS[f"__{_name}__"] = functools.partial(_binary, _name)
    METHODS[f"__r{_name}__"] = functools.partial(_reflected, _name)
for _name in _UNARY:
    METHODS[f"__{_name}__"] = functools.partial(_unary, _name)
METHODS["__divmod__"] = lambda x, y: (x // y, x % y)
METHODS["__rdivmod__"] = lambda y, x: (x // y, x % y)


@method("__inplace__")
def _in_place(name: str, target: Array, other: Any) -> None:
    ufuncs.call(_BINARY[name], target, other, out=target)
