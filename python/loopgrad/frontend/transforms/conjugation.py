"""Converting between the derivatives of complex values and those of their parts.

The derivative ops see only real values, and pair a cotangent `c` with a tangent `t` as
`Re(conj(c) * t)`. The program's own cotangents pair as `Re(c * t)`, as JAX's do. So each cotangent
is conjugated on its way into or out of an op. Tangents need no conversion.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractContainer,
    AbstractOptional,
    AbstractScalar,
    AbstractTensorList,
    AbstractValue,
)
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.trace import current
from loopgrad.ops import elementwise, scalar
from loopgrad.support import trees


def _kinds(aval: AbstractValue) -> Iterator[str]:
    """For each float that a value flattens to: "float", or "real" or "imag" for a part."""
    match aval:
        case AbstractScalar(element) | AbstractArray(element) if element.is_differentiable:
            yield from ("real", "imag") if element.is_complex else ("float",)
        case AbstractContainer(parts=parts):
            for part in parts:
                yield from _kinds(part)
        case AbstractOptional(inner) | AbstractTensorList(inner):
            yield from _kinds(inner)


def imaginary(aval: AbstractValue) -> list[bool]:
    """For each float that a value flattens to, whether it is an imaginary part."""
    return [kind == "imag" for kind in _kinds(aval)]


def conjugated(aval: AbstractValue, floats: Iterable[Any]) -> list[Any]:
    """The IR values of the conjugate. None stands for zero."""
    b = current().b
    negated = functools.partial(elementwise.alike, b, functools.partial(scalar.negative, b))
    pairs = zip(floats, imaginary(aval), strict=True)
    return [negated(x) if is_imaginary and x is not None else x for x, is_imaginary in pairs]


def conjugate(tree: Any) -> Any:
    """As `conjugated`, for traced values."""
    found = trees.map_leaves(lambda leaf: leaf.conjugate() if is_complex(leaf) else leaf, tree)
    return current().register(found)


def check_holomorphic(inputs: AbstractValue, output: AbstractValue) -> None:
    for aval, what in ((inputs, "arguments to differentiate by"), (output, "results")):
        if "float" in _kinds(aval):
            raise CompileError(
                f"with holomorphic=True, the {what} must be complex",
                "add `0j` to the real ones, or leave `holomorphic` out",
            )
