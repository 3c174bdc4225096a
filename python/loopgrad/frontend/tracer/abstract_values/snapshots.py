"""Copying the values of two paths, with what their containers held on each, to compare them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from loopgrad.frontend.tracer import objects
from loopgrad.frontend.tracer.abstract_values.kinds import (
    Conflict,
    abstract,
    is_of_references,
)
from loopgrad.frontend.tracer.abstract_values.lattice import join
from loopgrad.frontend.tracer.merged_values import (
    ANY,
    Optional,
    Poison,
    tensor_list_of,
)
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.trace import Slot, current, prefer_static
from loopgrad.frontend.tracer.values import (
    merge_origins,
)
from loopgrad.support import trees


def _unless_too_new(value: Any, start: int) -> Any:
    """A reference cannot leave the loop or branch that has made one of its objects."""
    inner = value.value if isinstance(value, Optional) else value
    if isinstance(inner, Reference) and any(slot.birth > start for slot in inner.options):
        return Poison(Conflict("an existing object", "a new one"), inner.origins)
    return value


def as_seen(
    one: Any,
    its_states: Mapping[Slot, Any],
    other: Any,
    other_states: Mapping[Slot, Any],
    start: int = 0,
) -> tuple[Any, Any]:
    """Snapshots of two values, each with the contents that its lists and dicts had in its states.

    A part that is the same object in both values is not copied. An object that was made before
    `start` may become a reference.
    """
    if one is other:
        return one, other
    one, other = (_unless_too_new(each, start) for each in (one, other))
    if objects.merged_by_reference(one, other, start):
        return objects.as_reference(one), objects.as_reference(other)
    one = one.snapshot(its_states) if isinstance(one, Object) else one
    other = other.snapshot(other_states) if isinstance(other, Object) else other

    def opened(value: Any, states: Mapping[Slot, Any]) -> dict[Any, Any]:
        slot = current().known_container(value)
        content = states.get(slot, value) if slot else value
        return {k: content[k] for k in trees.keys(content)} if trees.is_container(value) else {}

    def rebuilt(value: Any, parts: dict[Any, Any], side: int) -> Any:
        if not trees.is_container(value):
            return value
        return trees.build(type(value), parts, [pairs[k][side] for k in parts])

    if not (trees.is_container(one) or trees.is_container(other)):
        return one, other
    left, right = opened(one, its_states), opened(other, other_states)
    pairs = {
        k: as_seen(left.get(k, ANY), its_states, right.get(k, ANY), other_states, start)
        for k in left | right
    }
    seen = rebuilt(one, left, 0), rebuilt(other, right, 1)
    if not (isinstance(one, list) and isinstance(other, list)):
        return seen
    if left.keys() == right.keys() and not any(map(tensor_list_of, seen)):
        return seen
    return _as_one_list(seen, [*left.values(), *right.values()], start)


def _as_one_list(lists: tuple[Any, Any], items: list[Any], start: int) -> tuple[Any, Any]:
    """Two lists that will share a tensor list. That holds all its objects by value, or none."""
    found = [x for x in objects.reachable(items, stop_at_objects=True) if isinstance(x, Object)]
    if outer := [each for each in found if each.slot.birth < start]:
        avals = [abstract(each, keep_plain=False) for each in lists]
        if any(map(is_of_references, avals)):
            one, other = objects.as_references(lists, lambda each: each.slot.birth < start)
            return one, other
        if isinstance(join(*avals), Conflict):
            prefer_static(merge_origins(*(each.slot.remedy for each in outer)))
    return lists
