"""Values whose nesting must be known when compiling, since each leaf gets another shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import _tree
from loopgrad.frontend.lists import GrownList
from loopgrad.frontend.native import solid
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import Array, is_scalar


def fixed(value: Any, what: str) -> Any:
    """A value as a leaf or a plain container."""
    value = solid(value, what)
    return list(value) if isinstance(value, GrownList) else value


def fixed_tree(value: Any, what: str) -> Any:
    value = fixed(value, what)
    if not _tree.is_container(value):
        return value
    keys = _tree.keys(value)
    made = _tree.build(type(value), keys, [fixed_tree(value[key], what) for key in keys])
    return current().register(made)


def is_numeric(leaf: Any) -> bool:
    return is_scalar(leaf) or isinstance(leaf, Array | np.ndarray)
