"""The uses of `abs(z)` that need no square root: `abs(z) ** 2`, and tests such as `abs(z) > 2`."""

from __future__ import annotations

from typing import Any

from loopgrad.frontend.tracer.complex_values import MODULI
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Scalar, Traced, Union, new_array
from loopgrad.ops import elementwise
from loopgrad.ops.terms import Term

_LARGEST_RADIUS = 2**11
"""Up to here a whole number has an exact square in float32. A smaller limit than 1 is usually a
tolerance, and `autodiff.convergence` must see that test as it was written."""


def _squared(size: Any) -> Any:
    """The sum of the squares of the parts, if `size` is an absolute value. Otherwise None."""
    if not isinstance(size, Traced) or isinstance(size, Union) or size.element.is_complex:
        return None
    b = current().b
    if getattr(size, "steps", ()) or (parts := MODULI[current()].get(size.read())) is None:
        return None

    def squares(*values: Any) -> Any:
        x, y = (Term(b, value) for value in values)
        return (x * x + y * y).value

    value = elementwise.apply(b, squares, *parts)
    if isinstance(size, Scalar):
        return Scalar(value, size.element, size.weak, size.origins)
    made = new_array(value, size.element)
    made.storage.row_major = isinstance(size, Array) and size.row_major
    return made if made.ndim else made[()]  # type: ignore[index]


def without_root(name: str, left: Any, right: Any) -> Any:
    """An operator's result, by its name in the `operator` module. None if it needs the root."""
    if type(right) not in (int, float):
        return None
    if name == "pow" and right == 2:
        return _squared(left)
    if name in ("lt", "le", "gt", "ge") and right in range(1, _LARGEST_RADIUS):
        squared = _squared(left)
        return None if squared is None else getattr(squared, f"__{name}__")(right * right)
    return None
