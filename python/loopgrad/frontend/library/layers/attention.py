"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.normalization import exponentials
from loopgrad.frontend.library.layers.values import cast, positions, widened


def _for_heads(x: Any, query: Any) -> Any:
    """Several heads of the query may share one of the keys and values."""
    if x.ndim < 3 or query.ndim < 3 or x.shape[-3] in (1, query.shape[-3]):
        return x
    return np.repeat(x, query.shape[-3] // x.shape[-3], -3)


def attend(
    query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float | None
) -> tuple[Any, Any]:
    """The result, and the logarithm of each row's sum. A row that sees nothing gives zeros."""
    query, key, value = (widened(_for_heads(x, query)) for x in (query, key, value))
    factor = query.shape[-1] ** -0.5 if scale is None else scale
    scores = (query @ np.swapaxes(key, -1, -2)) * factor
    hidden = scores.dtype.type(-np.inf)
    if mask is not None and mask.dtype == bool:
        scores = np.where(mask, scores, hidden)
    elif mask is not None:
        scores = scores + cast(mask, scores.dtype)
    if is_causal:
        rows, columns = scores.shape[-2:]
        scores = np.where(positions(columns) <= positions(rows, 1), scores, hidden)
    weights, total, shift = exponentials(scores, -1, masked_rows_are_zero=True)
    return (weights @ value) * (1 / total), (shift + np.log(total))[..., 0]
