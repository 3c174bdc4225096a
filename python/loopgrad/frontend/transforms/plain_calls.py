"""Calls of a function with a custom rule that no derivative can reach, which are inlined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import Region, current
from loopgrad.frontend.transforms.rule_values import copied
from loopgrad.staging.custom_rules import CustomJvp, CustomVjp

_bodies: WeakKeyDictionary[Region, int] = WeakKeyDictionary()


def note_body(function: Any) -> None:
    """Record whose body is being outlined. Its rule also covers its recursive calls."""
    _bodies[current().regions[-1]] = id(function)


def is_plain(program: Any) -> bool:
    if not isinstance(program, CustomJvp | CustomVjp):
        return False
    orders = enclosing_orders()
    return not any(orders.values()) or _bodies.get(list(orders)[-1]) == id(program.function)


def call(program: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return copied(current().call(program.function, *copied((tuple(args), kwargs))))
