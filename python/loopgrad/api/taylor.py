"""Derivatives of high order."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from loopgrad.api.core import check_callable
from loopgrad.driver.compiled import Compiled
from loopgrad.staging import native
from loopgrad.staging.taylor import Taylor

_HIGHEST_ORDER = 1000  # A float64 cannot hold the binomials of orders much higher.


@native
def taylor(fn: Callable[[Any], Any], x: Any, order: int, direction: Any = None) -> list[Any]:
    """The derivatives 0 to `order` of `t ↦ fn(x + t * direction)` at 0, as a list.

    They are not divided by factorials. `direction` is nested and shaped as `x` is, and all ones by
    default. The time to run grows with the square of the order.
    """
    check_callable(fn)
    order = operator.index(order)
    if not 0 <= order <= _HIGHEST_ORDER:
        raise ValueError(f"the order must be from 0 to {_HIGHEST_ORDER}, not {order}")
    derivatives: list[Any] = Compiled(Taylor(fn, order), "cpu")(x, direction)
    return derivatives
