"""Clipping a cotangent. Compiled code traces these functions, as it does the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.api.core import stop_gradient
from loopgrad.api.custom_rules import WithVjp
from loopgrad.staging import native
from loopgrad.staging.custom_rules import CustomVjp
from loopgrad.support import trees


@native
def _each(function: Callable[[Any], Any], tree: Any) -> Any:
    return trees.map_leaves(lambda leaf: None if leaf is None else function(leaf), tree)


@native
def _numbers(tree: Any) -> tuple[Any, ...]:
    return tuple(leaf for leaf in trees.leaves(tree) if leaf is not None)


def _like(new: Any, old: Any) -> Any:
    return np.asarray(new).astype(np.asarray(old).dtype)


def _identity(x: Any, *bounds: Any) -> Any:
    return x


def _keep_bounds(x: Any, *bounds: Any) -> Any:
    return x, bounds


def _clip_elements(bounds: Any, cotangent: Any) -> Any:
    return _each(lambda g: _like(np.clip(g, bounds[0], bounds[1]), g), cotangent), None, None


def _clip_norm(bounds: Any, cotangent: Any) -> Any:
    largest = np.float64(0)
    for leaf in _numbers(cotangent):
        largest = np.maximum(largest, np.max(np.abs(leaf), initial=0))
    factor, unit = np.float64(1), np.float64(1)
    if largest != 0:
        # In units of the largest element, the squares neither overflow nor vanish.
        largest, total = stop_gradient(largest), np.float64(0)
        for leaf in _numbers(cotangent):
            total += np.sum(np.square(np.abs(leaf) / largest))
        if not np.sqrt(total) * largest <= bounds[0]:
            factor, unit = bounds[0] / np.sqrt(total), largest
    return _each(lambda g: _like(g / unit * factor, g), cotangent), None


_by_element = WithVjp(CustomVjp(_identity, (), _keep_bounds, _clip_elements, is_transparent=True))
_by_norm = WithVjp(CustomVjp(_identity, (), _keep_bounds, _clip_norm, is_transparent=True))


def clip_gradient(
    x: Any, limit: Any = None, *, low: Any = None, high: Any = None, norm: Any = None
) -> Any:
    """A copy of `x` whose cotangent is clipped. Forward mode passes its tangent on unchanged.

    Each element is kept within `-limit` and `limit`, or within `low` and `high`. With `norm`, all
    arrays of `x` are scaled by one factor, so that their joint 2-norm is at most that.
    """
    if (limit is not None) + (low is not None or high is not None) + (norm is not None) != 1:
        raise TypeError("clip_gradient takes one of: a limit, low or high or both, and a norm")
    if norm is not None:
        if np.ndim(norm) != 0 or not norm >= 0:
            raise ValueError("the norm of clip_gradient must be a number, and not negative")
        return _by_norm(x, norm)
    for leaf in _numbers(x):
        if np.iscomplexobj(leaf):
            raise TypeError("clip_gradient can limit only the norm of a complex cotangent")
    if limit is not None:
        if not np.all(limit >= 0):
            raise ValueError("the limit of clip_gradient must not be negative or NaN")
        return _by_element(x, -limit, limit)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    if not np.all(low <= high):
        raise ValueError("clip_gradient needs low <= high")
    return _by_element(x, low, high)
