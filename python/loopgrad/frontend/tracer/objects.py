"""What merging paths needs to know of the user's objects.

Where two paths hold different objects in one variable, there are two ways to merge them. By value,
the attributes pass into a new object, which may alias either. That is fast, and right unless an
alias is changed. By reference, only a number passes, which says which object it is. A trace starts
with the first way, and restarts with the second for the objects that need it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlir import ir

from loopgrad.frontend.tracer.complex_values import parts_of
from loopgrad.frontend.tracer.merged_values import (
    ANY,
    UNBOUND,
    Merged,
    Optional,
    TensorList,
    code_for,
)
from loopgrad.frontend.tracer.trace import Container, Origins, Slot, current, prefer_static
from loopgrad.frontend.tracer.values import Array, merge_origins
from loopgrad.ir.index import Index
from loopgrad.support import trees


class Object:
    """An instance of one of the user's classes. `control/instances.py` has the subclasses."""

    real_class: Any
    slot: Container

    def parts(self) -> list[Any]:
        """The values of the attributes that the trace has met so far."""
        raise NotImplementedError

    def slots(self) -> list[Any]:
        """The variables that hold `parts`."""
        raise NotImplementedError

    def snapshot(self, states: Mapping[Slot, Any] = {}) -> Any:
        """A new object with the same attributes, which is a tree. Itself if there can be none."""
        raise NotImplementedError

    @property
    def needs_reference(self) -> bool:
        """Whether an earlier trace has found that merging it by value is not enough."""
        return bool(self.slot.remedy and self.slot.remedy <= current().static)

    @property
    def prefers_reference(self) -> bool:
        """Passing an object from outside by value would capture all its attributes."""
        is_frozen = getattr(getattr(self.real_class, "__dataclass_params__", None), "frozen", False)
        return self.needs_reference or not (is_frozen or trees.is_container(self))


@dataclass(frozen=True, eq=False)
class Reference(Merged):
    """One of several objects, chosen at run time."""

    options: frozenset[Container]
    code: Index
    """The `code_for` of the slot of the object that was chosen."""
    origins: Origins
    _shown = "one of several objects"

    @staticmethod
    def to(target: Object) -> Reference:
        return Reference(frozenset([target.slot]), code_for(target.slot), frozenset())

    @property
    def objects(self) -> list[Any]:
        """The options, in the order of their codes."""
        return [slot.target for slot in sorted(self.options, key=code_for)]

    def is_same(self, other: Reference) -> ir.Value:
        return current().b.index.compare("eq", self.code, other.code)


def merged_by_reference(one: Any, other: Any, start: int) -> bool:
    """Whether to merge two values as references. Only objects from before `start` can be."""
    values = [x.value if isinstance(x, Optional) else x for x in (one, other)]
    values = [x for x in values if not (x is None or x is UNBOUND or x is ANY)]
    if not values or not all(
        isinstance(x, Reference) or (isinstance(x, Object) and x.slot.birth < start) for x in values
    ):
        return False
    objects = [x for x in values if isinstance(x, Object)]
    if len(objects) < len(values) or any(x.needs_reference for x in objects):
        return True
    if all(x.prefers_reference for x in objects):
        return True
    if objects[0].real_class is not objects[-1].real_class:
        prefer_static(merge_origins(*(x.slot.remedy for x in objects)))
    return False


def as_reference(value: Any) -> Any:
    if isinstance(value, Optional):
        return Optional(value.present, as_reference(value.value), value.absent)
    return Reference.to(value) if isinstance(value, Object) else value


def as_references(tree: Any, chosen: Callable[[Object], bool] = lambda _: True) -> Any:
    """A copy of a tree of tuples, lists and dicts, with references for the objects in it."""
    if isinstance(tree, Object | Optional):
        target = tree.value if isinstance(tree, Optional) else tree
        return as_reference(tree) if isinstance(target, Object) and chosen(target) else tree
    if not trees.is_container(tree):
        return tree
    keys = trees.keys(tree)
    return trees.build(type(tree), keys, [as_references(tree[key], chosen) for key in keys])


def _referred(aval: Any) -> list[Object]:
    """The objects that the references in an item of a tensor list may be."""
    own = [slot.target for slot in getattr(aval, "options", ())]
    return own + [each for part in getattr(aval, "parts", ()) for each in _referred(part)]


def reachable(roots: Iterable[Any], *, stop_at_objects: bool = False) -> Iterator[Any]:
    """The roots, and whatever they hold or refer to, each once."""
    pending, seen = list(roots)[::-1], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, Object):
            pending += () if stop_at_objects else value.parts()[::-1]
        elif isinstance(value, Reference):
            pending += value.objects
        elif isinstance(value, TensorList):
            pending += _referred(value.item)
        elif isinstance(value, Optional):
            pending.append(value.value)
        elif isinstance(value, tuple | list | dict):
            pending += reversed(value.values() if isinstance(value, dict) else value)


def slots_of_objects(roots: Iterable[Any]) -> list[Any]:
    """All that a change to one of the objects in the roots, or to what they hold, would change."""
    found: list[Any] = []
    for value in reachable(x for x in reachable(roots) if isinstance(x, Object)):
        if isinstance(value, Object):
            found += value.slots()
        elif isinstance(value, Array):
            for part in parts_of(value):
                found += part.storage, *part.storage.may_alias
        elif slot := current().known_container(value):
            found.append(slot)
    return found


def opened(tree: Any) -> Any:
    """A tree in which the objects from outside are trees too. It is `tree` if that has none."""
    if not any(isinstance(each, Object) for each in reachable([tree])):
        return tree

    def visit(leaf: Any) -> Any:
        found = leaf.snapshot() if isinstance(leaf, Object) else leaf
        return leaf if found is leaf else opened(found)

    return current().register(trees.map_leaves(visit, tree))


def as_tree(value: Any) -> Any:
    """An object from outside that the trace has changed holds traced values, so it is a tree."""
    if isinstance(value, Object) and not trees.is_container(value):
        if any(slot.last_write > 0 for slot in slots_of_objects([value])):
            return value.snapshot()
    return value
