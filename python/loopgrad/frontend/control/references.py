"""Operations on a `Reference`, which are traced once for each object that it may be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.merged_values import Choice, code_for
from loopgrad.frontend.tracer.objects import Object, Reference, as_reference
from loopgrad.frontend.tracer.trace import current, prefer_static, stale_container
from loopgrad.frontend.tracer.values import Scalar, is_scalar, merge_origins, python_scalar

_MOST_KEYS = 256
"""Each gets a branch."""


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


def is_run_time_key(owner: Any, key: Any) -> bool:
    """Whether a number that only the run knows chooses among the numeric keys of a dict."""
    if not (isinstance(owner, dict) and isinstance(key, Scalar)):
        return False
    prefer_static(key.origins)
    current().look_at(owner)
    return 0 < sum(map(is_scalar, owner)) <= _MOST_KEYS


def for_each_key(
    owner: Any, key: Scalar, found: Callable[[Any], Any], missing: Callable[[], Any]
) -> Any:
    """Trace `found` of the dict's own key that equals a run-time number, and else `missing`."""

    def among(keys: Sequence[Any]) -> Any:
        if len(keys) == 1:
            return found(keys[0])
        half = len(keys) // 2
        arms = [lambda: among(keys[:half]), lambda: among(keys[half:])]
        return branch(truth(key < keys[half]), None, arms)

    keys = sorted(filter(is_scalar, owner))
    is_there = functools.reduce(current().b.either, (truth(key == each) for each in keys))
    return branch(is_there, None, [lambda: among(keys), missing])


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
