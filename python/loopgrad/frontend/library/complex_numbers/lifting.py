"""Rules, which make a function of complex numbers out of the real one.

A linear function is applied to each part, and a product to each pair of parts. A rule names the
parameters that hold the data, by position or by name. A complex value in any other is refused.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.registry import mentions_complex
from loopgrad.frontend.tracer import complex_values
from loopgrad.frontend.tracer.complex_values import is_complex, join, not_real
from loopgrad.frontend.tracer.values import Traced, asarray, element_for, is_scalar
from loopgrad.support import trees

Function = Callable[..., Any]
Rule = Callable[[Function], Function]
Parameter = int | str

RULES: dict[Any, Rule] = {}
"""By the library's function, the name of an array's method, or "ufunc." and that of a ufunc's."""


def lift(rule: Rule, names: str) -> None:
    """Give a rule to NumPy's functions, and to the methods that are named with a leading dot."""
    for name in names.split():
        if name.startswith("."):
            RULES[name[1:]] = rule
        elif hasattr(np, name.partition(".")[0]):  # An older NumPy lacks some.
            RULES[operator.attrgetter(name)(np)] = rule


def replaces(names: str) -> Callable[[Function], Function]:
    """As `lift`, for a function that is written for complex numbers."""

    def register(function: Function) -> Function:
        lift(lambda _: function, names)
        return function

    return register


def as_written(function: Function) -> Function:
    """The rule for a function that is made of others, and is right for complex numbers as it is."""
    return function


def _holds_complex(value: Any) -> bool:
    return any(map(mentions_complex, trees.leaves(value)))


def split(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of anything array-like, or of a list of such things."""
    if isinstance(value, GrownList):
        return value.parts()
    if isinstance(value, list | tuple):
        pairs = [split(item) for item in value]
        kind = list if isinstance(value, list) else tuple
        return kind(real for real, _ in pairs), kind(imag for _, imag in pairs)
    if value is None:
        return None, None
    is_data = is_scalar(value) or isinstance(value, Traced | np.ndarray)
    return complex_values.split(value if is_data else asarray(value))


class Call:
    """A call of a real function with complex arguments."""

    def __init__(
        self, function: Function, data: Iterable[Parameter], args: Any, kwargs: Any
    ) -> None:
        signature = inspect.signature(function)
        self._function, self._bound = function, signature.bind(*args, **kwargs)
        self.arguments = dict(self._bound.arguments)
        names = (list(signature.parameters)[k] if isinstance(k, int) else k for k in data)
        self.data = {name: self.arguments[name] for name in names if name in self.arguments}
        self.dtype = self.arguments.get("dtype")
        if _holds_complex([x for k, x in self.arguments.items() if k not in (*self.data, "dtype")]):
            raise not_real()
        if self.dtype is not None:
            self.arguments["dtype"] = element_for(self.dtype).part.numpy

    def require_complex_result(self) -> None:
        if self.dtype is not None and not mentions_complex(self.dtype):
            raise not_real()

    def run(self, data: Iterable[Any]) -> Any:
        self._bound.arguments.update(self.arguments, **dict(zip(self.data, data, strict=True)))
        return self._function(*self._bound.args, **self._bound.kwargs)

    def on_parts(self) -> Any:
        """Run it on the real parts and on the imaginary ones, and join the results."""
        self.require_complex_result()
        given = [x for x in trees.leaves(self.data) if isinstance(x, complex_values.Complex)]

        def joined(real: Any, imag: Any) -> Any:
            same = next((x for x in given if x.real is real), None)
            return same if same is not None or real is None else join(real, imag)

        sides = zip(*map(split, self.data.values()), strict=True)
        return trees.map_leaves(joined, *map(self.run, sides))


def rule(code: Callable[[Call], Any], *data: Parameter) -> Rule:
    """A rule that hands each call to `code`. By default the first parameter has the data."""

    def adapt(function: Function) -> Function:
        @functools.wraps(function)
        def lifted(*args: Any, **kwargs: Any) -> Any:
            return code(Call(function, data or [0], args, kwargs))

        return lifted

    return adapt


linear = functools.partial(rule, Call.on_parts)
"""For a function that treats both parts alike, and gives zeros for zeros."""


def _write(call: Call) -> None:
    if not is_complex(next(iter(call.data.values()))):
        raise not_real()
    call.on_parts()


writing = functools.partial(rule, _write)
"""As `linear`, for a function that writes to its first argument."""


def _on_truth(call: Call) -> Any:
    return call.run(asarray(x) != 0 if _holds_complex(x) else x for x in call.data.values())


on_truth = functools.partial(rule, _on_truth)
"""For a function that asks only which elements are zero."""


def product(multiply: Function, operands: Iterable[Any], *, conjugate: int | None = None) -> Any:
    """A function that is linear in each operand. `conjugate` is the number of one to conjugate."""
    arrays = [asarray(x) for x in operands]
    choices = [[(x.real, 1), (x.imag, 1j)] if is_complex(x) else [(x, 1)] for x in arrays]
    if conjugate is not None:
        choices[conjugate] = [(x, unit.conjugate()) for x, unit in choices[conjugate]]
    totals: list[Any] = [None, None]
    for chosen in itertools.product(*choices):
        term, unit = multiply(*(x for x, _ in chosen)), np.prod([unit for _, unit in chosen])
        k, is_added = int(unit.imag != 0), unit.real + unit.imag > 0
        if totals[k] is None:
            totals[k] = term if is_added else -term
        else:
            totals[k] = totals[k] + term if is_added else totals[k] - term
    parts = complex_values.split(totals[0]) if totals[1] is None else totals
    return join(*(x if is_scalar(term) else asarray(x) for x in parts))


def bilinear(*, conjugate: int | None = None) -> Rule:
    """For a product of the first two arguments."""

    def code(call: Call) -> Any:
        call.require_complex_result()
        return product(lambda *xs: call.run(xs), call.data.values(), conjugate=conjugate)

    return rule(code, 0, 1)
