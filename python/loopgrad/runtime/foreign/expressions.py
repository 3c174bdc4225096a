"""Python expressions that compiled code has evaluated at run time, such as a call of `print`.

An expression is a recipe of `runtime.results`, whose numbers index the operands of a foreign call.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dtypes import dtype_named
from loopgrad.errors import Error
from loopgrad.runtime import literals
from loopgrad.runtime.results import Outcome

_STORABLE = r"""(?x)
    builtins:(print|repr|ascii|format|round|bool|int|float|set|slice|str(\.[a-z]+)?
        |dict\.(keys|values|items)|\w*(Error|Exception|Warning))
    |_operator:(add|sub|mul|truediv|floordiv|mod)
    |numpy:(array2string|array_str|array_repr|set_printoptions|bool|(u?int|float|complex)\d+)
    |pprint:(pprint|pp|pformat)|logging:getLogger|sys:std(out|err)(\.write|\.flush)?
    |tqdm\.(std|auto|asyncio|notebook):tqdm(_asyncio|_notebook)?
    |loopgrad\.runtime\.foreign\.reports:(log|warn|\w*resource|\w+_bar|PrintOptions)
"""
"""The globals that an encoded expression may name. IR may come from a file, and they only show."""


def _check_names(recipe: Any) -> None:
    if isinstance(recipe, tuple | list) and recipe:
        if isinstance(recipe[0], str) and recipe[0] == "global" and len(recipe) == 2:
            if not re.fullmatch(_STORABLE, str(recipe[1])):
                raise TypeError(f"`{recipe[1]}`")
        for part in recipe:
            _check_names(part)


class Expression(NamedTuple):
    elements: Sequence[str]
    """The type of each operand, which a signless one does not tell."""
    outcome: Outcome

    def encoded(self) -> Any:
        """The expression as JSON. Raises TypeError if it holds one of the user's objects."""
        _check_names(self.outcome)
        return [list(self.elements), literals.encode(list(self.outcome))]

    @staticmethod
    def of(given: Expression | list[Any]) -> Expression:
        """An expression itself, or the one that some JSON encodes."""
        if isinstance(given, Expression):
            return given
        outcome = Outcome(*literals.decode(given[1]))
        try:
            _check_names(outcome)
        except TypeError as error:
            raise Error(f"a foreign call cannot use {error}") from None
        return Expression(given[0], outcome)

    def evaluator(self) -> Callable[..., Any]:
        """A function of the operands, as NumPy's arrays and scalars."""
        dtypes, make = map(dtype_named, self.elements), self.outcome.wrap(lambda _: [])
        unsigned = [(number, dtype) for number, dtype in enumerate(dtypes) if dtype.kind == "u"]

        def evaluate(*operands: Any) -> Any:
            typed = list(operands)
            for number, dtype in unsigned:
                typed[number] = typed[number].view(dtype)
            return make([x if type(x) is np.ndarray else x.item() for x in typed])

        return evaluate


def evaluate(expression: Expression | list[Any]) -> Callable[..., Any]:
    """The resolver for an expression whose value is not used."""
    return Expression.of(expression).evaluator()
