"""Operations on a `Reference`, which are traced once for each object that it may be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.tracer.merged_values import Choice, code_for
from loopgrad.frontend.tracer.objects import Object, Reference, as_reference
from loopgrad.frontend.tracer.trace import current, stale_container
from loopgrad.frontend.tracer.values import merge_origins, python_scalar


def for_each_object(value: Any, function: Callable[[Any], Any]) -> Any:
    """Trace `function` of the object that `value` is, found by binary search."""
    if not isinstance(value, Reference):
        return function(value)

    def among(objects: Sequence[Object]) -> Any:
        if len(objects) == 1:
            return function(objects[0])
        half = len(objects) // 2
        is_low = current().b.index.compare("lt", value.code, code_for(objects[half].slot))
        arms = [lambda: among(objects[:half]), lambda: among(objects[half:])]
        return branch(is_low, value.origins, arms)

    return among(value.objects)


def for_each_label(value: Choice, function: Callable[[Any], Any]) -> Any:
    """As `for_each_object`, for a string or a member of an enum that depends on the path."""

    def among(labels: Sequence[Any]) -> Any:
        if len(labels) == 1:
            return function(labels[0])
        is_first = current().b.compare("eq", value.code, code_for(labels[0]))
        return branch(
            is_first, value.origins, [lambda: among(labels[:1]), lambda: among(labels[1:])]
        )

    return among(sorted(value.options, key=repr))


def is_same_object(left: Object | Reference, right: Object | Reference) -> Any:
    """The value of `left is right`."""
    if left is right:
        return True
    one, other = as_reference(left), as_reference(right)
    for slot in one.options:
        if not other.options.isdisjoint(slot.may_alias):
            raise stale_container(slot)
    if copies := [slot for slot in one.options | other.options if slot.refusal][1:]:
        raise stale_container(copies[0])  # One is in a tensor list, and the other may be its copy.
    if one.options.isdisjoint(other.options):
        return False
    return python_scalar(one.is_same(other), merge_origins(one.origins, other.origins))
