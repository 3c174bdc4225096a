"""Running a call again with careful derivatives, once plain ones have met a NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad.errors import BudgetError, NanDerivative

_Call = Callable[[list[Any]], list[Any]]

_LARGER_BUDGET = ", since this call meets a NaN, and careful derivatives store more"


def with_fallback(
    plain: _Call, careful: _Call, causes: tuple[type[Exception], ...] = (NanDerivative,)
) -> _Call:
    """Call `plain`, and then `careful` if that raised a cause. It has written nothing then."""

    def call(inputs: list[Any]) -> list[Any]:
        try:
            return plain(inputs)
        except causes:
            pass  # Leave the handler, so that an error of the second run is not chained to this.
        try:
            return careful(inputs)
        except BudgetError as error:
            heading, newline, place = str(error).partition("\n")
            error.args = (f"{heading}{_LARGER_BUDGET}{newline}{place}",)
            raise

    return call
