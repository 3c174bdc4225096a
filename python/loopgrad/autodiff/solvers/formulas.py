"""Building IR from the NumPy formulas of `staging.tolerances`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir
from numpy.lib.mixins import NDArrayOperatorsMixin

from loopgrad.dtypes import DType, from_numpy
from loopgrad.ir import generic
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import elementwise, reduce, scalar


class Term(NDArrayOperatorsMixin):
    """A scalar or a tensor that takes ufuncs, `where`, `zeros_like`, and `max` over all axes."""

    def __init__(self, b: Builder, value: ir.Value) -> None:
        self.b, self.value = b, value
        self.dtype = element_of(value).numpy

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *operands: Any) -> Term:
        function = scalar.ufunc(ufunc.__name__, element_of(self.value))
        return self._apply(functools.partial(function, self.b), [], operands)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Term:
        b, value = self.b, self.value
        if function is np.where:
            return self._apply(b.select, [value_of(b, args[0])], args[1:])
        if function is np.zeros_like:
            return Term(b, generic.zeros_like(b, value))
        assert function is np.max
        start = b.constant(kwargs["initial"], element_of(value))
        return Term(b, reduce.reduce(b, "max", value, range(len(shape_of(value))), start))

    def _apply(
        self, function: Callable[..., ir.Value], first: list[ir.Value], operands: Sequence[Any]
    ) -> Term:
        """All tensors have the same extents, so nothing is checked."""
        b = self.b
        common = from_numpy(np.result_type(*(getattr(x, "dtype", x) for x in operands)))
        values = [*first, *(value_of(b, x, common) for x in operands)]
        return Term(b, elementwise.alike(b, function, *values))


def terms(b: Builder, values: Sequence[ir.Value]) -> list[Any]:
    return [Term(b, value) for value in values]


def value_of(b: Builder, term: Any, element: DType | None = None) -> ir.Value:
    """A term or a number, converted to `element` if that is given."""
    if isinstance(term, Term):
        return elementwise.convert(b, term.value, element or element_of(term.value))
    return b.constant(term, element or from_numpy(term.dtype))
