"""Trees whose nesting must be static, because a transformation changes each leaf's shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer.objects import Object
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, is_scalar
from loopgrad.support import trees


def fixed(value: Any, what: str) -> Any:
    """Materialize a value, turn a tensor list into an ordinary list, and an object into a tree."""
    value = materialize(value, what)
    if isinstance(value, Object) and not trees.is_container(value):
        return value.snapshot()
    return list(value) if isinstance(value, GrownList) else value


def fixed_tree(value: Any, what: str) -> Any:
    value = fixed(value, what)
    if not trees.is_container(value):
        return value
    keys = trees.keys(value)
    made = trees.build(type(value), keys, [fixed_tree(value[key], what) for key in keys])
    return current().register(made)


def is_numeric(leaf: Any) -> bool:
    return is_scalar(leaf) or isinstance(leaf, Array | np.ndarray)
