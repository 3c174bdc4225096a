"""Objects as arguments of a derivative, which is taken by their floating-point attributes."""

from __future__ import annotations

from typing import Any

from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.syntax.frames import Partial
from loopgrad.frontend.tracer import constants, merged_values
from loopgrad.frontend.tracer.objects import Object, opened
from loopgrad.frontend.tracer.storage import Stateful
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.transforms.rule_values import is_differentiable
from loopgrad.support import trees


def _has_constant_parts(tree: Any) -> bool:
    if isinstance(tree, LibraryRecord):
        return any(tree.parts[key] is not None for key in tree.CONSTANT_PARTS)
    return trees.is_container(tree) and any(_has_constant_parts(tree[k]) for k in trees.keys(tree))


def split(tree: Any) -> tuple[Any, Any]:
    """Two trees of one nesting: what has derivatives, and the attributes that have none.

    Each has None in place of the other's leaves. The second is None if there are no such
    attributes.
    """
    if (whole := opened(tree)) is tree and not _has_constant_parts(tree):
        return tree, None

    def visit(value: Any, in_object: bool) -> tuple[Any, Any]:
        if trees.is_container(value) and not merged_values.tensor_list_of(value):
            keys, is_inside = trees.keys(value), in_object or isinstance(value, Object)
            constant = value.CONSTANT_PARTS if isinstance(value, LibraryRecord) else ()
            pairs = [
                (None, value[k]) if k in constant else visit(value[k], is_inside) for k in keys
            ]
            first, second = ([pair[k] for pair in pairs] for k in range(2))
            return trees.build(type(value), keys, first), trees.build(type(value), keys, second)
        is_constant = constants.is_plain(value) and not callable(value)
        is_kept = is_differentiable(value) or (
            is_constant and not isinstance(value, Object | Stateful)
        )
        return (value, None) if is_kept or not in_object else (None, value)

    floats, rest = visit(whole, False)
    return current().register(floats), current().register(rest)


def joined(floats: Any, rest: Any) -> Any:
    """The inverse of `split`."""
    if rest is None:
        return floats
    if floats is None:
        return rest
    keys = trees.keys(floats)
    made = trees.build(type(floats), keys, [joined(floats[key], rest[key]) for key in keys])
    return current().register(made)


def owners_of(function: Any) -> list[Any]:
    """The objects that a function is bound to, such as a method's `self`."""
    if isinstance(function, Partial):
        bound = [x for x in function.args if isinstance(x, Object)]
        return [*bound, *owners_of(function.function)]
    return [function] if isinstance(function, Object) else []
