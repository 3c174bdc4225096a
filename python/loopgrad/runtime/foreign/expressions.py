"""Python expressions that compiled code has evaluated at run time, such as a call of `print`.

An expression is a recipe of `runtime.results`, whose numbers index the operands of a foreign call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dtypes import dtype_named
from loopgrad.runtime import literals
from loopgrad.runtime.results import Outcome


class Expression(NamedTuple):
    elements: Sequence[str]
    """The type of each operand, which a signless one does not tell."""
    outcome: Outcome

    def encoded(self) -> Any:
        """The expression as JSON. Raises TypeError if it holds one of the user's objects."""
        return [list(self.elements), literals.encode(list(self.outcome))]

    @staticmethod
    def of(given: Expression | list[Any]) -> Expression:
        """An expression itself, or the one that some JSON encodes."""
        if isinstance(given, Expression):
            return given
        return Expression(given[0], Outcome(*literals.decode(given[1])))

    def evaluator(self) -> Callable[..., Any]:
        """A function of the operands, as NumPy's arrays and scalars."""
        dtypes, make = [*map(dtype_named, self.elements)], self.outcome.wrap(lambda _: [])

        def evaluate(*operands: Any) -> Any:
            typed = [
                x if x.dtype == dtype else x.view(dtype)
                for x, dtype in zip(operands, dtypes, strict=True)
            ]
            return make([x if isinstance(x, np.ndarray) else x.item() for x in typed])

        return evaluate


def evaluate(expression: Expression | list[Any]) -> Callable[..., Any]:
    """The resolver for an expression whose value is not used."""
    return Expression.of(expression).evaluator()
