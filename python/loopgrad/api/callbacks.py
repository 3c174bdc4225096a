"""Calling any Python function from compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.api.core import stop_gradient
from loopgrad.staging import native, tracing
from loopgrad.staging.callbacks import NOT_DECLARED, VMAP_METHODS, PureCallback
from loopgrad.support import trees


@native
def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: None = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)`, run by Python on copies of the arguments.

    `result_shape_dtypes` is nested as the result is, and each leaf has that part's `shape` and
    `dtype`. Compiled code may repeat the call, or leave it out if nothing uses the result. It has
    no derivative, unless it is in a function with a custom rule. It also works uncompiled.

    `vmap` calls it for each batch element. With `vmap_method="expand_dims"` it may instead get
    arguments with a leading batch axis, of length 1 for those that are not mapped, and with
    `"broadcast_all"` of the batch's length for all.
    """
    if vmap_method not in VMAP_METHODS:
        raise ValueError(f"vmap_method must be one of {VMAP_METHODS}, not {vmap_method!r}")
    if sharding is not None:
        raise ValueError("sharding must be None: a callback runs in the calling thread")
    if tracing.call is not None:
        given = callback, result_shape_dtypes, args, kwargs
        return tracing.call(PureCallback(vmap_method), given, {})
    from loopgrad.runtime.foreign.callbacks import checked, matched

    args, kwargs = stop_gradient((args, kwargs))
    results = iter(matched(result_shape_dtypes, callback(*args, **kwargs)))

    def result(like: Any) -> Any:
        if (found := next(results)) is like is None:
            return None
        like = np.asarray(like) if type(like) in (bool, int, float) else like
        if not (hasattr(like, "shape") and hasattr(like, "dtype")):
            raise TypeError(": ".join(NOT_DECLARED))
        return checked(found, like.shape, np.dtype(like.dtype)).copy()[()]

    return trees.map_leaves(result, result_shape_dtypes)
