"""Giving an approximation the derivatives of the function that it approximates."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from loopgrad import staging
from loopgrad.dtypes import F32, is_float
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.tracer.conversions import result_type, to_ir
from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import Region, current
from loopgrad.frontend.tracer.values import Scalar, Traced, element_for, new_array, wrap
from loopgrad.ir.types import is_tensor
from loopgrad.ops import elementwise
from loopgrad.ops.terms import Term
from loopgrad.staging.custom_rules import CustomJvp

Function = Callable[..., Any]


def floats(*values: Any, dtype: Any = None) -> list[Any]:
    """Array-likes as traced values of one type, which is float32 or float64."""
    values = tuple(map(operand, values))
    element = element_for(result_type(*values, 0.0) if dtype is None else dtype)
    element = F32 if element.is_half else element
    converted = [to_ir(x, element) for x in values]
    return [new_array(x, element) if is_tensor(x) else Scalar(x, element) for x in converted]


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As `np.where`, but scalars give a scalar."""
    return np.where(condition, chosen, otherwise)[()]


def stopped(value: Any) -> Any:
    return current().call(staging.StopGradient(), (value,), {})


def each(formula: Callable[..., Term], *values: Any) -> Any:
    """Apply a formula to each element of the broadcast values."""
    b, given = current().b, floats(*values)
    found = elementwise.apply(
        b, lambda *xs: formula(*(Term(b, x) for x in xs)).value, *(x.read() for x in given)
    )
    return wrap(found, given[0].element)


_bodies: WeakSet[Region] = WeakSet()
"""The functions that have a rule, and so are never differentiated themselves."""


def _with_rule(function: Function, rule: Function, args: Sequence[Any]) -> Any:
    orders = enclosing_orders()
    if not any(orders.values()) or list(orders)[-1] in _bodies:
        return function(*args)

    def body(*xs: Any) -> Any:
        _bodies.add(current().regions[-1])
        return function(*xs)

    return current().call(CustomJvp(staging.Native(body), (), staging.Native(rule)), args, {})


def from_derivatives(derivative: Callable[[int, Term], Term], first: int = 0) -> Function:
    """A function of one float, which is `derivative(first, x)`. Its derivatives are the next ones.

    A rule that called both the function and its derivative would double the code with each order.
    So one call gives all orders up to some, and its rule is one call for an order more.
    """

    def up_to(last: int, x: Any) -> Any:
        def values(x: Any) -> Any:
            return tuple(each(functools.partial(derivative, k), x) for k in range(first, last + 1))

        def rule(primals: Any, tangents: Any) -> Any:
            found = up_to(last + 1, *primals)
            return found[:-1], tuple(slope * tangents[0] for slope in found[1:])

        return _with_rule(values, rule, (x,))

    return lambda x: up_to(first, *floats(x))[0]


def _tangent(function: Function, xs: Sequence[Any], seeds: dict[int, Any]) -> Any:
    """The derivative along the seeds of some arguments, by their positions."""

    def of_some(*moved: Any) -> Any:
        return function(*(dict(enumerate(xs)) | dict(zip(seeds, moved, strict=True))).values())

    args = tuple(xs[k] for k in seeds), tuple(seeds.values())
    return current().call(staging.Jvp(staging.Native(of_some), False), args, {})[1]


def partial_of(function: Function, k: int, *xs: Any) -> Any:
    """The derivative of an element-wise function by one argument."""
    return _tangent(function, xs, {k: np.ones_like(xs[k])[()]})


def from_partials(value: Function, *partials: Function | None) -> Function:
    """`value`, whose derivative by each argument is a function of the result and the arguments.

    For None, `value` itself is differentiated.
    """

    def function(*given: Any, dtype: Any = None) -> Any:
        varying = [k for k, x in enumerate(given) if isinstance(x, Traced) and is_float(x.dtype)]

        def rule(xs: Any, tangents: Any) -> Any:
            y = _with_rule(value, rule, xs)
            terms = [f(y, *xs) * tangents[k] for k in varying if (f := partials[k])]
            if rest := [k for k in varying if partials[k] is None]:
                terms.append(_tangent(value, xs, {k: tangents[k] for k in rest}))
            return y, functools.reduce(operator.add, terms)

        args = floats(*given, dtype=dtype)
        return _with_rule(value, rule, args) if varying else value(*args)

    return function
